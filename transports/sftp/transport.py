"""The `sftp` method.

Over distance a small file costs round trips, so requests that don't depend on each other's replies
travel together. An upload takes two: write, size check and close; then rename and the next file's open.
A download takes two: open; then the reads. Where the handle can be foreseen, each takes one.

Nothing is asked of a recipient beyond what a delivery needs: no listing, no look before writing, and
no change of mode or time unless configured, all of which drop boxes and gateways refuse.
"""

import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from rules.entries import Entry
from rules.errors import FileError, HostError, MissingError
from rules.names import printable
from transports.contract import Begin, Endpoint, Upload, Verified
from transports.posix import TEMPORARY_GONE, cant, changed, check_resumable, check_source, raw_path
from transports.sftp import wire
from transports.sftp.download import Download
from transports.sftp.handles import Handles
from transports.sftp.listing import entries
from transports.sftp.pipeline import Pipeline, RefusedError
from transports.sftp.stripes import Stripes
from transports.sftp.upload import MOST_AHEAD, Early, OpenFile, ReadAhead, Writes
from transports.sftp.wire import Attributes, Packet, Status
from transports.ssh.shell import Shell
from transports.ssh.transport import SshTransport, Version

_CREATE = wire.OPEN_WRITE | wire.OPEN_CREATE | wire.OPEN_TRUNCATE
_SENT_EARLY = 256 << 10  # bytes, at most: they hold up the rename's reply, and are kept until they are acknowledged
_IN_PLACE_HINT = "sftp.usetmp = no writes under the final name"


