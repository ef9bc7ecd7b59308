"""When a Host is polled."""

import zlib
from datetime import UTC, datetime
from typing import NamedTuple

from rules.units import HOUR, MINUTE

SHORT = 5 * MINUTE  # polls that come more often than this share a flow run
RUN_LENGTH = HOUR  # of such a run

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


class PollTimes(NamedTuple):
    anchor: float  # one of them
    interval: float

    @property
    def is_short(self) -> bool:
        return self.interval < SHORT

    def latest(self, now: float) -> float:
        return now - (now - self.anchor) % self.interval

    def following(self, now: float) -> float:
        return self.latest(now) + self.interval


def poll_times(destination: str, host: str, interval: float) -> PollTimes:
    """Each Destination's use of a Host has its own phase, so that a thousand polls don't start in one second."""
    return PollTimes(_EPOCH + zlib.crc32(f"{destination}/{host}".encode()) % int(interval), interval)
