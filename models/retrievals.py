"""The retrieval queue: files that discovery selected, until their bytes are in the store."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from models import intake
from models.deliveries import Claim, with_files
from models.events import Event, give
from models.feeds import Feed, FeedHost
from models.moves import Where, move, owned
from models.records import of_line, version_columns
from models.store import Copy
from models.tables import RETRIEVABLE, Transfer, files, records, transfers
from rules.entries import Entry
from rules.limits import Pool
from rules.statuses import Status
from rules.verdicts import Stage


class Wanted(NamedTuple):
    """A remote file to retrieve."""

    path: str
    target: str
    entry: Entry
    failed_as: int | None = None  # the transfer that could not retrieve this version before


class Fetched(NamedTuple):
    claim: Claim
    host: FeedHost
    copy: Copy
    entry: Entry  # the version that was read
    unsure: bool


def schedule(db: Connection, feed: Feed, host: FeedHost, wanted: Sequence[Wanted]) -> list[int]:
    """Queue retrievals, and return their transfers' ids in order. One that failed before goes on as itself."""
    again = transfers.c.id.in_([each.failed_as for each in wanted if each.failed_as]) & ~transfers.c.keeps_file
    requeued = move(db, again, Status.SCHE, "listed again", via=host.id, starts=0, requeues=transfers.c.requeues + 1)
    kept = {row.id for row in requeued}
    queued = {"priority": intake.DEFAULT_PRIORITY, "scheduled_at": time.time(), "via": host.id}
    new = [
        (
            {
                "original": each.path,
                "source_id": host.id,
                "size": each.entry.size,
                "modified_at": each.entry.time,
            },
            queued | {"target": each.target},
        )
        for each in wanted
        if each.failed_as not in kept
    ]
    ids = intake.add_transfers(db, feed, new)
    move(db, transfers.c.id.in_(ids), Status.SCHE, f"discovered on {host.name}")
    fresh = iter(ids)
    return [each.failed_as if each.failed_as and each.failed_as in kept else next(fresh) for each in wanted]


def unschedule(db: Connection, ids: Sequence[int]) -> None:
    """Drop retrievals of versions that are no longer there, unless they have begun."""
    if ids:
        intake.forget(db, transfers.c.id.in_(ids) & (transfers.c.status == Status.SCHE))


_HEAD = (
    sa.select(transfers.c.id, sa.func.coalesce(files.c.size, 0))
    .join(files)
    .where(
        sa.text(RETRIEVABLE),
        transfers.c.destination_id == sa.bindparam("destination"),
        transfers.c.via == sa.bindparam("host"),
    )
    .order_by(transfers.c.priority, transfers.c.scheduled_at, transfers.c.id)
    .limit(sa.bindparam("most"))
)
_UNDER_WAY = (
    sa.select(sa.func.coalesce(sa.func.sum(files.c.size), 0))
    .select_from(transfers.join(files))
    .where(transfers.c.destination_id == sa.bindparam("destination"), transfers.c.status == Status.FETC)
)


def head(db: Connection, feed: Feed, host_id: int, most: int) -> dict[int, int]:
    """The next retrievals from a Host, in order: listed size by transfer id."""
    return {id: size for id, size in db.execute(_HEAD, {"destination": feed.id, "host": host_id, "most": most})}


def bytes_under_way(db: Connection, feed: Feed) -> int:
    return int(db.scalar(_UNDER_WAY, {"destination": feed.id}) or 0)


def claim(db: Connection, feed: Feed, host: FeedHost, run_id: str, most: int, room: int) -> list[Claim]:
    """Take up to `most` files from the head of the queue, as far as they fit in `room`."""
    room -= bytes_under_way(db, feed)
    ids = []
    for id, size in head(db, feed, host.id, most).items():
        if (room := room - size) < 0:
            break
        ids.append(id)
    if not ids:
        return []
    attempt = {"run_id": run_id, "host_id": host.id, "started_at": time.time()}
    rows = move(db, transfers.c.id.in_(ids), Status.FETC, f"retrieving from {host.name}", **attempt)
    return with_files(db, sorted(rows, key=lambda row: ids.index(row.id)))


