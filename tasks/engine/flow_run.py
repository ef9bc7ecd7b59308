"""What every flow does around its work."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, runtime
from prefect.states import Failed
from prefect.utilities.annotations import quote

from deployments.worker.signals import STOP
from models.catalogue.destinations import Destination, find_destination
from models.db.ledger import reading
from models.queue import recovery
from rules.errors import TradewindError
from rules.names import printable
from tasks.engine.owner import Owner

Log = logging.Logger | logging.LoggerAdapter[logging.Logger]
P = ParamSpec("P")
T = TypeVar("T")


def as_is(argument: T) -> T:
    """Hands a task the object itself, which Prefect would otherwise search and copy."""
    return cast(T, quote(argument))


def plain_errors(body: Callable[P, State[Any]]) -> Callable[P, State[Any]]:
    """One of our errors fails the run with its message, and no traceback."""

    @wraps(body)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        try:
            return body(*args, **kwargs)
        except TradewindError as error:
            return Failed(message=printable(str(error)))

    return run


def open_destination(destination: str) -> Destination:
    """Load a Destination, and take back what its dead runs held."""
    with reading() as db:
        dest = find_destination(db, destination)
    recovery.reclaim(dest.id)
    return dest


@contextmanager
def owning(job: str, dest: Destination | None = None) -> Iterator[Owner]:
    """Enter this flow run in the ledger. Cancelling it asks the work to stop, instead of raising in its midst."""
    with Owner(job, dest, runtime.flow_run.id) as owner, on_signal(STOP, owner.cancel):
        yield owner


@contextmanager
def on_signal(number: int, react: Callable[[], Any]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that thread gets signals
        yield
        return
    previous = signal.signal(number, lambda *_: react())
    try:
        yield
    finally:
        signal.signal(number, previous)
