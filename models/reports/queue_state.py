"""Where a queue and its files stand, for `why` and `wait`."""

import time
from collections.abc import Sequence
from typing import NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, lines
from models.catalogue.tables import associations, destinations
from models.db.ledger import batches
from models.queue import marks
from models.queue.deliveries import BLOCKED
from models.queue.moves import Where
from models.queue.tables import WAITS_FOR, Transfer, files, transfers
from rules.statuses import FINISHED, QUEUED, Status
from rules.units import DAY, MINUTE, counted

RECENT = 10 * MINUTE
SAMPLE = 5000  # the latest deliveries, from which the rate is taken
ABOUT_TO_RETRY = 5.0  # seconds: a file that is tried again within this long counts as due


class FileCount(NamedTuple):
    files: int
    bytes: int
    first_at: float | None  # when the first of their waits ends
    error: str | None  # one of theirs


def _group(db: Connection, dest: Destination, where: Where) -> FileCount:
    query = sa.select(
        sa.func.count(), sa.func.sum(files.c.size), sa.func.min(transfers.c.waits_until), sa.func.max(transfers.c.error)
    )
    count, size, first_at, error = db.execute(
        query.select_from(transfers.join(files)).where(transfers.c.destination_id == dest.id, where)
    ).one()
    return FileCount(count, int(size or 0), first_at, error)


class Backlog(NamedTuple):
    to_retrieve: FileCount
    due: FileCount  # with those being sent
    following: FileCount  # waiting for other files
    scheduled: FileCount
    retrying: FileCount
    held: FileCount
    failed: FileCount  # in the last day


def backlog(db: Connection, dest: Destination) -> Backlog:
    now, status = time.time(), transfers.c.status
    waits = status.in_(QUEUED) & (transfers.c.waits_until > now)
    ready = status.in_([*QUEUED, Status.EXEC]) & (sa.func.coalesce(transfers.c.waits_until, 0) <= now)
    groups = (
        status.in_([Status.SCHE, Status.FETC]),
        ready & ~BLOCKED,
        ready & BLOCKED,
        waits & (transfers.c.scheduled_at > now),
        waits & (transfers.c.scheduled_at <= now),
        status == Status.HOLD,
        (status == Status.FAIL) & (transfers.c.finished_at > now - DAY),
    )
    return Backlog(*(_group(db, dest, where) for where in groups))


def destinations_with_work(db: Connection) -> set[int]:
    """Those with anything queued or any discovery requested."""
    queued = sa.exists().where(
        transfers.c.destination_id == destinations.c.id, transfers.c.status.in_([*QUEUED, Status.SCHE])
    )
    asked = sa.select(associations.c.destination_id).where(associations.c.discovery_requested_at.is_not(None))
    return {*db.scalars(sa.select(destinations.c.id).where(queued)), *db.scalars(asked)}


def recent_rate(db: Connection, dest: Destination) -> tuple[float, float] | None:
    """Files and bytes a second while it was delivering lately; None if it hasn't been."""
    done = (transfers.c.destination_id == dest.id) & (transfers.c.status == Status.DONE)
    query = sa.select(*transfers.c["started_at", "finished_at"], files.c.size).join(files)
    query = query.where(done, transfers.c.finished_at > time.time() - RECENT)
    rows = db.execute(query.order_by(transfers.c.finished_at.desc()).limit(SAMPLE)).all()
    busy, until = 0.0, 0.0
    for row in sorted(rows, key=lambda row: row.started_at):
        busy += max(0, row.finished_at - max(row.started_at, until))
        until = max(until, row.finished_at)
    return (len(rows) / busy, sum(row.size or 0 for row in rows) / busy) if busy else None


