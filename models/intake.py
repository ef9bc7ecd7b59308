"""Stored files entering a Destination's queue. The caller has locked the Destination."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.feeds import Feed
from models.moves import SUPERSEDED, Where, move, purge_time, write_history
from models.store import Copy
from models.tables import SELECTED, Transfer, destinations, files, transfers
from rules.statuses import QUEUED, UNDELIVERED, Status
from rules.units import format_time

DEFAULT_PRIORITY = 99
NO_HOST = "there is no Dissemination Host"


@dataclass(frozen=True)
class Terms:
    """What was asked for a file. None leaves the default."""

    priority: int | None = None
    scheduled_at: float | None = None
    lifetime: float | None = None
    standby: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    force: bool = False


class Submission(NamedTuple):
    target: str
    original: str
    modified_at: float
    copy: Copy


class Outcome(StrEnum):
    QUEUED = "queued"
    UNCHANGED = "unchanged"  # these bytes are already queued or delivered under this target
    UPDATED = "updated"  # the same, and the waiting transfer took the new time or priority


class Receipt(NamedTuple):
    id: int
    target: str
    outcome: Outcome


class Version(NamedTuple):
    id: int
    status: str
    checksum: str

    def covers(self, copy: Copy) -> bool:
        """Whether this transfer already sends those bytes, or did."""
        return self.checksum == copy.checksum and self.status not in (Status.STOP, Status.FAIL)


def newest_versions(db: Connection, feed: Feed, targets: Sequence[str]) -> dict[str, Version]:
    """For each target, its latest transfer whose file was stored."""
    query = (
        sa.select(*transfers.c["target", "id", "status"], files.c.checksum)
        .join(files)
        .where(
            transfers.c.destination_id == feed.id,
            transfers.c.target.in_(targets),
            files.c.checksum.is_not(None),
        )
    )
    return {target: Version(*version) for target, *version in sorted(db.execute(query), key=lambda row: row.id)}


def add_transfers(db: Connection, feed: Feed, new: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> list[int]:
    """Insert (file, transfer) pairs as INIT, for the caller to move on. Returns the transfers' ids, in order."""
    if not new:
        return []
    file_ids = _insert(db, files, [file for file, _ in new])
    common = {"destination_id": feed.id, "queued_at": time.time()}
    return _insert(db, transfers, [common | {"file_id": id} | row for id, (_, row) in zip(file_ids, new, strict=True)])