class SftpTransport(SshTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._most_stripes = endpoint.properties.sftp.stripes
        self._read_ahead: ReadAhead | None = None
        super().__init__(endpoint, endpoint.properties.sftp)

    def _start(self) -> None:
        self._pipeline = Pipeline(self._session)
        self._pipeline.start()
        self._pipeline.learn_limits()
        self._posix_rename = wire.POSIX_RENAME in self._pipeline.extensions
        self._early: Early | None = None
        self._handles = Handles(foreseeable=self._session.is_openssh and wire.LIMITS in self._pipeline.extensions)
        self._stripes = Stripes(self._session, self._pipeline, self._most_stripes if self._check_size else 1)
        if self._options.command:  # now, so that no file is delivered to a server that can't run it
            try:
                self._shell = Shell(self._session)
            except HostError as error:
                raise HostError(f"sftp.execCmd can't be run: {error}") from error

    def list(self, directory: str) -> Iterator[Entry]:
        self._handles.next()
        try:
            handle = self._pipeline.handle(self._pipeline.send(Packet.OPENDIR, _encode(directory or ".")))
        except RefusedError as refusal:
            raise _error("list", directory, refusal, MissingError if refusal.missing else FileError) from None
        try:
            yield from entries(self._pipeline, handle, directory)
        except RefusedError as refusal:
            raise _error("finish listing", directory, refusal) from None

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        handle, download = self._open_to_read(path, None if offset else expected_size)
        try:
            before = download.first_look()
            if stat.S_IFMT(before.mode or 0) not in (0, stat.S_IFREG):
                raise _error("read", path, "it is not a regular file")
            if 0 < offset <= (before.size or 0):
                download.skip_to(offset)
            entry = Entry(posixpath.basename(path), before.size, before.time)
            if begin:
                begin(entry, download.received)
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
                self._handles.closed(handle)
        if Attributes() not in (before, after) and (before.size, before.time) != (after.size, after.time):
            raise changed(path)
        if before.size not in (None, download.received):
            raise _error("read", path, f"the server sent {download.received} bytes of a file of {before.size}")
        return entry._replace(size=download.received)

    def _open_to_read(self, path: str, expected_size: int | None) -> tuple[bytes, Download]:
        start = partial(Download, self._pipeline, path=_encode(path), expected_size=expected_size)
        foreseen, opening = self._handles.next(), self._send_open(path, wire.OPEN_READ)
        early = start(foreseen) if foreseen else None
        try:
            handle = self._pipeline.handle(opening)
        except RefusedError as refusal:
            if early:
                early.forget()
            raise _error("read", path, refusal, MissingError if refusal.missing else FileError) from None
        if early and handle == foreseen:
            return handle, early
        if early:
            early.forget()
            self._handles.mistaken()
        return handle, start(handle)

    def stage(self, upload: Upload) -> Verified:
        pipeline, writes = self._pipeline, self._write(upload)
        refused = writes.outcome()
        self._handles.closed(writes.files[0].handle)
        seen = None if writes.look is None else pipeline.seen(writes.look)
        if writes.chmod is not None and (unchanged := pipeline.outcome(writes.chmod)):
            self._chmod.refused(upload, unchanged)
        if refused:
            raise _write_error(upload, refused)
        check_source(upload, writes.offset)
        if seen is None or seen.size is None:
            return Verified.NOTHING
        if seen.size != writes.offset:  # some servers count the bytes only once the file is closed
            found = self._look(upload.temporary or upload.path)
            if isinstance(found, Attributes):
                seen = found
            elif found.missing and upload.temporary is None:
                return Verified.NOTHING  # the recipient has taken it
        return self._verify(upload, Version(seen.size or 0, seen.time), writes.offset)

    def _held(self, path: str) -> int:
        """Writes can land out of order, so there may be holes near the end."""
        return max(0, super()._held(path) - MOST_AHEAD)

    def _version(self, path: str) -> Version | None:
        seen = self._look(path)
        return Version(seen.size, seen.time) if isinstance(seen, Attributes) and seen.size is not None else None

    def make_directory(self, path: str) -> None:
        if refusal := self._pipeline.ask(Packet.MKDIR, _encode(path), wire.NO_ATTRIBUTES):
            raise _error("make the directory", path, refusal, _absent_if_possible(refusal))

    def _rename(self, temporary: str, path: str, upcoming: Upload | None) -> None:
        names = _encode(temporary), _encode(path)
        if self._posix_rename:
            rename = self._pipeline.send(Packet.EXTENDED, wire.string(wire.POSIX_RENAME), *names)
        else:
            rename = self._pipeline.send(Packet.RENAME, *names)
        self._begin_early(upcoming)
        refusal = self._pipeline.outcome(rename)
        if refusal and not refusal.missing:
            if self._posix_rename:  # some servers offer it and then fail it
                refusal = self._pipeline.ask(Packet.RENAME, *names)
            if refusal and not refusal.missing:
                refusal = self._replace(temporary, path, refusal)
            if not refusal:
                self._posix_rename = False
        if refusal:
            cause = TEMPORARY_GONE if refusal.missing else refusal
            raise _error("rename the upload to", path, f"{cause} ({_IN_PLACE_HINT})")

    def _tidy(self, temporary: str) -> None:
        self._pipeline.ask(Packet.REMOVE, _encode(_aside(temporary)))

    def remove(self, path: str) -> None:
        if self._early and self._early.upload.temporary == path:
            self._drop_early()
        refusal = self._pipeline.ask(Packet.REMOVE, _encode(path))
        if refusal and not refusal.missing:
            seen = self._look(path)  # not every server says why
            if not (isinstance(seen, RefusedError) and seen.missing):
                raise _error("remove", path, refusal)

    def _begin_early(self, upload: Upload | None) -> None:
        # Never in place: that would empty the recipient's file before its turn.
        if not (upload and upload.temporary) or upload.offset or self._early:
            return
        foreseen = self._handles.next()
        try:
            early = self._early = Early(upload, self._send_open(upload.temporary, _CREATE))
        except FileError:  # `stage` meets the bad name again
            return
        if foreseen and upload.size is not None and upload.size <= _SENT_EARLY:
            ahead = self._read_ahead = ReadAhead(upload)
            if not ahead.failure:
                early.writes = self._send([OpenFile(self._pipeline, foreseen)], upload, ahead.reader())

    def _drop_early(self) -> None:
        early, self._early = self._early, None
        if early:
            if early.writes:
                early.writes.forget()
            with suppress(RefusedError):
                self._pipeline.ask(Packet.CLOSE, self._pipeline.handle(early.opening))

    def _send_open(self, path: str, flags: int) -> int:
        return self._pipeline.send(Packet.OPEN, _encode(path), wire.uint32(flags), wire.NO_ATTRIBUTES)

    def _write(self, upload: Upload) -> Writes:
        """Send every request of an upload. The file is created only once: deleting it fences this attempt off."""
        ahead, self._read_ahead = self._read_ahead, None
        read = ahead.reader() if ahead and ahead.upload is upload else upload.read
        if not (self._early and self._early.upload is upload):
            self._drop_early()
            self._handles.next()
            opening = self._send_open(upload.temporary or upload.path, wire.OPEN_WRITE if upload.offset else _CREATE)
            self._early = Early(upload, opening)
        early, self._early = self._early, None
        if early.writes is None:
            return self._send(self._spread(self._opened(upload, early.opening), upload), upload, read)
        try:
            file = self._opened(upload, early.opening)
        except FileError:
            early.writes.forget()
            raise
        if file == early.writes.files[0]:
            return early.writes
        early.writes.forget()
        self._handles.mistaken()
        return self._send([file], upload, read)

    def _send(self, files: Sequence[OpenFile], upload: Upload, read: Callable[[int], bytes]) -> Writes:
        writes = Writes(files, upload.offset)
        try:
            writes.send_all(read)
        except RefusedError as refusal:
            writes.close()
            raise _write_error(upload, refusal) from None
        writes.finish(self._chmod.mode, look=self._check_size)
        return writes

    def _opened(self, upload: Upload, opening: int) -> OpenFile:
        try:
            file = OpenFile(self._pipeline, self._pipeline.handle(opening))
        except RefusedError as refusal:
            raise _error(
                "write", upload.path, refusal, FileError if upload.offset else _absent_if_possible(refusal)
            ) from None
        if upload.offset:
            try:
                check_resumable(upload, file.size() or 0)  # some servers empty a file whenever it is opened
            except FileError:
                self._pipeline.ask(Packet.CLOSE, file.handle)
                raise
        return file

    def _spread(self, file: OpenFile, upload: Upload) -> Sequence[OpenFile]:
        if upload.temporary is None:  # the recipient would see the holes
            return [file]
        try:
            return self._stripes.spread(file, _encode(upload.temporary), upload)
        except RefusedError as refusal:
            raise _error("write", upload.path, refusal) from None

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
        aside = _aside(temporary)
        if self._pipeline.ask(Packet.RENAME, _encode(path), _encode(aside)):
            return refusal
        failure = self._pipeline.ask(Packet.RENAME, _encode(temporary), _encode(path))
        if not failure:
            self._pipeline.ask(Packet.REMOVE, _encode(aside))
        elif self._pipeline.ask(Packet.RENAME, _encode(aside), _encode(path)):
            raise _error("replace", path, f"{failure}; the earlier file is now {printable(aside)}")
        return failure

    def _look(self, path: str) -> Attributes | RefusedError:
        try:
            return self._pipeline.attributes(self._pipeline.send(Packet.LSTAT, _encode(path)))
        except RefusedError as refusal:
            return refusal


def _encode(path: str) -> bytes:
    return wire.string(raw_path(path))


def _aside(temporary: str) -> str:
    directory, name = posixpath.split(temporary)
    return posixpath.join(directory, f".old{name}")


def _absent_if_possible(refusal: RefusedError) -> type[FileError]:
    """Some servers have only the one status, whatever went wrong."""
    return MissingError if refusal.missing or refusal.code == Status.FAILURE else FileError


def _error(action: str, path: str, cause: object, kind: type[FileError] = FileError) -> FileError:
    if isinstance(cause, RefusedError) and cause.code == Status.BAD_MESSAGE:
        cause = f"{cause} (the name may be too long)"  # all that OpenSSH says of that
    return cant(action, path, cause, kind)


def _write_error(upload: Upload, refusal: RefusedError) -> FileError:
    # The protocol has no status for a full disk.
    hint = " (the disk or quota may be full)" if refusal.code == Status.FAILURE else ""
    return _error("write", upload.path, f"{refusal}{hint}")
