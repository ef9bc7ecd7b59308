"""The delivery queue: what is due, claiming it, and where each claim is going."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, Host
from models.catalogue.tables import destinations
from models.queue import crashes
from models.queue.marks import UNRETRIEVED
from models.queue.moves import NOW, ONE, ONE_TRANSFER, Move, Where, owned, requeue, waits_for_one_in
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
from models.storage.store import SMALL, Copy
from rules.facts import HostFacts
from rules.limits import line_tag, trial_limit
from rules.ordering import Rank, Version, is_dated, rank
from rules.statuses import QUEUED, Status

CHOICE = 64  # files among which a Mover prefers those that it holds
LEFT_TO_HOLDER = 2.0  # seconds for which a file is left to another Mover that has it at hand
ENOUGH = 64  # files: counting further would start no more lanes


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


class Demand(NamedTuple):
    """How many files to claim."""

    now: int  # for lanes that are waiting
    ahead: int = 0  # small ones, so that they need not wait again

    @property
    def most(self) -> int:
        return self.now + self.ahead

    def takes(self, taken: int, size: int | None) -> bool:
        return taken < self.now or (size is not None and size < SMALL)


@dataclass(frozen=True)
class Assignment:
    """What a lane was given its slot for. It ends when any of this changes."""

    dest: Destination
    host: Host
    via: int  # SELECTED, or the Host's id for files that only it may take
    turn: int = 0
    on_trial: bool = False  # the Host has been failing, so one lane at a time tries it
    reach: Reach | None = None
    proxy: Host | None = None  # when this is the continental Mover of that Proxy Host

    @cached_property
    def facts(self) -> HostFacts:
        return self.dest.facts(self.host)

    @cached_property
    def line(self) -> str:
        return line_tag(self.dest.name, self.host.name)

    @cached_property
    def limits(self) -> dict[str, int]:
        return self.dest.limits(self.host) | (trial_limit(self.line) if self.on_trial else {})


BLOCKED = waits_for_one_in([*UNRETRIEVED, *QUEUED, Status.EXEC], if_a_mark=[Status.HOLD, Status.FAIL])

_other = transfers.alias("other")
_MAY_GO = sa.and_(
    sa.text(DELIVERABLE),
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
_DUE = sa.and_(
    _MAY_GO, transfers.c.destination_id == sa.bindparam("destination"), transfers.c.via == sa.bindparam("through")
)
_IN_ORDER = transfers.c["priority", "scheduled_at", "id"]


@lru_cache(32)
def _due(reach: Reach | None) -> Where:
    if reach and reach.peers:
        fresh = (transfers.c.queued_at > NOW - LEFT_TO_HOLDER) | (transfers.c.scheduled_at > NOW - LEFT_TO_HOLDER)
        return _DUE & reach.allows() & ~(fresh & reach.better_left())
    return _DUE & reach.allows() if reach else _DUE


def _count(due: Where) -> sa.Select[Any]:
    head = sa.select(transfers.c.id).where(due).order_by(*_IN_ORDER).limit(ENOUGH).correlate(destinations)
    return sa.select(sa.func.count()).select_from(head.subquery())


@lru_cache(32)
def _count_within(reach: Reach | None) -> sa.Select[Any]:
    return _count(_due(reach))


def count_due(db: Connection, destination_id: int, via: int, reach: Reach | None) -> int:
    """How many files a Host could start on now, counting no further than `ENOUGH`."""
    return cast(int, db.scalar(_count_within(reach), {"destination": destination_id, "through": via}))


class DeliveryQueue(NamedTuple):
    id: int  # the Destination's
    state: str
    interrupted_at: float
    selection: dict[str, Any]
    queued: bool  # some file waits for no time, though it may wait for another file
    offered: bool  # some such file is for another Host than the selected one
    due: int  # for the selected Host, from any store
    first_priority: int | None  # of those
    waits_end: float | None  # when the first of the other files' waits does


_ITS = transfers.c.destination_id == destinations.c.id
_ITS_DUE = _MAY_GO & _ITS & (transfers.c.via == SELECTED)
_QUEUES = sa.select(
    *destinations.c["id", "state", "interrupted_at", "selection"],
    sa.exists().where(sa.text(DELIVERABLE), _ITS),
    sa.exists().where(sa.text(DELIVERABLE), _ITS, transfers.c.via > SELECTED),
    _count(_ITS_DUE).scalar_subquery(),
    sa.select(transfers.c.priority).where(_ITS_DUE).order_by(*_IN_ORDER).limit(1).scalar_subquery(),
    sa.select(sa.func.min(transfers.c.waits_until)).where(_ITS, transfers.c.waits_until.is_not(None)).scalar_subquery(),
).where(destinations.c.id.in_(sa.bindparam("ids", expanding=True)))


def queues(db: Connection, destination_ids: Sequence[int]) -> list[DeliveryQueue]:
    """In one statement, however many Destinations there are."""
    return list(map(DeliveryQueue._make, db.execute(_QUEUES, {"ids": destination_ids})))


def end_waits(db: Connection, destination_ids: Sequence[int]) -> None:
    """Let the files whose time has come into their queues."""
    over = transfers.c.destination_id.in_(destination_ids) & (transfers.c.waits_until <= time.time())
    db.execute(transfers.update().where(over).values(waits_until=None))


def end_retry_waits(db: Connection, destination_id: int) -> None:
    """Leave files waiting only for their scheduled time."""
    waiting = (transfers.c.destination_id == destination_id) & transfers.c.waits_until.is_not(None)
    db.execute(transfers.update().where(waiting, transfers.c.scheduled_at <= time.time()).values(waits_until=None))


@lru_cache(32)
def _head(order: str, reach: Reach | None) -> sa.Select[Any]:
    """The next files of a queue, locked."""
    head = sa.select(transfers.c.id).where(_due(reach), crashes.ALLOWED)
    if order == "newest":
        first = head.with_only_columns(transfers.c.priority).order_by(transfers.c.priority).limit(1)
        head = head.where(transfers.c.priority == first.correlate(None).scalar_subquery())
    within = [column.desc() if order == "newest" else column.asc() for column in transfers.c["scheduled_at", "id"]]
    head = head.order_by(transfers.c.priority, *within).correlate(None)
    if reach and reach.peers:
        near = sa.select(transfers.c.id).where(transfers.c.id.in_(head.limit(CHOICE)))
        head = near.order_by(transfers.c.priority, reach.better_left(), *within).correlate(None)
    stored = files.alias("stored")
    size = sa.select(stored.c.size).where(stored.c.id == transfers.c.file_id).correlate(transfers).scalar_subquery()
    head = head.add_columns(*transfers.c["target", "crashes"], size).limit(sa.bindparam("most"))
    return head.with_for_update(skip_locked=True, of=transfers)


_ATTEMPT: dict[str, Any] = {
    "run_id": sa.bindparam("owner"),
    "host_id": sa.bindparam("host"),
    "mover": sa.bindparam("by"),
}
_CLAIM = Move(ONE, Status.EXEC, place=None, temporary=None, delivered=None, started_at=NOW, **_ATTEMPT)


def claim(db: Connection, run_id: str, demands: Mapping[Assignment, Demand]) -> list[tuple[Assignment, Claim]]:
    """Take files from the heads of those queues, in order. The Destinations' rows must be locked."""
    suspects, mover = crashes.Suspects(db, run_id), settings().mover_name
    chosen: dict[int, Assignment] = {}
    targets: set[tuple[int, str]] = set()
    for assignment, demand in demands.items():
        dest, taken = assignment.dest, 0
        queue = {"destination": dest.id, "through": assignment.via, "most": demand.most} | suspects.parameters()
        head: Any = db.execute(_head(dest.spec.options.scheduler.order, assignment.reach), queue).all()
        for id, target, crashed, size in head:
            if not demand.takes(taken, size):
                break
            if (dest.id, target) not in targets and suspects.admit(crashed, ahead=taken >= demand.now):
                targets.add((dest.id, target))
                chosen[id], taken = assignment, taken + 1

    def note(row: Transfer) -> str:
        return f"sending to {chosen[row.id].host.name}" + (f" from {mover}" if chosen[row.id].reach else "")

    each = [{"one": id, "owner": run_id, "host": its.host.id, "by": mover} for id, its in chosen.items()]
    return list(zip(chosen.values(), with_files(db, _CLAIM.each(db, note, each)), strict=True))


