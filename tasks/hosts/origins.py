"""Where a file's bytes can be read when this store lacks them. These reads are outside the retrieval limits."""

import io
import posixpath
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from models.catalogue.destinations import Destination, Host, load_host
from models.cluster import copies
from models.cluster.fleet import BACKUP, fleet
from models.db.ledger import reading
from models.queue.tables import DataFile
from models.storage import store
from rules import versions
from rules.entries import Entry
from rules.errors import (
    ChangedError,
    DamagedCopyError,
    FileError,
    HostError,
    MissingError,
    OriginError,
    StoreAwayError,
)
from rules.verdicts import Handling
from tasks.hosts.connections import Check, connection_to
from tasks.hosts.stores import check_host
from transports.compression import Read
from transports.connection import Connection
from transports.download import download
from transports.pipe import Pipe

LARGEST_INDEX = 16 << 20


class Origin(NamedTuple):
    host: Host
    path: str
    store: str | None = None  # if it is one of our copies
    indexed: bool = False


def is_stored_here(file: DataFile) -> bool:
    """Whether this store has a copy, or should have the first. Raises `StoreAwayError` if it has one out of sight."""
    if store.has(str(file.copy_key)):
        return True
    if absence := store.absence():
        with reading() as db:
            if store.identity() in copies.holders(db, [file.id]).get(file.id, []):
                raise StoreAwayError(absence)
    return file.store == store.identity()


def origins_of(dest: Destination, file: DataFile, target: str) -> Iterator[Origin]:
    """Another Mover, the Backup Host, the Source Host, then the Host it came from. Movers that are away go last."""
    known = fleet()
    with reading() as db:
        stores = [each for each in copies.holders(db, [file.id]).get(file.id, []) if each != known.me.store]
        ways = {each: load_host(db, id) for each in stores if (id := known.way_to(each))}
        came_from = load_host(db, file.source_id) if file.source_id else None
    ours = [Origin(host, host.spec.within(str(file.copy_key)), each) for each, host in ways.items()]
    yield from sorted((o for o in ours if known.is_live(str(o.store))), key=lambda o: str(o.store).startswith(BACKUP))
    if (source := dest.source) and file.checksum:
        yield Origin(source, source.spec.within(target))
        if not came_from or came_from.id != source.id:
            yield Origin(source, source.spec.address.locate(file.original))
    if came_from:
        yield Origin(
            came_from, came_from.spec.address.locate(file.original), indexed=Handling.load(file.handling).indexed
        )
    yield from (origin for origin in ours if not known.is_live(str(origin.store)))


def read_remote(connection: Connection, origin: Origin, write: Callable[[bytes], object], size: int | None) -> Entry:
    """Download a file, or one after another the parts that an index file lists."""
    options = origin.host.spec.options.retrieval
    if not origin.indexed:
        return download(connection, origin.path, write, size, options)
    index = io.BytesIO()

    def note(data: bytes) -> None:
        if index.write(data) and index.tell() > LARGEST_INDEX:
            raise FileError(f"the index {origin.path} is over {LARGEST_INDEX >> 20} MiB")

    try:
        download(connection, origin.path, note, None, options)
    except FileError:
        connection.close()  # it may have been cut short
        raise
    lines = (line.strip() for line in index.getvalue().decode("utf-8-sig", "surrogateescape").split("\n"))
    if not (parts := [line for line in lines if line and not line.startswith("#")]):
        raise FileError(f"the index {origin.path} lists no parts")
    for part in parts:
        beside = posixpath.join(posixpath.dirname(origin.path), part)
        download(
            connection, origin.host.spec.address.locate(part) if part.startswith("/") else beside, write, None, options
        )
    return Entry(posixpath.basename(origin.path))


class OriginReader:
    """Streams files from their origins for one lane, and keeps its connections to them."""

    def __init__(self, check: Check) -> None:
        self._check = check
        self._resting: dict[int, Connection] = {}
        self._pipe: Pipe | None = None

    def open(self, origin: Origin, file: DataFile) -> Read:
        """Reading raises `DamagedCopyError` if no later try can do better, else `OriginError` or `StoreAwayError`."""
        self.abandon()
        pipe = self._pipe = Pipe(self._check)
        threading.Thread(target=self._fill, args=[pipe, origin, file], name="origin", daemon=True).start()
        if file.checksum is None:
            return pipe.read
        whole = store.Copy(origin.path, file.size or 0, file.checksum)
        return store.Checked(pipe.read, whole, f"what {origin.host.name} has").read

    def abandon(self) -> None:
        if self._pipe:
            self._pipe.close()

    def close(self) -> None:
        self.abandon()
        for connection in list(self._resting.values()):
            connection.close()

    def _fill(self, pipe: Pipe, origin: Origin, file: DataFile) -> None:
        name = origin.host.name
        connection = self._resting.pop(origin.host.id, None) or connection_to(origin.host, self._check)
        failure: Exception | None = None
        try:
            try:
                read = read_remote(connection, origin, pipe.write, file.size)
            except MissingError:
                if origin.store:
                    check_host(connection, origin.host, origin.store)
                raise
            if file.checksum is None and not versions.agrees(Handling.load(file.handling).listed, read):
                raise ChangedError
        except MissingError:
            failure = DamagedCopyError(f"{name} has no {origin.path}")
        except ChangedError:
            failure = DamagedCopyError(f"it has changed on {name}")
        except (HostError, FileError) as error:
            failure = OriginError(f"it can't be read from {name}: {error}")
        except StoreAwayError as error:
            failure = error
        except Exception as error:
            connection.close()
            failure = error
        connection.rest()
        if self._resting.setdefault(origin.host.id, connection) is not connection:
            connection.close()
        with suppress(Exception):
            pipe.end(failure)
