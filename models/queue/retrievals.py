"""The retrieval queue: files that discovery selected, until their bytes are in the store."""

import math
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, Host
from models.catalogue.network import Network
from models.catalogue.tables import destinations
from models.cluster import copies
from models.cluster.wake import wake
from models.db.ledger import batches, insert_all
from models.db.portable import among
from models.queue import attempts, crashes, failures, marks
from models.queue.attempts import Ending
from models.queue.deliveries import Claim, Demand, with_files
from models.queue.intake import Arrival, Outcome, Receipt, take_in, terms_columns
from models.queue.moves import NOW, ONE_TRANSFER, THESE, Move, Where, forget, move, owned, waits_for_one_in
from models.queue.records import note_failed
from models.queue.tables import RETRIEVABLE, Transfer, files, history, records, transfers
from models.settings import settings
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
    seen_at: float  # see rules.ordering.Version
    failed_as: int | None = None  # the transfer that could not retrieve this version before
    first_seen_at: float | None = None  # if it was listed before it had settled
    forced: bool = False

    def file(self, host: Host) -> dict[str, Any]:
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
    host: Host
    stage: Stage = Stage.TAKEN  # of its record from now on
    served: Entry = Entry("")  # what the download's own reply said of it


def schedule(db: Connection, dest: Destination, host: Host, wanted: Sequence[Wanted]) -> list[int]:
    """Queue retrievals, and return their transfers' ids in order. One that failed before goes on as itself."""
    again = transfers.c.id.in_([each.failed_as for each in wanted if each.failed_as]) & ~transfers.c.latest
    values = {"via": host.id, "starts": 0, "requeues": transfers.c.requeues + 1, "crashes": transfers.c.crashes}
    seen_at = max((each.seen_at for each in wanted), default=0)
    requeued = move(db, again, Status.SCHE, "listed again", seen_at=seen_at, **values)
    kept = {row.id for row in requeued}
    _thin_history(db, list(kept))
    new = [each for each in wanted if each.failed_as not in kept]
    file_ids = insert_all(db, files, [each.file(host) for each in new])
    rows = [
        terms_columns(dest, each.terms, each.seen_at)
        | {"first_seen_at": each.first_seen_at or each.seen_at, "forced": each.forced}
        | {"destination_id": dest.id, "file_id": id, "via": host.id, "queued_at": each.terms.earliest}
        for each, id in zip(new, file_ids, strict=True)
    ]
    ids = insert_all(db, transfers, rows)
    move(
        db,
        transfers.c.id.in_(ids),
        Status.SCHE,
        f"{'discovered on' if host.id in dest.sources else 'to be fetched from'} {host.name}",
    )
    wake(db, [dest.id] if wanted else [])
    fresh = iter(ids)
    return [each.failed_as if each.failed_as and each.failed_as in kept else next(fresh) for each in wanted]


def _thin_history(db: Connection, ids: list[int]) -> None:
    """A file that fails at every poll keeps its first entry and its last hour."""
    if ids:
        theirs = history.c.transfer_id.in_(ids)
        first = sa.select(sa.func.min(history.c.id)).where(theirs).group_by(history.c.transfer_id).correlate(None)
        db.execute(history.delete().where(theirs, history.c.at < time.time() - HOUR, history.c.id.not_in(first)))
        attempts.forget(db, ids, before=time.time() - HOUR)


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


def unschedule(db: Connection, ids: Collection[int], for_now: Collection[int]) -> set[int]:
    """Drop retrievals of versions that are no longer there, unless they have begun. Returns those not yet retrieved.

    The files of those that are dropped `for_now` are settling again.
    """
    if not ids:
        return set()
    unretrieved = among(transfers.c.id, ids) & transfers.c.status.in_(marks.UNRETRIEVED)
    found = set(db.scalars(sa.select(transfers.c.id).where(unretrieved)))
    _return_marks(db, unretrieved & among(transfers.c.id, for_now))
    forget(db, unretrieved & (transfers.c.status == Status.SCHE))
    return found


