"""The `http` and `https` methods: index pages or single URLs to read, and PUT to deliver."""

import re
from collections.abc import Iterator
from contextlib import suppress

from rules.entries import Entry, Kind
from rules.errors import FileError, HostError
from rules.names import printable
from rules.web.facts import RowReader, server_clock
from rules.web.pages import read_index
from rules.web.queries import QUERY_MARK
from transports.contract import Endpoint, Upload
from transports.failures import cant
from transports.http.base import HEAD, WebTransport, directory_path
from transports.http.connection import HttpRequest
from transports.http.replies import HttpReply, listing, listing_refusal

_PAGE_END = re.compile(rb"(?:</(?:html|body|table|pre|ul)>|\]\s*\Z)", re.IGNORECASE)


class HttpTransport(WebTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._http = endpoint.properties.http
        self._zone = endpoint.properties.acquisition.server_time_zone
        super().__init__(endpoint, self._http)

    def check(self, directory: str) -> None:
        with listing(directory):
            reply = self._session.request(directory_path(directory) if self._http.read_index else directory, HEAD)
            if not reply.ok and reply.status not in (405, 501):
                raise listing_refusal(reply)

    def list(self, directory: str) -> Iterator[Entry]:
        """With `dodir = no`, the path is a file's, and it is the one entry."""
        with listing(directory):
            if not self._http.read_index:
                yield self._describe(directory)
                return
            for entry in self._read_index(directory):
                if self._http.use_head and entry.kind is Kind.FILE and entry.time is None and not entry.fault:
                    with suppress(FileError):  # fetching it will say why
                        found = self._describe(directory_path(directory) + (entry.fetch_as or entry.name), further=True)
                        entry = found._replace(name=entry.name, fetch_as=entry.fetch_as)
                yield entry

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is not None:
            raise cant("rename the upload to", upload.path, "plain HTTP can't rename, but WebDAV can")

    def remove(self, path: str) -> None:
        if QUERY_MARK in path:
            raise cant("remove", path, "a server that ignores the query would delete what serves the other files")
        super().remove(path)

    def _read(self, path: str, request: HttpRequest, *, further: bool = False) -> HttpReply:
        path, _, query = path.partition(QUERY_MARK)
        return self._session.request(path, request, further=further, query=query)

    def _read_index(self, directory: str) -> Iterator[Entry]:
        page = bytearray()
        request = HttpRequest("GET", receive=lambda _: self._bounded(page.extend), decode=True)
        reply = self._session.request(directory_path(directory), request)
        if reply.status not in (200, 203):
            raise listing_refusal(reply)
        if not reply.framed and not _PAGE_END.search(page[-512:]):
            raise HostError(f"the connection was lost before the end of the index of {printable(directory)}")
        rows, clock = RowReader(self._zone, self._http.date_order), server_clock(reply.headers)
        own_query = (self._http.query or "").removeprefix("?").split("&")
        if self._http.token_parameter:
            own_query.append(f"{self._http.token_parameter}=")
        return (entry.aged(clock) for entry in read_index(page, reply.url, rows, self._http.select, own_query))

    def _describe(self, path: str, *, further: bool = False) -> Entry:
        reply, found = self._look(path, further=further)
        if found is None:
            raise listing_refusal(reply)
        return found
