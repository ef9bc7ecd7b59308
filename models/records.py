"""Discovery's memory: a record for each remote file, kept for as long as the file is listed."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.ledger import batches, upsert
from models.moves import Where
from models.tables import records
from rules.entries import Entry
from rules.units import DAY
from rules.verdicts import Known

GRACE = 7 * DAY  # a file that is listed again within this long is still known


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
    version = records.c["key", "size", "time", "precision", "exact_size", "etag"]
    query = sa.select(*version, *records.c["stage", "looked_at", "transfer_id", "missing_since"]).where(where)
    return {row[0]: Known(Entry(*row[:6]), row[6], row[7], row[8], row[9] is not None) for row in db.execute(query)}


def version_columns(entry: Entry) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in ("size", "time", "precision", "exact_size", "etag")}


def remember(db: Connection, destination_id: int, host_id: int, known: Iterable[tuple[str, Known]]) -> None:
    line = {"destination_id": destination_id, "host_id": host_id, "missing_since": None}
    rows = [
        line
        | version_columns(each.entry)
        | {"key": key, "stage": each.stage, "looked_at": each.looked_at, "transfer_id": each.transfer_id}
        for key, each in known
    ]
    upsert(db, records, rows)


def note_missing(db: Connection, destination_id: int, host_id: int, keys: Sequence[str]) -> None:
    """Only for files that a whole, successful listing lacked."""
    gone = of_line(destination_id, host_id) & records.c.key.in_(keys)
    db.execute(records.update().where(gone).values(missing_since=time.time()))


def forget_missing(db: Connection, destination_id: int, host_id: int) -> None:
    db.execute(records.delete().where(of_line(destination_id, host_id), records.c.missing_since < time.time() - GRACE))