def _return_marks(db: Connection, settling: Where) -> None:
    """Those files are settling again, so the marks that were queued behind them go back to wait in discovery."""
    for destination_id, directory in db.execute(
        sa.select(*transfers.c["destination_id", "directory"]).where(settling, ~transfers.c.mark).distinct()
    ).all():
        behind = {"destination_id": destination_id, "directory": directory, "status": Status.SCHE, "mark": True}
        theirs = records.c.transfer_id.in_(sa.select(transfers.c.id).filter_by(**behind))
        ids = db.scalars(sa.select(records.c.transfer_id).where(theirs)).all()
        db.execute(records.update().where(theirs).values(stage=Stage.SETTLING, transfer_id=None))
        forget(db, among(transfers.c.id, ids))


_DUE = sa.and_(
    sa.text(RETRIEVABLE),
    transfers.c.destination_id == sa.bindparam("destination"),
    transfers.c.via == sa.bindparam("host"),
    ~waits_for_one_in([*marks.UNRETRIEVED, Status.FAIL]),
)
_HEAD = (
    sa.select(transfers.c.id, sa.func.coalesce(files.c.size, 0))
    .join(files)
    .where(_DUE)
    .order_by(transfers.c.priority, transfers.c.scheduled_at, transfers.c.id)
    .limit(sa.bindparam("most"))
)
_NEXT = _HEAD.add_columns(*transfers.c["mark", "crashes"]).where(crashes.ALLOWED)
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


def head(db: Connection, dest: Destination, host_id: int, most: int) -> dict[int, int]:
    """The next retrievals from a Host, in order: listed size by transfer id."""
    return {id: size for id, size in db.execute(_HEAD, {"destination": dest.id, "host": host_id, "most": most})}


_QUEUED = sa.select(
    *destinations.c["id", "state", "interrupted_at"],
    sa.exists().where(sa.text(RETRIEVABLE), transfers.c.destination_id == destinations.c.id).label("queued"),
).where(destinations.c.id.in_(sa.bindparam("ids", expanding=True)))


class RetrievalQueue(NamedTuple):
    id: int  # the Destination's
    state: str
    interrupted_at: float
    queued: bool


def queues(db: Connection, destination_ids: Sequence[int]) -> list[RetrievalQueue]:
    return list(map(RetrievalQueue._make, db.execute(_QUEUED, {"ids": destination_ids})))


def bytes_under_way(db: Connection, dest: Destination) -> int:
    return int(db.scalar(_UNDER_WAY, {"destination": dest.id}) or 0)


def claim(db: Connection, dest: Destination, host: Host, run_id: str, demand: Demand, room: int) -> list[Claim]:
    """Take files from the head of the queue, while they fit in `room`."""
    room -= bytes_under_way(db, dest)
    suspects, ids = crashes.Suspects(db, run_id), list[int]()
    queue = {"destination": dest.id, "host": host.id, "most": demand.most} | suspects.parameters()
    for id, size, is_mark, crashed in db.execute(_NEXT, queue).all():
        if (is_mark and _holds_back_mark(db, id)) or not suspects.admit(crashed, ahead=len(ids) >= demand.now):
            continue
        if (room := room - size) < 0 or not demand.takes(len(ids), size or None):
            break
        ids.append(id)
    if not ids:
        return []
    rows = _CLAIM(db, f"retrieving from {host.name}", ids=ids, owner=run_id, host=host.id, by=settings().mover_name)
    return with_files(db, sorted(rows, key=lambda row: ids.index(row.id)))


def _holds_back_mark(db: Connection, id: int) -> bool:
    mark = cast(Transfer, db.execute(sa.select(transfers).where(transfers.c.id == id)).one())
    if first := marks.awaited(db, mark):
        db.execute(ONE_TRANSFER, {"one": id, "waits_for": first.id})
    return first is not None


def arrive(db: Connection, network: Network, fetched: Sequence[Fetched]) -> list[Receipt]:
    """Record retrieved files, and queue them for delivery."""
    retrieved = [(each, retrieval) for each in fetched if (retrieval := each.arrival.retrieval)]
    if not retrieved:
        return []
    now = time.time()
    db.execute(
        _ARRIVED,
        [
            {"of": retrieval.id, "stage": each.stage, "is_past": (each.served.time or math.inf) <= now}
            for each, retrieval in retrieved
        ],
    )
    attempts.record(
        db,
        (
            attempts.of(retrieval, Ending.RETRIEVED, each.arrival.file["original"], each.arrival.file["size"])
            for each, retrieval in retrieved
        ),
    )
    receipts = take_in(db, network, [each.arrival for each in fetched], "retrieved")
    for (_, retrieval), receipt in zip(retrieved, receipts, strict=True):
        if receipt.outcome is Outcome.UNCHANGED:
            db.execute(_RECORD, {"of": retrieval.id, "transfer_id": receipt.id})
    return receipts


