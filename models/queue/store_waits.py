"""Deliveries that wait for a store that is away."""

import time

import sqlalchemy as sa
from sqlalchemy import Connection

from models.queue.moves import note_stale_temporaries, owned, requeue
from models.queue.tables import history, transfers
from rules.errors import StoreAwayError, UnreadableCopyError
from rules.statuses import Status
from rules.units import HOUR, MINUTE

WAITS = "waits for its store: "  # how the error of such a transfer begins
FIRST_WAIT = 5.0  # seconds, doubled at each try

_WAITING = transfers.c.error.startswith(WAITS)


def wait(db: Connection, run_id: str, transfer_id: int, error: StoreAwayError) -> None:
    """Put a delivery back, at no cost to its attempts. It is tried ever more seldom, and when a store comes back."""
    its = (history.c.transfer_id == transfer_id) & history.c.note.startswith(WAITS)
    tries = db.execute(sa.select(sa.func.count()).where(its)).scalar_one()
    longest = 10 * MINUTE if isinstance(error, UnreadableCopyError) else HOUR  # nothing tells when a copy is mended
    until = time.time() + min(FIRST_WAIT * 2 ** min(tries, 20), longest)
    this, note = owned(run_id, transfer_id), f"{WAITS}{error}"
    note_stale_temporaries(db, this)
    requeue(db, this, Status.WAIT, note, error=note, waits_until=until)


def any_wait(db: Connection, destination_id: int) -> bool:
    its = (transfers.c.destination_id == destination_id) & transfers.c.status.in_([Status.WAIT, Status.EXEC])
    return bool(db.scalar(sa.select(sa.exists().where(its, _WAITING))))


def end_waits(db: Connection) -> None:
    waiting = transfers.c.waits_until.is_not(None) & _WAITING & (transfers.c.scheduled_at <= time.time())
    db.execute(transfers.update().where(waiting).values(waits_until=None))
