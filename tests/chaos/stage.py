"""An installation among real servers: five Destinations, two aliases, a fallback and a shared Host."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from deployments.client.environment import NO_TELEMETRY
from tests.chaos.witness import Place, Witness
from tests.installation import PROJECT, Installation, without_settings
from tests.servers import free_port
from tests.servers.openssh import openssh
from tests.servers.postgres import postgres
from tests.servers.relay import Relay
from tests.servers.vsftpd import vsftpd
from tests.servers.web import nginx

DEAD_AFTER, STALL, SETTLE = 9, 4, 3  # seconds: shorter than the defaults, so that faults can outlast them
RECIPIENTS = {
    "PUSH": ["primary", "standby"],
    "ARCHIVE": ["shared"],
    "PULL": ["shared"],
    "WEB": ["shared"],
    "DROP": ["dropbox"],
}
ALIASES = {"PUSH": ("ARCHIVE", "0.dat"), "WEB": ("DROP", "5.dat")}  # the receiver, and the names' ending
LIMITS = {"PUSH": 4, "ARCHIVE": 2, "PULL": 3, "WEB": 3, "DROP": 2, "shared": 5}
SILENT = "SILENT"  # a Destination whose source has moved, so that nothing comes


class Disk:
    """A file system that can be made full at once. Mounting one needs root; without, it is a plain directory."""

    def __init__(self, path: Path, stack: ExitStack):
        self.path = path
        path.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=4g,mode=700", "tmpfs", path]
        if can_fill := subprocess.run(command, capture_output=True).returncode == 0:
            stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        self.can_fill = can_fill

    def fill(self):
        while True:  # it is refused if more has been written meanwhile
            status = os.statvfs(self.path)
            if self._resize((status.f_blocks - status.f_bfree + 1) * status.f_frsize):
                return

    def free(self):
        assert self._resize("4g")

    def _resize(self, size):
        return subprocess.run(["mount", "-o", f"remount,size={size}", self.path], capture_output=True).returncode == 0


class Server:
    """One that can be killed with its sessions, and started again as the same."""

    def __init__(self, start, stack: ExitStack):
        self._start, self._running = start, stack.enter_context(ExitStack())
        self.start()

    def start(self):
        self.details = self._running.enter_context(self._start())

    def kill(self):
        self._running.close()


class Stage:
    def __init__(self, place: Path, stack: ExitStack, variables, *, steady: bool):
        self.place, self.limits, self._steady = place, dict(LIMITS), steady
        self._commanding = threading.RLock()
        self.disks = {name: Disk(place / name, stack) for name in ("home", "recipients")}
        self.servers = {name: self._ssh(name, stack) for name in ("primary", "shared", "source")}
        port, password = free_port(), "planted-" + os.urandom(8).hex()
        self.servers["ftp"] = Server(lambda: vsftpd(place / "ftp", listen_port=port, password=password), stack)
        self.web = stack.enter_context(nginx())
        ports = {name: self.servers[name].details.port for name in ("primary", "shared", "source")}
        self.links = {name: stack.enter_context(Relay(port)) for name, port in (ports | {"web": self.web.port}).items()}
        self.sources = {"PULL": place / "outbox", "kept": place / "kept", "WEB": self.web.directory("feed")}
        places = [Place(host, name) for name, hosts in RECIPIENTS.items() for host in hosts]
        self.directories = {each: place / "recipients" / each.host / each.destination for each in places}
        for path in (*self.sources.values(), *self.directories.values()):
            path.mkdir(parents=True, exist_ok=True)
        takers = set(places) if steady else {Place("dropbox", "DROP")}
        self.witness = stack.enter_context(Witness(self.directories, place / "marks", takers, remembers=not steady))
        self.tw = Installation(place, PYTHONPATH=str(PROJECT), TRADEWIND_DEAD_AFTER=f"{DEAD_AFTER}s", **variables)
        stack.callback(self.tw.down)
        self.tw.up()
        stack.enter_context(self.tw.entered())
        key = self.servers["primary"].details.private_key
        self.secrets = [password, *key.read_text().splitlines()[3:5]]
        self.tw.spawn("tradewind", "credentials", "set", "key", "--private-key", key)
        self.tw.spawn("tradewind", "credentials", "set", "password", "--password-stdin", input=password)
        applied = self.apply()
        assert applied.code == 0, applied.err

    def _ssh(self, name, stack):
        port, keys = free_port(), self.place / "primary" / "authorized_keys"
        return Server(lambda: openssh(self.place / name, Port=port, AuthorizedKeysFile=keys), stack)

    def command(self, *arguments):
        with self._commanding:
            return self.tw.attempt(*arguments)

    def apply(self):
        with self._commanding:
            return self.command("apply", self.tw.catalogue(self._hosts(), self._destinations()))

    def _hosts(self):
        patience = {"ectrans.streamTimeout": f"{STALL}s", "ectrans.connectTimeOut": f"{STALL}s"}
        user = self.servers["source"].details.user
        ftp = {"url": self.servers["ftp"].details.url, "credentials": "password"}

        def sftp(name):
            return {"url": f"sftp://{user}@127.0.0.1:{self.links[name].port}", "credentials": "key"}

        def recipient(name, server, properties=None, limit=8):
            directory = f"{self.place}/recipients/{name}/$destination[name]/"
            fields = {"directory": directory, "max_connections": limit, "properties": patience | (properties or {})}
            return {"type": "dissemination"} | server | fields

        def source(server, directory, every):
            properties = patience | {"acquisition.settle": f"{SETTLE}s"}
            properties |= {"acquisition.lifetime": "1m"} if self._steady else {}
            fields = {"directory": directory, "acquisition_frequency": every, "properties": properties}
            return {"type": "acquisition"} | server | fields

        web = {"url": f"http://127.0.0.1:{self.links['web'].port}"}
        return {
            "primary": recipient("primary", sftp("primary")),
            "standby": recipient("standby", ftp),
            "shared": recipient(
                "shared", sftp("shared"), {"ectrans.sharedConnectionLimit": True}, self.limits["shared"]
            ),
            "dropbox": recipient("dropbox", ftp),
            "source": source(
                sftp("source"), f"[deleteoriginal=yes]{self.sources['PULL']}/\n{self.sources['kept']}/", "20s"
            ),
            "web": source(web, "/feed/", "20s"),
            "moved": source(web, "/elsewhere/", "10m"),
        }

    def _destinations(self):
        eager = {"retry_frequency": "2s", "start_frequency": "3s", "reset_frequency": "10s"}
        sources = {"PULL": ["source"], "WEB": ["web"]}
        destinations = {
            name: eager
            | {"max_connections": self.limits[name]}
            | {"hosts": {host: rank for rank, host in enumerate(sources.get(name, []) + hosts)}}
            for name, hosts in RECIPIENTS.items()
        }
        for name, (receiver, ending) in ALIASES.items():
            destinations[name]["aliases"] = {receiver: f"(=. {ending})"}
        return destinations | {SILENT: {"hosts": {"moved": 0}, "expect": [{"silence": "5s"}]}}


@contextmanager
def staged(*, on_postgres=False, steady=False, keep: Path | None = None, **variables):
    """None of the user's settings reach it. With `steady`, files have short lives and recipients take them all away."""
    with patch.dict(os.environ, without_settings() | NO_TELEMETRY, clear=True), ExitStack() as stack:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers and mounts go too
        place = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tradewind-chaos-")))
        if on_postgres:
            variables["TRADEWIND_DATABASE_URL"] = stack.enter_context(postgres()).new_database()
        try:
            yield Stage(place, stack, variables, steady=steady)
        finally:
            if keep:
                unwanted = shutil.ignore_patterns("store", "wake", "ui")
                shutil.copytree(place / "home", keep, ignore=unwanted, dirs_exist_ok=True)
