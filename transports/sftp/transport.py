"""The `sftp` method.

Over distance a small file costs round trips, so requests that don't depend on each other's replies
travel together. An upload takes two: write, size check and close; then rename and the next file's open.
A download takes two: open; then the reads.

Nothing is asked of a recipient beyond what a delivery needs: no listing, no look before writing, and
no change of mode or time, all of which drop boxes and gateways refuse.
"""

import posixpath
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from rules.entries import Entry
from rules.errors import ChangedError, FileError, HostError, MissingError
from rules.names import printable
from transports.contract import Endpoint, Transport, Upload, Verified
from transports.sftp import wire
from transports.sftp.download import Download
from transports.sftp.listing import entries
from transports.sftp.pipeline import Pipeline, RefusedError
from transports.sftp.wire import Attributes, Packet, Status
from transports.ssh.session import SshSession

_UNACKNOWLEDGED = 8 << 20  # bytes of an upload. They aren't kept, and the server's window is usually less
_CREATE = wire.uint32(wire.OPEN_WRITE | wire.OPEN_CREATE | wire.OPEN_TRUNCATE)
_IN_PLACE_HINT = "sftp.usetmp = no writes under the final name"


class SftpTransport(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        options = endpoint.properties.sftp
        self._check_size = not options.ignore_check
        self._session = SshSession(endpoint, options.fingerprint)
        with self._session.connecting():
            self._pipeline = Pipeline(self._session)
        self._posix_rename = wire.POSIX_RENAME in self._pipeline.extensions
        self._opened_early: tuple[Upload, int] | None = None

    def list(self, directory: str) -> Iterator[Entry]:
        try:
            handle = self._pipeline.handle(self._pipeline.send(Packet.OPENDIR, _encode(directory or ".")))
        except RefusedError as refusal:
            raise _error("list", directory, refusal, MissingError if refusal.missing else FileError) from None
        try:
            yield from entries(self._pipeline, handle, directory)
        except RefusedError as refusal:
            raise _error("finish listing", directory, refusal) from None

    def fetch(self, path: str, write: Callable[[bytes], object], expected_size: int | None = None) -> Entry:
        encoded = _encode(path)
        request = self._pipeline.send(Packet.OPEN, encoded, wire.uint32(wire.OPEN_READ), wire.NO_ATTRIBUTES)
        try:
            download = Download(self._pipeline, self._pipeline.handle(request), encoded, expected_size)
        except RefusedError as refusal:
            raise _error("read", path, refusal, MissingError if refusal.missing else FileError) from None
        try:
            before = download.first_look()
            if stat.S_IFMT(before.mode or 0) not in (0, stat.S_IFREG):
                raise _error("read", path, "it is not a regular file")
            for block in download.blocks(before.size):
                if before.size is not None and download.received > before.size:
                    break  # don't chase a file that grows
                write(block)
            after = download.last_look()
        except RefusedError as refusal:
            raise _error("read", path, refusal) from None
        finally:
            with suppress(HostError):  # the next operation finds that out
                download.close()
        if Attributes() not in (before, after) and (before.size, before.time) != (after.size, after.time):
            raise ChangedError(f"{printable(path)} changed while it was being read")
        if before.size not in (None, download.received):
            raise _error("read", path, f"the server sent {download.received} bytes of a file of {before.size}")
        return Entry(posixpath.basename(path), download.received, before.time)

    def stage(self, upload: Upload) -> Verified:
        path = upload.temporary or upload.path
        handle = self._create(upload, path)
        pipeline = self._pipeline
        requests: deque[int] = deque()
        sent = 0
        try:
            while block := upload.read(pipeline.write_block):
                requests.append(pipeline.send(Packet.WRITE, handle, wire.uint64(sent), wire.uint32(len(block)), block))
                sent += len(block)
                if len(requests) * pipeline.write_block > _UNACKNOWLEDGED:
                    pipeline.done(requests.popleft())
        except RefusedError as refusal:
            pipeline.forget(*requests)
            self._refusal(Packet.CLOSE, handle)
            raise _write_error(upload, refusal) from None
        # The size is asked of the handle, because the recipient may take the file the moment it is closed.
        look = pipeline.send(Packet.FSTAT, handle) if self._check_size else None
        requests.append(pipeline.send(Packet.CLOSE, handle))
        refusals = [refused for request in requests if (refused := self._outcome(request))]
        size = None if look is None else self._size(look)
        if refusals:
            raise _write_error(upload, refusals[0])
        if sent != upload.size:
            raise _error("write", upload.path, f"it should have {upload.size} bytes, but has {sent}")
        if size is None:
            return Verified.NOTHING
        return Verified.SIZE if size == sent else self._look_again(upload, path, size)

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is None:
            return
        names = _encode(upload.temporary), _encode(upload.path)
        if self._posix_rename:
            rename = self._pipeline.send(Packet.EXTENDED, wire.string(wire.POSIX_RENAME), *names)
        else:
            rename = self._pipeline.send(Packet.RENAME, *names)
        self._open_early(upcoming)
        refusal = self._outcome(rename)
        if refusal and not refusal.missing:
            if self._posix_rename:  # some servers offer it and then fail it
                refusal = self._refusal(Packet.RENAME, *names)
            if refusal and not refusal.missing:
                refusal = self._replace(upload.temporary, upload.path, refusal)
            if not refusal:
                self._posix_rename = False
        if refusal:
            cause = "the temporary file is gone" if refusal.missing else refusal
            raise _error("rename the upload to", upload.path, f"{cause} ({_IN_PLACE_HINT})")

    def remove(self, path: str) -> None:
        if self._opened_early and self._opened_early[0].temporary == path:
            self._drop_opened_early()
        refusal = self._refusal(Packet.REMOVE, _encode(path))
        if refusal and not refusal.missing:
            seen = self._look(path)  # not every server says why
            if not (isinstance(seen, RefusedError) and seen.missing):
                raise _error("remove", path, refusal)

    def close(self) -> None:
        self._session.close()

    def _open_early(self, upload: Upload | None) -> None:
        # Never in place: that would empty the recipient's file before its turn.
        if upload and upload.temporary and not self._opened_early:
            with suppress(FileError):  # `stage` meets the bad name again
                self._opened_early = upload, self._send_create(upload.temporary)

    def _drop_opened_early(self) -> None:
        if self._opened_early:
            (_, request), self._opened_early = self._opened_early, None
            with suppress(RefusedError):
                self._refusal(Packet.CLOSE, self._pipeline.handle(request))

    def _send_create(self, path: str) -> int:
        return self._pipeline.send(Packet.OPEN, _encode(path), _CREATE, wire.NO_ATTRIBUTES)

    def _create(self, upload: Upload, path: str) -> bytes:
        """Open the file to write. It is created at most once, since deleting it fences this attempt off."""
        if self._opened_early and self._opened_early[0] is upload:
            (_, request), self._opened_early = self._opened_early, None
        else:
            self._drop_opened_early()
            request = self._send_create(path)
        try:
            return self._pipeline.handle(request)
        except RefusedError as refusal:
            if not refusal.missing and refusal.code != Status.FAILURE:
                raise _error("write", upload.path, refusal) from None
        directory = posixpath.dirname(path)
        unmade = self._make_directory(directory)
        try:
            return self._pipeline.handle(self._send_create(path))
        except RefusedError as refusal:
            if unmade and refusal.missing:
                raise _error("make the directory", directory, unmade) from None
            raise _error("write", upload.path, refusal) from None

    def _make_directory(self, directory: str) -> RefusedError | None:
        """A refusal may only mean that another lane was first: the open that follows decides."""
        parent = posixpath.dirname(directory)
        if directory == parent:
            return None
        request = Packet.MKDIR, _encode(directory), wire.NO_ATTRIBUTES
        refusal = self._refusal(*request)
        if refusal and (refusal.missing or refusal.code == Status.FAILURE):
            above = self._make_directory(parent)
            refusal = self._refusal(*request)
            if refusal and refusal.missing:
                return above or refusal
        return refusal

    def _look_again(self, upload: Upload, path: str, size: int) -> Verified:
        """The handle showed a wrong size, but some servers count the bytes only once the file is closed."""
        try:
            size = self._pipeline.attributes(self._pipeline.send(Packet.STAT, _encode(path))).size or 0
        except RefusedError as refusal:
            if refusal.missing and upload.temporary is None:
                return Verified.NOTHING  # the recipient has taken it
        if size != upload.size:
            raise _error("write", upload.path, f"the server holds {size} bytes of the {upload.size} sent")
        return Verified.SIZE

    def _replace(self, temporary: str, path: str, refusal: RefusedError) -> RefusedError | None:
        """Finish a rename on a server that won't overwrite.

        The old file is moved aside rather than deleted, so that it can be put back if it wasn't the
        obstacle, or if another attempt deletes our temporary file meanwhile.
        """
        staged, old = self._look(temporary), self._look(path)
        if isinstance(staged, RefusedError) and staged.missing:
            return staged
        if isinstance(old, RefusedError):
            return refusal
        if stat.S_ISDIR(old.mode or 0):
            raise _error("write", path, "it is a directory")
        directory, name = posixpath.split(temporary)
        aside = posixpath.join(directory, f".old{name}")
        if self._refusal(Packet.RENAME, _encode(path), _encode(aside)):
            return refusal
        failure = self._refusal(Packet.RENAME, _encode(temporary), _encode(path))
        if not failure:
            self._refusal(Packet.REMOVE, _encode(aside))
        elif self._refusal(Packet.RENAME, _encode(aside), _encode(path)):
            raise _error("replace", path, f"{failure}; the earlier file is now {printable(aside)}")
        return failure

    def _look(self, path: str) -> Attributes | RefusedError:
        try:
            return self._pipeline.attributes(self._pipeline.send(Packet.LSTAT, _encode(path)))
        except RefusedError as refusal:
            return refusal

    def _size(self, request: int) -> int | None:
        try:
            return self._pipeline.attributes(request).size
        except RefusedError:
            return None

    def _refusal(self, kind: Packet, *fields: bytes) -> RefusedError | None:
        """Make one request and wait. None if it succeeded."""
        return self._outcome(self._pipeline.send(kind, *fields))

    def _outcome(self, request: int) -> RefusedError | None:
        try:
            self._pipeline.done(request)
        except RefusedError as refusal:
            return refusal
        return None


def _encode(path: str) -> bytes:
    # OpenSSH ends the session at a NUL, and other servers cut the name there.
    if "\0" not in path:
        with suppress(UnicodeError):
            return wire.text(path)
    raise FileError(f"{printable(path)} is not a possible file name")


def _error(action: str, path: str, cause: object, kind: type[FileError] = FileError) -> FileError:
    if isinstance(cause, RefusedError) and cause.code == Status.BAD_MESSAGE:
        cause = f"{cause} (the name may be too long)"  # all that OpenSSH says of that
    return kind(f"can't {action} {printable(path)}: {cause}")


def _write_error(upload: Upload, refusal: RefusedError) -> FileError:
    # The protocol has no status for a full disk.
    hint = " (the disk or quota may be full)" if refusal.code == Status.FAILURE else ""
    return _error("write", upload.path, f"{refusal}{hint}")
