"""Text that remembers where it was written, so that every mistake gets a line and a column."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

from rules.errors import InputError, ParseError
from rules.names import printable

T = TypeVar("T")

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# What can open inside each bracket. `[(]` and `{a(}` are whole: a regex is not ours to balance.
_OPENERS = {"": "([{", ")": "([{", "]": "[", "}": "[{"}
_ESCAPE_OR_QUOTED = re.compile(r"""\\.|(?:(?<==)|(?<==\.))\s*(?:"[^"]*"|'[^']*')""")
_SETTING = re.compile(r"([\w.]+)\s*(?:=(?!=)|(?=[<>]|[!=]=))")


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a field's text."""

    whole: str
    start: int
    end: int

    @classmethod
    def of(cls, text: str) -> Self:
        whole = text.removeprefix("\ufeff").replace("\r\n", "\n")
        return cls(whole, 0, len(whole))

    @property
    def text(self) -> str:
        return self.whole[self.start : self.end]

    @property
    def line(self) -> int:
        return self.whole.count("\n", 0, self.start) + 1

    def __len__(self) -> int:
        return self.end - self.start

    def __getitem__(self, part: slice) -> "Span":
        start, end, _ = part.indices(len(self))
        return Span(self.whole, self.start + start, self.start + max(start, end))

    def rewritten(self, text: str) -> "Span":
        """Other text in this place, with the same lines."""
        return Span(self.whole[: self.start] + text, self.start, self.start + len(text))

    def strip(self) -> "Span":
        text = self.text
        return self[len(text) - len(text.lstrip()) : len(text.rstrip())]

    def unquote(self) -> "Span":
        """Without blanks at the ends, and then without a pair of quotes around the whole."""
        span = self.strip()
        return span[1:-1] if re.fullmatch(r""""[^"]*"|'[^']*'""", span.text) else span

    def lines(self) -> list["Span"]:
        """The trimmed lines that are neither blank nor comments."""
        lines = (self[slice(*found.span())].strip() for found in re.finditer(".+", self.text))
        return [line for line in lines if line and not line.text.startswith("#")]

    def find(self, wanted: str) -> int | None:
        """Where `wanted` first stands outside brackets and quoted values."""
        return next(self.find_all(wanted), None)

    def find_all(self, wanted: str) -> Iterator[int]:
        text = self.text
        return (index for index in self._unnested() if text.startswith(wanted, index))

    def split(self, separators: str) -> list["Span"]:
        """The trimmed, non-empty pieces between separators that stand outside brackets and quoted values."""
        text = self.text
        cuts = [index for index in self._unnested() if text[index] in separators]
        pieces = (self[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True))
        return [piece for piece in pieces if piece]

    def bracketed(self) -> tuple["Span", "Span"]:
        """For a span that starts with a bracket: what the bracket holds, and what follows it."""
        opener = self.text[0]
        length = self[1:].find(_CLOSERS[opener])
        if length is None:
            raise self.error(f"this {opener} is never closed")
        return self[1 : length + 1], self[length + 2 :]

    def _unnested(self) -> Iterator[int]:
        text, index = self.text, 0
        opened: list[int] = []
        while index < len(text):
            if skipped := _ESCAPE_OR_QUOTED.match(text, index):
                index = skipped.end()
                continue
            closer = _CLOSERS[text[opened[-1]]] if opened else ""
            if not opened:
                yield index
            if text[index] == closer:
                opened.pop()
            elif text[index] in _OPENERS[closer]:
                opened.append(index)
            index += 1
        if opened:
            raise self[opened[0] :].error(f"this {text[opened[0]]} is never closed")

    def at(self, line: int, column: int) -> "Span":
        """The rest of this span from a position that counts from its own start, or from the nearest one."""
        *before, last = self.text.split("\n")[: max(line, 1)]
        return self[sum(len(text) + 1 for text in before) + min(max(column - 1, 0), len(last)) :]

    def error(self, problem: str) -> ParseError:
        return ParseError(printable(problem), self.line, self.start - self.whole.rfind("\n", 0, self.start))

    def read(self, parse: Callable[[str], T]) -> T:
        """Apply a parser that knows nothing of positions, and give its complaint this one."""
        try:
            return parse(self.text)
        except InputError as error:
            raise self.error(str(error)) from None


class Written:
    """Something parsed, which compares and prints as the text that it was parsed from."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.text = span.text

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)


class Setting(NamedTuple):
    """One `key=value`."""

    key: Span
    value: Span


def parse_settings(span: Span) -> list[Setting]:
    """Read `a=1,b=2;c>3`. An operator other than a single `=` stays at the front of the value."""
    settings = []
    for piece in span.split(",;\n"):
        found = _SETTING.match(piece.text)
        if not found:
            raise piece.error("expected name=value; put quotes around a value that holds , or ;")
        settings.append(Setting(piece[: found.end(1)], piece[found.end() :].unquote()))
    return settings


def comment_notices(line: Span) -> list[str]:
    """For a line of a Directory or a rule that seems to end with a comment."""
    if not re.search(r"\s#\s", line.text):
        return []
    return ["the # and what follows are part of the line; a comment needs a line of its own"]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, if any is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else ""
