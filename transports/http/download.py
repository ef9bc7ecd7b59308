"""Reading one file, and telling it from the other things that web servers send with a 200."""

import base64
import hashlib
import posixpath
import re
import time
from collections.abc import Callable

from rules.entries import Entry
from rules.errors import FileError
from rules.names import printable
from rules.properties.http import WebOptions
from rules.web.facts import bare_etag, http_facts, server_clock
from rules.web.urls import encode_path
from transports.contract import Begin
from transports.failures import cant
from transports.http.connection import HttpRequest, Write
from transports.http.replies import HttpReply

AS_STORED = {"accept-encoding": "identity"}

_ENDINGS = {"gzip": (".gz", ".tgz"), "compress": (".z",), "bzip2": (".bz2",), "br": (".br",), "zstd": (".zst",)}
_PAGE_NAME = re.compile(r"\.[sx]?html?\Z", re.IGNORECASE)
_PAGE_START = re.compile(rb"<(?:!doctype html|html|head|body|title|script|meta|h[1-3]|p|div|br)[\s>/]", re.IGNORECASE)
_DIGEST = re.compile(r"\b(sha-256|sha-512|md5)=:?([A-Za-z0-9+/]{22,86}={1,2})", re.IGNORECASE)


def describe(path: str, reply: HttpReply, options: WebOptions) -> Entry:
    """The version that a reply to GET or HEAD is about."""
    etag = None if options.ignore_etag else bare_etag(reply.headers.get("etag"))
    size = reply.whole_size
    # A script that answers HEAD often gives a length of 0 for what it hasn't made.
    if (reply.encoding and options.content_encoding == "decode") or (size == 0 and not _is_stored(reply)):
        size = None
    version = http_facts(size, reply.headers.get("last-modified")).of(posixpath.basename(path))
    return version._replace(etag=etag).aged(server_clock(reply.headers))


class HttpDownload:
    """One GET. It has not `started` if the server refused, or sent another part than the one asked for."""

    def __init__(self, path: str, options: WebOptions, write: Write, begin: Begin | None, offset: int) -> None:
        self._path, self._options, self._write, self._begin = path, options, write, begin or (lambda *_: None)
        decode = options.content_encoding == "decode"
        self.offset = 0 if decode else offset  # a range would count compressed bytes
        headers = AS_STORED | ({"range": f"bytes={self.offset}-"} if self.offset else {})
        self.request = HttpRequest("GET", headers, receive=self._receive, decode=decode)
        self.started = False
        self.received = 0
        self.seconds = 0.0  # from its first block to its last
        self._began_at = 0.0
        self._checksum: _Checksum | None = None

    def finish(self, reply: HttpReply, expected_size: int | None) -> Entry:
        version = describe(self._path, reply, self._options)
        size = self.offset + self.received
        if version.size not in (None, size):
            raise self._error(f"the server sent {size} bytes of a file of {version.size}")
        if not size and expected_size != 0 and not _is_stored(reply):
            raise self._error("the server sent nothing, and no sign that this is an empty file")
        if self._checksum and not self._checksum.matches():
            raise self._error(f"it doesn't match the {self._checksum.name} checksum that the server gave")
        if not self.received:
            self._begin(version, self.offset)
        # What was decoded on the way doesn't have the size that a listing gives.
        return version if reply.encoding and self.request.decode else version._replace(size=size)

    def _receive(self, reply: HttpReply) -> Callable[[bytes], None] | None:
        if reply.status in (200, 203):
            self.offset = 0
        elif reply.status != 206 or not reply.is_tail(self.offset):
            return None
        if reply.url.partition("?")[0].endswith(encode_path(self._path) + "/"):  # by a redirect
            raise self._error("it is a directory")
        self._check_encoding(reply)
        if not self.offset and not (reply.encoding and self.request.decode):
            self._checksum = _published_checksum(reply)
        self.started = True
        return lambda data: self._take(reply, data)

    def _take(self, reply: HttpReply, data: bytes) -> None:
        if not self.received:
            if not self.offset and self._is_error_page(reply, data):
                raise self._error("the server sent a web page in its place (allowHtml = yes takes it)")
            self._begin(describe(self._path, reply, self._options), self.offset)
            self._began_at = time.monotonic()
        self.received += len(data)
        self.seconds = time.monotonic() - self._began_at
        if self._checksum:
            self._checksum.update(data)
        self._write(data)

    def _check_encoding(self, reply: HttpReply) -> None:
        name, encoding = self._path.lower(), reply.encoding
        if encoding and not self._options.content_encoding and not name.endswith(_ENDINGS.get(encoding, ())):
            hint = "set contentEncoding to decode, or to keep if it is stored so"
            raise self._error(f"the server sent it as {printable(encoding[:20])} unasked ({hint})")
        stored = reply.headers.get("x-goog-stored-content-encoding", "")
        if not encoding and name.endswith(_ENDINGS.get(stored, ())):
            raise self._error("the server expanded it on the way (set headers to `Accept-Encoding: gzip`)")

    def _is_error_page(self, reply: HttpReply, start: bytes) -> bool:
        """The label is not enough: some servers call everything HTML."""
        if self._options.allow_html or _PAGE_NAME.search(self._path):
            return False
        return "html" in reply.headers.get("content-type", "").lower() and bool(_PAGE_START.search(start, 0, 1024))

    def _error(self, cause: str) -> FileError:
        return cant("read", self._path, cause)


def _is_stored(reply: HttpReply) -> bool:
    return "last-modified" in reply.headers or "etag" in reply.headers


class _Checksum:
    def __init__(self, name: str, published: bytes) -> None:
        self.name, self._published = name, published
        self._hash = hashlib.new(name.replace("-", ""), usedforsecurity=False)
        self.update = self._hash.update

    def matches(self) -> bool:
        # One of another length is not in base64, as some servers' Content-MD5 is not, and proves nothing.
        return len(self._published) != self._hash.digest_size or self._hash.digest() == self._published


def _published_checksum(reply: HttpReply) -> _Checksum | None:
    said = [reply.headers.get(name, "") for name in ("repr-digest", "content-digest", "digest")]
    found = _DIGEST.search(" ".join([*said, f"md5={reply.headers.get('content-md5', '')}"]))
    if not found or len(found[2]) % 4:
        return None
    return _Checksum(found[1].lower(), base64.b64decode(found[2]))
