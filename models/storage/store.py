"""The store: the bytes of every file that is kept.

A copy is written once, in the directory of the owner that brought it (a `Run` in the ledger), and counts from the
moment that the ledger names it. What an owner that has ended left there unnamed is rubbish. A ledger that was restored
from a backup has forgotten copies, so each owner also lists in its directory those that have been named.

A store is known by its identity. A directory that lacks it, such as a mount point without its disk, is not
the store: nothing is written there, and nothing is concluded from what it lacks.
"""

import errno
import hashlib
import os
import secrets
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import sqlalchemy as sa
import xxhash

from models.cluster.tables import movers, replicas
from models.db.ledger import reading
from models.queue.tables import files
from models.settings import IDENTITY, settings, token_in
from rules.errors import DamagedCopyError, OriginError, StoreAwayError, StoreFullError, UnreadableCopyError
from rules.units import format_size

BACKUP = "backup:"  # with a Host's id, this names that Backup Host as a store
LOST = "lost"  # as a file's store: it has no copy left
NAMED = ".named"  # in a run's directory until that is tidied: the keys that a ledger has named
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
    return settings().store_root


def identity() -> str:
    """Names in the ledger the store that belongs here, whether or not it is there now. Empty if none ever did.

    Movers that share a store see the same. It is looked up once a second, in the home.
    """
    return _identity(root(), settings().mover_name, int(time.monotonic()))


@lru_cache(1)
def _identity(*_: object) -> str:
    return seen_here() or _expected_by_ledger()


def seen_here() -> str:
    """The identity that this home remembers; or else the one that it finds, and remembers from then on."""
    with suppress(OSError):
        if noted := _read_identity(settings().store_note):
            return noted
    with suppress(OSError):
        if found := _read_identity(root() / IDENTITY):
            remember(found)
            return found
    return ""


def _expected_by_ledger() -> str:
    """For a home that remembers none: this Mover's, or the one that took submissions before any Mover ran."""
    with reading() as db:
        known = {name: store for name, store in db.execute(sa.select(*movers.c["name", "store"]))}
        if known or not (settings().home / "runs").exists():
            return str(known.get(settings().mover_name, ""))
        on_disk = files.c.copy_key.is_not(None) & (files.c.store != LOST) & ~files.c.store.startswith(BACKUP)
        return db.scalar(sa.select(files.c.store).where(on_disk).order_by(files.c.id.desc()).limit(1)) or ""


def _read_identity(path: Path | str, directory: int | None = None) -> str:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        return os.read(descriptor, 100).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def remember(store_id: str) -> None:
    """From now on, that is the store that belongs here."""
    note = settings().store_note
    with suppress(OSError):  # the ledger still knows a Mover's store
        note.parent.mkdir(mode=0o700, exist_ok=True)
        draft = note.with_name(f".{secrets.token_hex(8)}")
        draft.write_text(store_id)
        _sync(draft)
        draft.replace(note)
    _identity.cache_clear()


def establish() -> str:
    """The identity, of a new store if none has ever belonged here."""
    if not identity():
        remember(make())
    return identity()


def make() -> str:
    """Make the directory a store, unless it is one, and return its identity."""
    try:
        settings().directory("identities" if settings().store else "store")
        with suppress(FileNotFoundError):
            if not _read_identity(root() / IDENTITY):
                (root() / IDENTITY).unlink()
        made = token_in(root() / IDENTITY, 9)
        _sync(root())
    except OSError as error:
        raise StoreFullError(f"a store can't be made in {root()}: {error.strerror}") from error
    return made


