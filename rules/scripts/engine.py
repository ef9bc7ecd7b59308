"""What the two script engines have in common."""

import re
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, Protocol

from rules.errors import ScriptError
from rules.language.source import Span
from rules.language.tokens import Phrase, Token, Value, Vocabulary

TIME_LIMIT = 2.0  # seconds
MEMORY_LIMIT = 128 << 20
LONGEST_RESULT = 1 << 20  # characters

MARKER = r"__token(\d+)__"
"""Stands for a token in the code that is run. It is a variable, and a string literal that holds it is
filled in when it is evaluated. So a value never becomes code."""


class ScriptResult(NamedTuple):
    """What a script gave, in the order of preference. None where it gave nothing."""

    returned: object
    printed: str | None
    last: object  # the value of the last expression


class ScriptEngine(Protocol):
    """One checked script. Several threads may run it at once."""

    tokens: tuple[Token, ...]

    def run(self, values: Sequence[Value], texts: Sequence[str]) -> ScriptResult:
        """Run it with the tokens' values, and the same as text. Raises `ScriptError`."""


def mark_tokens(span: Span, lexeme: re.Pattern[str], vocabulary: Vocabulary) -> tuple[str, tuple[Token, ...]]:
    """The code with a marker for each token, and the tokens. `lexeme` has a group that finds comments."""

    def uncommented(found: re.Match[str]) -> str:
        # Blanked, so that its words aren't taken for tokens and no position moves.
        return re.sub(".", " ", found[0]) if found["comment"] else found[0]

    code = Phrase(span.rewritten(lexeme.sub(uncommented, span.text)), vocabulary, code=True)
    numbers = count()
    return code.fill(lambda token: f"__token{next(numbers)}__"), code.tokens


def too_slow() -> ScriptError:
    return ScriptError(f"the script was stopped after {TIME_LIMIT:g} seconds")


def too_big() -> ScriptError:
    return ScriptError(f"the script was stopped at its memory limit of {MEMORY_LIMIT >> 20} MiB")
