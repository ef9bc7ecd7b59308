"""The `file` method: directories on the Mover's own machine, local or mounted.

Other users may write to those directories. So a path is first resolved and checked against what is off
limits, and then walked without following links: one that is swapped in between is an error.

A call into a mount that hangs can't be interrupted; the mount's own time-outs apply.
"""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath

from rules.entries import Entry, Kind
from rules.errors import FileError, HostError, MissingError, OpenForWritingError
from rules.names import printable
from transports.contract import Begin, Endpoint, Transport, Upload, Verified
from transports.failures import TEMPORARY_GONE, cant, changed, check_resumable, check_source, impossible
from transports.mounts import is_local
from transports.posix import Chmod, kind_of
from transports.writers import is_open_for_writing

_BLOCK = 1 << 20
# Linux can hold a directory that we may enter but not read.
_WALK = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_NEVER_WAIT = os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_MOUNT_DOWN = (errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ETIMEDOUT)
_ABSENT = (errno.ENOENT, errno.ENOTDIR)


class FileTransport(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._off_limits = tuple(os.path.realpath(path).rstrip("/") + "/" for path in endpoint.off_limits)
        self._chmod = Chmod(endpoint.properties.file.mode)
        self._closed = False

    def list(self, directory: str) -> Iterator[Entry]:
        with ExitStack() as stack:
            with self._doing("list", directory, absent=MissingError):
                real = self._resolve(directory)
                readable = os.open(".", os.O_RDONLY, dir_fd=stack.enter_context(_walk(real)))
                stack.callback(os.close, readable)
                # Elsewhere, such as where a link or another mount leads, times may be by another machine's clock.
                our_disk = os.fstat(readable).st_dev if is_local(readable) else None
            with self._doing("finish listing", directory), os.scandir(readable) as found:
                for item in found:
                    self._check_open()
                    with suppress(FileNotFoundError):  # it went while we listed
                        yield self._describe(item, readable, real, our_disk)

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        with ExitStack() as stack:
            with self._doing("read", path, absent=MissingError):
                parent, name = _split(self._resolve(path))
                file = _open_regular(stack, stack.enter_context(_walk(parent)), name, os.O_RDONLY)
                if is_open_for_writing(file):
                    raise OpenForWritingError(f"{printable(path)} is open for writing")
                before = os.fstat(file)
                received = os.lseek(file, offset if offset <= before.st_size else 0, os.SEEK_SET)
            entry = _entry(PurePosixPath(path).name, before)
            if begin:
                begin(entry, received)
            while received <= before.st_size:  # don't chase a file that grows
                with self._doing("read", path):
                    block = os.read(file, min(_BLOCK, before.st_size - received + 1))
                if not block:
                    break
                received += len(block)
                write(block)
            with self._doing("read", path):
                after = os.fstat(file)
        if not received == before.st_size == after.st_size or before.st_mtime_ns != after.st_mtime_ns:
            raise changed(path)
        return entry

    def stage(self, upload: Upload) -> Verified:
        with ExitStack() as stack:
            with self._doing("write", upload.path, absent=FileError if upload.offset else MissingError):
                parent, name = (
                    self._locate(upload.temporary) if upload.temporary else _split(self._resolve(upload.path))
                )
                directory = stack.enter_context(_walk(parent))
                file = _open_regular(stack, directory, name, os.O_WRONLY if upload.offset else _CREATE)
                if upload.offset:
                    check_resumable(upload, os.fstat(file).st_size)
                    os.ftruncate(file, os.lseek(file, upload.offset, os.SEEK_SET))
            sent = upload.offset
            while block := upload.read(_BLOCK):
                sent += len(block)
                with self._doing("write", upload.path):
                    unwritten = memoryview(block)
                    while unwritten:
                        unwritten = unwritten[os.write(file, unwritten) :]
            check_source(upload, sent)
            if self._chmod.mode is not None:
                try:
                    os.fchmod(file, self._chmod.mode)
                except OSError as error:
                    self._chmod.refused(upload, error.strerror)
            with self._doing("write", upload.path):
                os.fsync(file)
                size = os.fstat(file).st_size
                if upload.temporary is None:
                    _sync_directory(directory)
                stack.close()
        if size != sent:
            raise cant("write", upload.path, f"it holds {size} bytes of the {sent} written")
        return Verified.SIZE

    def staged_size(self, path: str) -> int:
        with suppress(FileError), ExitStack() as stack, self._doing("resume", path):
            parent, name = self._locate(path)
            return os.fstat(_open_regular(stack, stack.enter_context(_walk(parent)), name, os.O_WRONLY)).st_size
        return 0

    def make_directory(self, path: str) -> None:
        with self._doing("make the directory", path, absent=MissingError):
            parent, name = self._locate(path.rstrip("/"))
            with _walk(parent) as directory:
                os.mkdir(name, dir_fd=directory)
                _sync_directory(directory)

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is None:
            return
        with self._doing("write", upload.path):
            parent, name = self._locate(upload.path)
            staged = _split(upload.temporary)[1]
            self._check_allowed(f"{parent}/{staged}")
            try:
                with _walk(parent) as directory:
                    _check_replaceable(directory, name)
                    os.replace(staged, name, src_dir_fd=directory, dst_dir_fd=directory)
                    _sync_directory(directory)
            except FileNotFoundError:
                raise OSError(TEMPORARY_GONE) from None

    def remove(self, path: str) -> None:
        with self._doing("remove", path):
            parent, name = self._locate(path)
            try:
                with _walk(parent) as directory:
                    os.unlink(name, dir_fd=directory)
            except OSError as error:
                if error.errno not in (*_ABSENT, errno.ENAMETOOLONG):
                    raise

    def close(self) -> None:
        self._closed = True

    @contextmanager
    def _doing(self, action: str, path: str, absent: type[FileError] = FileError) -> Iterator[None]:
        """Translate the system's errors. The caller's `read` and `write` must run outside it."""
        self._check_open()
        try:
            yield
        except OSError as error:
            message = f"can't {action} {printable(path)}: {error.strerror or error}"
            if error.errno in _MOUNT_DOWN:
                raise HostError(message) from error
            raise (absent if error.errno in _ABSENT else FileError)(message) from error
        except ValueError as error:  # a NUL, or a character that the file system's encoding lacks
            raise impossible(path) from error

    def _check_open(self) -> None:
        if self._closed:
            raise HostError("the connection was closed")

    def _resolve(self, path: str) -> str:
        """Where a path leads, through every link."""
        _check_absolute(path)
        real = os.path.realpath(path)
        self._check_allowed(real)
        return real

    def _locate(self, path: str) -> tuple[str, str]:
        """The real directory and the name of the entry itself, even if that is a link."""
        _check_absolute(path)
        parent, name = _split(path)
        parent = self._resolve(parent)
        self._check_allowed(f"{parent}/{name}")
        return parent, name

    def _allowed(self, real: str) -> bool:
        return not f"/{real.strip('/')}/".startswith(self._off_limits)

    def _check_allowed(self, real: str) -> None:
        if not self._allowed(real):
            raise OSError("it is off limits, because Tradewind keeps its own files there")

    def _describe(self, item: os.DirEntry[str], directory: int, real_directory: str, our_disk: int | None) -> Entry:
        real = f"{real_directory}/{item.name}"
        link = os.readlink(item.name, dir_fd=directory) if item.is_symlink() else None
        if self._allowed(real if link is None else os.path.realpath(real)):
            try:
                status = item.stat()
                return _entry(item.name, status, link).aged(time.time() if status.st_dev == our_disk else None)
            except OSError as error:
                if error.errno in _MOUNT_DOWN or (link is None and error.errno == errno.ENOENT):
                    raise
                if item.is_file(follow_symlinks=False):
                    return Entry(item.name)  # the listing goes on, and fetching it says what is wrong
        return Entry(item.name, kind=Kind.OTHER, link=link)


def _check_absolute(path: str) -> None:
    if not path.startswith("/"):
        raise OSError("a file Host has no login directory, so its paths must start with /")


def _split(path: str) -> tuple[str, str]:
    parent, name = os.path.split(path)
    if name in ("", ".", ".."):
        raise OSError("it is a directory")
    return parent, name


@contextmanager
def _walk(real: str) -> Iterator[int]:
    """Hold a directory, reached without following a link."""
    directory = os.open("/", _WALK)
    try:
        for name in filter(None, real.split("/")):
            inner = os.open(name, _WALK, dir_fd=directory)
            os.close(directory)
            directory = inner
        yield directory
    finally:
        os.close(directory)


def _open_regular(stack: ExitStack, directory: int, name: str, flags: int) -> int:
    """Look before opening, because opening a device can have effects; and after, in case of a swap."""
    _check_replaceable(directory, name)
    file = os.open(name, flags | _NEVER_WAIT, 0o666, dir_fd=directory)
    stack.callback(os.close, file)
    _check_regular(os.fstat(file).st_mode)
    return file


def _check_replaceable(directory: int, name: str) -> None:
    with suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=directory).st_mode
        if not stat.S_ISLNK(mode):
            _check_regular(mode)


def _check_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise OSError("it is a directory" if stat.S_ISDIR(mode) else "it is not a regular file")


def _sync_directory(directory: int) -> None:
    try:
        readable = os.open(".", os.O_RDONLY, dir_fd=directory)
    except PermissionError:
        os.sync()  # the only way to flush a drop box that we may not read
        return
    try:
        os.fsync(readable)
    except OSError as error:
        if error.errno != errno.EINVAL:  # network mounts that leave it to their server
            raise
    finally:
        os.close(readable)


def _entry(name: str, status: os.stat_result, link: str | None = None) -> Entry:
    # A time with no fraction comes from a file system, or a copy, that keeps whole seconds.
    precision = 1e-6 if status.st_mtime_ns % 1_000_000_000 else 1.0
    return Entry(name, status.st_size, status.st_mtime, precision, kind=kind_of(status.st_mode), link=link)
