"""Where a new file's bytes go: into this Mover's store, or to the Backup Host when that is full or away."""

import hashlib
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Self

from models.catalogue.destinations import Destination, Host, load_host
from models.cluster import copies
from models.cluster.fleet import BACKUP, fleet
from models.db.ledger import reading, writing
from models.queue import retention
from models.storage import store
from rules.errors import FileError, HostError, StoreAwayError, StoreFullError
from rules.units import DAY
from tasks.hosts.connections import Check, connection_to
from tasks.hosts.stores import check_host
from transports.pipe import Pipe, PipeClosedError
from transports.upload import Outgoing, Sender


def backup_of(dest: Destination) -> Host | None:
    if (id := fleet().group(dest.spec.transfer_group).backup_id) is None:
        return None
    with reading() as db:
        return load_host(db, id)


def open_writer(
    dest: Destination, run_id: str, size: int, check: Check, *, store_failed: bool = False
) -> "store.Writer | BackupWriter":
    if (
        retention.overflows(dest)
        and (store_failed or not retention.fits_here(dest, size))
        and (backup := backup_of(dest))
    ):
        return BackupWriter(backup, run_id, check)
    return store.Writer(run_id)


class BackupWriter:
    """As `store.Writer`, streaming to a Backup Host."""

    def __init__(self, host: Host, run_id: str, check: Check) -> None:
        self._host, self._check = host, check
        self._key, self._store = store.new_key(run_id), f"{BACKUP}{host.id}"
        self._pipe = Pipe(check)
        self._hash, self.size = hashlib.sha256(), 0

    def __enter__(self) -> Self:
        with writing() as db:  # in case the ledger never comes to name it
            copies.discard(db, [(self._store, self._key)], not_before=time.time() + DAY)
        sender = ThreadPoolExecutor(1)
        self._sent: Future[None] = sender.submit(self._send)
        sender.shutdown(wait=False)
        return self

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self.size += len(data)
        try:
            self._pipe.write(data)
        except PipeClosedError:
            self._sent.result()

    def checksum(self) -> str:
        return self._hash.hexdigest()

    def finish(self) -> store.Copy:
        self._pipe.end()
        self._sent.result()
        return store.Copy(self._key, self.size, self.checksum(), store=self._store)

    def __exit__(self, *_: object) -> None:
        self._pipe.end(PipeClosedError())

    def _send(self) -> None:
        path = self._host.spec.within(self._key)
        file = Outgoing(path, self._host.spec.partial_name(path), None, lambda: self._pipe.read, rewinds=False)
        try:
            with closing(self._pipe), closing(connection_to(self._host, self._check)) as connection:
                check_host(connection, self._host, self._store)
                sender = Sender(connection, self._host.spec)
                sender.stage(file)
                sender.publish(file, None)
        except (HostError, FileError, StoreAwayError) as error:
            failure = f"the Backup Host {self._host.name} failed: {error}"
            if absence := store.absence():
                raise StoreAwayError(f"{absence}, and {failure}") from error
            raise StoreFullError(f"the store is full, and {failure}") from error
