"""One request and its reply, over a libcurl handle that keeps its connection and its cookies."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import pycurl

from rules.errors import HostError
from rules.units import format_duration
from transports.curl import BLOCK, Heading, NetworkRoute
from transports.http.body import Body
from transports.http.replies import HttpReply

Write = Callable[[bytes], object]

_UNWANTED = 64 << 10  # bytes of a body that are read and dropped, to keep the connection
_LONGEST_HOLD = 0.1  # seconds for which received bytes are gathered, so that the caller sees a slow transfer move


@dataclass(frozen=True)
class HttpRequest:
    method: str
    headers: Mapping[str, str] = field(default_factory=dict)  # an empty value leaves one of libcurl's out
    body: Body | None = None
    # Given a 2xx reply before its body. It returns where the body goes, or None if that isn't wanted.
    receive: Callable[[HttpReply], Write | None] = lambda reply: None
    decode: bool = False  # undo the reply's Content-Encoding


class HttpConnection:
    """To one origin. It connects at its first request, and again if the server has hung up since the last."""

    def __init__(self, origin: str, route: NetworkRoute, closed: threading.Event) -> None:
        parts = urlsplit(origin)
        self.server = parts.netloc if parts.port else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"
        self._route, self._closed = route, closed
        self._curl = route.handle()
        self._set({pycurl.NOPROGRESS: False, pycurl.COOKIEFILE: ""})

    def exchange(self, url: str, request: HttpRequest, headers: Mapping[str, str]) -> HttpReply:
        exchange = _Exchange(url, request, self._route.stall_timeout, self._closed)
        body = request.body
        self._set(
            {
                pycurl.URL: url,
                pycurl.HTTPGET: True,  # undoes the last request's NOBODY and UPLOAD
                pycurl.NOBODY: request.method == "HEAD",
                pycurl.UPLOAD: body is not None,
                pycurl.CUSTOMREQUEST: request.method,
                pycurl.INFILESIZE_LARGE: -1 if body is None or body.size is None else body.size,
                pycurl.ACCEPT_ENCODING: "" if request.decode else None,
                pycurl.HTTPHEADER: [f"{name}: {value}".strip().encode() for name, value in headers.items()],
                pycurl.PREREQFUNCTION: exchange.on_connected,
                pycurl.HEADERFUNCTION: exchange.take_header,
                pycurl.WRITEFUNCTION: exchange.on_data,
                pycurl.READFUNCTION: exchange.on_room,
                pycurl.SEEKFUNCTION: exchange.on_rewind,
                pycurl.XFERINFOFUNCTION: exchange.on_progress,
            }
        )
        broken = None
        try:
            self._curl.perform()
        except pycurl.error as error:
            broken = error
        if not broken or exchange.pieces:  # what came before a cut is worth having, to resume from
            exchange.pass_on()
        if exchange.error:
            raise exchange.error
        if self._closed.is_set():
            raise HostError(f"the connection to {self.server} was closed")
        if exchange.stalled:
            raise HostError(f"{self.server} made no progress for {format_duration(self._route.stall_timeout)}")
        # A server that refuses an upload may hang up on the rest of it.
        if broken and not exchange.declined and exchange.status < 400:
            raise self._route.failure(self.server, self._curl, *broken.args)
        return exchange.reply()

    def close(self) -> None:
        self._curl.close()

    def _set(self, options: Mapping[int, Any]) -> None:
        for option, value in options.items():
            self._curl.setopt(option, value)


class _Exchange(Heading):
    """libcurl's callbacks for one request. They can't raise, so they keep the error and stop the transfer."""

    def __init__(self, url: str, request: HttpRequest, patience: float, closed: threading.Event) -> None:
        super().__init__()
        self._url, self._request, self._patience, self._closed = url, request, patience, closed
        self.pieces: list[bytes] = []
        self.error: BaseException | None = None
        self.stalled = self.declined = False
        self._write: Write | None = None
        self._asked = False
        self._held = self._dropped = self._moved = 0
        self._moved_at: float | None = None  # None while connecting, which has its own time-out
        self._passed_at = time.monotonic()

    def reply(self) -> HttpReply:
        return HttpReply(self._url, self.status, self.headers)

    def on_connected(self, *_: object) -> int:
        self._moved_at = time.monotonic()
        return pycurl.PREREQFUNC_OK

    def on_data(self, data: bytes) -> int | None:
        """libcurl gives 16 KiB at a time, which is too little to be worth the caller's while."""
        self.pieces.append(data)
        self._held += len(data)
        return 0 if self._held >= BLOCK and not self.pass_on() else None

    def on_room(self, most: int) -> bytes | int:
        try:
            data = self._request.body.give(most) if self._request.body else b""
        except BaseException as error:
            self.error = error
            return pycurl.READFUNC_ABORT
        self._moved_at = time.monotonic()
        return pycurl.READFUNC_ABORT if self._closed.is_set() else data

    def on_rewind(self, offset: int, _: int) -> int:
        rewound = offset == 0 and self._request.body and self._request.body.rewind()
        return pycurl.SEEKFUNC_OK if rewound else pycurl.SEEKFUNC_FAIL

    def on_progress(self, _size: int, received: int, _upload_size: int, sent: int) -> bool:
        """Called at least once a second. True stops the transfer."""
        if self.pieces and time.monotonic() - self._passed_at > _LONGEST_HOLD and not self.pass_on():
            return True
        now = time.monotonic()
        if received + sent != self._moved:
            self._moved, self._moved_at = received + sent, now
        elif self._moved_at is not None and now - self._moved_at > self._patience:
            self.stalled = True
        return self.stalled or self._closed.is_set()

    def pass_on(self) -> bool:
        """Give the caller what has been gathered. False if the transfer must stop."""
        data = b"".join(self.pieces)
        self.pieces.clear()
        self._held = 0
        if self.error or self._closed.is_set():
            return False
        started = time.monotonic()
        try:
            if not self._asked and 200 <= self.status < 300:
                self._asked = True
                self._write = self._request.receive(self.reply())
            if self._write is None:
                self._dropped += len(data)
                self.declined = self._dropped > _UNWANTED
            elif data:
                self._write(data)
        except BaseException as error:
            self.error = error
        self._passed_at = time.monotonic()
        if self._moved_at is not None:
            self._moved_at += self._passed_at - started  # the caller's time is not the server's
        return not (self.error or self.declined)
