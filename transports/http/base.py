"""What HTTP and WebDAV do alike: GET, PUT and DELETE."""

import posixpath
from collections.abc import Callable
from typing import ClassVar

from rules.entries import Entry
from rules.errors import FileError, HostError
from rules.properties.http import WebOptions
from rules.units import MINUTE, format_size
from rules.versions import agrees
from transports.contract import Begin, Endpoint, Transport, Upload, Verified
from transports.curl import BLOCK
from transports.failures import cant, changed
from transports.http.body import Body
from transports.http.connection import HttpRequest, Write
from transports.http.download import AS_STORED, HttpDownload, describe
from transports.http.replies import GONE, HttpReply, refusal
from transports.http.session import LoginError, Session

HEAD = HttpRequest("HEAD", AS_STORED)
NO_HEAD = (400, 403, 405, 501)  # signed URLs, which are good for one method, give 403

_FIRST_BYTE = HttpRequest("GET", AS_STORED | {"range": "bytes=0-0"})
# A look after a download is worth its request if the file is this fresh, this large, or took this many seconds.
_FRESH, _LARGE, _SLOW = 5 * MINUTE, 8 << 20, 2.0
_UPLOAD_HINTS = {
    405: "it takes no uploads there",
    411: "it needs the size first, so the file can't be compressed on the way",
    507: "the disk or quota is full",
}


