"""The hours of the day in which something is open: `06:00-18:00,22:00-02:00`, in UTC."""

import re

from rules.language.source import Span, Written
from rules.units import DAY, HOUR, MINUTE

_TIME = r"([01]?[0-9]|2[0-3]|24(?=:00(?!:[0-9]*[1-9]))):([0-5][0-9])(?::([0-5][0-9]))?"
_RANGE = re.compile(rf"{_TIME}\s*-\s*{_TIME}")


def _seconds(hours: str, minutes: str, seconds: str | None) -> float:
    return int(hours) * HOUR + int(minutes) * MINUTE + int(seconds or 0)


class OpeningHours(Written):
    """Each range includes its start and not its end, and may run past midnight."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._ranges: list[tuple[float, float]] = []  # start and length
        for piece in span.split(",;\n") or [span]:
            found = _RANGE.fullmatch(piece.text)
            if not found:
                raise piece.error("expected a range of UTC times such as 06:00-18:00")
            start, end = _seconds(*found.groups()[:3]), _seconds(*found.groups()[3:])
            if start == end:
                raise piece.error("this range is empty; the whole day is 00:00-24:00")
            self._ranges.append((start, (end - start) % DAY or DAY))

    def next_open(self, now: float) -> float:
        """`now` while it is open, or else when it next opens."""
        if any((now - start) % DAY < length for start, length in self._ranges):
            return now
        return min(round(now + (start - now) % DAY) for start, _ in self._ranges)
