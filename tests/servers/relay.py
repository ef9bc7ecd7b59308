"""A TCP relay on loopback that stands in for a long, thin or failing link."""

import queue
import socket
import threading
import time
from contextlib import suppress
from functools import partial


class Relay:
    """Forwards `port` to `target_port`. Every setting can be changed while it runs.

    Each of `same_ports` on `host` is also forwarded to that port on 127.0.0.1, for FTP's data connections.
    Byte counts are over both directions and all connections.
    """

    def __init__(self, target_port, *, round_trip=0.0, host="127.0.0.1", same_ports=()):
        self.target_port = target_port
        self.round_trip = round_trip  # seconds added
        self.rate = None  # bytes a second, each way
        self.flowing = threading.Event()  # while it is cleared nothing is read, and the sockets stay open
        self.flowing.set()
        self.forwarded = 0
        self.round_trips = 0  # how often the server's bytes followed the client's; exact with a delay
        self._client_spoke_last = False
        self._trap = None
        self._sockets = set()
        self._lock = threading.Lock()
        self._stopped = False
        self._listener = socket.create_server((host, 0))
        self._other_listeners = {socket.create_server((host, port)): port for port in same_ports}
        self.host, self.port = self._listener.getsockname()

    def __enter__(self):
        _spawn(self._accept, self._listener)
        for listener, port in self._other_listeners.items():
            _spawn(self._accept, listener, port)
        return self

    def __exit__(self, *_):
        self._stopped = True
        _hang_up(self._listener, *self._other_listeners)
        self.cut()
        self.flowing.set()
        for end in [self._listener, *self._other_listeners, *self._sockets]:
            end.close()

    def cut(self):
        """Break the live connections. New ones are still taken."""
        _hang_up(*self._sockets)

    def after(self, count, action):
        self._trap = self.forwarded + count, action

    def cut_after(self, count):
        self.after(count, self.cut)

    def stall_after(self, count):
        self.after(count, self.flowing.clear)

    def _accept(self, listener, port=None):
        while not self._stopped:
            try:
                client, _ = listener.accept()
            except OSError:
                continue
            try:
                server = socket.create_connection(("127.0.0.1", port or self.target_port))
            except OSError:
                client.close()
                continue
            self._sockets |= {client, server}
            both_ways_ended = threading.Barrier(2, partial(self._release, client, server))
            for source, sink in (client, server), (server, client):
                with suppress(OSError):  # the relay may just have been closed
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                on_the_way = queue.Queue(1024)
                _spawn(self._take, source, on_the_way)
                _spawn(self._give, sink, on_the_way, source is client, both_ways_ended)

    def _release(self, *ends):
        """FTP makes a connection a file, which would use up the descriptors."""
        self._sockets.difference_update(ends)
        for end in ends:
            end.close()

    def _take(self, source, on_the_way):
        with suppress(OSError):
            while self.flowing.wait() and (data := source.recv(4096 if self.rate else 1 << 18)):
                on_the_way.put((time.monotonic() + self.round_trip / 2, data))
                if self.rate:
                    time.sleep(len(data) / self.rate)
        on_the_way.put(None)

    def _give(self, sink, on_the_way, from_client, both_ways_ended):
        while item := on_the_way.get():
            due, data = item
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            with suppress(OSError):
                passed, spring = self._count(len(data), from_client)
                self.flowing.wait()
                sink.sendall(data[:passed])
                if spring:
                    spring()
                    self.flowing.wait()
                    sink.sendall(data[passed:])
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        both_ways_ended.wait()

    def _count(self, size, from_client):
        """How many of these bytes pass before the trap, and the trap if they spring it."""
        with self._lock:
            self.round_trips += self._client_spoke_last and not from_client
            self._client_spoke_last = from_client
            before, self.forwarded = self.forwarded, self.forwarded + size
            if not self._trap or self.forwarded < self._trap[0]:
                return size, None
            (at, spring), self._trap = self._trap, None
            return max(at - before, 0), spring


def _spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
