"""Reads the lines of FTP listings: MLSD, and LIST in the Unix, Windows and VMS styles. Pure logic.

A line that can't be read becomes a `Kind.UNREAD` entry named by the line, so that it is seen.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import groupby

from rules.entries import UNKNOWN_TYPE, Entry, Kind
from rules.units import DAY, MINUTE
from rules.versions import WIDEST_SHIFT

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>(?i:{'|'.join(_MONTHS)}))"
_DAY = r"(?P<day>\d\d?)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)?"
_CLOCK_OR_YEAR = rf"(?:{_CLOCK}|(?P<year>\d{{4}}))"
_FOREIGN_MONTH = r"\d{0,2}[^\d ]+"
_MODE = r"[-rwxsStTlL]{9}[+@.]?"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.ASCII | re.DOTALL)


# Owners, groups and names may all hold blanks and digits, so the anchor is the first size that a date follows.
_UNIX = [
    _pattern(rf"(?P<type>[-dlpsD]){_MODE}+ *+[^ ]++.*? (?P<size>\d{{1,19}}) ++{date} (?P<name>.+)")
    for date in (
        rf"{_MONTH} +{_DAY} +{_CLOCK_OR_YEAR}",
        rf"{_DAY}\.? +{_MONTH} +{_CLOCK_OR_YEAR}",
        rf"(?P<year>\d{{4}})-(?P<month>\d\d)-{_DAY} {_CLOCK}",
        rf"(?:{_FOREIGN_MONTH} +\d\d?[^\d ]?|\d\d?\.? +{_FOREIGN_MONTH}) +{_CLOCK_OR_YEAR}[^\d ]?",
    )
]
_WINDOWS = _pattern(
    rf"(?P<date>\d{{2,4}}[-/.]\d\d[-/.]\d{{2,4}}) +{_CLOCK} ?(?P<half>[AaPp][Mm])? +"
    r"(?:<DIR> +|(?P<size>\d[\d,]{0,24}) )(?P<name>.+)"
)
_VMS_NAME = _pattern(r"(?P<name>[^\s;]+);(?P<version>\d{1,5})")
_VMS = _pattern(
    rf"{_VMS_NAME.pattern}\s+(?P<blocks>\d{{1,15}})(?:/\d+)?\s+{_DAY}-{_MONTH}-(?P<year>\d{{4}})\s+{_CLOCK}(?:\s.*)?"
)
_VMS_BLOCK = 512
_NO_ENTRY = _pattern(
    rf"\s*|(?i:total) [\d.,]+\w?|[bc]{_MODE} .*|Directory \S+\]|(?:Grand t|T)otal of \d+ (?:file|director).*"
)
_FACTS = _pattern(r"(?P<facts>(?:[^ ;=]+=[^;]*;)*?|[^ =]+=[^ ]*) (?P<name>.+)")
_TIMESTAMP = _pattern(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\.\d+)?")


def parse_timestamp(text: str) -> float | None:
    """A time as MDTM and MLSD give it, in UTC."""
    if found := _TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second = map(int, found.groups()[:6])
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp() + float(found[7] or 0)
    return None


def parse_size(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text) else None


def parse_mlsd(lines: Iterable[str]) -> Iterator[Entry]:
    for line in lines:
        if line and (entry := parse_facts(line)):
            yield from _checked(entry, line)


def parse_facts(line: str) -> Entry | None:
    """One line of MLSD or MLST. None for the directory itself, its parent, and a device."""
    if not (found := _FACTS.fullmatch(line)):
        return _unread(line)
    facts = {key.lower(): value for key, _, value in (fact.partition("=") for fact in found["facts"].split(";"))}
    kind, _, target = facts.get("type", "file").partition(":")
    name, time = found["name"], parse_timestamp(facts.get("modify", ""))
    match kind.lower():
        case "file":
            return Entry(name, parse_size(facts.get("size", "")), time)
        case "dir":
            return Entry(name, time=time, kind=Kind.DIRECTORY)
        case "os.unix=slink" | "os.unix=symlink":
            return Entry(name, kind=Kind.OTHER, link=target)
        case other if other in ("cdir", "pdir") or other.startswith(("os.unix=blk", "os.unix=chr")):
            return None
        case other if not other.startswith("os.unix="):
            return Entry(name, kind=Kind.OTHER, fault=UNKNOWN_TYPE)
    return Entry(name, kind=Kind.OTHER)


@dataclass(frozen=True)
class ListParser:
    """Reads LIST. A link comes as `Kind.OTHER`, since its line says nothing of what it leads to."""

    now: float
    zone: tzinfo = UTC
    day_first: bool = False

    def parse(self, lines: Iterable[str]) -> Iterator[Entry]:
        matched = ((_VMS.fullmatch(line), line) for line in _unfolded(lines))
        for vms_name, group in groupby(matched, lambda pair: pair[0] and pair[0]["name"]):
            if vms_name:  # the versions of a file are listed together
                newest = max((found for found, _ in group if found), key=lambda found: int(found["version"]))
                yield from _checked(self._vms(newest), newest.string)
            else:
                for _, line in group:
                    if not _NO_ENTRY.fullmatch(line):
                        yield from _checked(self.parse_line(line), line)

    def parse_line(self, line: str) -> Entry:
        """One line in the Unix or the Windows style, whose name may be a path."""
        for style in _UNIX:
            if found := style.fullmatch(line):
                return self._unix(found)
        found = _WINDOWS.fullmatch(line)
        return self._windows(found) if found else _unread(line)

    def _unix(self, found: re.Match[str]) -> Entry:
        name, when = found["name"], self._when(found.groupdict())
        match found["type"]:
            case "-":
                return Entry(name, int(found["size"]), *when, zoned=False)
            case "d":
                return Entry(name, None, *when, kind=Kind.DIRECTORY, zoned=False)
            case "l":
                name, _, target = name.partition(" -> ")
                return Entry(name, None, *when, kind=Kind.OTHER, link=target, zoned=False)
        return Entry(name, kind=Kind.OTHER)

    def _windows(self, found: re.Match[str]) -> Entry:
        first, middle, last = re.split(r"[-/.]", found["date"])
        if len(first) > 2:
            year, month, day = first, middle, last
        else:
            year, month, day = (last, middle, first) if self.day_first else (last, first, middle)
        if len(year) == 2:
            year = ("19" if year >= "70" else "20") + year
        hour = int(found["hour"])
        if half := found["half"]:
            hour = hour % 12 + (12 if half.upper() == "PM" else 0)
        when = self._when(found.groupdict() | {"year": year, "month": month, "day": day, "hour": str(hour)})
        if found["size"]:
            return Entry(found["name"], int(found["size"].replace(",", "")), *when, zoned=False)
        return Entry(found["name"], None, *when, kind=Kind.DIRECTORY, zoned=False)

    def _vms(self, found: re.Match[str]) -> Entry:
        """Named without its version, which makes the server take the highest."""
        name, when = found["name"], self._when(found.groupdict())
        if name.upper().endswith(".DIR"):
            return Entry(name[:-4], None, *when, kind=Kind.DIRECTORY, zoned=False)
        return Entry(name, int(found["blocks"]) * _VMS_BLOCK, *when, exact_size=False, zoned=False)

    def _when(self, parts: dict[str, str]) -> tuple[float | None, float]:
        """The time and its precision. Without a year, the latest that doesn't put it in the future."""
        if not (written := parts.get("month")):
            return None, 1.0
        month = int(written) if written.isdigit() else _MONTHS.index(written.lower()) + 1
        day, hour, minute, second = (int(parts[part] or 0) for part in ("day", "hour", "minute", "second"))
        step = 1.0 if parts["second"] else MINUTE if parts["minute"] else DAY
        latest = self.now + WIDEST_SHIFT
        last_year = int(parts["year"] or datetime.fromtimestamp(latest, self.zone).year)
        for year in range(last_year, last_year - (1 if parts["year"] else 9), -1):  # far enough for 29 February
            with suppress(ValueError, OverflowError):
                local = datetime(year, month, day, hour, minute, second, tzinfo=self.zone)
                if parts["year"] or local.timestamp() <= latest:
                    return _span(local, step)
        return None, 1.0


def _span(local: datetime, step: float) -> tuple[float, float]:
    """When the clocks go back, a local time comes twice, and the span covers both."""
    last = local + timedelta(seconds=step - 1)
    moments = [each.replace(fold=fold).timestamp() for each in (local, last) for fold in (0, 1)]
    return min(moments), max(moments) + 1 - min(moments)


def _unfolded(lines: Iterable[str]) -> Iterator[str]:
    """VMS puts a long name on a line of its own."""
    held = ""
    for line in lines:
        if held and line[:1].isspace():
            held, line = "", held + line
        elif held:
            yield held
        held = line if _VMS_NAME.fullmatch(line) else ""
        if not held:
            yield line
    if held:
        yield held


def _checked(entry: Entry, line: str) -> Iterator[Entry]:
    """A name that is really a path could lead out of the directory."""
    if not entry.name or "/" in entry.name:
        yield _unread(line)
    elif entry.name not in (".", ".."):
        yield entry


def _unread(line: str) -> Entry:
    return Entry(line, kind=Kind.UNREAD)
