"""Python, compiled here and run in a separate, limited process (python_runner.py)."""

import ast
import json
import marshal
import os
import re
import signal
import subprocess
import sys
import textwrap
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType

from rules.errors import ScriptError
from rules.language.source import Span, suggestion
from rules.language.tokens import Value, Vocabulary
from rules.names import printable
from rules.scripts.engine import MARKER, MEMORY_LIMIT, TIME_LIMIT, ScriptResult, mark_tokens, too_big, too_slow

MODULES = (
    *("base64", "calendar", "collections", "datetime", "fnmatch", "functools", "hashlib", "itertools"),
    *("json", "math", "os", "os.path", "pathlib", "posixpath", "random", "re", "string", "sys", "time"),
    "urllib.parse",
)
"""What a script can import."""

_LEXEME = re.compile(r"""(?P<comment>\#[^\n]*)|(?P<quote>"{3}|'{3}|"|')(?:\\.|[^\\])*?(?P=quote)""", re.DOTALL)


class Python:
    def __init__(self, span: Span, vocabulary: Vocabulary) -> None:
        code, self.tokens = mark_tokens(span, _LEXEME, vocabulary)
        self._first_line = span.line
        try:
            self._code = marshal.dumps(_compile(textwrap.dedent(code).lstrip(" \t")))
        except SyntaxError as error:
            raise span.at(error.lineno or 1, error.offset or 1).error(f"SyntaxError: {error.msg}") from None
        except (RecursionError, MemoryError, ValueError) as error:
            raise span.error(f"the script can't be compiled: {error}") from None
        # Starting Python takes a thousand times as long as a typical script, so processes are kept.
        self._idle: list[_Runner] = []

    def run(self, values: Sequence[Value], texts: Sequence[str]) -> ScriptResult:
        runner = self._take_runner()
        answer = runner.ask([values, texts])
        if answer.get("error") == "memory":
            raise too_big()
        self._idle.append(runner)
        if "error" in answer:
            line = self._first_line + int(str(answer["line"])) - 1
            raise ScriptError(f"the script failed on line {line}: {printable(str(answer['error'])[:200])}")
        return ScriptResult(answer["returned"], str(answer["printed"]) or None, answer["last"])

    def _take_runner(self) -> "_Runner":
        with suppress(IndexError):
            while not (runner := self._idle.pop()).usable:
                pass
            return runner
        return _Runner(self._code)


class _Runner:
    """A process that runs one script again and again. It ends when this object is dropped."""

    def __init__(self, code: bytes) -> None:
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("python_runner.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"TZ": "UTC"},
            cwd="/",
            start_new_session=True,  # Ctrl-C is for us, and must not fail a transfer
        )
        weakref.finalize(self, _end, self._process, self._owner)
        self.ask([code.hex(), MODULES, TIME_LIMIT, MEMORY_LIMIT])

    @property
    def usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def ask(self, request: object) -> dict[str, object]:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError, ValueError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
            return dict(json.loads(self._process.stdout.readline()))
        _end(self._process, self._owner)
        if self._process.returncode == -signal.SIGALRM:
            raise too_slow()
        raise ScriptError("the script's process ended without an answer")


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if owner == os.getpid():  # a fork inherits the object, but not the child
        with suppress(BrokenPipeError), process:
            process.kill()


def _compile(source: str) -> CodeType:
    """Code that leaves its results in `__returned` and `__last`."""
    with warnings.catch_warnings(action="ignore"):  # "\." in a regex is no news to an operator
        module: ast.Module = _Binder().visit(ast.parse(source))
        if module.body and isinstance(last := module.body[-1], ast.Expr):
            module.body[-1] = ast.copy_location(ast.Assign([ast.Name("__last", ast.Store())], last.value), last)
        with suppress(SyntaxError):
            return compile(ast.fix_missing_locations(module), "<script>", "exec")
        # A top-level `return` needs a function around it.
        wrapped = ast.parse("def __script():\n global __last\n__returned = __script()")
        assert isinstance(wrapped.body[0], ast.FunctionDef)
        wrapped.body[0].body += module.body
        return compile(wrapped, "<script>", "exec")


class _Binder(ast.NodeTransformer):
    """Makes a string literal that holds markers take their values, and checks the imports."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str) and re.search(MARKER, node.value):
            return ast.copy_location(ast.Call(ast.Name("__fill__", ast.Load()), [node], []), node)
        if isinstance(node.value, bytes) and re.search(MARKER.encode(), node.value):
            raise _mistake(node, "a token can't stand in a bytes literal")
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = (self.visit(part) for part in node.values)
        node.values = [ast.FormattedValue(part, -1, None) if isinstance(part, ast.Call) else part for part in parts]
        return node

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        for module in node.names:
            _check_import(node, module.name)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        _check_import(node, node.module or ".")
        return node


def _check_import(node: ast.stmt, module: str) -> None:
    if module not in MODULES and module != "urllib":
        raise _mistake(node, f"a script can't import {module}{suggestion(module, MODULES)}")


def _mistake(node: ast.stmt | ast.expr, problem: str) -> SyntaxError:
    return SyntaxError(problem, ("<script>", node.lineno, node.col_offset + 1, ""))
