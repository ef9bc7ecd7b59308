"""JavaScript, run in this process by QuickJS, which has no files, network or environment."""

import json
import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files

import quickjs

from rules.errors import ScriptError
from rules.language.source import Span
from rules.language.tokens import Value, Vocabulary
from rules.names import printable
from rules.scripts.engine import MARKER, MEMORY_LIMIT, TIME_LIMIT, ScriptResult, mark_tokens, too_big, too_slow

_LEXEME = re.compile(
    r"""
      (?P<comment> //[^\n]* | /\*(?s:.*?)\*/ )
    | (?P<string> "(?:\\(?s:.)|[^"\\\n])*" | '(?:\\(?s:.)|[^'\\\n])*' )
    | (?P<template> `(?:\\(?s:.)|[^`\\])*` )
    # Where a value is due, a slash opens a regex; elsewhere it divides.
    | (?P<lead> (?:^|[(,=:\[!&|?{};+>]|\breturn) \s* )
      /(?P<regex> (?![*/]) (?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\\\n\[])+ )/(?P<flags>[a-z]*)
    """,
    re.VERBOSE,
)
_IN_TEMPLATE = re.compile(rf"\\.|\$\{{(?P<code>[^}}]*)\}}|(?P<marker>{MARKER})")
_POSITION = re.compile(r"<input>:(\d+):(\d+)")
# Code without statements, calls or assignments leaves nothing behind, so it needs no new context.
_PLAIN_TEST = re.compile(rf"(?:{MARKER}|[=!]==?|[<>]=?|&&|\|\||[-+*/%!()\s\d.e])+")

_MOST_TRIES = 1000  # at finding where the last expression starts; each compiles the script

_threads = threading.local()  # a context belongs to the thread that made it


class JavaScript:
    def __init__(self, span: Span, vocabulary: Vocabulary) -> None:
        code, self.tokens = mark_tokens(span, _LEXEME, vocabulary)
        self._first_line = span.line
        self._code = _LEXEME.sub(_bind, code)
        self._plain = bool(_PLAIN_TEST.fullmatch(self._code))
        # A top-level `return` needs a function around it.
        self._returns = _mistake(self._code) is not None
        if self._returns:
            if mistake := _mistake(_function(self._code)):
                line, column = _position(mistake)
                raise span.at(line, column - len(_OPEN) * (line == 1)).error(mistake.partition("\n")[0])
            self._code = _function(_keeping_last_expression(self._code))

    def run(self, values: Sequence[Value], texts: Sequence[str]) -> ScriptResult:
        # JSON both ways: the binding cuts integers to 32 bits, and strings at a NUL.
        request = json.dumps([self._code, self._returns, values, texts])
        try:
            if self._plain and not hasattr(_threads, "runner"):
                _threads.runner = _runner(dates=False)
            runner = _threads.runner if self._plain else _runner(dates="Date" in self._code)
            return ScriptResult(*json.loads(runner(request)))
        except quickjs.JSException as error:
            raise self._failure(str(error)) from None

    def _failure(self, message: str) -> ScriptError:
        problem = message.partition("\n")[0]
        if problem == "InternalError: interrupted":
            return too_slow()
        if problem in ("InternalError: out of memory", "null"):  # null: no room even for the error
            return too_big()
        line = self._first_line + _position(message)[0] - 1
        return ScriptError(f"the script failed on line {line}: {printable(problem[:200])}")


def _runner(*, dates: bool) -> quickjs.Object:
    """The function in runner.js, in a new context: no run sees what another left behind."""
    context = quickjs.Context()
    context.set_memory_limit(MEMORY_LIMIT)
    context.set_time_limit(TIME_LIMIT)
    if dates:
        context.eval_bytecode(_bytecode("utc.js"))
    runner: quickjs.Object = context.eval_bytecode(_bytecode("runner.js"))
    return runner


@lru_cache
def _bytecode(name: str) -> bytes:
    code: bytes = quickjs.Context().compile(files(__package__).joinpath(name).read_text())
    return code


def _bind(found: re.Match[str]) -> str:
    """Make a literal that holds markers take their values when it is evaluated."""
    if not re.search(MARKER, found[0]):
        return found[0]
    if found["string"]:
        return f" __fill({found[0]})"
    if found["regex"]:
        return f"{found['lead']} RegExp(__fill({json.dumps(found['regex'])}, RegExp.escape), '{found['flags']}')"
    return _IN_TEMPLATE.sub(_bind_in_template, found[0])


def _bind_in_template(found: re.Match[str]) -> str:
    if found["code"]:
        return f"${{{_LEXEME.sub(_bind, found['code'])}}}"
    return f"${{{found[0]}}}" if found["marker"] else found[0]


_OPEN = "(function () {"


def _function(body: str) -> str:
    return f"{_OPEN}{body}\n}})()"


def _keeping_last_expression(body: str) -> str:
    """If a function's body ends with an expression, keep its value, which a function would drop."""
    body = body.rstrip("; \t\n")
    for boundary in list(re.finditer(r"[;}\n]", body))[-_MOST_TRIES:]:
        before, last = body[: boundary.end()], body[boundary.end() :]
        if not _mistake(f"({last}\n)") and not _mistake(_function(before)):
            return f"{before};__last = ({last}\n)"
    return body


def _mistake(code: str) -> str | None:
    """The syntax error in some code, which is not run."""
    try:
        quickjs.Context().compile(code)
    except quickjs.JSException as error:
        return str(error)
    return None


def _position(message: str) -> tuple[int, int]:
    found = _POSITION.search(message)
    return (int(found[1]), int(found[2])) if found else (1, 1)
