"""Waiting for work to be done. `show` is told what is left, as it changes."""

import time
from collections.abc import Callable, Sequence

from models.catalogue.destinations import current, destination_row
from models.db.ledger import reading
from models.reports import queue_state, summaries
from rules.errors import TradewindError
from rules.statuses import State
from rules.units import counted, format_duration
from tasks.operations.actions import destination_named

Show = Callable[[str], object]


def for_destination(destination: str, timeout: float, show: Show) -> list[str]:
    """Returns the Destination's problems once it is quiet, or raises with what is left and why."""
    dest, deadline = destination_named(destination), time.monotonic() + timeout
    while True:
        started = time.monotonic()
        with reading() as db:
            row = destination_row(db, dest.id)
            dest = current(db, dest, row)
            if not (left := queue_state.outstanding(db, dest)):
                return summaries.problems(db, dest)
            if started >= deadline:
                causes = summaries.problems(db, dest)
                break
        show(", ".join(left))
        _pause(started)
    if row.state != State.ACTIVE or not dest.spec.enabled:
        causes.insert(0, f"it is {row.state if dest.spec.enabled else 'disabled'}")
    raise TradewindError(
        "; ".join([f"after {format_duration(timeout)}, {dest.name} still has {', '.join(left)}", *causes])
    )


def for_transfers(ids: Sequence[int], show: Show) -> list[str]:
    """Returns once each has finished or rests in HOLD, with the reason for each that was not delivered."""
    left = ids
    while True:
        started = time.monotonic()
        with reading() as db:
            if not (left := queue_state.unfinished(db, left)):
                return queue_state.undelivered(db, ids)
        show(f"{counted(len(left), 'file')} to deliver")
        _pause(started)


def _pause(looked_at: float) -> None:
    """Looking takes at most a twentieth of the time, however long the queue."""
    time.sleep(min(max(0.05, 20 * (time.monotonic() - looked_at)), 2))