def arrive(db: Connection, feed: Feed, run_id: str, fetched: Sequence[Fetched]) -> list[Copy]:
    """Record retrieved files and queue them for delivery. Returns the copies that turned out not to be needed."""
    mine = set(
        db.scalars(sa.select(transfers.c.id).where(owned(run_id, *(each.claim.transfer.id for each in fetched))))
    )
    newest = intake.newest_versions(db, feed, [each.claim.transfer.target for each in fetched])
    spare, repeats, admitted = [], [], []
    for each in fetched:
        transfer, file = each.claim
        version = newest.get(transfer.target)
        if transfer.id not in mine:
            spare.append(each.copy)
            continue
        seen = version_columns(each.entry) | {"stage": Stage.UNSURE if each.unsure else Stage.TAKEN}
        db.execute(
            _RECORD,
            seen | {"destination": feed.id, "host": each.host.id, "at": file.original, "of": transfer.id},
        )
        if version and version.covers(each.copy):
            spare.append(each.copy)
            repeats.append(transfer.id)
        else:
            db.execute(_FILE, intake.stored(each.copy) | {"modified_at": each.entry.time, "file": file.id})
            admitted.append(transfer.id)
    if repeats:
        intake.forget(db, transfers.c.id.in_(repeats))
    intake.admit(db, feed, admitted, "retrieved", host_id=None, starts=0, requeues=0)
    return spare


_FILE = files.update().where(files.c.id == sa.bindparam("file"))
_RECORD = records.update().where(
    records.c.destination_id == sa.bindparam("destination"),
    records.c.host_id == sa.bindparam("host"),
    records.c.path == sa.bindparam("at"),
    records.c.transfer_id == sa.bindparam("of"),
)


def _record_of(transfer: Transfer, host_id: int, path: str) -> Where:
    return of_line(transfer.destination_id, host_id) & (records.c.path == path) & (records.c.transfer_id == transfer.id)


def discard(db: Connection, run_id: str, claim: Claim, host_id: int) -> None:
    """The file was still being written: forget it, so that discovery finds it afresh."""
    db.execute(records.delete().where(_record_of(claim.transfer, host_id, claim.file.original)))
    intake.forget(db, owned(run_id, claim.transfer.id))


def put_back(db: Connection, run_id: str, transfer: Transfer, reason: str, *, cut: bool = False) -> None:
    values = {"requeues": transfers.c.requeues + 1, "starts": transfers.c.starts + int(cut), "error": reason}
    move(db, owned(run_id, transfer.id), Status.SCHE, reason, **values)


def fail(db: Connection, feed: Feed, host_id: int, where: Where, error: str) -> None:
    """These files can't be retrieved for now. Each discovery tries again, and only the first failure is an event."""
    claims = with_files(db, move(db, where, Status.FAIL, error, error=error))
    for transfer, file in claims:
        db.execute(records.update().where(_record_of(transfer, host_id, file.original)).values(stage=Stage.FAILED))
    if news := [transfer for transfer, _ in claims if not transfer.warned]:
        db.execute(transfers.update().where(transfers.c.id.in_([row.id for row in news])).values(warned=True))
        targets = [row.target for row in news]
        give(
            db,
            Event.FAILED,
            feed.name,
            f"{targets[0]} was not retrieved: {error}",
            count=len(news),
            targets=targets,
        )


def drop_strays(db: Connection, feed: Feed) -> None:
    """Stop retrievals from Hosts that are no longer the Destination's Acquisition Hosts."""
    sources = [id for id, host in feed.hosts.items() if host.pool is Pool.RETRIEVAL]
    stray = sa.text(RETRIEVABLE) & (transfers.c.destination_id == feed.id) & transfers.c.via.not_in(sources)
    reason = "its Acquisition Host was removed before it was retrieved"
    move(db, stray, Status.STOP, reason, error=reason)
