"""Java's date patterns, in UTC and US English, and the rule that gives `$date` its value."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from rules.errors import FileError
from rules.language.source import Span, Written

_PIECE = re.compile(r"(?P<field>([A-Za-z])\2*)|'(?P<quoted>(?:[^']|'')+)'|''|[^A-Za-z']+")
_LETTERS = "GyYMLwWDdFEuaHkKhmsSzZX"

# Babel follows Unicode's patterns, which give these letters another meaning than Java does.
_JAVA_ONLY: dict[str, Callable[[datetime, int], str]] = {
    "G": lambda time, width: "AD",
    "a": lambda time, width: "AM" if time.hour < 12 else "PM",
    "u": lambda time, width: f"{time.isoweekday():0{width}}",
    "S": lambda time, width: f"{time.microsecond // 1000:0{width}}",
    "z": lambda time, width: "GMT",
    "Z": lambda time, width: "+0000",
    "X": lambda time, width: "Z",
}
# The `strptime` directive for a letter that is written once, twice, three times, or more.
_DIRECTIVES = {
    "y": "YyYY",
    "M": "mmbB",
    "L": "mmbB",
    "E": "aaaA",
    **{letter: directive * 4 for letter, directive in zip("dDHhamsSzZX", "djHIpMSfZzz", strict=True)},
}


class DatePattern(Written):
    """A `SimpleDateFormat` pattern."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._pieces: list[tuple[str, int]] = []  # a letter and its count, or literal text and 0
        position = 0
        while position < len(span):
            piece = _PIECE.match(self.text, position)
            if not piece:
                raise span[position:].error("this ' is never closed")
            if not piece["field"]:
                self._pieces.append(((piece["quoted"] or piece[0]).replace("''", "'"), 0))
            elif piece[2] in _LETTERS:
                self._pieces.append((piece[2], len(piece[0])))
            else:
                raise span[position:].error(f"{piece[2]} means nothing in a date; write '{piece[2]}' for the letter")
            position = piece.end()
        self._letters = {letter for letter, count in self._pieces if count}
        if not self._letters:
            raise span.error("expected a date pattern such as yyyyMMdd")
        if "Y" in self._letters and self._letters & set("MLdD") and "w" not in self._letters:
            raise span.error("Y is the year of the week, which is wrong in late December; did you mean y?")

    @classmethod
    def for_reading(cls, span: Span) -> "DatePattern":
        pattern = cls(span)
        if unreadable := pattern._letters - _DIRECTIVES.keys():
            raise span.error(f"a date can't be read from {min(unreadable)}")
        return pattern

    def format(self, time: datetime) -> str:
        from babel.dates import DateTimeFormat

        fields = DateTimeFormat(time, english())
        text = ""
        for piece, count in self._pieces:
            if not count:
                text += piece
            elif piece in _JAVA_ONLY:
                text += _JAVA_ONLY[piece](time, count)
            else:
                text += fields[piece * (min(count, 4) if piece in "MLE" else count)]
        return text

    def read(self, text: str) -> float:
        """The time at the start of `text`. As in Java, what follows it doesn't matter."""
        with suppress(KeyError, re.error):  # a letter that can't be read, or that comes twice
            directives = "".join(
                f"%{_DIRECTIVES[piece][min(count, 4) - 1]}" if count else piece.replace("%", "%%")
                for piece, count in self._pieces
            )
            for end in range(len(text), 0, -1):
                if not text[end : end + 1].isdigit():
                    with suppress(ValueError):
                        time = datetime.strptime(text[:end], directives)  # noqa: DTZ007
                        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        raise FileError(f"{text!r} is not a date of the form {self.text}")


@lru_cache(maxsize=1)
def english() -> Any:
    """Babel's locale. It is loaded at first use, to keep it out of every command's start-up."""
    from babel import Locale

    return Locale("en", "US")


class DateRule(NamedTuple):
    """`dateformat`, `datedelta`, `datesource` and `datepattern`."""

    format: DatePattern = DatePattern(Span.of("yyyyMMdd"))
    delta: float = 0.0
    source: Callable[[Any], str] | None = None
    pattern: DatePattern | None = None

    def render(self, facts: Any) -> str:
        time = _read(self.pattern or self.format, self.source(facts)) if self.source else facts.now
        try:
            return _format(self.format, time + self.delta)
        except (OverflowError, ValueError):
            raise FileError("the date is outside the years 1 to 9999") from None


# The files of one listing share a handful of dates.
_read = lru_cache(maxsize=1024)(DatePattern.read)


@lru_cache(maxsize=1024)
def _format(pattern: DatePattern, time: float) -> str:
    return pattern.format(datetime.fromtimestamp(time, UTC))
