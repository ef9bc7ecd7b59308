"""Probing a Host, outside all connection limits."""

import io
import secrets
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field

from models.catalogue.destinations import Host, all_hosts
from models.db.ledger import reading, writing
from models.hosts import probes
from rules.catalogue.addresses import METHODS
from rules.errors import FileError, HostError, MissingError
from rules.properties.methods import RenamingOptions
from tasks.hosts.connections import check_login, connection_to
from transports.connection import Connection
from transports.contract import Transport, Upload, Verified
from transports.directories import make_directories

CONTENT = b"Tradewind is testing this server, and will remove this file.\n"


@dataclass
class Probe:
    host: str
    error: str | None = None  # None if the Host is well
    connect: float | None = None  # seconds to connect and log in
    round_trip: float | None = None  # seconds for the server to say that a file doesn't exist
    can: dict[str, bool] = field(default_factory=dict)  # write, rename, overwrite, verify, delete
    suggestions: list[str] = field(default_factory=list)

    def record(self) -> dict[str, object]:
        return {"ok": self.error is None} | asdict(self)

    def __str__(self) -> str:
        if self.error:
            return f"{self.host} failed: {self.error}"
        times = f"connected in {(self.connect or 0) * 1000:.0f} ms, round trip {(self.round_trip or 0) * 1000:.0f} ms"
        return f"{self.host} is well: {times}" + "".join(
            f"; {'can' if can else 'cannot'} {what}" for what, can in self.can.items()
        )


def probe(host: Host, *, write: bool = False) -> Probe:
    """Log in and time the server. `write` also finds out what it lets a delivery do, and cleans up."""
    found = Probe(host.name)
    absent = f"{host.spec.home_directory.rpartition('/')[0]}/tradewind-probe-{secrets.token_hex(4)}"
    absent = absent if "/" in host.spec.home_directory else absent[1:]
    with closing(connection_to(host)) as connection:
        try:
            started = time.monotonic()
            check_login(connection, host)
            found.connect = time.monotonic() - started
            found.round_trip = connection.attempt(lambda transport: _time_request(transport, absent))
            if write:
                _try_writing(connection, host, absent, found)
        except HostError as error:
            found.error = str(error)
    with writing() as db:
        probes.record(db, host.id, connect=found.connect, round_trip=found.round_trip, error=found.error)
    return found


def due_hosts() -> list[Host]:
    """Those with `check`, whose `check_frequency` has passed."""
    with reading() as db:
        last, soon = probes.last_times(db), time.time() + 30
        checked = (host for host in all_hosts(db) if host.spec.check and host.spec.enabled)
        return [host for host in checked if last.get(host.id, 0) + host.spec.check_frequency <= soon]


def _time_request(transport: Transport, absent: str) -> float:
    started = time.monotonic()
    with suppress(FileError):
        transport.fetch(absent, len)
    return time.monotonic() - started


def _try_writing(connection: Connection, host: Host, path: str, found: Probe) -> None:
    method, prefix = host.spec.method, METHODS[host.spec.address.scheme]
    temporary = f"{path}.tmp" if isinstance(method, RenamingOptions) else None
    refusals = []

    def send(temporary: str | None) -> bool:
        upload = Upload(path, temporary, len(CONTENT), io.BytesIO(CONTENT).read)
        try:
            found.can["verify"] = connection.attempt(lambda t: t.stage(upload), repeatable=bool) is not Verified.NOTHING
            connection.transport().publish(upload)
        except FileError as error:
            refusals.append(error)
            return False
        return True

    renamed = send(temporary)
    if (
        refusals
        and isinstance(refusals[0], MissingError)
        and isinstance(method, RenamingOptions)
        and method.make_directories
    ):
        make_directories(connection.transport(), path.rpartition("/")[0])
        renamed = send(temporary)
    found.can["write"] = renamed or (temporary is not None and send(None))
    if not found.can["write"]:
        found.error = str(refusals[-1])
    else:
        if isinstance(method, RenamingOptions):
            found.can["rename"] = renamed
            if not renamed and method.use_temporary_name:
                found.suggestions.append(f"set {prefix}.usetmp = no; the recipient may then see partial files")
        found.can["overwrite"] = send(temporary if renamed else None)
        if not found.can["overwrite"]:
            found.suggestions.append(
                "a name can be delivered only once; put $dataTransfer[id] or $date in the Directory"
            )
        if not found.can["verify"]:
            found.suggestions.append(
                f"the server confirms neither size nor checksum; {prefix}.md5Ext lets the recipient check"
            )
    _clean_up(connection, [name for name in (temporary, path) if name], found)


def _clean_up(connection: Connection, paths: list[str], found: Probe) -> None:
    left = []
    for path in paths:
        try:
            connection.transport().remove(path)
        except FileError:
            left.append(path)
    if found.can["write"]:
        found.can["delete"] = not left
        found.suggestions += [f"ask the server's owner to remove {left[-1]}"] if left else []
