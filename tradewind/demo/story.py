"""The demo: a feed goes from an SFTP source to an SFTP recipient, whose primary dies half-way."""

import filecmp
import os
import random
import secrets
import shlex
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from models.settings import PREFIX, Settings, settings
from rules.catalogue.file import read_catalogue
from rules.errors import TradewindError
from rules.units import DAY, counted, format_size
from tasks.operations import actions, waiting
from tradewind.demo.sftp_server import SftpServer
from tradewind.launcher import port_is_free, running, way_in

DESTINATION = "DEMO"
SERVERS = ("source", "primary", "fallback")
STEPS = range(0, 360, 3)  # forecast hours, a file each
PATIENCE = 120.0

Say = Callable[[str], object]


def tell(say: Say, *, once: bool) -> None:
    place = Path(tempfile.mkdtemp(prefix="tradewind-demo-"))
    _use_home(place / "home")
    password = secrets.token_urlsafe()
    with ExitStack() as stack:
        servers = {}
        for name in SERVERS:
            (place / name / "data").mkdir(parents=True)
            servers[name] = stack.enter_context(SftpServer(place / name, user="demo", password=password))
        dest = _write_feed(place / "source" / "data")
        say("Starting the Prefect server, a Mover, the console and three SFTP servers. The first start takes a moment.")
        stopping = stack.enter_context(running(say))

        catalogue = files(__package__).joinpath("catalogue.yaml").read_text()
        catalogue = catalogue.format(**{name: server.port for name, server in servers.items()})
        (place / "catalogue.yaml").write_text(catalogue)
        actions.set_credentials("login", "demo-login", {"password": password})
        actions.apply(read_catalogue(catalogue.encode())[0], actor="demo")
        say(f"Discovering {counted(len(dest), 'file')} ({format_size(sum(f.stat().st_size for f in dest))}).")
        actions.discover(DESTINATION)

        _await_half(place / "primary" / "data", len(dest), stopping)
        servers["primary"].stop()
        say("The primary has half of them. Pulling its plug.")
        waiting.for_destination(DESTINATION, PATIENCE, lambda _: None)
        on_primary, on_fallback = _verify(dest, place)
        say(f"Verified every byte: {on_primary} files went to the primary, and {on_fallback} to the fallback.")
        _show_the_way(say, place, once=once)
        if not once:
            servers["primary"].start()
            stopping.wait()


def _use_home(home: Path) -> None:
    """Keep only the ports of the operator's settings: the demo must not reach their ledger or their server."""
    ports = {"TRADEWIND_PREFECT_PORT": Settings().prefect_port, "TRADEWIND_CONSOLE_PORT": Settings().console_port}
    with ExitStack() as taken:
        for name, port in ports.items():
            listener = taken.enter_context(socket.create_server(("127.0.0.1", port if port_is_free(port) else 0)))
            ports[name] = listener.getsockname()[1]
    for name in [name for name in os.environ if name.upper().startswith((PREFIX, "PREFECT_"))]:
        del os.environ[name]
    os.environ.update({name: str(port) for name, port in ports.items()}, TRADEWIND_HOME=str(home))


def _write_feed(directory: Path) -> list[Path]:
    dest = [directory / f"forecast-{step:03}h.grib2" for step in STEPS]
    finished = time.time() - 2 * DAY  # a backlog, which needs no second look
    for path in dest:
        path.write_bytes(b"GRIB" + random.randbytes(random.randrange(100_000, 900_000)) + b"7777")
        os.utime(path, (finished, finished))
    return dest


def _await_half(directory: Path, total: int, stopping: threading.Event) -> None:
    deadline = time.monotonic() + PATIENCE
    while len(list(directory.glob("*.grib2"))) < total // 2:
        if stopping.wait(0.005):
            raise SystemExit
        if time.monotonic() > deadline:
            waiting.for_destination(DESTINATION, 0, lambda _: None)  # raises with the cause
            raise TradewindError("the primary never got its half of the feed")


def _verify(dest: list[Path], place: Path) -> tuple[int, int]:
    arrived = {name: list((place / name / "data").glob("*.grib2")) for name in ("primary", "fallback")}
    copies = arrived["primary"] + arrived["fallback"]
    if missing := {path.name for path in dest} - {copy.name for copy in copies}:
        raise TradewindError(f"{min(missing)} did not arrive; see {place}")
    for copy in copies:
        if not filecmp.cmp(copy, place / "source" / "data" / copy.name, shallow=False):
            raise TradewindError(f"{copy} differs from its source")
    return len(arrived["primary"]), len(arrived["fallback"])


def _show_the_way(say: Say, place: Path, *, once: bool) -> None:
    config = settings()
    variables = f"TRADEWIND_HOME={shlex.quote(str(config.home))} TRADEWIND_PREFECT_PORT={config.prefect_port}"
    variables += f" TRADEWIND_CONSOLE_PORT={config.console_port}"
    ui = f"{config.ui_url} (password {config.api_auth})"
    say("")
    say(f"The files and the catalogue are in {place}. To look further:")
    say(f"  export {variables}")
    say(f"  tradewind status {DESTINATION}")
    say(f"  tradewind transfers {DESTINATION}")
    if once:
        say(f"  tradewind up    # then the runs are at {ui}")
        say(f"{way_in()}, while that runs.")
    else:
        say(f"Files that you put in {place / 'source' / 'data'} are forwarded too. The primary is back.")
        say(way_in())
        say(f"Ready. The Prefect UI is at {ui}. Ctrl-C stops the demo.")
