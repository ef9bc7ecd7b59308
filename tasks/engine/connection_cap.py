"""How many of a job's lanes a server lets in. Limits count files, but servers count connections."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from models.catalogue.destinations import Host
from rules.errors import CrowdedError, HostError
from rules.properties.ssh import SshOptions
from transports.contract import Transport

HANDSHAKES = 4  # at once; sshd starts dropping them at 10, counting everyone's
HANGS_AFTER = 2.0  # seconds in which no login to a server has ended
TRY_MORE_AFTER = (5.0, 15.0)  # seconds, at random, so that jobs don't all try at once


class _Handshakes:
    """Lets a few logins run at once. Those that hang hold up no others, or an outage would take long to be seen."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(HANDSHAKES)
        self._ended_at = 0.0

    def make(self, connect: Callable[[], Transport]) -> Transport:
        while not (has_place := self._places.acquire(timeout=HANGS_AFTER)):
            if time.monotonic() - self._ended_at > HANGS_AFTER:
                break
        try:
            return connect()
        finally:
            if has_place:
                self._ended_at = time.monotonic()
                self._places.release()


_of_ssh_servers = defaultdict[str, _Handshakes](_Handshakes)  # shared by all Destinations


class ConnectionCap:
    def __init__(self, host: Host, inside: Callable[[], int]) -> None:
        """`inside` counts the job's open connections to the Host."""
        self._inside = inside
        by_ssh = isinstance(host.spec.method, SshOptions)
        self._handshakes = _of_ssh_servers[host.spec.address.server] if by_ssh else _Handshakes()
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
            transport = self._handshakes.make(connect)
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
