"""Times, sizes and ETags, as web servers write them."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from rules.entries import Entry
from rules.units import MINUTE

_MONTHS = {
    name: number
    for number, month in enumerate(
        "january february march april may june july august september october november december".split(),  # noqa: SIM905
        start=1,
    )
    for name in (month, month[:3])
}
_WORD = r"[^\W\d_]{2,12}"
_MOMENT = re.compile(
    rf"""(?<![\w.])
    (?: (?P<first>\d{{1,4}}) (?P<mark>[-/. ]) (?P<second>\d\d?|{_WORD}) \.?? (?P=mark) (?P<third>\d{{1,4}})
      | (?P<month>{_WORD}) [ ] (?P<day>\d\d?) ,[ ] (?P<year>\d{{4}}) )
    (?:T|,?\s{{1,4}}) (?P<hour>\d\d?) : (?P<minute>\d\d) (?: :(?P<seconds>\d\d) (?:\.\d{{1,9}})? )?
    (?:\s?(?P<half>[AP]M)\b)? (?:\s?(?P<zone>Z|GMT|UTC|[-+]\d\d:?\d\d)\b)?""",
    re.VERBOSE | re.IGNORECASE,
)
_SIZE = re.compile(
    r"""\s* (?: (?P<number>\d{1,19}(?:[.,]\d{1,3}){0,6}) (?:\s?(?P<unit>[KMGTP])i?)? (?:\s?(?:bytes?|B))?
              | - | <dir> ) (?!\S)""",
    re.VERBOSE | re.IGNORECASE,
)


class Facts(NamedTuple):
    size: int | None = None
    time: float | None = None
    precision: float = 1.0
    exact_size: bool = True
    zoned: bool = True

    def of(self, name: str) -> Entry:
        return Entry(name, self.size, self.time, self.precision, self.exact_size, zoned=self.zoned)


class Cell(NamedTuple):
    text: str
    sort_key: str | None = None  # tables that show a rounded size often sort by the exact one


class RowReader:
    """Reads the time and size that stand beside a link."""

    def __init__(self, zone: tzinfo | None = None, date_order: str | None = None) -> None:
        self._zone, self._date_order = zone or UTC, date_order
        self._times: dict[str, tuple[float | None, float]] = {}

    def line(self, text: str) -> Facts:
        """Free text counts only if it has a date: a number alone could be anything."""
        moment = _MOMENT.search(text)
        if not moment:
            return Facts()
        size = _SIZE.match(text, moment.end()) or _SIZE.fullmatch(text[: moment.start()].strip())
        return self._facts(moment, size)

    def cells(self, cells: Sequence[Cell]) -> Facts:
        """The first date and the first size count. Later numbers are something else."""
        moment = size = sort_key = None
        for cell in cells:
            if not size and (size := _SIZE.fullmatch(cell.text)):
                sort_key = cell.sort_key
            elif not moment:
                moment = _MOMENT.search(cell.text)
        if size and not moment and size[0].isdigit():
            return Facts()
        facts = self._facts(moment, size)
        exact = whole_number(sort_key)
        return facts if exact is None or facts.size is None else facts._replace(size=exact, exact_size=True)

    def _facts(self, moment: re.Match[str] | None, size: re.Match[str] | None) -> Facts:
        if moment and moment[0] not in self._times:
            self._times[moment[0]] = self._time(moment), 1.0 if moment["seconds"] else MINUTE
        time, precision = self._times[moment[0]] if moment else (None, 1.0)
        count, exact = _bytes(size["number"], size["unit"]) if size and size["number"] else (None, True)
        return Facts(count, time, precision, exact, time is None or bool(moment and moment["zone"]))

    def _time(self, moment: re.Match[str]) -> float | None:
        hour, zone = int(moment["hour"]), (moment["zone"] or "").upper()
        if moment["half"]:
            hour = hour % 12 + 12 * (moment["half"].upper() == "PM")
        try:
            year, month, day = self._date(moment)
            written = datetime.strptime(zone, "%z").tzinfo if zone[1:2].isdigit() else UTC if zone else self._zone
            clock = hour, int(moment["minute"]), int(moment["seconds"] or 0)
            return datetime(year, month, day, *clock, tzinfo=written).timestamp()
        except (ValueError, KeyError, OverflowError):
            return None  # such as a month in another language

    def _date(self, moment: re.Match[str]) -> tuple[int, int, int]:
        if moment["month"]:
            return int(moment["year"]), _MONTHS[moment["month"].lower()], int(moment["day"])
        first, second, third = int(moment["first"]), moment["second"], int(moment["third"])
        middle = int(second) if second.isdigit() else _MONTHS[second.lower()]
        if len(moment["first"]) == 4:
            return first, middle, third
        year = third if third > 99 else third + (2000 if third < 70 else 1900)
        if not second.isdigit():
            month_first = False
        elif self._date_order:
            month_first = self._date_order == "mdy"
        else:  # by the row alone, so that a file's time never depends on its neighbours
            month_first = middle > 12 or (moment["mark"] == "/" and first <= 12)
        return (year, first, middle) if month_first else (year, middle, first)


def _bytes(number: str, unit: str | None) -> tuple[int | None, bool]:
    if number.isdigit() and not unit:
        return int(number), True
    if re.fullmatch(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?", number):
        return _bytes(number.replace(",", ""), unit)
    if not unit or not re.fullmatch(r"\d+(?:[.,]\d+)?", number):
        return None, True
    return int(float(number.replace(",", ".")) * 1024 ** ("KMGTP".index(unit.upper()) + 1)), False


def whole_number(text: str | None) -> int | None:
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def http_time(text: str | None) -> float | None:
    """A time such as `Sat, 02 Jan 2027 00:47:57 GMT`."""
    return http_facts(None, text).time


def http_facts(size: int | None, modified: str | None) -> Facts:
    """A time that names no zone, or one that we don't know, is guessed to be in UTC."""
    try:
        time = parsedate_to_datetime(modified or "")
        return Facts(size, time.replace(tzinfo=time.tzinfo or UTC).timestamp(), zoned=time.tzinfo is not None)
    except (ValueError, OverflowError):
        return Facts(size)


def server_clock(headers: Mapping[str, str]) -> float | None:
    """When a reply was true, by its server's clock. A cache may put its own Date on an older reply."""
    date = http_facts(None, headers.get("date"))
    return date.time - (whole_number(headers.get("age")) or 0) if date.time is not None and date.zoned else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, by the server's own clock if it names a time."""
    written = headers.get("retry-after")
    if (until := http_time(written)) is not None:
        return max(until - (http_time(headers.get("date")) or datetime.now(UTC).timestamp()), 0)
    return whole_number(written)


def bare_etag(text: str | None) -> str | None:
    """Apache marks an ETag as weak for a file's first second, and WebDAV listings may leave the quotes out."""
    return (text or "").strip().removeprefix("W/").strip('"') or None
