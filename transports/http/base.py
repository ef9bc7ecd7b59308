"""What HTTP and WebDAV do alike: GET, PUT and DELETE."""

import posixpath
from collections.abc import Callable
from typing import ClassVar

from rules.entries import Entry
from rules.errors import FileError, HostError
from rules.properties.http import WebOptions
from rules.units import format_size
from rules.versions import same_version
from transports.contract import Begin, Endpoint, Transport, Upload, Verified
from transports.curl import BLOCK
from transports.failures import cant, changed
from transports.http.body import Body
from transports.http.connection import Request, Write
from transports.http.download import AS_STORED, Download, describe
from transports.http.replies import GONE, refusal
from transports.http.session import LoginError, Session

HEAD = Request("HEAD", AS_STORED)
NO_HEAD = (400, 403, 405, 501)  # signed URLs, which are good for one method, give 403

_SECOND_LOOK = 8 << 20  # a server reads a smaller file in an instant, so a look after it is not worth a request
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

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        def announce(version: Entry, start: int) -> None:
            if begin:
                begin(self._as_listed(version), start)

        download = Download(path, self._options, write, announce, offset)
        reply = self._session.request(path, download.request)
        if download.offset and not download.started and reply.status in (206, 416):
            download = Download(path, self._options, write, announce, 0)
            reply = self._session.request(path, download.request, further=True)
        if not download.started:
            raise refusal("read", path, reply)
        version = download.finish(reply, expected_size)
        if download.received >= _SECOND_LOOK and (version.etag or version.time):
            after = self._session.request(path, HEAD, further=True)
            if after.status == 200 and not same_version(version, describe(path, after, self._options)):
                raise changed(path)
        return self._as_listed(version)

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
        reply = self._session.request(path, Request("PUT", headers, body))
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

    def _as_listed(self, version: Entry) -> Entry:
        """A fetched version, with only the facts that can be compared with a listing's."""
        return version

    def _delete(self, path: str, *, further: bool = False) -> None:
        # Apache and nginx refuse to delete a directory to a depth of 0.
        reply = self._session.request(path, Request("DELETE", {"depth": "0"}), further=further)
        if reply.status not in (200, 202, 204, *GONE):
            raise refusal("remove", path, reply)

    def _verify(self, upload: Upload, path: str, sent: int) -> Verified:
        """The upload is acknowledged, so only a wrong size undoes it: the recipient may have taken the file."""
        try:
            # To HEAD, Apache gives no length for an empty file.
            reply = self._session.request(path, HEAD if sent else Request("GET", AS_STORED), further=True)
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
