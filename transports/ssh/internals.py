"""All that we rely on of paramiko beyond its documented API: how it uses a socket and a channel's buffer."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

import paramiko
from paramiko.buffered_pipe import BufferedPipe, PipeTimeout

_MOST_BUFFERS = 512  # in one system call


class WatchedSocket:
    """The socket as paramiko sees it. It adds a limit on blocked writes, which paramiko retries for ever."""

    def __init__(self, connection: socket.socket, stall_timeout: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = connection
        self._stall_timeout = stall_timeout
        self._received = b""
        self._taken = 0
        self._last_heard = 0.0
        self._sending = threading.Lock()
        self._gatherer: int | None = None  # the thread whose packets are held back
        self._gathered: list[memoryview] = []
        self.stalled = False

    def settimeout(self, seconds: float) -> None:
        self._socket.settimeout(seconds)

    def recv(self, count: int) -> bytes:
        # paramiko asks twice for each packet; one system call here serves many packets.
        if self._taken >= len(self._received):
            self._received, self._taken = self._socket.recv(256 << 10), 0
            self._last_heard = time.monotonic()
        data = self._received[self._taken : self._taken + count]
        self._taken += count
        return data

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Send this thread's packets in one system call at the end, so it must not wait for the server meanwhile.

        A packet from paramiko's own thread, as in a change of keys, takes those before it along.
        """
        self._gatherer = threading.get_ident()
        try:
            yield
        finally:
            self._gatherer = None
            self.send(b"")

    def send(self, data: bytes) -> int:
        with self._sending:
            if data:
                self._gathered.append(memoryview(data))
            while self._gathered and self._gatherer != threading.get_ident():
                sent = self._send_some(self._gathered[:_MOST_BUFFERS])
                while sent and sent >= len(self._gathered[0]):
                    sent -= len(self._gathered.pop(0))
                if sent:
                    self._gathered[0] = self._gathered[0][sent:]
        return len(data)

    def _send_some(self, packets: list[memoryview]) -> int:
        started = time.monotonic()
        while True:
            try:
                return self._socket.sendmsg(packets)
            except TimeoutError:
                # On a slow link the send buffer frees up in big steps, while replies keep coming.
                if time.monotonic() - max(started, self._last_heard) > self._stall_timeout:
                    self.stalled = True
                    self.close()
                    raise ConnectionAbortedError from None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes the threads that wait on it
        self._socket.close()

    @property
    def _closed(self) -> bool:
        """paramiko reads this attribute of its socket when it stops."""
        return self._socket.fileno() < 0


def window(channel: paramiko.Channel) -> int:
    """How many more bytes the server will take on this channel before it has consumed any."""
    return channel.out_window_size


def receive_by_packet(channel: paramiko.Channel) -> None:
    """Make `recv` hand over packets as they came. Call it before anything can arrive on the channel.

    paramiko's own buffer is one array, which copies each byte three times and is reallocated at every read.
    """
    channel.in_buffer = cast("BufferedPipe[bytes]", _Packets())


class _Packets:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._rest = b""

    def feed(self, data: bytes) -> None:
        if data:
            self._queue.put(data)

    def close(self) -> None:
        self._queue.put(b"")

    def read_ready(self) -> bool:
        return bool(self._rest) or not self._queue.empty()

    def read(self, count: int, timeout: float | None) -> bytes:
        try:
            data = self._rest or self._queue.get(timeout=timeout)
        except queue.Empty:
            raise PipeTimeout from None
        if not data:
            self.close()  # the next read finds the end too
        self._rest = data[count:]
        return data[:count]

    def __len__(self) -> int:
        """Only for the channel's repr."""
        return self._queue.qsize()
