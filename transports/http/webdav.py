"""The `webdav` and `webdavs` methods.

DELETE and an overwriting MOVE take a whole directory as readily as a file, so neither is sent without a look.
"""

import io
from collections.abc import Iterator
from typing import ClassVar

from rules.entries import Entry, Kind
from rules.web.facts import server_clock
from rules.web.multistatus import QUESTION, Multistatus
from transports.contract import Endpoint, Upload
from transports.failures import TEMPORARY_GONE, cant
from transports.http.base import WebTransport, directory_path
from transports.http.body import Body
from transports.http.connection import HttpRequest
from transports.http.replies import GONE, HttpReply, listing, listing_refusal, refusal

_IN_PLACE_HINT = "webdav.usetmp = no writes under the final name"
_MOVED = (200, 201, 204)


class WebdavTransport(WebTransport):
    no_directory: ClassVar[tuple[int, ...]] = (403, 404, 409, 500)  # older Apache says 403, and nginx 500

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, endpoint.properties.webdav)
        self._replaced_last = False

    def check(self, directory: str) -> None:
        with listing(directory):
            self._list(directory, depth=0)

    def list(self, directory: str) -> Iterator[Entry]:
        with listing(directory):
            reply, found = self._list(directory, depth=1)
            clock = server_clock(reply.headers)
            yield from (entry.aged(clock) for entry in found.members(reply.url))

    def make_directory(self, path: str) -> None:
        reply = self._session.request(directory_path(path), HttpRequest("MKCOL"))
        if not reply.ok and reply.status != 405:  # which says that it exists
            raise refusal("make the directory", path, reply, (404, 409))

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is None:
            return
        # A new name takes one request. A feed that replaced its last file will likely replace this one.
        reply = None if self._replaced_last else self._move(upload.temporary, upload.path, overwrite=False)
        if reply is None or reply.status in (412, 301):  # 301 is Apache's word for a directory in the way
            self._replaced_last = self._holds_file("write", upload.path, further=reply is not None)
            reply = self._move(upload.temporary, upload.path, overwrite=True)
        if reply.status in GONE:
            raise cant("rename the upload to", upload.path, f"{TEMPORARY_GONE} ({_IN_PLACE_HINT})")
        if reply.status not in _MOVED:
            raise refusal("rename the upload to", upload.path, reply, hint=_IN_PLACE_HINT)

    def remove(self, path: str) -> None:
        if self._holds_file("remove", path, further=False):
            self._delete(path, further=True)

    def _move(self, source: str, path: str, *, overwrite: bool) -> HttpReply:
        headers = {"destination": self._session.locate(path), "overwrite": "T" if overwrite else "F"}
        return self._session.request(source, HttpRequest("MOVE", headers), further=overwrite)

    def _holds_file(self, action: str, path: str, *, further: bool) -> bool:
        """False if the name is free, and `FileError` if it is a directory's. A server that won't say may hold one."""
        reply, found = self._propfind(path, depth=0, further=further)
        if reply.status == 207 and (entry := found.subject()) and entry.kind is Kind.DIRECTORY:
            raise cant(action, path, "it is a directory")
        return reply.status not in GONE

    def _list(self, directory: str, depth: int) -> tuple[HttpReply, Multistatus]:
        reply, found = self._propfind(directory_path(directory), depth)
        if reply.status != 207:
            raise listing_refusal(reply, "it may not speak WebDAV" if reply.status in (200, 405, 501) else "")
        return reply, found

    def _propfind(self, path: str, depth: int, *, further: bool = False) -> tuple[HttpReply, Multistatus]:
        found = Multistatus(etags=not self._options.ignore_etag)
        request = HttpRequest(
            "PROPFIND",
            {"depth": str(depth), "content-type": "application/xml; charset=utf-8"},
            Body(io.BytesIO(QUESTION).read, len(QUESTION), path),
            receive=lambda reply: self._bounded(found.feed) if reply.status == 207 else None,
            decode=True,
        )
        return self._session.request(path, request, further=further), found
