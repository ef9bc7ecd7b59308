"""A process's own note of the deliveries that it has finished, and that the ledger may not have yet.

Lanes don't wait for a commit after each file. If the process is killed, whoever takes its work back on the same
machine records these, so that they are not sent again. It is never synced: it need only outlast the process.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from models.cluster.runs import lock_path
from models.queue.completions import Delivered

LARGEST = 256 << 10  # bytes, after which the other of its two files is used


def _paths(run_id: str) -> list[Path]:
    return [lock_path(run_id).with_suffix(f".journal{number}") for number in range(2)]


class Journal:
    def __init__(self, run_id: str) -> None:
        self._paths = _paths(run_id)
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._current = self._size = 0
        self._uncommitted = [0, 0]  # entries in each file

    def add(self, delivered: Delivered) -> int:
        """Returns what to give to `committed`. Raises `OSError` if the disk is full."""
        entry = b"\n" + json.dumps(delivered).encode()  # so that an entry which was cut short spoils no other
        with self._lock:
            if self._descriptor is None or (self._size > LARGEST and not self._uncommitted[1 - self._current]):
                self._switch()
            assert self._descriptor is not None
            if os.write(self._descriptor, entry) < len(entry):
                raise OSError("the journal's disk is full")
            self._size += len(entry)
            self._uncommitted[self._current] += 1
            return self._current

    def _switch(self) -> None:
        other = os.open(self._paths[1 - self._current], os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self.close()
        self._descriptor, self._current, self._size = other, 1 - self._current, 0

    def committed(self, mark: int) -> None:
        with self._lock:
            self._uncommitted[mark] -= 1

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read(run_id: str) -> Iterator[Delivered]:
    """Some may be in the ledger already."""
    for path in _paths(run_id):
        with suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):
                    yield Delivered(*json.loads(line))


def remove(run_id: str) -> None:
    for path in _paths(run_id):
        path.unlink(missing_ok=True)
