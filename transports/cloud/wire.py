"""HTTP requests to one object store, several at a time on the caller's thread.

Nothing of the caller's runs inside libcurl, so its errors need no carrying and its pauses are not stalls.
No redirect is followed, and no body is decoded or sent twice.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import pycurl

from rules.errors import HostError
from rules.units import format_duration
from transports.cloud.parts import PartBody
from transports.curl import Heading, NetworkRoute

_LONGEST_REPLY = 32 << 20  # of those that are read whole; a page of a listing is a few megabytes at most
_TICK = 0.05  # how soon a `close` is noticed


@dataclass(repr=False)
class CloudRequest:
    method: str
    url: str  # quoted, without the query
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    body: PartBody | None = None
    sigv4: tuple[str, str, str] | None = None  # the region, key ID and secret that libcurl signs with

    @property
    def address(self) -> str:
        query = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in self.query.items())
        return f"{self.url}?{query}" if query else self.url


class CloudReply(Heading):
    """The answer to one request, as far as it has come."""

    def __init__(self, server: str, handle: pycurl.Curl) -> None:
        super().__init__()
        self.server = server
        self.handle = handle
        self.blocks: deque[bytes] = deque()
        self.body = b""  # once `Wire.finish` has returned
        self.done = False


class SocketPool:
    """A pool of sockets. Only `close` may be called from another thread."""

    def __init__(self, route: NetworkRoute) -> None:
        self.route = route
        self._multi = pycurl.CurlMulti()
        self._idle: list[pycurl.Curl] = []
        self._running: dict[pycurl.Curl, CloudReply] = {}
        self._lock = threading.Lock()  # held around every use of libcurl
        self._closed = False

    def start(self, request: CloudRequest) -> CloudReply:
        if not all(
            text.isascii() and text.isprintable() for text in (*request.headers.values(), *(request.sigv4 or ()))
        ):
            raise HostError("the credentials hold a line break or another character that can't be sent")
        with self._lock:
            self._check_open()
            handle = self._idle.pop() if self._idle else self.route.handle()
            reply = CloudReply(urlsplit(request.url).netloc, handle)
            _prepare(handle, request, reply)
            self._multi.add_handle(handle)
            self._running[handle] = reply
        return reply

    def advance(self) -> None:
        """Move what can be moved without waiting."""
        self._check_open()
        if self._running:
            with self._lock:
                self._perform()

    def headers(self, reply: CloudReply) -> CloudReply:
        self._wait(reply)
        return reply

    def stream(self, reply: CloudReply) -> Iterator[bytes]:
        while reply.blocks or not reply.done:
            self._wait(reply)
            if reply.blocks:
                block = b"".join(reply.blocks)
                reply.blocks.clear()
                yield block
                self._check_open()

    def finish(self, reply: CloudReply, patience: float | None = None) -> CloudReply:
        """Wait for the whole of a short reply. `patience` replaces the stall time-out."""
        body = bytearray()
        while reply.blocks or not reply.done:
            self._wait(reply, patience)
            while reply.blocks:
                body += reply.blocks.popleft()
            if len(body) > _LONGEST_REPLY:
                raise HostError(f"{reply.server} sent a reply that is too long to be an object store's")
        reply.body = bytes(body)
        return reply

    def cancel(self) -> None:
        """Give up every request that is under way."""
        with self._lock:
            for handle in list(self._running):
                self._retire(handle)

    def close(self) -> None:
        self._closed = True
        self.cancel()
        with self._lock:
            self._multi.close()
            while self._idle:
                self._idle.pop().close()

    def _wait(self, reply: CloudReply, patience: float | None = None) -> None:
        """Until there is some of the reply's body to take, or it has ended."""
        moved, since = -1, 0.0
        while not (reply.done or reply.blocks):
            self._check_open()  # before the lock too, so that `close` gets it
            with self._lock:
                self._perform()
                if reply.done or reply.blocks:
                    break
                handle, now = reply.handle, time.monotonic()
                if (total := handle.getinfo(pycurl.SIZE_UPLOAD_T) + handle.getinfo(pycurl.REQUEST_SIZE)) != moved:
                    moved, since = total, now
                limit = (patience or self.route.stall_timeout) if moved else self.route.connect_timeout
                if now - since > limit:
                    problem = f"{reply.server} made no progress" if moved else f"can't connect to {reply.server}"
                    raise HostError(f"{problem} in {format_duration(limit)}")
                due = self._multi.timeout()
                self._multi.select(_TICK if due < 0 else min(due / 1000, _TICK))
        self._check_open()

    def _perform(self) -> None:
        self._check_open()
        self._multi.perform()
        _, finished, failed = self._multi.info_read()
        for handle in finished:
            self._retire(handle)
        for handle, code, detail in failed:
            failure = self.route.failure(self._running[handle].server, handle, code, detail)
            refused = handle.getinfo(pycurl.RESPONSE_CODE) >= 400
            self._retire(handle)
            if not refused:  # a server may refuse an upload and hang up on the rest of it
                raise failure

    def _retire(self, handle: pycurl.Curl) -> None:
        self._multi.remove_handle(handle)
        self._running.pop(handle).done = True
        self._idle.append(handle)

    def _check_open(self) -> None:
        if self._closed:
            raise HostError("the connection was closed")


def _prepare(handle: pycurl.Curl, request: CloudRequest, reply: CloudReply) -> None:
    handle.setopt(pycurl.URL, request.address)
    handle.setopt(pycurl.HTTPGET, True)  # forgets the last request's kind
    handle.setopt(pycurl.CUSTOMREQUEST, request.method)
    if request.method == "HEAD":
        handle.setopt(pycurl.NOBODY, True)
    if request.body:
        handle.setopt(pycurl.UPLOAD, True)
        handle.setopt(pycurl.INFILESIZE_LARGE, request.body.size)
        handle.setopt(pycurl.READFUNCTION, request.body.read)
    if request.sigv4:
        region, key_id, secret = request.sigv4
        handle.setopt(pycurl.AWS_SIGV4, f"aws:amz:{region}:s3")
        handle.setopt(pycurl.USERNAME, key_id)
        handle.setopt(pycurl.PASSWORD, secret)
    # Waiting for `100 Continue` would cost each upload a round trip.
    handle.setopt(
        pycurl.HTTPHEADER,
        ["Expect:", "User-Agent: Tradewind", *(f"{name}: {value}" for name, value in request.headers.items())],
    )
    handle.setopt(pycurl.HEADERFUNCTION, reply.take_header)
    handle.setopt(pycurl.WRITEFUNCTION, reply.blocks.append)
