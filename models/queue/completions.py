"""Recording deliveries that their Hosts have acknowledged, for any number of Destinations at once."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from models.catalogue.destinations import destination_row, update_destination
from models.events.outgoing import give
from models.queue import attempts
from models.queue.attempts import Ending
from models.queue.moves import NOW, ONE_TRANSFER, OWNED, Move, note_all
from models.queue.tables import Transfer
from rules.events import Event
from rules.statuses import Status
from rules.units import HOUR, format_duration

_DONE = Move(OWNED, Status.DONE, error=None, temporary=None)
_DONE_AND_LET_GO = Move(OWNED, Status.DONE, error=None, temporary=None, purge_at=NOW)


class Delivered(NamedTuple):
    """Plain values only, since it is also an entry of the journal."""

    id: int  # of the transfer
    started_at: float | None  # tells this attempt from a later one
    host: str
    name: str  # as the Directory gave it
    path: str
    verified: str
    size: int  # as sent
    lets_go: bool = False  # `delete_on_success`
    read_from: str | None = None  # the Host, if this store did not have it
    replaces: tuple[int, str] | None = None  # the id and target of a different file that went to the same path


def record(db: Connection, run_id: str, done: Sequence[Delivered]) -> None:
    """The Destinations' rows must be locked."""
    by_id, now = {each.id: each for each in done}, time.time()

    def note(row: Transfer) -> str:
        each = by_id[row.id]
        took = format_duration(now - (each.started_at or now))
        origin = f"; read from {each.read_from}" if each.read_from else ""
        return f"delivered to {each.host} as {each.name} in {took}{origin}; verified: {each.verified}"

    moved = [
        (row, by_id[row.id])
        for lets_go, finish in ((False, _DONE), (True, _DONE_AND_LET_GO))
        if (ids := [each.id for each in done if each.lets_go == lets_go])
        for row in finish(db, note, ids=ids, owner=run_id)
    ]
    if names := [{"one": each.id, "delivered": each.name} for row, each in moved if each.name != row.target]:
        db.execute(ONE_TRANSFER, names)
    attempts.record(db, (attempts.of(row, Ending.DELIVERED, e.path, e.size, verified=e.verified) for row, e in moved))
    for row, each in moved:
        if each.replaces:
            _note_overwrite(db, row, each, *each.replaces)


def _note_overwrite(db: Connection, new: Transfer, delivered: Delivered, old_id: int, old_target: str) -> None:
    """In both histories, and in an event at most once an hour: a Directory may do it to every file."""
    where = f"{delivered.name} on {delivered.host}"
    note_all(db, [old_id], f"overwritten by {new.target} (transfer {new.id}), as {where}")
    note_all(db, [new.id], f"overwrote {old_target} (transfer {old_id}), as {where}")
    dest = destination_row(db, new.destination_id)
    if time.time() - dest.overwrite_told_at > HOUR:
        update_destination(db, dest.id, overwrite_told_at=time.time())
        message = f"{new.target} overwrote {old_target}: the Directory gives both the path {where}"
        give(db, Event.OVERWRITTEN, dest.name, message, host=delivered.host, targets=[old_target, new.target])
