"""The retrieval queue: files that discovery selected, until their bytes are in the store."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from models import copies, failures
from models.deliveries import Claim, with_files
from models.feeds import Feed, FeedHost
from models.intake import Arrival, Outcome, Receipt, take_in, terms_columns
from models.ledger import batches, insert_all
from models.moves import NOW, THESE, Move, Where, forget, move, owned
from models.network import Network
from models.portable import among
from models.records import version_columns
from models.settings import settings
from models.tables import RETRIEVABLE, Transfer, files, history, records, transfers
from rules.entries import Entry
from rules.limits import Pool
from rules.scheduling import Terms
from rules.statuses import Status
from rules.units import HOUR
from rules.verdicts import Handling, Stage


class Wanted(NamedTuple):
    """A remote file to queue."""

    path: str
    terms: Terms
    handling: Handling
    failed_as: int | None = None  # the transfer that could not retrieve this version before

    def file(self, host: FeedHost) -> dict[str, Any]:
        """The columns of its data file, before any bytes have come."""
        listed = self.handling.listed
        return {
            "original": self.path,
            "source_id": host.id,
            "size": listed.size,
            "modified_at": listed.time,
            "labels": dict(self.terms.metadata),
            "handling": self.handling.stored(),
            "checksum": None,
            "copy_key": None,
        }


class Fetched(NamedTuple):
    arrival: Arrival
    host: FeedHost
    entry: Entry  # the version that was read
    unsure: bool


def schedule(db: Connection, feed: Feed, host: FeedHost, wanted: Sequence[Wanted]) -> list[int]:
    """Queue retrievals, and return their transfers' ids in order. One that failed before goes on as itself."""
    again = transfers.c.id.in_([each.failed_as for each in wanted if each.failed_as]) & ~transfers.c.latest
    requeued = move(db, again, Status.SCHE, "listed again", via=host.id, starts=0, requeues=transfers.c.requeues + 1)
    kept = {row.id for row in requeued}
    _thin_history(db, list(kept))
    new = [each for each in wanted if each.failed_as not in kept]
    file_ids = insert_all(db, files, [each.file(host) for each in new])
    rows = [
        terms_columns(each.terms)
        | {"destination_id": feed.id, "file_id": id, "via": host.id, "queued_at": each.terms.earliest}
        for each, id in zip(new, file_ids, strict=True)
    ]
    ids = insert_all(db, transfers, rows)
    move(
        db,
        transfers.c.id.in_(ids),
        Status.SCHE,
        f"{'discovered on' if host.id in feed.sources else 'to be fetched from'} {host.name}",
    )
    fresh = iter(ids)
    return [each.failed_as if each.failed_as and each.failed_as in kept else next(fresh) for each in wanted]


def _thin_history(db: Connection, ids: list[int]) -> None:
    """A file that fails at every poll keeps its first entry and its last hour."""
    if ids:
        theirs = history.c.transfer_id.in_(ids)
        first = sa.select(sa.func.min(history.c.id)).where(theirs).group_by(history.c.transfer_id).correlate(None)
        db.execute(history.delete().where(theirs, history.c.at < time.time() - HOUR, history.c.id.not_in(first)))


def terms_of(claim: Claim) -> Terms:
    """The terms that a retrieval was scheduled on."""
    transfer = claim.transfer
    lifetime = None if transfer.expires_at is None else transfer.expires_at - transfer.scheduled_at
    delay = transfer.scheduled_at - transfer.queued_at
    return Terms(
        transfer.target,
        transfer.priority,
        transfer.queued_at,
        delay,
        lifetime,
        transfer.standby,
        claim.file.labels,
        transfer.asap,
    )


def unschedule(db: Connection, ids: Sequence[int]) -> None:
    """Drop retrievals of versions that are no longer there, unless they have begun."""
    if ids:
        forget(db, transfers.c.id.in_(ids) & (transfers.c.status == Status.SCHE))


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
_CLAIM = Move(
    THESE,
    Status.FETC,
    run_id=sa.bindparam("owner"),
    host_id=sa.bindparam("host"),
    mover=sa.bindparam("by"),
    started_at=NOW,
)


def head(db: Connection, feed: Feed, host_id: int, most: int) -> dict[int, int]:
    """The next retrievals from a Host, in order: listed size by transfer id."""
    return {id: size for id, size in db.execute(_HEAD, {"destination": feed.id, "host": host_id, "most": most})}


def bytes_under_way(db: Connection, feed: Feed) -> int:
    return int(db.scalar(_UNDER_WAY, {"destination": feed.id}) or 0)


