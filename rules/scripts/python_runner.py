"""The program that runs an operator's Python script; see python.py. It imports nothing of ours.

Each line of input is a JSON request, and gets one line of JSON back. The first brings the script and its
limits; each later one brings the tokens' values for one run.
"""

import importlib
import io
import json
import marshal
import re
import resource
import signal
import sys
from types import CodeType

_FORBIDDEN = (
    "open",
    "import",
    "os.",
    "subprocess.",
    "socket.",
    "ctypes.",
    "resource.",
    "signal.",
    "_thread.",
)


def _guard(event: str, arguments: object) -> None:
    if event.startswith(_FORBIDDEN):
        raise PermissionError(f"a script may not use {event}")


def _confine(modules: list[str], memory_limit: int) -> None:
    for module in [*modules, "_strptime", "warnings", "unicodedata"]:  # the others load these when first used
        importlib.import_module(module)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # it ends the process, whatever the script is doing
    resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC, resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
        resource.setrlimit(limit, (0, 0))
    sys.stdin = io.StringIO()
    sys.addaudithook(_guard)


def _run(code: CodeType, values: list[object], texts: list[str]) -> str:
    names = {f"__token{index}__": value for index, value in enumerate(values)}
    names["__name__"] = "__main__"
    names["__fill__"] = lambda literal: re.sub(r"__token(\d+)__", lambda found: texts[int(found[1])], literal)
    sys.stdout = printed = io.StringIO()
    try:
        try:
            exec(code, names)
        except SystemExit as leaving:
            if leaving.code:
                raise
        results = {
            "returned": names.get("__returned"),
            "printed": printed.getvalue(),
            "last": names.get("__last"),
        }
        return json.dumps(results, default=lambda value: {"type": type(value).__name__})
    except MemoryError:
        names.clear()
        return '{"error": "memory"}'
    except BaseException as error:
        line, trace = 1, error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename == "<script>":
                line = trace.tb_lineno
            trace = trace.tb_next
        return json.dumps({"error": f"{type(error).__name__}: {error}", "line": line})


def main() -> None:
    requests, answers = sys.stdin, sys.stdout
    compiled, modules, time_limit, memory_limit = json.loads(requests.readline())
    code = marshal.loads(bytes.fromhex(compiled))
    _confine(modules, memory_limit)
    print("{}", file=answers, flush=True)
    for request in requests:
        signal.setitimer(signal.ITIMER_REAL, time_limit)
        answer = _run(code, *json.loads(request))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
