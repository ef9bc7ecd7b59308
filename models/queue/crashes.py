"""Files that kill the process which moves them.

A crash counts against every file that was in flight. One that was in flight at two crashes in a row is a suspect.
A process tries one suspect at a time, and a crash meanwhile counts against that file alone, until it is put off.
"""

import time

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import load_destinations
from models.events.outgoing import give
from models.queue import failures
from models.queue.moves import move, requeue
from models.queue.records import note_failed
from models.queue.tables import SUSPECT, transfers
from rules.events import Event
from rules.statuses import Status
from rules.units import format_duration

SUSPECT_AT = 2  # crashes in a row
PUT_OFF_AT = 4  # two that may have been another file's doing, and two as the suspect
ONE_MORE = transfers.c.crashes + 1
ALLOWED = transfers.c.crashes < sa.bindparam("crashes_below")

TRIAL = 30.0  # seconds after which the next suspect starts, even if the last is large or its server hangs

_IN_FLIGHT = sa.select(sa.func.max(transfers.c.started_at)).where(
    sa.text(SUSPECT), transfers.c.run_id == sa.bindparam("owner")
)


class Suspects:
    """Keeps one transaction's claims to one suspect in flight."""

    def __init__(self, db: Connection, run_id: str) -> None:
        self.in_flight = (db.scalar(_IN_FLIGHT, {"owner": run_id}) or 0) > time.time() - TRIAL

    def parameters(self) -> dict[str, int]:
        """For `ALLOWED`."""
        return {"crashes_below": SUSPECT_AT if self.in_flight else 1 << 30}

    def admit(self, crashes: int, *, ahead: bool) -> bool:
        """Whether a file may be claimed. One that is claimed `ahead` would take the blame while it only waited."""
        if crashes < SUSPECT_AT:
            return True
        if self.in_flight or ahead:
            return False
        self.in_flight = True
        return True


def blame(db: Connection, run_id: str) -> sa.ColumnElement[int]:
    """A process has crashed. Returns the count of crashes that its files now have."""
    if db.scalar(_IN_FLIGHT, {"owner": run_id}) is None:
        return ONE_MORE
    _put_off_culprits(db, run_id)
    return sa.case((transfers.c.crashes >= SUSPECT_AT, ONE_MORE), else_=transfers.c.crashes)


def _put_off_culprits(db: Connection, run_id: str) -> None:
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
