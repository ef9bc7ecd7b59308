"""Files that kill the process which moves them.

A crash counts against every file that was in flight. One that was in flight at two crashes in a row is a suspect,
and its run moves nothing else while it is tried. If it goes on crashing alone, it is put off.
"""

import time
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import load_destinations
from models.events.outgoing import give
from models.queue import failures
from models.queue.moves import Where, move, requeue
from models.queue.records import note_failed
from models.queue.tables import SUSPECT, transfers
from rules.events import Event
from rules.statuses import Status
from rules.units import format_duration

PUT_OFF_AT = 4  # crashes in a row: two that may have been another file's doing, and two alone
ONE_MORE = transfers.c.crashes + 1

_SUSPECTS = sa.select(*transfers.c["id", "run_id"]).where(
    sa.text(SUSPECT), transfers.c.destination_id == sa.bindparam("destination")
)


def claimable(db: Connection, run_id: str, due: Where, parameters: dict[str, Any]) -> list[int] | None:
    """The only transfers that a run may claim now; None if there is no suspect to keep apart.

    `due` selects the run's queue, with those `parameters`, which name the `destination`.
    """
    if not (suspects := db.execute(_SUSPECTS, parameters).all()):
        return None
    if any(each.run_id == run_id for each in suspects):
        return []
    if (next_one := db.scalar(_SUSPECTS.where(due).order_by(transfers.c.id).limit(1), parameters)) is None:
        return None
    return [] if db.scalar(sa.select(transfers.c.id).where(transfers.c.run_id == run_id).limit(1)) else [next_one]


def put_off_culprits(db: Connection, run_id: str) -> None:
    """A run has crashed. The Destination's row must be locked."""
    culprits = sa.select(transfers).where(transfers.c.run_id == run_id, ONE_MORE >= PUT_OFF_AT)
    for row in db.execute(culprits).all():
        [dest], this = load_destinations(db, [row.destination_id]), transfers.c.id == row.id
        job = "retrieve" if row.status == Status.FETC else "deliver"
        error = f"the process died each of the {row.crashes + 1} times that it tried to {job} this file"
        if row.status == Status.FETC or 0 < dest.spec.max_requeue <= row.put_offs + 1:
            move(db, this, Status.FAIL, error, error=error, crashes=ONE_MORE)
            note_failed(db, [row.id])  # each discovery tries a retrieval again
            failures.note(db, dest.id, [row.id] if row.crashes + 1 == PUT_OFF_AT or job == "deliver" else [])
            continue
        note = f"{error}; put off for {format_duration(dest.spec.start_frequency)}"
        later = {"waits_until": time.time() + dest.spec.start_frequency, "put_offs": row.put_offs + 1}
        requeue(db, this, Status.RETR, note, error=error, crashes=ONE_MORE, **later)
        if row.crashes + 1 == PUT_OFF_AT:
            give(db, Event.CRASHING, dest.name, f"{row.target}: {note}", count=1, targets=[row.target])
