"""The store: the bytes of every file that is kept.

A copy is written once, in the directory of the run that brought it, and counts from the moment that
the ledger names it. What a run that has ended left there unnamed is rubbish.
"""

import errno
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from models.settings import settings, token_in
from rules.errors import DamagedCopyError, OriginError, StoreFullError
from rules.units import format_size

IDENTITY = ".identity"
DEFAULT_RESERVE = 1 << 30
SMALL = 1 << 20  # bytes
LOOK_EVERY = 16 << 20  # bytes written between looks at the free space


class Copy(NamedTuple):
    key: str
    size: int
    checksum: str
    seal: str | None = None  # its XXH3, which shows damage at a tenth of the checksum's cost
    store: str | None = None  # if it was not written to this one


@cache
def root() -> Path:
    return settings().store or settings().directory("store")


def identity() -> str:
    """Names this store in the ledger. Movers that share a store see the same, and one that is wiped gets another."""
    if settings().store is None:
        settings().directory("store")
    with _disk_errors():
        return token_in(root() / IDENTITY, 9)


def new_key(run_id: str) -> str:
    return f"{run_id}/{secrets.token_hex(8)}"


def has(key: str) -> bool:
    return os.access(f"{root()}/{key}", os.F_OK)


def room() -> int:
    """Free bytes above the reserve; negative once into it."""
    disk = shutil.disk_usage(root())
    reserve = settings().store_reserve
    return disk.free - (min(DEFAULT_RESERVE, disk.total // 10) if reserve is None else reserve)


def capacity() -> int:
    """The most that the store could hold, if nothing else were on its disk."""
    return room() + shutil.disk_usage(root()).used


def at_reserve() -> StoreFullError:
    free = format_size(shutil.disk_usage(root()).free)
    return StoreFullError(f"the store is full: {root()} has {free} free, and keeps a reserve for the ledger")


class Writer:
    """Streams a new copy to disk. Unless `finish` is called in the block, nothing of it remains."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._key = run_id, new_key(run_id)
        self._hash, self._seal = hashlib.sha256(), xxhash.xxh3_128()
        self._size = self._behind = 0
        self._finished = False

    def __enter__(self) -> Self:
        with _disk_errors():
            if not has(self._run_id):
                (root() / self._run_id).mkdir(exist_ok=True)
                _sync(root())
            self._file = open(f"{root()}/{self._key}", "xb")  # noqa: PTH123 - a Path for each file is slow
        return self

    def write(self, data: bytes) -> None:
        if (self._size + len(data)) // LOOK_EVERY > self._size // LOOK_EVERY:
            if room() < 0:
                raise at_reserve()
            self._write_behind()
        with _disk_errors():
            self._file.write(data)
        self._hash.update(data)
        self._seal.update(data)
        self._size += len(data)

    def _write_behind(self) -> None:
        """Linux starts to write unsaved pages on this advice, and keeps them, so that an fsync has little to await."""
        if sys.platform == "linux":
            os.posix_fadvise(self._file.fileno(), self._behind, 0, os.POSIX_FADV_DONTNEED)
            self._behind = self._size

    def finish(self) -> Copy:
        """`sync` must follow before the ledger records the copy."""
        with _disk_errors():
            self._file.flush()
            if self._size < SMALL:
                self._write_behind()
            else:  # here, where it holds up no other file
                os.fsync(self._file.fileno())
            self._file.close()
        self._finished = True
        return Copy(self._key, self._size, self._hash.hexdigest(), self._seal.hexdigest())

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # only what is being thrown away can still be unwritten
            self._file.close()
        if not self._finished:
            remove(self._key)


def sync(run_id: str, keys: Iterable[str]) -> None:
    """Put a run's new copies on stable storage. Many at once cost an eighth of what they do one by one."""
    with _disk_errors():
        for key in keys:
            _sync(f"{root()}/{key}")
        if has(run_id):  # all may have gone to the Backup Host
            _sync(f"{root()}/{run_id}")


class Checked:
    """Reads a copy, and raises rather than give the last bytes of one that is damaged."""

    def __init__(self, source: Callable[[int], bytes], copy: Copy, what: str) -> None:
        self._source, self._left, self._what = source, copy.size, what
        self._hash = xxhash.xxh3_128() if copy.seal else hashlib.sha256()
        self._checksum = copy.seal or copy.checksum

    def read(self, size: int) -> bytes:
        if not self._left:
            return b""
        data = self._source(min(size, self._left))
        self._hash.update(data)
        self._left -= len(data)
        if not data or (not self._left and self._hash.hexdigest() != self._checksum):
            raise DamagedCopyError(f"{self._what} does not match its checksum")
        return data


def read(copy: Copy) -> Callable[[int], bytes]:
    path, offset = f"{root()}/{copy.key}", 0

    def read_on(size: int) -> bytes:
        nonlocal offset
        try:
            # Opened for each read, so that a file which is claimed and never sent holds no descriptor.
            descriptor = os.open(path, os.O_RDONLY)
            try:
                data = os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise OriginError(f"the stored copy can't be read just now: {error.strerror}") from error
            raise DamagedCopyError(f"the stored copy can't be read: {error.strerror}") from error
        offset += len(data)
        return data

    return Checked(read_on, copy, "the stored copy").read


def remove(key: str) -> None:
    (root() / key).unlink(missing_ok=True)


def tidy(run_id: str, named: Container[str]) -> None:
    """Delete what a run that has ended left unnamed, and its directory once that is empty."""
    with suppress(FileNotFoundError):
        for path in (root() / run_id).iterdir():
            if f"{run_id}/{path.name}" not in named:
                path.unlink(missing_ok=True)
    remove_if_empty(run_id)


def remove_if_empty(run_id: str) -> None:
    with suppress(OSError):
        (root() / run_id).rmdir()


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _disk_errors() -> Iterator[None]:
    """A store that can't be written is treated as full: its files wait, and none is blamed."""
    try:
        yield
    except OSError as error:
        trouble = "is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "can't be written"
        raise StoreFullError(f"the store {trouble}: {root()}: {error.strerror}") from error