def find_transfer(db: Connection, dest: Destination, name: str) -> Transfer | None:
    """The latest transfer with that target; or else with that path at its origin, or that last segment."""
    latest = sa.select(transfers).where(transfers.c.destination_id == dest.id).order_by(transfers.c.id.desc()).limit(1)

    def ends_so(column: sa.ColumnElement[str]) -> Where:
        return (column == name) | column.endswith(f"/{name}", autoescape=True)

    loosely = latest.join(files).where(ends_so(transfers.c.target) | ends_so(files.c.original))
    return cast(
        Transfer | None, db.execute(latest.where(transfers.c.target == name)).first() or db.execute(loosely).first()
    )


def first_follower(db: Connection, dest: Destination) -> Transfer | None:
    following = sa.select(transfers).where(sa.text(WAITS_FOR), transfers.c.destination_id == dest.id, BLOCKED)
    return cast(Transfer | None, db.execute(following.order_by(transfers.c.id).limit(1)).first())


def awaited_by(db: Connection, transfer: Transfer) -> Transfer | None:
    """The file that must go before this one, if there is any."""
    if transfer.mark:
        return marks.awaited(db, transfer)
    blocked = sa.select(transfers.c.waits_for).where(transfers.c.id == transfer.id, BLOCKED).correlate(None)
    first = db.execute(sa.select(transfers).where(transfers.c.id == blocked.scalar_subquery())).first()
    return cast(Transfer | None, first)


def ahead_of(db: Connection, dest: Destination, transfer: Transfer) -> FileCount:
    """The due files that go before this one."""
    place, its = sa.tuple_(transfers.c.scheduled_at, transfers.c.id), (transfer.scheduled_at, transfer.id)
    sooner = place > its if dest.spec.options.scheduler.order == "newest" else place < its
    before = (transfers.c.priority < transfer.priority) | ((transfers.c.priority == transfer.priority) & sooner)
    return _group(db, dest, transfers.c.status.in_(QUEUED) & transfers.c.waits_until.is_(None) & before)


def outstanding(db: Connection, dest: Destination) -> list[str]:
    """What is requested, being discovered, settling, retrieved, due or running; empty when nothing is.

    Work moves from each of these to the next, so they are read in that order and none slips between.
    """
    found = [
        f"discovery on {dest.hosts[id].name}"
        for id, line in lines(db, dest.id).items()
        if id in dest.sources and (line.discovery_requested_at or line.discovery_run_id)
    ]
    horizon = sa.case((transfers.c.status == Status.RETR, time.time() + ABOUT_TO_RETRY), else_=time.time())
    due = transfers.c.waits_until.is_(None) | (transfers.c.waits_until <= horizon)
    stages: dict[str, tuple[Status, ...]] = {
        "to retrieve": (Status.SCHE, Status.FETC),
        "to deliver": (*QUEUED, Status.EXEC),
    }
    if dest.opens_at():
        stages["to deliver"] = (Status.EXEC,)
    for stage, statuses in stages.items():
        query = sa.select(sa.func.count()).where(
            transfers.c.destination_id == dest.id, transfers.c.status.in_(statuses)
        )
        if count := db.scalar(query.where(due, ~BLOCKED)):  # the file that it waits for counts, if that is due
            found.append(f"{counted(count, 'file')} {stage}")
    return found


def unfinished(db: Connection, ids: Sequence[int]) -> list[int]:
    """Those of the transfers that are on their way: neither finished nor resting."""
    moving = transfers.c.status.not_in([*FINISHED, Status.HOLD])
    return [
        id
        for batch in batches(ids)
        for id in db.scalars(sa.select(transfers.c.id).where(transfers.c.id.in_(batch), moving))
    ]


def undelivered(db: Connection, ids: Sequence[int]) -> list[str]:
    """Why, for each of the transfers that is not DONE."""
    query = sa.select(*transfers.c["target", "status", "error"]).where(transfers.c.status != Status.DONE)
    rows = (row for batch in batches(ids) for row in db.execute(query.where(transfers.c.id.in_(batch))))
    return [f"{row.target} is {row.status}" + (f": {row.error}" if row.error else "") for row in rows]
