"""A file's metadata, `k=v,k=v`, and what OpenECPDS's conventions read from it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rules.errors import FileError
from rules.language.source import Span, Written
from rules.language.tokens import Phrase, Vocabulary
from rules.units import DAY

Metadata = Mapping[str, str]

_KEY = re.compile(r"(?:^|[,;])\s*([\w.-]+)\s*=")
_DATE = re.compile(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})[T ]?(?P<time>.*)")
_TIME = re.compile(r"(?:([0-9]{1,2}?)(?::?([0-9]{2})(?::?([0-9]{2}))?)??[zZ]?)?")  # 6, 06z, 600, 06:00, 060000


def _pairs(span: Span, outline: str) -> Iterator[tuple[str, Span]]:
    """A piece without `=` continues the value before it, so `levels=500,850` is one pair."""
    keys = list(_KEY.finditer(outline))
    if outline[: keys[0].start() if keys else None].strip():
        raise span.error("expected metadata such as stream=oper,time=12")
    for index, key in enumerate(keys, 1):
        end = keys[index].start() if index < len(keys) else len(outline.rstrip(",; \n"))
        yield key[1], span[key.end() : end].strip()


def parse_metadata(text: str) -> dict[str, str]:
    span = Span.of(text)
    pairs: dict[str, tuple[str, str]] = {}
    for key, value in _pairs(span, span.text):
        if pairs.setdefault(key.lower(), (key, value.text))[1] != value.text:
            raise value.error(f"{key} is given two values")
    return dict(pairs.values())


class MetadataTemplate(Written):
    """Metadata whose values hold tokens. A comma in a file's name can't add a key."""

    def __init__(self, span: Span, vocabulary: Vocabulary) -> None:
        super().__init__(span)
        pairs = _pairs(span, Phrase(span, vocabulary).outline)
        self._values = {key: Phrase(value, vocabulary) for key, value in pairs}

    def render(self, facts: Any) -> dict[str, str]:
        return {key: value.render(facts) for key, value in self._values.items()}


def look_up(metadata: Metadata, key: str, default: str | None = None) -> str:
    """The value of a key, in any letter case. Without a default, a missing key is a `FileError`."""
    if key in metadata:
        return metadata[key]
    value = next((value for name, value in metadata.items() if name.lower() == key.lower()), default)
    if value is None:
        raise FileError(f"the file has no metadata {key!r}")
    return value


def product_time(metadata: Metadata) -> str:
    return look_up(metadata, "time", "")[:16] or "00"


def product_stream(metadata: Metadata) -> str:
    stream = look_up(metadata, "domain", "") + look_up(metadata, "stream", "") or "None"
    application = look_up(metadata, "application", "")
    return stream if application in ("", "pgen") else f"{stream}-{application}"


def product_step(metadata: Metadata) -> int | None:
    """None if the step is not a whole number; -1 if there is no step."""
    step = look_up(metadata, "step", "-1")
    return int(step) if re.fullmatch(r"[-+]?[0-9]{1,18}", step) else None


def product_moment(metadata: Metadata) -> float | None:
    """The time that `date` and `time` give, in UTC. None without a `date`, or if either can't be read."""
    date, time = _DATE.fullmatch(look_up(metadata, "date", "")), _TIME.fullmatch(look_up(metadata, "time", ""))
    if not date or not time or not (clock := time if time[0] else _TIME.fullmatch(date["time"])):
        return None
    with suppress(ValueError):
        year, month, day, hour, minute, second = (int(part or 0) for part in (*date.groups()[:3], *clock.groups()))
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None


def product_base(metadata: Metadata, file_time: float) -> float:
    """The product's time, or else the midnight before the file's own time."""
    moment = product_moment(metadata)
    return file_time - file_time % DAY if moment is None else moment


def timeline_label(metadata: Metadata) -> str:
    """Cycle, product and type, as in `12-GENFO-fc`."""
    return f"{product_time(metadata)}-{product_stream(metadata)}-{look_up(metadata, 'type', '')[:25]}"
