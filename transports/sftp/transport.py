"""The `sftp` method.

Over distance a small file costs round trips, so requests that don't depend on each other's replies
travel together. An upload takes two: write, size check and close; then rename and the next file's open.
A download takes two: open; then the reads. Where the handle can be foreseen, each takes one.

Nothing is asked of a recipient beyond what a delivery needs: no listing, no look before writing, and
no change of mode or time unless configured, all of which drop boxes and gateways refuse.
"""

import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from rules.entries import Entry
from rules.errors import HostError
from rules.names import printable
from transports.contract import Begin, Endpoint, Upload, Verified
from transports.failures import TEMPORARY_GONE, changed, check_source
from transports.sftp import wire
from transports.sftp.download import SftpDownload
from transports.sftp.handles import Handles
from transports.sftp.listing import entries
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.requests import encode, may_be_missing, refused, send_open, write_error
from transports.sftp.stripes import Stripes
from transports.sftp.uploads import Uploads
from transports.sftp.wire import Attributes, Packet
from transports.sftp.writes import MOST_AHEAD
from transports.ssh.base import FileIdentity, SshTransport
from transports.ssh.shell import Shell

_IN_PLACE_HINT = "sftp.usetmp = no writes under the final name"


class SftpTransport(SshTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        options = endpoint.properties.sftp
        self._most_stripes = options.stripes
        self._uploads = Uploads(options.mode, looks=not options.ignore_check)
        super().__init__(endpoint, options)

    def _start(self) -> None:
        self._pipeline = Pipeline(self._session)
        self._pipeline.start()
        self._pipeline.learn_limits()
        self._posix_rename = wire.POSIX_RENAME in self._pipeline.extensions
        self._handles = Handles(foreseeable=self._session.is_openssh and wire.LIMITS in self._pipeline.extensions)
        stripes = Stripes(self._session, self._pipeline, self._most_stripes if self._check_size else 1)
        self._uploads.connect(self._pipeline, self._handles, stripes)
        if self._options.command:  # now, so that no file is delivered to a server that can't run it
            try:
                self._shell = Shell(self._session)
            except HostError as error:
                raise HostError(f"sftp.execCmd can't be run: {error}") from error

    def list(self, directory: str) -> Iterator[Entry]:
        self._handles.next()
        try:
            handle = self._pipeline.handle(self._pipeline.send(Packet.OPENDIR, encode(directory or ".")))
        except StatusError as refusal:
            raise refused("list", directory, refusal, missing=refusal.missing) from None
        try:
            yield from entries(self._pipeline, handle, directory)
        except StatusError as refusal:
            raise refused("finish listing", directory, refusal) from None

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
                raise refused("read", path, "it is not a regular file")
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
        except StatusError as refusal:
            raise refused("read", path, refusal) from None
        finally:
            with suppress(HostError):  # the next operation finds that out
                download.close()
                self._handles.closed(handle)
        if Attributes() not in (before, after) and (before.size, before.time) != (after.size, after.time):
            raise changed(path)
        if before.size not in (None, download.received):
            raise refused("read", path, f"the server sent {download.received} bytes of a file of {before.size}")
        return entry._replace(size=download.received)

    def _open_to_read(self, path: str, expected_size: int | None) -> tuple[bytes, SftpDownload]:
        start = partial(SftpDownload, self._pipeline, path=encode(path), expected_size=expected_size)
        foreseen, opening = self._handles.next(), send_open(self._pipeline, path, wire.OPEN_READ)
        early = start(foreseen) if foreseen else None
        try:
            handle = self._pipeline.handle(opening)
        except StatusError as refusal:
            if early:
                early.forget()
            raise refused("read", path, refusal, missing=refusal.missing) from None
        if early and handle == foreseen:
            return handle, early
        if early:
            early.forget()
            self._handles.mistaken()
        return handle, start(handle)

    def stage(self, upload: Upload) -> Verified:
        pipeline, writes = self._pipeline, self._uploads.write(upload)
        refusal = writes.outcome()
        self._handles.closed(writes.files[0].handle)
        seen = None if writes.look is None else pipeline.seen(writes.look)
        if writes.chmod is not None and (unchanged := pipeline.outcome(writes.chmod)):
            self._chmod.refused(upload, unchanged)
        if refusal:
            raise write_error(upload, refusal)
        check_source(upload, writes.offset)
        if seen is None or seen.size is None:
            return Verified.NOTHING
        if seen.size != writes.offset:  # some servers count the bytes only once the file is closed
            found = self._look(upload.temporary or upload.path)
            if isinstance(found, Attributes):
                seen = found
            elif found.missing and upload.temporary is None:
                return Verified.NOTHING  # the recipient has taken it
        return self._verify(upload, FileIdentity(seen.size or 0, seen.time), writes.offset)

    def _held(self, path: str) -> int:
        """Writes can land out of order, so there may be holes near the end."""
        return max(0, super()._held(path) - MOST_AHEAD)

    def _version(self, path: str) -> FileIdentity | None:
        seen = self._look(path)
        return FileIdentity(seen.size, seen.time) if isinstance(seen, Attributes) and seen.size is not None else None

    def make_directory(self, path: str) -> None:
        if refusal := self._pipeline.ask(Packet.MKDIR, encode(path), wire.NO_ATTRIBUTES):
            raise refused("make the directory", path, refusal, missing=may_be_missing(refusal))

    def _rename(self, temporary: str, path: str, upcoming: Upload | None) -> None:
        names = encode(temporary), encode(path)
        if self._posix_rename:
            rename = self._pipeline.send(Packet.EXTENDED, wire.string(wire.POSIX_RENAME), *names)
        else:
            rename = self._pipeline.send(Packet.RENAME, *names)
        self._uploads.begin_early(upcoming)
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
            raise refused("rename the upload to", path, f"{cause} ({_IN_PLACE_HINT})")

    def _tidy(self, temporary: str) -> None:
        self._pipeline.ask(Packet.REMOVE, encode(_aside(temporary)))

    def remove(self, path: str) -> None:
        self._uploads.abandon(path)
        refusal = self._pipeline.ask(Packet.REMOVE, encode(path))
        if refusal and not refusal.missing:
            seen = self._look(path)  # not every server says why
            if not (isinstance(seen, StatusError) and seen.missing):
                raise refused("remove", path, refusal)

    def _replace(self, temporary: str, path: str, refusal: StatusError) -> StatusError | None:
        """Finish a rename on a server that won't overwrite.

        The old file is moved aside rather than deleted, so that it can be put back if it wasn't the
        obstacle, or if another attempt deletes our temporary file meanwhile.
        """
        staged, old = self._look(temporary), self._look(path)
        if isinstance(staged, StatusError) and staged.missing:
            return staged
        if isinstance(old, StatusError):
            return refusal
        if stat.S_ISDIR(old.mode or 0):
            raise refused("write", path, "it is a directory")
        aside = _aside(temporary)
        if self._pipeline.ask(Packet.RENAME, encode(path), encode(aside)):
            return refusal
        failure = self._pipeline.ask(Packet.RENAME, encode(temporary), encode(path))
        if not failure:
            self._pipeline.ask(Packet.REMOVE, encode(aside))
        elif self._pipeline.ask(Packet.RENAME, encode(aside), encode(path)):
            raise refused("replace", path, f"{failure}; the earlier file is now {printable(aside)}")
        return failure

    def _look(self, path: str) -> Attributes | StatusError:
        try:
            return self._pipeline.attributes(self._pipeline.send(Packet.LSTAT, encode(path)))
        except StatusError as refusal:
            return refusal


def _aside(temporary: str) -> str:
    directory, name = posixpath.split(temporary)
    return posixpath.join(directory, f".old{name}")
