"""Ctrl-Z. A command that was suspended in the midst of writing to the ledger would hold up every feed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_writers = 0


@contextmanager
def put_off() -> Iterator[None]:
    global _writers
    with _changed:
        _writers += 1
    try:
        yield
    finally:
        with _changed:
            _writers -= 1
            _changed.notify()


def only_between_writes() -> None:
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        signal.signal(signal.SIGTSTP, lambda *_: threading.Thread(target=_suspend, daemon=True).start())


def _suspend() -> None:
    with _changed:
        _changed.wait_for(lambda: not _writers)
        signal.raise_signal(signal.SIGSTOP)
