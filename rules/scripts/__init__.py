"""Scripts and expressions: `$(js:...)`, `$(python:...)`, and `$(...)` for JavaScript."""

import re
from typing import Any

from rules.errors import ScriptError
from rules.language.source import Span, Written
from rules.language.tokens import Vocabulary, as_text
from rules.scripts.engine import LONGEST_RESULT, ScriptEngine

_OPENING = re.compile(r"\$\((?:\s*(?:js|javascript|(?P<python>python)):)?", re.IGNORECASE)


def is_script(span: Span) -> bool:
    """Whether a Directory field is a script. Comment lines may stand before it."""
    return any(line.text.startswith("$(") for line in span.lines()[:1])


class Script(Written):
    """Code whose syntax and tokens have been checked. Without the `$(...)` around it, it is JavaScript.

    Several threads may run it at once. A run raises `ScriptError`, or `FileError` if a token has no value.
    """

    def __init__(self, span: Span, vocabulary: Vocabulary) -> None:
        super().__init__(span)
        code = span[span.lines()[0].start - span.start :].strip() if is_script(span) else span
        if opening := _OPENING.match(code.text):
            if not code.text.endswith(")"):
                raise code.error("this $( is never closed: a script ends with )")
            code = code[opening.end() : -1]
        if not code.strip():
            raise code.error("the script is empty")
        if stray := re.search("[\0\ud800-\udfff]", code.text):
            raise code[stray.start() :].error(f"a script can't hold the character {stray[0]!r}")
        self._engine: ScriptEngine
        # The engines are imported at first use, to keep them out of every command's start-up.
        if opening and opening["python"]:
            from rules.scripts.python import Python

            self._engine = Python(code, vocabulary)
        else:
            from rules.scripts.javascript import JavaScript

            self._engine = JavaScript(code, vocabulary)

    def _run(self, facts: Any) -> object:
        values = [token.value(facts) for token in self._engine.tokens]
        outcome = self._engine.run(values, [as_text(value) for value in values])
        return next((result for result in outcome if result is not None), None)

    def result(self, facts: Any) -> str:
        """The text that it gives. A list of strings is taken as lines."""
        result = self._run(facts)
        if isinstance(result, list) and all(isinstance(line, str) for line in result):
            result = "\n".join(result)
        if not isinstance(result, str):
            raise _wrong_kind(result, "text")
        if len(result) > LONGEST_RESULT:
            raise ScriptError(f"the script gave {len(result):,} characters, and may give {LONGEST_RESULT:,}")
        return result

    def holds(self, facts: Any) -> bool:
        """The truth value that it gives."""
        result = self._run(facts)
        answer = str(result).strip().lower()  # it may have been printed
        if answer not in ("true", "false"):
            raise _wrong_kind(result, "true or false")
        return answer == "true"


def _wrong_kind(result: object, wanted: str) -> ScriptError:
    given = "nothing" if result is None else repr(result)[:80]
    return ScriptError(f"the script must give {wanted}, but gave {given}")
