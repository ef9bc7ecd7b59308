"""How many of a run's lanes a server lets in. Limits count files, but servers count connections."""

import random
import threading
import time
from collections.abc import Callable

from rules.errors import CrowdedError, HostError
from transports.contract import Transport

HANDSHAKES = 4  # at once; sshd starts dropping them at 10, counting everyone's
TRY_MORE_AFTER = (5.0, 15.0)  # seconds, at random, so that runs don't knock in step


class ConnectionCap:
    def __init__(self, inside: Callable[[], int]) -> None:
        """`inside` counts the run's open connections to the Host."""
        self._inside = inside
        self._handshakes = threading.Semaphore(HANDSHAKES)
        self._changed = threading.Condition()
        self._entering = 0
        self._entered_at = 0.0
        self._full_until = 0.0

    def room(self) -> int | None:
        """How many lanes to run, for a while after the server has turned one away."""
        return max(self._inside(), 1) if time.monotonic() < self._full_until else None

    def enter(self, connect: Callable[[], Transport]) -> Transport:
        """Log in. A refusal while other lanes get in is a `CrowdedError`, and no failure of the Host."""
        started = time.monotonic()
        with self._changed:
            self._entering += 1
        try:
            with self._handshakes:
                transport = connect()
            self._entered_at = time.monotonic()
            return transport
        except HostError as error:
            refusal = error
        finally:
            with self._changed:
                self._entering -= 1
                self._changed.notify_all()
        with self._changed:
            self._changed.wait_for(lambda: not self._entering or self._entered_at > started)
        if self._entered_at > started or self._inside():
            self._full_until = time.monotonic() + random.uniform(*TRY_MORE_AFTER)
            raise CrowdedError(str(refusal)) from refusal
        raise refusal
