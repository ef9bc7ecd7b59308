"""The `ssh` method: files through a POSIX shell, for servers with no SFTP subsystem.

One shell serves the whole connection. A small upload takes two round trips: write and size check; then rename.
A download or a listing takes one.
"""

import posixpath
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rules.entries import Entry, Kind
from rules.errors import HostError
from transports.contract import LARGEST_LISTING, Begin, Endpoint, Upload, Verified
from transports.failures import TEMPORARY_GONE, cant, changed, check_resumable, check_source
from transports.posix import kind_of
from transports.ssh.base import FileIdentity, SshTransport
from transports.ssh.shell import Shell, ShellReply

# An upload goes in pieces, each counted beforehand and acknowledged before the next.
_PIECE = 7 << 20
_PATIENCE = 0.2  # seconds spent gathering a piece, so that a throttled upload does not go in bursts
_BLOCK = 256 << 10
_LISTING_IN_MEMORY = 4 << 20
_LOOK = re.compile(r"(\d+) (-?\d+) ")
_RECORD = re.compile(rb"\./([^/]+)/(?:>([^\0]*)\0)?([0-9a-f]+) (\d+) (-?\d+)\n")


class ShellTransport(SshTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, endpoint.properties.ssh)

    def _start(self) -> None:
        self._shell = Shell(self._session)
        if (reply := self._shell.call("check")).failed:
            raise HostError(f"the ssh method can't work on {self._session.server}: {reply.cause}")

    def list(self, directory: str) -> Iterator[Entry]:
        # Taken in whole first, so that the shell is free while the caller goes through it.
        with tempfile.SpooledTemporaryFile(_LISTING_IN_MEMORY) as spool:

            def keep(block: bytes) -> None:
                if spool.write(block) and spool.tell() > LARGEST_LISTING:
                    raise HostError(f"{self._session.server} sent a listing that does not end")

            self._shell.request("list", _operand(directory))
            now = self._shell.reply().text.strip()
            clock = int(now) if now.isdecimal() else None
            try:
                with self._mid_request():
                    self._shell.reply(keep)
            except OSError as error:
                raise HostError(f"can't keep a listing in a local temporary file: {error.strerror}") from error
            _succeeded(self._shell.reply(), "list", directory, may_be_missing=not spool.tell())
            spool.seek(0)
            unread = b""
            while block := spool.read(_BLOCK):
                unread, at = unread + block, 0
                while record := _RECORD.match(unread, at):
                    if not stat.S_ISLNK(int(record[3], 16)):
                        yield _entry(record).aged(clock)
                    at = record.end()
                unread = unread[at:]
                if len(unread) > _BLOCK:
                    break
            if unread:
                raise cant("finish listing", directory, "the server's find or stat printed something unexpected")

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        before = _succeeded(self._shell.call("get", _operand(path), offset), "read", path, may_be_missing=True)
        size, modified = self._parse(before)
        entry = Entry(posixpath.basename(path), size, modified)
        received = offset if offset <= size else 0

        def count(block: bytes) -> None:
            nonlocal received
            received += len(block)
            write(block)

        with self._mid_request():
            if begin:
                begin(entry, received)
            body = self._shell.reply(count)
        after = self._shell.reply()
        if body.failed:
            raise cant("read", path, after.cause)
        if received != size or not (after.failed or after == before):  # one that was deleted was still read whole
            raise changed(path)
        return entry

    def stage(self, upload: Upload) -> Verified:
        path = upload.temporary or upload.path
        if upload.offset:
            check_resumable(upload, self._held(path))
        opening: tuple[str | int, ...] = (_operand(path), upload.offset)
        creates = not upload.offset
        piece: list[bytes] = []
        count, last = _gather(upload.read, piece)
        sent = upload.offset + count
        while not last:
            self._shell.request("put", count, *opening, data=piece)
            with self._mid_request():
                count, last = _gather(upload.read, piece)
            _succeeded(self._shell.reply(), "write", upload.path, may_be_missing=creates)
            sent, opening, creates = sent + count, (), False
        mode = "" if self._chmod.mode is None else f"{self._chmod.mode:04o}"
        self._shell.request("put_last", _operand(path), mode, int(self._check_size), count, *opening, data=piece)
        _succeeded(self._shell.reply(), "write", upload.path, may_be_missing=creates)
        chmod, look = self._shell.reply(), self._shell.reply()
        if chmod.failed:
            self._chmod.refused(upload, chmod.cause)
        check_source(upload, sent)
        if look.failed or not self._check_size:  # the recipient may have taken it; if not, the rename says so
            return Verified.NOTHING
        return self._verify(upload, self._parse(look), sent)

    def make_directory(self, path: str) -> None:
        _succeeded(self._shell.call("mkdir", _operand(path)), "make the directory", path, may_be_missing=True)

    def remove(self, path: str) -> None:
        if not (reply := self._shell.call("remove", _operand(path))).missing:
            _succeeded(reply, "remove", path)

    def _rename(self, temporary: str, path: str, upcoming: Upload | None) -> None:
        if (reply := self._shell.call("rename", _operand(temporary), _operand(path))).failed:
            raise cant("rename the upload to", path, TEMPORARY_GONE if reply.missing else reply.cause)

    def _version(self, path: str) -> FileIdentity | None:
        reply = self._shell.call("look", _operand(path))
        return None if reply.failed else self._parse(reply)

    def _parse(self, look: ShellReply) -> FileIdentity:
        if found := _LOOK.match(look.text):
            return FileIdentity(int(found[1]), int(found[2]))
        self._session.drop()
        raise HostError(f"stat on {self._session.server} printed something unexpected: {look.cause}")

    @contextmanager
    def _mid_request(self) -> Iterator[None]:
        """If the caller's own code raises here, the reply that is left would be taken for the next request's."""
        try:
            yield
        except BaseException:
            self._session.drop()
            raise


def _operand(path: str) -> str:
    """A path that no program takes for an option."""
    return posixpath.join(".", path)


def _succeeded(reply: ShellReply, action: str, path: str, *, may_be_missing: bool = False) -> ShellReply:
    if reply.failed:
        raise cant(action, path, reply.cause, missing=may_be_missing and reply.missing)
    return reply


def _gather(read: Callable[[int], bytes], piece: list[bytes]) -> tuple[int, bool]:
    """Refill `piece` with the next blocks. Returns their length, and whether they are the last."""
    piece.clear()
    count, deadline = 0, time.monotonic() + _PATIENCE
    while block := read(_BLOCK):
        piece.append(block)
        count += len(block)
        if count >= _PIECE or time.monotonic() > deadline:
            break
    return count, not block


def _entry(record: re.Match[bytes]) -> Entry:
    name = record[1].decode(errors="surrogateescape")
    link = None if record[2] is None else record[2].removesuffix(b"\n").decode(errors="surrogateescape")
    if not (mode := int(record[3], 16)):  # a link that leads nowhere
        return Entry(name, kind=Kind.OTHER, link=link)
    return Entry(name, int(record[4]), int(record[5]), kind=kind_of(mode), link=link)
