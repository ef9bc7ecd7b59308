"""Patterns with `*` and `?`, spelt for each matcher so that all give the same answers in any locale."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from fnmatch import fnmatchcase
from functools import cache, cached_property


class Wild(Enum):
    RUN = "*"  # any characters, `/` too
    ONE = "?"


@dataclass(frozen=True)
class Wildcard:
    """Matches the whole of a text."""

    parts: tuple[str | Wild, ...]  # a character each
    ignore_case: bool = False

    @classmethod
    def containing(cls, text: str) -> "Wildcard":
        """Finds `text` anywhere, literally, in any letter case."""
        return cls((Wild.RUN, *text, Wild.RUN), ignore_case=True)

    def caseless(self) -> "Wildcard":
        return replace(self, ignore_case=True)

    @property
    def is_ascii(self) -> bool:
        return all(isinstance(part, Wild) or part.isascii() for part in self.parts)

    def matches(self, text: str) -> bool:
        return fnmatchcase(text, self.glob)

    @cached_property
    def glob(self) -> str:
        return self._spelt("*", "?", lambda char: f"[{char}]" if char in "*?[" else char)

    @property
    def regex(self) -> str:
        return f"^{self._spelt('.*', '.', re.escape)}$"

    @property
    def like(self) -> str:
        """For LIKE with a backslash as its escape. Letter case is left to the operator."""
        return Wildcard(self.parts)._spelt("%", "_", lambda char: f"\\{char}" if char in "%_\\" else char)

    def _spelt(self, run: str, one: str, literal: Callable[[str], str]) -> str:
        def spell(part: str | Wild) -> str:
            if isinstance(part, Wild):
                return run if part is Wild.RUN else one
            cases = _cases(part) if self.ignore_case else part
            return f"[{cases}]" if len(cases) > 1 else literal(part)

        return "".join(map(spell, self.parts))


def _cases(char: str) -> str:
    """A character in each of its letter cases. An ASCII letter has only ASCII ones, as LIKE has it."""
    if char.isascii():
        return char + char.swapcase() if char.isalpha() else char
    return _other_alphabets().get(char.casefold(), char)


@cache
def _other_alphabets() -> dict[str, str]:
    letters: defaultdict[str, str] = defaultdict(str)
    for char in map(chr, range(0x80, 0x20000)):  # no later plane has letter case
        if char.islower() or char.isupper() or char.istitle():
            letters[char.casefold()] += char
    return letters