def claim(
    db: Connection, feed: Feed, host: FeedHost, run_id: str, most: int, room: int, below: int | None
) -> list[Claim]:
    """Take up to `most` files from the head of the queue, while they fit in `room` and are known to be `below`."""
    room -= bytes_under_way(db, feed)
    ids = []
    for id, size in head(db, feed, host.id, most).items():
        if (room := room - size) < 0 or (below and not 0 < size < below):
            break
        ids.append(id)
    if not ids:
        return []
    rows = _CLAIM(db, f"retrieving from {host.name}", ids=ids, owner=run_id, host=host.id, by=settings().mover_name)
    return with_files(db, sorted(rows, key=lambda row: ids.index(row.id)))


def arrive(db: Connection, network: Network, fetched: Sequence[Fetched]) -> list[Receipt]:
    """Record retrieved files, and queue them for delivery."""
    seen = [
        version_columns(each.entry) | {"stage": Stage.UNSURE if each.unsure else Stage.TAKEN, "of": retrieval.id}
        for each in fetched
        if (retrieval := each.arrival.retrieval)
    ]
    if seen:
        db.execute(_RECORD, seen)
    receipts = take_in(db, network, [each.arrival for each in fetched], "retrieved")
    for each, receipt in zip(fetched, receipts, strict=True):
        if receipt.outcome is Outcome.UNCHANGED and (repeat := each.arrival.retrieval):
            db.execute(_RECORD, {"of": repeat.id, "transfer_id": receipt.id})
    return receipts


def unrecorded(db: Connection, run_id: str, fetched: Sequence[Fetched]) -> list[Fetched]:
    """Leave out those whose commit held, though its answer never came."""
    running = set(db.scalars(sa.select(transfers.c.id).where(transfers.c.run_id == run_id)))
    return [each for each in fetched if each.arrival.retrieval and each.arrival.retrieval.id in running]


_RECORD = records.update().where(records.c.transfer_id == sa.bindparam("of"))


def forget_record(db: Connection, transfer_id: int) -> None:
    """Whatever is listed under that name from now on is new."""
    db.execute(records.delete().where(records.c.transfer_id == transfer_id))


def discard(db: Connection, run_id: str, transfer: Transfer) -> None:
    """The file was still being written: forget it, so that discovery finds it afresh."""
    forget_record(db, transfer.id)
    forget(db, owned(run_id, transfer.id))


def safely_stored(db: Connection, feed: Feed, ids: Sequence[int]) -> set[int]:
    """Those of the transfers that are delivered, or stored as many times as the Destination's group asks."""
    query = (
        sa.select(*transfers.c["id", "file_id", "status", "keeps_file"])
        .join(files)
        .where(files.c.checksum.is_not(None))
    )
    safe = set()
    for batch in batches(ids):
        rows = db.execute(query.where(transfers.c.id.in_(batch))).all()
        copied = copies.enough_copies(db, feed, [row.file_id for row in rows if row.keeps_file])
        safe |= {row.id for row in rows if row.file_id in copied or (row.status == Status.DONE and not row.keeps_file)}
    return safe


def unclaim(db: Connection, run_id: str, ids: Sequence[int]) -> None:
    if ids:
        move(db, owned(run_id, *ids), Status.SCHE, "not started")


def put_back(db: Connection, run_id: str, transfer: Transfer, reason: str, *, cut: bool = False) -> None:
    values = {"requeues": transfers.c.requeues + 1, "starts": transfers.c.starts + int(cut), "error": reason}
    move(db, owned(run_id, transfer.id), Status.SCHE, reason, **values)


def fail(db: Connection, feed: Feed, where: Where, error: str) -> None:
    """These files can't be retrieved for now. Each discovery tries again; only the first failure is an event."""
    failed = move(db, where, Status.FAIL, error, error=error)
    ids = [row.id for row in failed]
    db.execute(records.update().where(among(records.c.transfer_id, ids)).values(stage=Stage.FAILED))
    news = [row.id for row in failed if not row.warned]
    db.execute(transfers.update().where(among(transfers.c.id, news)).values(warned=True))
    failures.note(db, feed.id, news)


def drop_strays(db: Connection, feed: Feed) -> None:
    """Fail retrievals from Hosts that are no longer the Destination's Acquisition Hosts."""
    sources = [id for id, host in feed.hosts.items() if host.pool is Pool.RETRIEVAL]
    stray = sa.text(RETRIEVABLE) & (transfers.c.destination_id == feed.id) & transfers.c.via.not_in(sources)
    fail(db, feed, stray, "its Host was removed before it was retrieved")
