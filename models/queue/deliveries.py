"""The delivery queue: what is due, claiming it, and where each claim is going."""

import time
from functools import lru_cache
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, Host
from models.db.ledger import claimed
from models.queue import crashes
from models.queue.marks import UNRETRIEVED
from models.queue.moves import NOW, THESE, Move, Where, owned, requeue, waits_for_one_in
from models.queue.reach import Reach
from models.queue.tables import (
    DELIVERABLE,
    DELIVERING,
    PENDING_PRODUCT,
    PROOF,
    SELECTED,
    DataFile,
    Transfer,
    attempts,
    files,
    transfers,
)
from models.settings import settings
from models.storage.store import Copy
from rules.ordering import Rank, Version, is_dated, rank
from rules.statuses import QUEUED, Status

CHOICE = 64


class Claim(NamedTuple):
    transfer: Transfer
    file: DataFile

    @property
    def copy(self) -> Copy | None:
        """None for a file that was left at its origin."""
        file = self.file
        if file.copy_key is None or file.checksum is None:
            return None
        return Copy(file.copy_key, file.size or 0, file.checksum, file.seal)


BLOCKED = waits_for_one_in([*UNRETRIEVED, *QUEUED, Status.EXEC], if_a_mark=[Status.HOLD, Status.FAIL])

_other = transfers.alias("other")
_DUE = sa.and_(
    sa.text(DELIVERABLE),
    transfers.c.destination_id == sa.bindparam("destination"),
    transfers.c.via == sa.bindparam("through"),
    sa.or_(transfers.c.expires_at.is_(None), transfers.c.expires_at > NOW),
    ~BLOCKED,
    # It waits while an older version, or another file for the same remote path, is being delivered.
    ~sa.exists().where(
        _other.c.destination_id == transfers.c.destination_id,
        _other.c.target == transfers.c.target,
        sa.text(f"other.{DELIVERING}"),
    ),
    ~sa.exists().where(sa.text(f"other.{DELIVERING}"), _other.c.place == transfers.c.place),
)
_NEXT_WAIT = sa.select(sa.func.min(transfers.c.waits_until)).where(
    transfers.c.destination_id == sa.bindparam("destination"), transfers.c.waits_until.is_not(None)
)


@lru_cache(32)
def _due(reach: Reach | None) -> Where:
    return _DUE & reach.allows() if reach else _DUE


@lru_cache(32)
def _count(reach: Reach | None) -> sa.Select[Any]:
    due = sa.select(transfers.c.id).where(_due(reach))
    head = due.order_by(*transfers.c["priority", "scheduled_at", "id"]).limit(sa.bindparam("most"))
    return sa.select(sa.func.count()).select_from(head.subquery())


def count_due(db: Connection, destination_id: int, via: int, reach: Reach | None, most: int) -> int:
    """How many files a Host could start on now, counting no further than `most`."""
    return cast(int, db.scalar(_count(reach), {"destination": destination_id, "through": via, "most": most}))


def next_wait_ends(db: Connection, destination_id: int) -> float | None:
    return cast(float | None, db.scalar(_NEXT_WAIT, {"destination": destination_id}))


def end_waits(db: Connection, destination_id: int) -> None:
    """Let the files whose time has come into the queue."""
    over = (transfers.c.destination_id == destination_id) & (transfers.c.waits_until <= time.time())
    db.execute(transfers.update().where(over).values(waits_until=None))


def end_retry_waits(db: Connection, destination_id: int) -> None:
    """Leave files waiting only for their scheduled time."""
    waiting = (transfers.c.destination_id == destination_id) & transfers.c.waits_until.is_not(None)
    db.execute(transfers.update().where(waiting, transfers.c.scheduled_at <= time.time()).values(waits_until=None))


@lru_cache(32)
def _claim(order: str, reach: Reach | None, *, by_id: bool) -> Move:
    head = sa.select(transfers.c.id).where(_due(reach), THESE if by_id else sa.true())
    if order == "newest":
        first = head.with_only_columns(transfers.c.priority).order_by(transfers.c.priority).limit(1)
        head = head.where(transfers.c.priority == first.correlate(None).scalar_subquery())
    within = [column.desc() if order == "newest" else column.asc() for column in transfers.c["scheduled_at", "id"]]
    head = head.order_by(transfers.c.priority, *within).correlate(None)
    if reach and reach.peers:  # among the next few of a priority, first what this Mover holds
        near = sa.select(transfers.c.id).where(transfers.c.id.in_(head.limit(CHOICE)))
        head = near.order_by(transfers.c.priority, reach.better_left(), *within).correlate(None)
    first_few = claimed(head.limit(sa.bindparam("most")), transfers)
    attempt: dict[str, Any] = {
        "run_id": sa.bindparam("owner"),
        "host_id": sa.bindparam("host"),
        "mover": sa.bindparam("by"),
    }
    return Move(first_few, Status.EXEC, place=None, temporary=None, delivered=None, started_at=NOW, **attempt)


