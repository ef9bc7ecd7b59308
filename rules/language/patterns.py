"""Operators' regexes: Java's syntax, matched in full, in bounded time."""

import math
import re
from functools import lru_cache
from typing import Any

from rules.errors import FileError, InputError
from rules.language.source import Span
from rules.language.tokens import Phrase, Token, Vocabulary

MATCH_TIME = 0.25  # seconds of processor time for one name
_MOST_REPEATS = 100_000  # the engine unrolls counted repeats when it compiles, which no time-out covers

_IN_BRACES = "this regex matches only names that are themselves in braces; write it without the { }"

_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_COUNT = re.compile(r"([)}]?)(?<!\\)\{([0-9]+)")


class Regex:
    """A compiled regex. Threads can share it."""

    def __init__(self, text: str) -> None:
        import regex

        self.text = text
        counts = [(bool(nested), int(count[:9]) or 1) for nested, count in _COUNT.findall(text)]
        innermost = max((count for nested, count in counts if not nested), default=1)
        if innermost * math.prod(count for nested, count in counts if nested) > _MOST_REPEATS:
            raise InputError(f"the regex repeats something more than {_MOST_REPEATS:,} times")
        unquoted = _QUOTED.sub(lambda found: found[0] if found[1] is None else re.escape(found[1]), text)
        try:
            self._fullmatch = regex.compile(unquoted, regex.VERSION1).fullmatch  # it has Java's [a&&[^b]]
        except Exception as error:  # some malformed patterns raise other errors than regex.error
            hint = "; a regex says .* where a wildcard says *" if text.startswith("*") else ""
            raise InputError(f"bad regex: {getattr(error, 'msg', error)}{hint}") from None

    def matches(self, name: str) -> bool:
        try:
            # The time-out counts all threads' processor time, so don't let them run meanwhile.
            return self._fullmatch(name, concurrent=False, timeout=MATCH_TIME) is not None
        except (TimeoutError, MemoryError):
            raise FileError(f"the regex {{{self.text}}} takes too long to match; simplify it") from None


_compile = lru_cache(maxsize=512)(Regex)


class Pattern(Phrase):
    """A regex that may hold tokens. Their values match literally."""

    def __init__(self, span: Span, vocabulary: Vocabulary) -> None:
        super().__init__(span, vocabulary, code=True)
        span.read(lambda _: _compile(self.fill(lambda token: "0")))
        in_braces = self.text.startswith("{") and self.text.endswith("}")
        self.notices = (_IN_BRACES,) if in_braces else ()

    def regex(self, facts: Any) -> Regex:
        def literally(token: Token) -> str:
            # `$namePattern` is the one token that stands for a regex, and the operator wrote that.
            text = token.text(facts)
            return f"(?:{text})" if token.name == "namePattern" else re.escape(text)

        try:
            return _compile(self.fill(literally))
        except InputError as error:
            raise FileError(str(error)) from None

    def matches(self, name: str, facts: Any = None) -> bool:
        return self.regex(facts).matches(name)