class WebTransport(Transport):
    """Making one costs no request and opens no socket: the first operation does, or `check`."""

    no_directory: ClassVar[tuple[int, ...]] = (404, 409)
    """The answers to PUT that may mean that the directory does not exist."""

    connects_lazily = True

    def __init__(self, endpoint: Endpoint, options: WebOptions) -> None:
        self._options = options
        self._session = Session(endpoint, options)
        self._check_size = not options.ignore_check
        self._welcome_in: str | None = None  # the directory that took the last upload
        self._head_works = True

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        download = HttpDownload(path, self._options, write, begin, offset)
        reply = self._read(path, download.request)
        if download.offset and not download.started and reply.status in (206, 416):
            download = HttpDownload(path, self._options, write, begin, 0)
            reply = self._read(path, download.request, further=True)
        if not download.started:
            raise refusal("read", path, reply)
        version = download.finish(reply, expected_size)
        # Where hanging up ends the body, a cut looks like the end, and only another witness can tell.
        may_be_cut = not reply.framed and version.size not in (None, expected_size)
        fresh = version.age is None or version.age < _FRESH
        may_have_changed = fresh or download.received >= _LARGE or download.seconds >= _SLOW
        after = None
        if may_be_cut or (may_have_changed and (version.etag or version.time)):
            after = self._look_again(path)
        if may_be_cut:
            _check_whole(path, version, after, expected_size)
        if after and self._has_changed(path, version, after):
            raise changed(path)
        return version

    def stage(self, upload: Upload) -> Verified:
        path, directory = upload.temporary or upload.path, posixpath.dirname(upload.path)
        if upload.offset:
            raise cant("write", upload.path, "an upload over HTTP can't be resumed")
        body = Body(upload.read, upload.size, upload.path)
        headers = {"content-type": "application/octet-stream"}
        # Asking first costs a round trip, and saves sending a large file to a refusal or a redirect.
        if (body.size is None or body.size > BLOCK) and directory != self._welcome_in:
            headers["expect"] = "100-continue"
        self._welcome_in = None
        reply = self._session.request(path, HttpRequest("PUT", headers, body))
        if not reply.ok:
            raise refusal("write", upload.path, reply, self.no_directory, _UPLOAD_HINTS.get(reply.status, ""))
        if not body.given_whole:
            raise cant("write", upload.path, f"the server answered {reply} before it had the whole file")
        if reply.url.partition("?")[0] == self._session.locate(path):
            self._welcome_in = directory
        return self._verify(upload, path, body.taken) if self._check_size else Verified.NOTHING

    def remove(self, path: str) -> None:
        self._delete(path)

    def close(self) -> None:
        self._session.close()

    def _read(self, path: str, request: HttpRequest, *, further: bool = False) -> HttpReply:
        """A GET or HEAD of a file that a listing named."""
        return self._session.request(path, request, further=further)

    def _look(self, path: str, *, further: bool = False) -> tuple[HttpReply, Entry | None]:
        """A file's facts without its bytes, or None if the reply is a refusal."""
        reply = self._read(path, HEAD if self._head_works else _FIRST_BYTE, further=further)
        if self._head_works and reply.status in NO_HEAD:
            reply = self._read(path, _FIRST_BYTE, further=True)
            self._head_works = not (reply.ok or reply.status == 416)
        if reply.status == 416:  # it has no first byte
            return reply, describe(path, reply, self._options)._replace(size=0)
        return reply, describe(path, reply, self._options) if reply.status in (200, 203, 206) else None

    def _look_again(self, path: str) -> Entry | None:
        """A script may give HEAD a length of 0 for any file. One that was emptied has another time as well."""
        _, found = self._look(path, further=True)
        return found and found._replace(size=found.size or None)

    def _has_changed(self, path: str, read: Entry, after: Entry) -> bool:
        """A time or an ETag that is new in every answer shows nothing."""
        if _differ(read.size, after.size):
            return True
        if not (read.etag and after.etag):
            return _differ(read.time, after.time) and not read.age == after.age == 0
        if read.etag == after.etag:
            return False
        if _differ(read.time, after.time) or (read.age is not None and 0 <= read.age <= 1):
            return True  # within its own second, only the ETag can show a write
        again = self._look_again(path)
        return again is None or again.etag == after.etag or _differ(after.size, again.size)

    def _delete(self, path: str, *, further: bool = False) -> None:
        # Apache and nginx refuse to delete a directory to a depth of 0.
        reply = self._session.request(path, HttpRequest("DELETE", {"depth": "0"}), further=further)
        if reply.status not in (200, 202, 204, *GONE):
            raise refusal("remove", path, reply)

    def _verify(self, upload: Upload, path: str, sent: int) -> Verified:
        """The upload is acknowledged, so only a wrong size undoes it: the recipient may have taken the file."""
        try:
            # To HEAD, Apache gives no length for an empty file.
            reply = self._session.request(path, HEAD if sent else HttpRequest("GET", AS_STORED), further=True)
        except LoginError:  # the login was good for writing
            self._check_size = False
            return Verified.NOTHING
        except (HostError, FileError):
            if upload.temporary or self._session.closed:
                raise
            return Verified.NOTHING  # it is delivered, and a failure would send it twice
        if reply.status in NO_HEAD:
            self._check_size = False
        size = reply.whole_size if reply.status == 200 and not reply.encoding else None
        if size not in (None, sent):
            cause = f"the server holds {size} bytes of the {sent} sent (ignoreCheck = yes if it never shows uploads)"
            raise cant("write", upload.path, cause)
        return Verified.NOTHING if size is None else Verified.SIZE

    def _bounded(self, write: Write) -> Write:
        """Where a listing goes."""
        received = 0

        def take(data: bytes) -> None:
            nonlocal received
            received += len(data)
            if received > self._options.max_size:
                raise FileError(f"the listing is longer than maxSize, {format_size(self._options.max_size)}")
            write(data)

        return take


def directory_path(directory: str) -> str:
    """With the final slash, which saves a redirect."""
    return "/" if directory in ("", ".") else directory.rstrip("/") + "/"


def _differ(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and one != other


def _check_whole(path: str, read: Entry, after: Entry | None, listed_size: int | None) -> None:
    """Of a body that had no length. The listed size may be rounded, so a small shortfall is left to the caller."""
    whole = Entry(path, after.size) if after and after.size else Entry(path, listed_size, exact_size=False)
    if (read.size or 0) < (whole.size or 0) and not agrees(whole, read):
        about = "" if whole.exact_size else "about "
        raise cant("read", path, f"the server hung up after {read.size} bytes of {about}{whole.size}")
