"""The `tradewind` command."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from models.db import suspension
from rules.errors import NoInstallationError, TradewindError, UnavailableError
from rules.names import printable

_GROUPS = {
    "Running": {"service": ["up", "mover", "demo", "env"], "stores": ["declare-lost"]},
    "Configuring": {
        "catalogue": ["apply", "export", "preview", "trust"],
        "importing": ["import-ecpds"],
        "edits": ["enable", "disable", "copy", "delete"],
        "credentials": ["credentials"],
        "users": ["user"],
    },
    "Moving files": {
        "files": ["submit", "discover", "wait"],
        "control": ["hold", "stop", "release", "flush", "reconfigure"],
    },
    "Changing the queue": {"bulk": ["requeue", "cancel", "prioritize", "reschedule", "extend", "clean"]},
    "Looking": {
        "reports": ["status", "movers", "probe"],
        "transfers": ["transfers", "timeline", "history"],
        "explain": ["why", "changes"],
    },
}
_INSTALLING = {"up", "mover", "demo", "apply", "import-ecpds", "credentials set", "user add"}  # these may make a home
_LEDGER_LAST = {"env", "credentials set", "declare-lost"}  # these could finish without meeting the ledger

app = App(
    name="tradewind",
    help="Round-the-clock file feeds on Prefect.",
    version=lambda: version("tradewind"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_none",
)
# Each command's heading in the help, and its function, which is imported only when it is run.
COMMANDS = {
    command: (group, f"tradewind.cli.{module}:{command.replace('-', '_')}")
    for order, (title, modules) in enumerate(_GROUPS.items())
    for group in [Group(title, sort_key=order)]
    for module, commands in modules.items()
    for command in commands
}
for name, (heading, function) in COMMANDS.items():
    app.command(function, name=name, group=heading)


def main() -> None:
    _start_quickly()
    suspension.only_between_writes()
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except CycloptsError as error:
        _fail(" ".join(str(error).split()), 2)
    except TradewindError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _run(words: list[str]) -> None:
    function, given, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    with ExitStack() as stack:
        if function.__module__.startswith(__name__):  # and not the help or the version
            command = " ".join(app.parse_commands(words)[0])
            stack.enter_context(_installation(command, dry_run=given.arguments.get("dry_run", False)))
        try:
            function(*given.args, **given.kwargs)
        except KeyboardInterrupt:
            sys.exit(130)


@contextmanager
def _installation(command: str, *, dry_run: bool) -> Iterator[None]:
    """Only a command that is meant to makes an installation, so that a mistyped home is an error."""
    from models.db import ledger
    from models.settings import without_installing
    from tradewind.cli.output import warn

    with ExitStack() as stack:
        if dry_run or command not in _INSTALLING:
            stack.enter_context(without_installing())
        if command in _LEDGER_LAST:
            with suppress(UnavailableError):
                ledger.engine()
        if dry_run and command in _INSTALLING:
            try:
                ledger.engine()
            except NoInstallationError as error:
                warn([f"compared with an empty catalogue, because {error}"])
                stack.enter_context(ledger.stand_in())
        yield


def _start_quickly() -> None:
    """Most of a command's time goes on imports."""
    gc.set_threshold(500_000)  # they make many objects and little garbage
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it reads every installed package's metadata
    modules: dict[str, Any] = sys.modules
    modules.setdefault("httpx._main", None)  # its optional command line, which would import rich, click and pygments


def _fail(cause: str, status: int = 1) -> None:
    print(f"Error: {printable(cause)}", file=sys.stderr)
    sys.exit(status)
