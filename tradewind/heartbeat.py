"""How a service shows its launcher that it isn't frozen: a byte each second, on the socket that is its standard input.

Neither the ledger nor the network is involved, so a service that only waits for one of them still beats.
"""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import psutil

from models.settings import settings

INTERVAL = 1.0
MAYBE_BUSY = 4  # a process that isn't stopped may be silent for this many times as long as one that is


class Heartbeat:
    """The service's end. A thread beats while the service starts, however slowly."""

    def __init__(self, launcher: socket.socket) -> None:
        self._launcher = launcher
        self._loop: asyncio.AbstractEventLoop | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def follow_event_loop(self) -> None:
        """From now on, beat only while the event loop that calls this turns."""
        self._loop = asyncio.get_running_loop()

    def _run(self) -> None:
        while True:
            if self._loop is None:
                self._beat()
            else:
                with suppress(RuntimeError):  # it is closed, and the service is ending
                    self._loop.call_soon_threadsafe(self._beat)
            time.sleep(INTERVAL)

    def _beat(self) -> None:
        with suppress(OSError):  # the launcher is suspended, or gone
            self._launcher.send(b".", socket.MSG_DONTWAIT)


class Listener:
    """The launcher's end. Ask it several times a second."""

    def __init__(self, service: socket.socket, pid: int) -> None:
        self._service, self._pid = service, pid
        self._silence, self._asked_at = 0.0, time.monotonic()

    def is_frozen(self) -> bool:
        # Time in which the launcher didn't run either, as when the machine is suspended or swamped, doesn't count.
        now = time.monotonic()
        self._silence += min(now - self._asked_at, INTERVAL)
        self._asked_at = now
        with suppress(OSError):
            if self._service.recv(1 << 16, socket.MSG_DONTWAIT):
                self._silence = 0.0
        limit = settings().dead_after
        return self._silence > limit * MAYBE_BUSY or (self._silence > limit and self._is_stopped())

    def _is_stopped(self) -> bool:
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def close(self) -> None:
        self._service.close()
