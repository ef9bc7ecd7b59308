"""Keeping to a server's request budget, and to its Retry-After."""

import time
from collections.abc import Callable
from contextlib import suppress

from models.hosts import servers
from models.hosts.tables import ServerRow
from rules.errors import BusyError, UnavailableError
from rules.units import DAY, format_time
from transports.connection import LONGEST_BACK_OFF
from transports.meter import sleep_interruptibly

STALE = 0.2  # seconds for which one look at the ledger serves

_seen: dict[str, tuple[float, ServerRow | None]] = {}  # by server, for all of this run's lanes


class ServerBudget:
    def __init__(self, server: str, check: Callable[[], None]) -> None:
        self._server, self._check = server, check
        self._looked_after = time.monotonic()  # no earlier look serves

    def pace(self) -> None:
        with suppress(UnavailableError):  # whoever needs the ledger says so
            while (state := self._look()) and (quiet := state.quiet_until - time.time()) > 0:
                if quiet > LONGEST_BACK_OFF:
                    raise BusyError(
                        f"{self._server} asked to be left alone until {format_time(state.quiet_until)}", quiet
                    )
                sleep_interruptibly(quiet, self._check)
            if state and state.interval:
                sleep_interruptibly(servers.book_turn(self._server) - time.time(), self._check)

    def back_off(self, seconds: float) -> None:
        with suppress(UnavailableError):
            servers.keep_quiet(self._server, time.time() + min(seconds, DAY))
        self._looked_after = time.monotonic()

    def _look(self) -> ServerRow | None:
        now, (looked_at, state) = time.monotonic(), _seen.get(self._server, (0.0, None))
        if looked_at < max(now - STALE, self._looked_after):
            _seen[self._server] = now, (state := servers.state_of(self._server))
        return state
