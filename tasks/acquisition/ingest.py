"""The one way in: every new file's bytes go through `ingest`, and `keep_used` follows the commit that queues them."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from models.catalogue.destinations import Destination
from models.queue.intake import Arrival, Receipt
from models.storage import store
from rules.errors import ChangedError
from rules.units import HOUR
from rules.wmo import Messages
from tasks.engine.owner import Owner
from tasks.hosts.connections import Check
from tasks.hosts.overflow import BackupWriter, open_writer


class Expected(NamedTuple):
    size: int | None = None
    exact: bool = False  # or else the size only says how much room it needs
    checksum: str | None = None  # SHA-256


class Incoming:
    def __init__(self, writer: store.Writer | BackupWriter, expected: Expected) -> None:
        self._writer, self._expected, self._messages = writer, expected, Messages()

    def write(self, data: bytes) -> None:
        self._writer.write(data)
        self._messages.update(data)

    @property
    def cut_short(self) -> str | None:
        """How its last GRIB or BUFR message is, if it is."""
        return self._messages.cut_short

    def finish(self) -> store.Copy:
        """Raises `ChangedError`, and keeps nothing, if these are not the bytes that were expected."""
        size, exact, checksum = self._expected
        if exact and self._writer.size != size:
            raise ChangedError(f"it has {self._writer.size:,} bytes, and not {size:,}")
        if checksum and self._writer.checksum() != checksum.lower():
            raise ChangedError("it does not have the expected checksum")
        return self._writer.finish()


@contextmanager
def ingest(
    dest: Destination, owner: Owner, expected: Expected, check: Check, *, store_failed: bool = False
) -> Iterator[Incoming]:
    """Streams a file to the store, or to the Backup Host. Nothing of it remains unless `finish` is called."""
    with open_writer(dest, owner.id, expected.size or 0, check, store_failed=store_failed) as writer:
        yield Incoming(writer, expected)


def keep_used(arrivals: Sequence[Arrival], receipts: Sequence[Receipt]) -> None:
    """The ledger has committed them. Copies that it had no use for are removed."""
    store.note_named([a.file["copy_key"] for a, receipt in zip(arrivals, receipts, strict=True) if receipt.copy_used])
    for arrival, receipt in zip(arrivals, receipts, strict=True):
        if not receipt.copy_used:
            store.remove(arrival.file["copy_key"])


class StoreOwners:
    """The owners of an engine's new files.

    Each owner has one directory in the store, which is tidied when it ends. So a new one takes over each hour.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current: Owner | None = None
        self._files = Counter[Owner]()  # that are being written, or await their commit

    def take(self) -> Owner:
        with self._lock:
            if (owner := self._current) is None or owner.stop_reason or time.time() - owner.started_at > HOUR:
                owner = self._current = Owner("store").__enter__()
            self._files[owner] += 1
            return owner

    def give_back(self, owner: Owner) -> None:
        with self._lock:
            self._files[owner] -= 1

    def close_unused(self, *, current_too: bool = False) -> None:
        with self._lock:
            unused = [o for o, files in self._files.items() if not files and (current_too or o is not self._current)]
            for owner in unused:
                del self._files[owner]
            self._current = None if self._current in unused else self._current
        for owner in unused:
            owner.__exit__()
