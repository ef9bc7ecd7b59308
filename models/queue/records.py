"""Discovery's memory: a record for each remote file, kept for as long as the file is listed."""

import time
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from models.db.ledger import batches, upsert
from models.db.portable import among
from models.queue.moves import Where
from models.queue.tables import records
from rules.entries import Entry
from rules.units import DAY
from rules.verdicts import Known, Stage

GRACE = 7 * DAY  # a file that is listed again within this long is still known

_VERSION = ("size", "time", "precision", "exact_size", "etag")
_STATE = tuple(name for name in Known._fields if name not in ("entry", "missing"))
_KNOWN = sa.select(
    *records.c["key", *_VERSION],
    *(records.c.missing_since.is_not(None) if name == "missing" else records.c[name] for name in Known._fields[1:]),
)


def of_line(destination_id: int, host_id: int) -> Where:
    return (records.c.destination_id == destination_id) & (records.c.host_id == host_id)


def recall(db: Connection, destination_id: int, host_id: int, listed: Iterable[str]) -> dict[str, Known]:
    """The records of files that were there last time, and of those among `listed` that have come back."""
    line = of_line(destination_id, host_id)
    known = _load(db, line & records.c.missing_since.is_(None))
    for batch in batches([key for key in listed if key not in known]):
        known |= _load(db, line & records.c.key.in_(batch))
    return known


def _load(db: Connection, where: Where) -> dict[str, Known]:
    return {row[0]: Known(Entry(*row[:6]), *row[6:]) for row in db.execute(_KNOWN.where(where))}


def remember(db: Connection, destination_id: int, host_id: int, known: Iterable[tuple[str, Known]]) -> None:
    line = {"destination_id": destination_id, "host_id": host_id, "missing_since": None}
    rows = [
        line
        | {"key": key}
        | {name: getattr(each.entry, name) for name in _VERSION}
        | {name: getattr(each, name) for name in _STATE}
        for key, each in known
    ]
    upsert(db, records, rows)


def note_failed(db: Connection, transfer_ids: Sequence[int]) -> None:
    """Their retrievals have failed, so each discovery tries again."""
    db.execute(records.update().where(among(records.c.transfer_id, transfer_ids)).values(stage=Stage.FAILED))


def accept_older(db: Connection, destination_id: int, host_id: int) -> int:
    """Let the next look take whichever version is listed of the files that were held back. Returns how many."""
    held = of_line(destination_id, host_id) & records.c.held_at.is_not(None)
    return db.execute(records.update().where(held).values(taken_time=None, held_at=None)).rowcount


def note_missing(db: Connection, destination_id: int, host_id: int, keys: Sequence[str]) -> None:
    """Only for files that a whole, successful listing lacked."""
    gone = of_line(destination_id, host_id) & records.c.key.in_(keys)
    db.execute(records.update().where(gone).values(missing_since=time.time()))


def forget(db: Connection, destination_id: int, host_id: int, keys: Sequence[str]) -> None:
    """We have deleted those files, so whatever is listed under their names from now on is new."""
    db.execute(records.delete().where(of_line(destination_id, host_id), records.c.key.in_(keys)))


def forget_missing(db: Connection, destination_id: int, host_id: int) -> None:
    db.execute(records.delete().where(of_line(destination_id, host_id), records.c.missing_since < time.time() - GRACE))