def claim(
    db: Connection, dest: Destination, host: Host, via: int, reach: Reach | None, run_id: str, most: int
) -> list[Claim]:
    """Take up to `most` files from the head of the queue, in order."""
    order, mover = dest.spec.options.scheduler.order, settings().mover_name
    note = f"sending to {host.name}" + (f" from {mover}" if reach else "")
    queue = {"destination": dest.id, "through": via}
    if (ids := crashes.claimable(db, run_id, _due(reach), queue)) == []:
        return []
    attempt = {"owner": run_id, "host": host.id, "by": mover} | ({"ids": ids} if ids else {})
    rows = _claim(order, reach, by_id=bool(ids))(db, note, most=most, **queue, **attempt)
    rows.sort(key=lambda row: (row.priority, row.scheduled_at, row.id), reverse=order == "newest")
    return with_files(db, rows)


_FILES = sa.select(files).where(files.c.id.in_(sa.bindparam("ids", expanding=True)))


def with_files(db: Connection, rows: list[Transfer]) -> list[Claim]:
    found = {file.id: file for file in db.execute(_FILES, {"ids": [row.file_id for row in rows]})} if rows else {}
    return [Claim(row, cast(DataFile, found[row.file_id])) for row in rows]


def older_products(db: Connection, transfer: Transfer) -> list[Claim]:
    """The undelivered files of its target that must go first, if they go to the same path. The newest comes first."""
    if not transfer.product:
        return []
    rows = db.execute(_PENDING, {"destination": transfer.destination_id, "named": transfer.target}).all()
    mine, now = version_of(transfer), time.time()
    older = [
        row
        for row in cast(list[Transfer], rows)
        # A dated product and one without a date don't wait for each other: that could make a circle.
        if row.product != mine.product and is_dated(row.product) == is_dated(mine.product)
        if row.status != Status.HOLD and rank(version_of(row), mine, now) is Rank.OLDER
    ]
    return with_files(db, sorted(older, key=lambda row: row.product, reverse=True))


def version_of(transfer: Transfer) -> Version:
    return Version(transfer.product, transfer.seen_at)


_PENDING = sa.select(transfers).where(
    sa.text(PENDING_PRODUCT),
    transfers.c.destination_id == sa.bindparam("destination"),
    transfers.c.target == sa.bindparam("named"),
)


def wait_for(db: Connection, run_id: str, transfer: Transfer, first: Transfer) -> None:
    """Put a claim back until another transfer has gone."""
    note = f"waits for {first.target} (transfer {first.id})"
    requeue(db, owned(run_id, transfer.id), Status.WAIT, note, waits_for=first.id)
    if not transfer.mark:  # or an urgent file would be as late as the one that it waits for
        less_urgent = (transfers.c.id == first.id) & (transfers.c.priority > transfer.priority)
        db.execute(transfers.update().where(less_urgent).values(priority=transfer.priority))


_PLACE = sa.bindparam("at", type_=transfers.c.place.type)
_LAST_THERE = sa.select(attempts.c.transfer_id).where(sa.text(PROOF), attempts.c.place == _PLACE)
_RESERVE = (
    transfers.update()
    .where(
        transfers.c.id == sa.bindparam("transfer"),
        transfers.c.run_id == sa.bindparam("owner"),
        ~sa.exists().where(sa.text(f"other.{DELIVERING}"), _other.c.place == _PLACE),
    )
    .returning(_LAST_THERE.order_by(attempts.c.id.desc()).limit(1).scalar_subquery())
)
_ONE = sa.select(transfers).where(transfers.c.id == sa.bindparam("id"))


class Reserved(NamedTuple):
    occupant: Claim | None  # another transfer, which was the last to be delivered to that place


def reserve(db: Connection, run_id: str, transfer_id: int, place: str, temporary: str | None) -> Reserved | None:
    """Record where a claim is going, before anything is written there.

    If another transfer is writing to that place, this one goes back to wait for it, and None is returned.
    """
    arguments = {"transfer": transfer_id, "owner": run_id, "at": place, "place": place, "temporary": temporary}
    if (reserved := db.execute(_RESERVE, arguments).first()) is None:
        requeue(db, owned(run_id, transfer_id), Status.WAIT, "another file is going to the same path", place=place)
        return None
    if reserved[0] in (None, transfer_id):
        return Reserved(None)
    last = cast(list[Transfer], db.execute(_ONE, {"id": reserved[0]}).all())
    return Reserved(next(iter(with_files(db, last)), None))


def end_offers(db: Connection, destination_id: int) -> None:
    """Send files that were on offer to another Host back to the selected one."""
    mine = transfers.c.destination_id == destination_id
    offered = (transfers.c.via > SELECTED) & transfers.c.status.in_(QUEUED)
    db.execute(transfers.update().where(mine, offered).values(via=SELECTED))