def unrecorded(db: Connection, run_id: str, fetched: Sequence[Fetched]) -> list[Fetched]:
    """Leave out those whose commit held, though its answer never came."""
    running = set(db.scalars(sa.select(transfers.c.id).where(transfers.c.run_id == run_id)))
    return [each for each in fetched if each.arrival.retrieval and each.arrival.retrieval.id in running]


_RECORD = records.update().where(records.c.transfer_id == sa.bindparam("of"))
_ARRIVED = _RECORD.values(
    misses=0,
    etag_changes=sa.case((records.c.etag.is_(None), records.c.etag_changes), else_=0),
    # An index's time may seem to be in the future only for its zone, which the reply's own time shows.
    taken_time=sa.case((sa.bindparam("is_past", type_=sa.Boolean), records.c.time), else_=records.c.taken_time),
)


def forget_record(db: Connection, transfer_id: int) -> None:
    """Whatever is listed under that name from now on is new."""
    db.execute(records.delete().where(records.c.transfer_id == transfer_id))


def discard(db: Connection, run_id: str, transfer: Transfer, stage: Stage) -> None:
    """What came is not the finished, listed version. The file goes back to settling, and its retrieval is dropped."""
    values: dict[str, Any] = {"stage": stage, "transfer_id": None}
    if stage is Stage.SETTLING:
        values |= {"looked_at": time.time(), "misses": records.c.misses + 1}
    db.execute(_RECORD.values(values), {"of": transfer.id})
    _return_marks(db, owned(run_id, transfer.id))
    forget(db, owned(run_id, transfer.id))


def note_etag_changed(db: Connection, transfer_id: int) -> None:
    db.execute(_RECORD.values(etag_changes=records.c.etag_changes + 1), {"of": transfer_id})


def safely_stored(db: Connection, dest: Destination, ids: Sequence[int]) -> set[int]:
    """Those of the transfers that are delivered, or stored as many times as the Destination's group asks."""
    query = (
        sa.select(*transfers.c["id", "file_id", "status", "keeps_file"])
        .join(files)
        .where(files.c.checksum.is_not(None))
    )
    safe = set()
    for batch in batches(ids):
        rows = db.execute(query.where(transfers.c.id.in_(batch))).all()
        copied = copies.enough_copies(db, dest, [row.file_id for row in rows if row.keeps_file])
        safe |= {row.id for row in rows if row.file_id in copied or (row.status == Status.DONE and not row.keeps_file)}
    return safe


def put_back(db: Connection, run_id: str, transfer: Transfer, reason: str, *, cut: bool = False) -> None:
    values = {"requeues": transfers.c.requeues + 1, "starts": transfers.c.starts + int(cut), "error": reason}
    attempts.record_unsuccessful(db, owned(run_id, transfer.id), Ending.CUT if cut else Ending.INTERRUPTED, reason)
    move(db, owned(run_id, transfer.id), Status.SCHE, reason, **values)


def fail(db: Connection, dest: Destination, where: Where, error: str, ending: Ending = Ending.REFUSED) -> None:
    """These files can't be retrieved for now. Each discovery tries again; only the first failure is an event."""
    attempts.record_unsuccessful(db, where, ending, error)
    failed = move(db, where, Status.FAIL, error, error=error)
    note_failed(db, [row.id for row in failed])
    news = [row.id for row in failed if not row.warned]
    db.execute(transfers.update().where(among(transfers.c.id, news)).values(warned=True))
    failures.note(db, dest.id, news)


def drop_strays(db: Connection, dest: Destination) -> None:
    """Fail retrievals from Hosts that are no longer the Destination's Acquisition Hosts."""
    sources = [id for id, host in dest.hosts.items() if host.pool is Pool.RETRIEVAL]
    stray = sa.text(RETRIEVABLE) & (transfers.c.destination_id == dest.id) & transfers.c.via.not_in(sources)
    fail(db, dest, stray, "its Host was removed before it was retrieved")