@contextmanager
def _opened() -> Iterator[int]:
    """The store's directory, which stays the store's whatever becomes of its path. Raises `StoreAwayError`."""
    away = f"the store {root()} is away"
    try:
        directory = os.open(root(), os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise StoreAwayError(f"{away}: {error.strerror}") from error
    try:
        try:
            found = _read_identity(IDENTITY, directory)
        except FileNotFoundError:
            found = ""
        except OSError as error:
            raise StoreAwayError(f"{away}: {error.strerror}") from error
        if not found:
            raise StoreAwayError(f"{away}: the directory has no {IDENTITY} file, as when its disk is not mounted")
        if found != identity() and not _has_taken_over(found):
            raise StoreAwayError(f"{away}: the directory holds the store {found}, and not {identity()}")
        yield directory
    finally:
        os.close(directory)


def _has_taken_over(found: str) -> bool:
    """Whether an operator has put that store in the place of ours, perhaps from another Mover that shares it."""
    _identity.cache_clear()
    if (ours := identity()) == found:
        return True
    first = sa.exists().where(files.c.store == ours, files.c.copy_key.is_not(None))
    in_use, needed = sa.exists().where(movers.c.store == found), first | sa.exists().where(replicas.c.store == ours)
    with reading() as db:
        if not db.scalar(sa.select(in_use)) or db.scalar(sa.select(needed)):
            return False
    remember(found)
    return True


def check() -> None:
    """Raise `StoreAwayError` unless the store is there now."""
    with _opened():
        pass


def absence() -> str | None:
    """Why the store is away, if it is."""
    try:
        check()
    except StoreAwayError as error:
        return str(error)
    return None


def new_key(run_id: str) -> str:
    return f"{run_id}/{secrets.token_hex(8)}"


def has(key: str) -> bool:
    return os.access(f"{root()}/{key}", os.F_OK)


class _Space(NamedTuple):
    free: int
    used: int
    reserve: int


def _space() -> _Space:
    """Of the store's own disk, and never of what its mount point is on."""
    establish()
    with _disk_errors(), _opened() as directory:
        disk = os.statvfs(directory)
    total, reserve = disk.f_blocks * disk.f_frsize, settings().store_reserve
    reserve = min(DEFAULT_RESERVE, total // 10) if reserve is None else reserve
    return _Space(disk.f_bavail * disk.f_frsize, total - disk.f_bfree * disk.f_frsize, reserve)


def room() -> int:
    """Free bytes above the reserve; negative once into it."""
    space = _space()
    return space.free - space.reserve


def capacity() -> int:
    """The most that the store could hold, if nothing else were on its disk."""
    space = _space()
    return space.free + space.used - space.reserve


def at_reserve() -> StoreFullError:
    free = format_size(_space().free)
    return StoreFullError(f"the store is full: {root()} has {free} free, and keeps a reserve for the ledger")


class Writer:
    """Streams a new copy to disk. Unless `finish` is called in the block, nothing of it remains."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._key = run_id, new_key(run_id)
        self._hash, self._seal = hashlib.sha256(), xxhash.xxh3_128()
        self.size = self._behind = 0
        self._finished = False

    def __enter__(self) -> Self:
        with _disk_errors():
            if not is_untidy(self._run_id):
                _make_directory(self._run_id)
            # Giving the buffer's size saves two system calls, and making a Path for each file would be slow.
            self._file = open(f"{root()}/{self._key}", "xb", buffering=1 << 16)  # noqa: PTH123
        return self

    def write(self, data: bytes) -> None:
        if (self.size + len(data)) // LOOK_EVERY > self.size // LOOK_EVERY:
            if room() < 0:
                raise at_reserve()
            self._write_behind()
        with _disk_errors():
            self._file.write(data)
        self._hash.update(data)
        self._seal.update(data)
        self.size += len(data)

    def _write_behind(self) -> None:
        """Linux starts to write unsaved pages on this advice, and keeps them, so that an fsync has little to await."""
        if sys.platform == "linux":
            os.posix_fadvise(self._file.fileno(), self._behind, 0, os.POSIX_FADV_DONTNEED)
            self._behind = self.size

    def checksum(self) -> str:
        return self._hash.hexdigest()

    def finish(self) -> Copy:
        """`sync` must follow before the ledger records the copy."""
        with _disk_errors():
            self._file.flush()
            if self.size < SMALL:
                self._write_behind()
            else:  # here, where it holds up no other file
                os.fsync(self._file.fileno())
            self._file.close()
        self._finished = True
        return Copy(self._key, self.size, self.checksum(), self._seal.hexdigest())

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # only what is being thrown away can still be unwritten
            self._file.close()
        if not self._finished:
            remove(self._key)


def _make_directory(run_id: str) -> None:
    with _opened() as directory:
        with suppress(FileExistsError):
            os.mkdir(run_id, dir_fd=directory)
        os.close(os.open(f"{run_id}/{NAMED}", os.O_WRONLY | os.O_CREAT, 0o666, dir_fd=directory))
        os.fsync(directory)


def _by_directory(keys: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in keys:
        found.setdefault(key.partition("/")[0], []).append(key)
    return found


def sync(keys: Iterable[str]) -> None:
    """Put new copies on stable storage. Many at once cost an eighth of what they do one by one."""
    with _disk_errors():
        for run_id, its in _by_directory(keys).items():
            for path in (*its, run_id):
                _sync(f"{root()}/{path}")


def note_named(keys: Iterable[str]) -> None:
    """The ledger has committed those copies, so `tidy` is to spare them even if it forgets them."""
    for run_id, its in _by_directory(keys).items():
        with suppress(OSError), os.fdopen(os.open(root() / run_id / NAMED, os.O_WRONLY | os.O_APPEND), "w") as file:
            file.write("".join(f"{key}\n" for key in its))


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
    """Reading raises `DamagedCopyError` only if the store is there, and lacks the copy or has other bytes."""
    path, offset = f"{root()}/{copy.key}", 0

    def read_on(size: int) -> bytes:
        nonlocal offset
        try:
            data = _read_at(path, size, offset)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise OriginError(f"the stored copy can't be read just now: {error.strerror}") from error
            data = _read_again(copy.key, size, offset)
        offset += len(data)
        return data

    return Checked(read_on, copy, "the stored copy").read


def _read_at(path: str, size: int, offset: int, directory: int | None = None) -> bytes:
    # Opened for each read, so that a file which is claimed and never sent holds no descriptor.
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def _read_again(key: str, size: int, offset: int) -> bytes:
    with _opened() as directory:
        try:
            return _read_at(key, size, offset, directory)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise DamagedCopyError(f"the stored copy can't be read: {error.strerror}") from error
        except OSError as error:
            raise UnreadableCopyError(f"the stored copy {root()}/{key} can't be read: {error.strerror}") from error


def remove(key: str) -> None:
    """Drop a copy of a live run's that the ledger has not named. If that fails, `tidy` does it later."""
    with suppress(OSError):
        (root() / key).unlink()


def remove_all(keys: Collection[str]) -> set[str]:
    """Returns those that are now gone for good. Raises `StoreAwayError` rather than count any that it can't see."""
    gone = set()
    with _opened() as directory:
        for key in keys:
            with suppress(OSError):
                with suppress(FileNotFoundError):
                    os.unlink(key, dir_fd=directory)
                gone.add(key)
        for run_id in {key.partition("/")[0] for key in gone}:
            with suppress(OSError):
                _sync(run_id, directory)
    return gone


def is_untidy(run_id: str) -> bool:
    """Whether that run has written here, and its directory is still to be tidied."""
    return has(f"{run_id}/{NAMED}")


def tidy(run_id: str, named: Callable[[], Iterable[str]]) -> bool:
    """Delete what a run that has ended left unnamed, and its directory once that is empty. False if it can't now."""
    try:
        with _opened() as directory:
            with suppress(FileNotFoundError):
                _delete_unnamed(directory, run_id, named)
            with suppress(OSError):
                os.rmdir(run_id, dir_fd=directory)
    except (OSError, StoreAwayError):
        return False
    return True


def _delete_unnamed(store: int, run_id: str, named: Callable[[], Iterable[str]]) -> None:
    """The list goes last. Without it nothing is deleted, so a restored ledger can't have this done a second time."""
    directory = os.open(run_id, os.O_RDONLY | os.O_DIRECTORY, dir_fd=store)
    try:
        with os.fdopen(os.open(NAMED, os.O_RDONLY, dir_fd=directory), errors="replace") as listed:
            spared = {*listed.read().split(), *named(), f"{run_id}/{NAMED}"}
        for name in os.listdir(directory):  # noqa: PTH208 - a descriptor
            if f"{run_id}/{name}" not in spared:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=directory)
        os.unlink(NAMED, dir_fd=directory)
    finally:
        os.close(directory)


def remove_if_empty(run_id: str) -> None:
    with suppress(OSError):
        (root() / run_id).rmdir()


def _sync(path: Path | str, directory: int | None = None) -> None:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _disk_errors() -> Iterator[None]:
    """A store that is there and can't be written is treated as full: its files wait, and none is blamed."""
    try:
        yield
    except OSError as error:
        check()
        trouble = "is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "can't be written"
        raise StoreFullError(f"the store {trouble}: {root()}: {error.strerror}") from error