def _insert(db: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> list[int]:
    # Both databases number the rows of an INSERT in the order given, though they may return them in another.
    return sorted(db.scalars(table.insert().returning(table.c.id), rows))


def submit(db: Connection, feed: Feed, submissions: Sequence[Submission], terms: Terms) -> list[Receipt]:
    """Queue files with distinct targets. The copies of those that are not QUEUED are the caller's to remove."""
    now = time.time()
    newest = {} if terms.force else newest_versions(db, feed, [each.target for each in submissions])
    repeats = {
        each.target: newest[each.target].id
        for each in submissions
        if each.target in newest and newest[each.target].covers(each.copy)
    }
    updated = _amend(db, transfers.c.id.in_(repeats.values()), terms) if repeats else set()

    scheduled_at = now if terms.scheduled_at is None else terms.scheduled_at
    queued = {
        "priority": DEFAULT_PRIORITY if terms.priority is None else terms.priority,
        "scheduled_at": scheduled_at,
        "expires_at": None if terms.lifetime is None else max(scheduled_at, now) + terms.lifetime,
        "standby": terms.standby,
    }
    fresh = [each for each in submissions if each.target not in repeats]
    described = [
        {"original": each.original, "modified_at": each.modified_at, "labels": terms.labels} | stored(each.copy)
        for each in fresh
    ]
    ids = add_transfers(db, feed, [(f, queued | {"target": s.target}) for f, s in zip(described, fresh, strict=True)])
    admit(db, feed, ids, "submitted")
    receipts = {each.target: Receipt(id, each.target, Outcome.QUEUED) for id, each in zip(ids, fresh, strict=True)}
    for target, id in repeats.items():
        receipts[target] = Receipt(id, target, Outcome.UPDATED if id in updated else Outcome.UNCHANGED)
    return [receipts[each.target] for each in submissions]


def stored(copy: Copy) -> dict[str, Any]:
    """The columns of a data file that has just been stored."""
    return {"copy_key": copy.key, "size": copy.size, "checksum": copy.checksum, "arrived_at": time.time()}


def admit(db: Connection, feed: Feed, ids: Sequence[int], note: str, **values: Any) -> None:
    """Queue transfers whose files are now stored, in place of any older versions."""
    if not ids:
        return
    these = transfers.c.id.in_(ids)
    sizes = sa.select(sa.func.sum(files.c.size)).select_from(transfers.join(files)).where(these).scalar_subquery()
    db.execute(destinations.update().where(destinations.c.id == feed.id).values(stored=destinations.c.stored + sizes))
    db.execute(
        transfers.update().where(these).values(keeps_file=True, via=SELECTED, error=None, warned=False, **values)
    )
    _supersede(db, feed, ids)
    if feed.disseminates:
        move(db, these & transfers.c.standby, Status.HOLD, f"{note}, on standby")
        move(db, these & ~transfers.c.standby, Status.WAIT, note, waits_until=_until_scheduled())
    else:
        move(db, these, Status.HOLD, f"{note}; {NO_HOST}", purge_at=purge_time())


def _supersede(db: Connection, feed: Feed, ids: Sequence[int]) -> None:
    """Of each target's stored versions only the newest may be sent, in whatever order they arrived."""
    targets = db.scalars(sa.select(transfers.c.target).where(transfers.c.id.in_(ids))).all()
    versions = db.execute(
        sa.select(*transfers.c["id", "target", "status"])
        .join(files)
        .where(
            transfers.c.destination_id == feed.id,
            transfers.c.target.in_(targets),
            files.c.checksum.is_not(None),
        )
    ).all()
    newest = {row.target: row.id for row in sorted(versions, key=lambda row: row.id)}
    if older := [row.id for row in versions if row.id != newest[row.target] and row.status in UNDELIVERED]:
        overtaken = transfers.c.id.in_(older)
        db.execute(transfers.update().where(overtaken).values(superseded=True))
        # One that is being delivered may finish; the newer waits for it.
        move(db, overtaken & (transfers.c.status != Status.EXEC), Status.STOP, SUPERSEDED, error=SUPERSEDED)


def _amend(db: Connection, where: Where, terms: Terms) -> set[int]:
    """Give transfers that still wait a new time, priority or lifetime."""
    values: dict[str, Any] = {}
    notes = []
    if terms.priority is not None:
        values["priority"] = terms.priority
        notes.append(f"priority {terms.priority}")
    if terms.scheduled_at is not None:
        values["scheduled_at"] = terms.scheduled_at
        values["waits_until"] = sa.case((transfers.c.status.in_(QUEUED), terms.scheduled_at))
        values["expires_at"] = transfers.c.expires_at + (terms.scheduled_at - transfers.c.scheduled_at)
        notes.append(f"scheduled for {format_time(terms.scheduled_at)}")
    if terms.lifetime is not None:
        values["expires_at"] = max(terms.scheduled_at or 0, time.time()) + terms.lifetime
        notes.append(f"expires at {format_time(values['expires_at'])}")
    if not values:
        return set()
    waiting = where & transfers.c.status.in_([*QUEUED, Status.HOLD])
    rows = cast(
        list[Transfer],
        db.execute(transfers.update().where(waiting).values(values).returning(transfers)).all(),
    )
    write_history(db, rows, f"submitted again: {', '.join(notes)}")
    return {row.id for row in rows}


def follow_hosts(db: Connection, feed: Feed) -> None:
    """Files rest while a Destination has no Dissemination Host, and queue once it has."""
    mine = transfers.c.destination_id == feed.id
    held = mine & (transfers.c.status == Status.HOLD)
    if feed.disseminates:
        note = "the Destination has a Dissemination Host"
        move(db, held & ~transfers.c.standby, Status.WAIT, note, waits_until=_until_scheduled())
        db.execute(transfers.update().where(held, transfers.c.purge_at.is_not(None)).values(purge_at=None))
    else:
        move(db, mine & transfers.c.status.in_(QUEUED), Status.HOLD, NO_HOST, via=SELECTED)
        db.execute(transfers.update().where(held, transfers.c.purge_at.is_(None)).values(purge_at=purge_time()))


def _until_scheduled() -> sa.ColumnElement[Any]:
    return sa.case((transfers.c.scheduled_at > time.time(), transfers.c.scheduled_at))


def forget(db: Connection, where: Where) -> None:
    """Delete transfers that keep no file, and the data files that only they named."""
    file_ids = db.scalars(transfers.delete().where(where, ~transfers.c.keeps_file).returning(transfers.c.file_id)).all()
    used = sa.exists().where(transfers.c.file_id == files.c.id)
    db.execute(files.delete().where(files.c.id.in_(file_ids), files.c.copy_key.is_(None), ~used))
