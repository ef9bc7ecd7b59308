"""Durations, sizes, times and yes-or-no values, as operators write them.

Inside Tradewind a duration is in seconds, a size in bytes, and a time in seconds since the epoch.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter, ValidationError

from rules.errors import InputError

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
LONGEST_DURATION = 100 * 365 * DAY

_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms z millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": MINUTE,
        "h hr hrs hour hours": HOUR,
        "d day days": DAY,
        "w week weeks": 7 * DAY,
        "y year years": 364 * DAY,  # 52 weeks, as in OpenECPDS
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,9})?"
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_SIZE = re.compile(rf"(-?{_NUMBER})\s*(?:([kmgtpe])i?)?(?:b|bytes?)?")
# Python takes a zone straight after a date for the time of day, and any fraction for one of a second.
_MISREAD_TIME = re.compile(r"\d{4}-?\d\d-?\d\d(?:[-+\d]|.\d\d(?::?\d\d)?[.,])")


def parse_duration(value: object) -> float:
    """Read `90s`, `1h30m`, `-2d` or `P2D`. A bare number other than 0 is refused: its unit is a guess."""
    text = str(value).strip().lower()
    sign, body = (-1 if text.startswith("-") else 1), text.removeprefix("-").removeprefix("+")
    parts = _DURATION_PART.findall(body)
    if re.fullmatch(_NUMBER, body):
        if float(body):
            raise InputError(f"the duration {text} needs a unit: ms, s, m, h, d or w, as in {text}s")
        return 0.0
    if body.startswith("p"):
        try:
            seconds = TypeAdapter(timedelta).validate_python(body.upper()).total_seconds()
        except ValidationError:
            raise InputError(f"{value!r} is not an ISO 8601 duration such as P2D or PT1H30M") from None
    elif parts and not _DURATION_PART.sub("", body) and all(unit in _SECONDS for _, unit in parts):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    else:
        raise InputError(f"{value!r} is not a duration such as 500ms, 90s, 5min, 1h30m or P2D")
    if seconds > LONGEST_DURATION:
        raise InputError(f"the duration {text} is over 100 years")
    return sign * round(seconds, 3)


def parse_period(value: object) -> float:
    """Read a duration that can't be negative."""
    seconds = parse_duration(value)
    if seconds < 0:
        raise InputError(f"the duration {value} can't be negative")
    return seconds


def format_duration(seconds: float) -> str:
    """Write a duration so that `parse_duration` reads it back, to the millisecond."""
    left, text = round(abs(seconds) * 1000), ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_SECONDS[unit] * 1000))
        text += f"{count}{unit}" if count else ""
    return ("-" if seconds < 0 and text else "") + (text or "0s")


def parse_size(value: object) -> int:
    """Read `1500`, `10K`, `1.5MB` or `1KiB`. Every unit is a power of 1024."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise InputError(f"{value!r} is not a size such as 1500, 10K, 1.5MB or 2GiB")
    number, prefix = match.groups()
    return int(Decimal(number) * (1 << 10 * ("kmgtpe".index(prefix) + 1) if prefix else 1))


def format_size(size: float) -> str:
    """Write a size for people to read, rounded."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def parse_time(text: str) -> float:
    """Read an ISO 8601 time, which is UTC unless it carries a zone."""
    written = text.strip().upper().removesuffix("UTC").rstrip()
    if not _MISREAD_TIME.match(written):
        with suppress(ValueError):
            time = datetime.fromisoformat(written)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    raise InputError(f"{text!r} is not a time such as 2027-01-31T06:00 or 2027-01-31T07:00+01:00")


def format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("yes", "true", "on", "1", "no", "false", "off", "0"):
        raise InputError(f"{value!r} is neither yes nor no")
    return text in ("yes", "true", "on", "1")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


Duration = Annotated[float, BeforeValidator(parse_period), PlainSerializer(format_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
Flag = Annotated[bool, BeforeValidator(parse_flag)]
