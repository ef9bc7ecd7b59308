"""The sockets of one FTP login, under one stall time-out. Whatever goes wrong with them is a `HostError`."""

import errno
import fcntl
import os
import select
import socket
import ssl
import struct
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from rules.errors import HostError
from rules.names import printable

T = TypeVar("T")

_GLANCE = 0.1  # seconds between looks at whether a socket that we wait for was closed, or is draining
_RESET = struct.pack("ii", 1, 0)


class LostError(HostError):
    """A socket failed, as opposed to keeping silent."""

    def __init__(self, server: str, error: OSError | None = None) -> None:
        self.cause = describe(error) if error else "the server closed the connection"
        super().__init__(f"the connection to {server} was lost" + (f": {self.cause}" if error else ""))


class StalledError(HostError):
    """Nothing moved for too long."""


class Sockets:
    def __init__(self, server: str, stall_timeout: float) -> None:
        self.server, self.stall_timeout = server, stall_timeout
        self.deadline: float | None = None  # while it is set, it stands in place of the stall time-out
        self.open: set[Link] = set()
        self.closed = False

    def connect(self, family: int, address: tuple[Any, ...]) -> "Link":
        """Only starts to: `Link.await_connection` waits."""
        link = self.make(lambda: socket.socket(family))
        link.start_connecting(address)
        return link

    def make(self, create: Callable[[], socket.socket]) -> "Link":
        try:
            link = Link(self, create())
        except OSError as error:
            raise LostError(self.server, error) from None
        self.open.add(link)
        if self.closed:
            link.close()
        return link

    def unsent(self) -> int:
        return sum(link.unsent() for link in self.open.copy())

    def close(self) -> None:
        """Any thread may call it."""
        self.closed = True
        for link in self.open.copy():
            link.close()


class Link:
    """One socket. It never blocks while it holds its lock, so another thread can close it at any time."""

    def __init__(self, sockets: Sockets, connection: socket.socket) -> None:
        self._sockets, self._socket = sockets, connection
        self._lock = threading.Lock()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A plain close would tell the server that a cut upload is complete.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)

    def use(self, call: Callable[[Any], T], waits_for: int = select.POLLIN) -> T:
        """Call a method of the socket, as soon as it can go on."""
        while True:
            try:
                with self._lock:
                    if self._socket.fileno() < 0:
                        raise LostError(self._sockets.server)
                    return call(self._socket)
            except ssl.SSLWantReadError:
                self._wait(select.POLLIN)
            except ssl.SSLWantWriteError:
                self._wait(select.POLLOUT)
            except BlockingIOError:
                self._wait(waits_for)
            except OSError as error:
                raise LostError(self._sockets.server, error) from None

    def start_connecting(self, address: tuple[Any, ...]) -> None:
        self._connect_error = self.use(lambda connection: connection.connect_ex(address))

    def await_connection(self) -> None:
        code = self._connect_error
        if code == errno.EINPROGRESS:
            self._wait(select.POLLOUT)
            code = self.use(lambda connection: connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        if code:
            raise LostError(self._sockets.server, OSError(code, os.strerror(code)))

    def keep_alive(self) -> None:
        """Firewalls forget a connection that is quiet, as the control connection is during a long transfer."""
        self.use(lambda connection: connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1))
        if hasattr(socket, "TCP_KEEPIDLE"):
            self.use(lambda connection: connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30))

    def start_tls(self, context: ssl.SSLContext, hostname: str, session: ssl.SSLSession | None = None) -> None:
        """Send the first message of the handshake, without waiting for the answer."""

        def wrap(plain: socket.socket) -> None:
            self._socket = secured = context.wrap_socket(
                plain, server_hostname=hostname, session=session, do_handshake_on_connect=False
            )
            with suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
                secured.do_handshake()

        self.use(wrap)

    def finish_tls(self) -> None:
        self.use(lambda connection: connection.do_handshake())

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.use(lambda connection: connection.send(rest), select.POLLOUT) :]  # noqa: B023

    def receive(self, most: int) -> bytes:
        """What has come, once something has; empty at the end."""

        def gather(connection: socket.socket) -> bytes:
            pieces = [connection.recv(most)]
            if isinstance(connection, ssl.SSLSocket):  # it gives one small record a call
                size = len(pieces[0])
                with suppress(ssl.SSLWantReadError):
                    while pieces[-1] and size < most:
                        pieces.append(connection.recv(most - size))
                        size += len(pieces[-1])
            return b"".join(pieces)

        return self.use(gather)

    def end(self) -> None:
        """Say that nothing more will be sent. Not every server answers TLS's farewell, so none is awaited."""

        def say_so(connection: socket.socket) -> None:
            if isinstance(connection, ssl.SSLSocket):
                with suppress(ssl.SSLWantReadError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
                    connection.unwrap()
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes(len(_RESET)))
            connection.shutdown(socket.SHUT_WR)

        with suppress(LostError):  # the server's reply says whether it had everything
            self.use(say_so)

    def unsent(self) -> int:
        with self._lock, suppress(OSError, ValueError):
            return int(struct.unpack("i", fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))[0])
        return 0

    def close(self) -> None:
        with self._lock:
            self._socket.close()
        self._sockets.open.discard(self)

    def _wait(self, event: int) -> None:
        """On a thin link the system takes long to send what it was given, and that is progress too."""
        sockets, poll = self._sockets, select.poll()
        if (descriptor := self._socket.fileno()) < 0:
            return
        poll.register(descriptor, event)
        moved_at, unsent = time.monotonic(), 0
        while time.monotonic() < (sockets.deadline or moved_at + sockets.stall_timeout):
            if poll.poll(_GLANCE * 1000) or self._socket.fileno() < 0:
                return
            if unsent != (unsent := sockets.unsent()):
                moved_at = time.monotonic()
        raise StalledError(f"{sockets.server} made no progress for {sockets.stall_timeout:g} s (ectrans.streamTimeout)")


def describe(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {printable(error.verify_message)} (see ftps.caFile)"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {str(error.reason or error.strerror).lower().replace('_', ' ')}"
    if isinstance(error, socket.gaierror):
        return f"its name can't be resolved ({error.strerror})"
    return printable((error.strerror or str(error)).lower())
