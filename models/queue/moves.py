"""The one way in which a transfer changes status."""

import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.db.portable import among
from models.hosts.tables import stale_temporaries
from models.queue.tables import SELECTED, Transfer, files, history, transfers
from rules.statuses import FINISHED, QUEUED, REACHED_FROM, RUNNING, Status
from rules.units import DAY

KEPT_FOR = 2 * DAY  # for resends, once a file with no lifetime awaits nothing more
SUPERSEDED = "superseded by a newer version"

Where = sa.ColumnElement[bool]
Note = str | Callable[[Transfer], str]

NOW = sa.bindparam("now", callable_=lambda: time.time(), type_=sa.Float)
THESE = transfers.c.id.in_(sa.bindparam("ids", expanding=True))
OWNED = THESE & (transfers.c.run_id == sa.bindparam("owner"))
ONE = transfers.c.id == sa.bindparam("one")
ONE_TRANSFER = transfers.update().where(ONE)
_THOSE = sa.select(transfers).where(THESE)
_NEW_HISTORY = history.insert()


def waits_for_one_in(statuses: Sequence[Status], if_a_mark: Sequence[Status] = ()) -> Where:
    """Whether the transfer that must go first has such a status."""
    first = transfers.alias("first")
    in_the_way: Where = first.c.status.in_(_literally(statuses))
    if if_a_mark:
        in_the_way |= transfers.c.mark & first.c.status.in_(_literally(if_a_mark))
    return transfers.c.waits_for.is_not(None) & sa.exists().where(first.c.id == transfers.c.waits_for, in_the_way)


def _literally(statuses: Sequence[Status]) -> list[sa.ColumnClause[Any]]:
    return [sa.literal_column(f"'{status}'") for status in statuses]


def purge_time() -> sa.ColumnElement[float]:
    return sa.func.coalesce(transfers.c.expires_at, NOW + KEPT_FOR)


class Move:
    """Moves the matching transfers that may legally go to a status, and writes their history.

    One guarded statement: of two processes that race, one gets the rows. Building it costs more than
    running it, so lanes keep theirs, with bound parameters for what varies. `NOW` is one of those.
    """

    def __init__(self, where: Where, to: Status, **values: Any) -> None:
        self._update = _moving(where, to, values)
        self._statement = self._update.returning(transfers)

    def __call__(self, db: Connection, note: Note, **parameters: Any) -> list[Transfer]:
        """Returns the rows as they now are."""
        moved = cast(list[Transfer], db.execute(self._statement, parameters).all())
        write_history(db, moved, note)
        return moved

    def each(self, db: Connection, note: Note, parameters: Sequence[dict[str, Any]]) -> list[Transfer]:
        """For locked rows that `ONE` selects, each with parameters of its own. They are returned in that order."""
        if not parameters:
            return []
        db.execute(self._update, parameters)
        ids = [each["one"] for each in parameters]
        found = {row.id: cast(Transfer, row) for row in db.execute(_THOSE, {"ids": ids})}
        moved = [found[id] for id in ids]
        write_history(db, moved, note)
        return moved


def move_all(db: Connection, where: Where, to: Status, note: str, **values: Any) -> Sequence[int]:
    """`move` for thousands at a time, which is several times faster for returning only their ids."""
    ids: Sequence[int] = db.scalars(_moving(where, to, values).returning(transfers.c.id)).all()
    note_all(db, ids, note)
    return ids


def note_all(db: Connection, ids: Sequence[int], note: str) -> None:
    entries = sa.select(*transfers.c["id", "status"], sa.literal(time.time()), sa.literal(note, history.c.note.type))
    columns = ["transfer_id", "status", "at", "note"]
    db.execute(history.insert().from_select(columns, entries.where(among(transfers.c.id, ids))))


def _moving(where: Where, to: Status, values: dict[str, Any]) -> sa.Update:
    implied: dict[str, Any] = {"status": to, "finished_at": None, "purge_at": None, "waits_for": None}
    if to not in RUNNING:
        implied |= {"run_id": None, "crashes": 0}
    if to not in QUEUED:
        implied["waits_until"] = None
    if to in FINISHED:
        implied |= {"finished_at": NOW, "purge_at": purge_time(), "via": SELECTED}
    legal = transfers.c.status.in_(_literally(REACHED_FROM[to]))
    return transfers.update().where(where, legal).values(implied | values)


def move(db: Connection, where: Where, to: Status, note: Note, **values: Any) -> list[Transfer]:
    return Move(where, to, **values)(db, note)


def write_history(db: Connection, rows: Sequence[Transfer], note: Note) -> None:
    if rows:
        now, describe = time.time(), note if callable(note) else lambda _: note
        entries = [{"transfer_id": row.id, "at": now, "status": row.status, "note": describe(row)} for row in rows]
        db.execute(_NEW_HISTORY, entries)


def requeue(db: Connection, where: Where, to: Status, note: str, **values: Any) -> list[Transfer]:
    """Return running deliveries to the queue, except those that a newer version overtook meanwhile.

    An offer to another Host ends with the attempt, since that Host may since have become the selected one.
    """
    where &= transfers.c.status == Status.EXEC
    move(db, where & ~transfers.c.latest, Status.STOP, SUPERSEDED, error=SUPERSEDED)
    if to is not Status.WAIT:  # WAIT is for a file that was claimed and never tried
        values["requeues"] = transfers.c.requeues + 1
    return move(db, where, to, note, **({"via": SELECTED} | values))


def supersede(db: Connection, where: Where, reason: str = SUPERSEDED) -> None:
    """Those versions no longer count. One that is being delivered may finish; its successor waits for it."""
    db.execute(transfers.update().where(where).values(latest=False))
    move(db, where & transfers.c.status.not_in([Status.EXEC, Status.FAIL]), Status.STOP, reason, error=reason)


def note_stale_temporaries(db: Connection, where: Where) -> None:
    """Remember the temporary names of running deliveries that are being cut short."""
    left = sa.select(*transfers.c["host_id", "temporary"], sa.literal(time.time())).where(
        where,
        transfers.c.status == Status.EXEC,
        transfers.c.temporary.is_not(None),
        transfers.c.host_id.is_not(None),
    )
    db.execute(stale_temporaries.insert().from_select(["host_id", "path", "left_at"], left))


def owned(run_id: str, *ids: int) -> Where:
    """Those transfers, unless they have been taken from that run."""
    return transfers.c.id.in_(ids) & (transfers.c.run_id == run_id)


def forget(db: Connection, where: Where) -> None:
    """Delete transfers that keep no file, and the data files that only they named."""
    file_ids = db.scalars(transfers.delete().where(where, ~transfers.c.keeps_file).returning(transfers.c.file_id)).all()
    used = sa.exists().where(transfers.c.file_id == files.c.id)
    db.execute(files.delete().where(files.c.id.in_(file_ids), files.c.copy_key.is_(None), ~used))
