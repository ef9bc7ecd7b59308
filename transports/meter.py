"""The speed of one transfer: held down to its throttle, and given up below its minimum."""

import math
import time
from collections.abc import Callable

from rules.errors import TooSlowError
from rules.properties.methods import RateOptions
from rules.units import format_duration, format_size

CREDIT = 8 << 20  # bytes. A fast start earns no more time than this much does, which covers any buffer


def sleep_interruptibly(seconds: float, check: Callable[[], None]) -> None:
    """Sleep, but let `check` interrupt."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        check()
        time.sleep(min(left, 0.1))


class Meter:
    def __init__(self, options: RateOptions, check: Callable[[], None]) -> None:
        self._options, self._check = options, check
        self._started = time.monotonic()
        self._moved = 0
        self._deadline = self._started + options.minimum_duration

    def block(self, wanted: int) -> int:
        """How much to move at once. Under a throttle, little enough to keep the flow even."""
        throttle = self._options.throttle
        return min(wanted, max(throttle // 10, 1024)) if throttle else wanted

    def count(self, size: int) -> None:
        self._check()
        options, now = self._options, time.monotonic()
        self._moved += size
        if options.minimum_rate:
            most = now + options.minimum_duration + CREDIT / options.minimum_rate
            self._deadline = min(self._deadline + size / options.minimum_rate, most)
        if error := self.too_slow():
            raise error
        if options.throttle:
            sleep_interruptibly(self._started + self._moved / options.throttle - now, self._check)

    def too_slow(self) -> TooSlowError | None:
        """Any thread may ask, since a server that trickles may never get a block through to `count`."""
        options, now = self._options, time.monotonic()
        if not options.interrupt_slow:
            return None
        if now - self._started > (options.maximum_duration or math.inf):
            return TooSlowError(
                f"it took longer than the maximumDuration of {format_duration(options.maximum_duration or 0)}"
            )
        if options.minimum_rate and now > self._deadline:
            return TooSlowError(f"it went slower than the minimumRate of {format_size(options.minimum_rate)}/s")
        return None