_FILES = sa.select(files).where(files.c.id.in_(sa.bindparam("ids", expanding=True)))


def with_files(db: Connection, rows: list[Transfer]) -> list[Claim]:
    found = {file.id: file for file in db.execute(_FILES, {"ids": [*{row.file_id for row in rows}]})} if rows else {}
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


def version_of(transfer: "Transfer | Occupant") -> Version:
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


_PLACES: Any = sa.bindparam("places", expanding=True)
_IN_USE = sa.select(transfers.c.place, transfers.c.id).where(sa.text(DELIVERING), transfers.c.place.in_(_PLACES))
_LAST_THERE = sa.select(sa.func.max(attempts.c.id)).where(sa.text(PROOF), attempts.c.place.in_(_PLACES))
_proof = attempts.alias("proof")
_OCCUPANTS = (
    sa.select(_proof.c.place, *transfers.c["id", "destination_id", "target", "product", "seen_at"], files.c.checksum)
    .select_from(_proof.join(transfers).join(files))
    .where(_proof.c.id.in_(_LAST_THERE.group_by(attempts.c.place)))
)


class Occupant(NamedTuple):
    """The transfer that was the last to be delivered to a place."""

    id: int
    destination_id: int
    target: str
    product: str
    seen_at: float
    checksum: str | None


def occupants(db: Connection, places: Sequence[str]) -> dict[str, Occupant]:
    return {row[0]: Occupant._make(row[1:]) for row in db.execute(_OCCUPANTS, {"places": places})}


def reserve(db: Connection, run_id: str, wanted: Mapping[int, tuple[str, str | None]]) -> set[int]:
    """Record each claim's place and temporary name, before anything is written there. Returns those that got theirs.

    One whose place another transfer is writing to goes back to wait for it.
    """
    writers = {place: id for place, id in db.execute(_IN_USE, {"places": [place for place, _ in wanted.values()]})}
    rows: list[dict[str, Any]] = []
    for id, (place, temporary) in wanted.items():
        if writers.setdefault(place, id) == id:
            rows.append({"one": id, "place": place, "temporary": temporary})
        else:
            requeue(db, owned(run_id, id), Status.WAIT, "another file is going to the same path", place=place)
    if rows:
        db.execute(ONE_TRANSFER, rows)
    return {row["one"] for row in rows}


def end_offers(db: Connection, destination_id: int) -> None:
    """Send files that were on offer to another Host back to the selected one."""
    mine = transfers.c.destination_id == destination_id
    offered = (transfers.c.via > SELECTED) & transfers.c.status.in_(QUEUED)
    db.execute(transfers.update().where(mine, offered).values(via=SELECTED))
