"""A connection that is made when it is needed, and made again when that is no fault of the Host's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from rules.errors import BusyError, HostError, TooSlowError
from transports.contract import Transport
from transports.meter import Meter, sleep_interruptibly

LONGEST_BACK_OFF = 60.0  # a server that asks for more counts as failing
BACK_OFFS = (1.0, 2.0, 4.0)  # for a busy server that doesn't say how long

T = TypeVar("T")


class Budget(Protocol):
    """A server's patience, which every connection to it shares."""

    def pace(self) -> None:
        """Wait for the next request's turn."""

    def back_off(self, seconds: float) -> None:
        """Make every request wait."""


@dataclass(frozen=True)
class Retries:
    """For reconnecting in the middle of a large file."""

    count: int
    pause: float


class Connection:
    def __init__(
        self, connect: Callable[[], Transport], budget: Budget, check: Callable[[], None], retries: Retries
    ) -> None:
        """`check` raises to interrupt whatever is under way."""
        self._connect, self._budget, self.check, self._retries = connect, budget, check, retries
        self._transport: Transport | None = None
        self._rested = False
        self.meter: Meter | None = None  # of the transfer under way

    @property
    def is_open(self) -> bool:
        return self._transport is not None

    def transport(self) -> Transport:
        self.check()
        if (transport := self._transport) is None:
            transport = self._transport = self._connect()
            self._rested = False
        return transport

    def rest(self) -> None:
        """It is about to sit unused, and the server may drop it."""
        self._rested = True

    def close(self) -> None:
        """Any thread may call it, also to cut short an operation that is stuck."""
        transport, self._transport = self._transport, None
        if transport:
            transport.close()

    def watch(self) -> None:
        """Called now and again by another thread: cuts a transfer that has become too slow."""
        if (meter := self.meter) and meter.too_slow():
            self.close()

    def attempt(self, operation: Callable[[Transport], T], *, repeatable: Callable[[], bool] = lambda: True) -> T:
        """Do something, in its turn. After a `HostError` the connection is closed.

        While it is `repeatable`, it is tried again if the connection died at rest or the server is briefly busy.
        """
        back_offs = iter(BACK_OFFS)
        while True:
            transport = self.transport()
            self._budget.pace()
            rested, self._rested = self._rested, False
            try:
                return operation(transport)
            except BusyError as error:
                self.close()
                usual = next(back_offs, None)
                wait = error.retry_after or usual or BACK_OFFS[-1]
                self._budget.back_off(wait)
                if usual is None or wait > LONGEST_BACK_OFF or not repeatable():
                    raise
            except HostError as error:
                self.close()
                if self.meter and (too_slow := self.meter.too_slow()):
                    raise too_slow from error
                if not rested or not repeatable():
                    raise

    def reconnect(self, broken: HostError) -> Transport:
        """Get back to a Host that has cut a transfer, or raise `broken`."""
        for tried in range(0 if isinstance(broken, TooSlowError) else self._retries.count):
            sleep_interruptibly(self._retries.pause if tried else 0, self.check)
            try:
                return self.transport()
            except HostError:
                continue
        raise broken
