"""Retrieval: a lane streams each discovered file into the store, and the ledger then queues it for delivery."""

import logging
import time
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, cast

from sqlalchemy import Connection

from deployments.names import FlowName
from models.catalogue.destinations import (
    Destination,
    destination_row,
    lines,
    lock_destinations,
    update_destination,
)
from models.catalogue.network import Network, load_network
from models.cluster.fleet import fleet
from models.cluster.runs import check_owner
from models.db.ledger import reading, writing
from models.hosts import health
from models.queue import retention, retrievals
from models.queue.attempts import Ending
from models.queue.deliveries import Assignment, Claim, Demand
from models.queue.intake import Arrival, copy_columns, secure
from models.queue.moves import owned
from models.queue.retrievals import Fetched
from models.queue.tables import transfers
from rules import versions
from rules.entries import Entry
from rules.errors import (
    ChangedError,
    CrowdedError,
    FileError,
    HostError,
    InterruptError,
    OpenForWritingError,
    StoreFullError,
    TradewindError,
)
from rules.limits import Pool
from rules.statuses import Status
from rules.units import MINUTE, format_size
from rules.verdicts import Handling, Stage
from tasks.acquisition.ingest import Expected, StoreOwners, ingest, keep_used
from tasks.engine.commits import Batch, Write
from tasks.engine.destination_work import DestinationWork
from tasks.engine.due_work import DueWork
from tasks.engine.lanes import Lane
from tasks.engine.owner import Owner
from tasks.engine.pacing import repeat
from tasks.engine.process import Engine
from tasks.engine.wake import request_discovery
from tasks.hosts.connections import check_login
from tasks.hosts.origins import Origin, read_remote
from transports.download import remove_unchanged

LOOK_FOR_ROOM = 1.0  # seconds between tries, while the store is full
MOST_CUTS = 3  # a file whose connection breaks this often makes way, until the next discovery


class _NotAsListedError(ChangedError):
    def __init__(self, *, only_by_etag: bool) -> None:
        super().__init__("what it sends is not the version that it lists")
        self.only_by_etag = only_by_etag


class _StillGrowingError(ChangedError):
    """The reply shows that it was written to a moment ago."""


class _IncompleteError(ChangedError):
    """Its last message is cut short."""


class Stored(NamedTuple):
    fetched: Fetched
    owner: Owner  # of its copy, until the ledger names that


RetrievalLane = Lane[Assignment, Claim]


@cache
def _store_owners(engine: Engine) -> StoreOwners:
    owners = StoreOwners()
    repeat(owners.close_unused, MINUTE, engine.ended)
    engine.exits.callback(owners.close_unused, current_too=True)
    return owners


class Retrieval(DestinationWork[Claim]):
    """Its lanes `tell` a `Stored`, which is answered with its receipt, or a function of the connection."""

    flow, pool, running = FlowName.RETRIEVE, Pool.RETRIEVAL, Status.FETC
    verb = "Retrieved"

    def __init__(self, engine: Engine, dest: Destination) -> None:
        super().__init__(engine, dest)
        self._owners = _store_owners(engine)
        self._network: Network | None = None  # loaded by each commit, and so before any file is claimed
        self._unfinished: set[str] = set()  # Hosts with a file that was still being written
        self._wants_room = False
        self._full_until = self._store_failed_until = 0.0

    # In the engine's threads.

    def consider(self, due: DueWork[Assignment]) -> DueWork[Assignment]:
        self._wants_room = bool(super().consider(due).due)
        return DueWork(next_at=time.time() + LOOK_FOR_ROOM) if due.due and self._is_full else due

    @property
    def _is_full(self) -> bool:
        return time.monotonic() <= self._full_until

    def do_chores(self) -> None:
        self._ask_for_discoveries()
        if self._wants_room and not self._is_full:
            self._make_room(self.dest)

    def _ask_for_discoveries(self) -> None:
        for host in list(self._unfinished):
            self._unfinished.discard(host)
            request_discovery(self.dest, host)

    def _make_room(self, dest: Destination) -> None:
        """Pause while no next file fits in this Mover's store, and go on when one does."""
        with reading() as db:
            heads = [retrievals.head(db, dest, host_id, 1) for host_id in dest.origins]
            under_way, row = retrievals.bytes_under_way(db, dest), destination_row(db, dest.id)
        waiting = [(size, id) for head in heads for id, size in head.items()]
        for size, id in waiting:
            if size > (most := retention.most_ever(dest)):
                error = f"at {format_size(size)} it is more than the Destination may ever store, {format_size(most)}"
                self.ask(partial(retrievals.fail, dest=dest, where=transfers.c.id == id, error=error))
                return
        try:
            # What is under way may still fail or be a repeat, so nothing is paused or purged for it.
            if waiting and not under_way:
                retention.make_room(dest, min(waiting)[0])
        except StoreFullError as error:
            self._full_until = time.monotonic() + LOOK_FOR_ROOM
            if row.full_since is None:
                self.log(f"Retrieval is paused: {error}", logging.WARNING)

    def finish(self) -> None:
        self.ask(self.releasing())
        self._ask_for_discoveries()

    # In a lane's thread.

    def log_in(self, lane: RetrievalLane) -> None:
        lane.connection.transport()
        if lane.window.assignment.on_trial:
            check_login(lane.connection, lane.host)

    def host_failed(self, lane: RetrievalLane, error: HostError) -> None:
        dest = lane.window.assignment.dest
        self.log_failure(lane.host, error)

        def record(db: Connection) -> None:
            if line := lines(db, dest.id).get(lane.host.id):
                health.note_failure_with_retries(db, dest, line, str(error))

        self.ask(record)

    def forget(self, result: Stored) -> None:
        self._owners.give_back(result.owner)

    def put_back(self, items: Sequence[Claim], *, begun: bool = False) -> None:
        self.tell(self.returning([item.transfer for item in items], begun=begun), urgent=True)

    def move(self, lane: RetrievalLane, item: Claim) -> None:
        dest, host, handling = lane.window.assignment.dest, lane.host, Handling.load(item.file.handling)
        owner = self._owners.take()
        try:
            fetched = self._fetch(lane, item, handling, owner)
        except BaseException as error:
            self._owners.give_back(owner)
            if not isinstance(error, FileError | HostError | InterruptError | StoreFullError):
                raise
            self._note_failure(lane, item, handling, error)
            return
        has_all_copies = fleet().group(dest.spec.transfer_group).copies == 1
        if not (handling.deletes and fetched.stage is Stage.TAKEN and has_all_copies):
            self.tell(Stored(fetched, owner), urgent=not len(lane.window))
        elif (receipt := self.ask(Stored(fetched, owner))) and receipt.id is not None:
            self._delete_original(lane, host.spec.address.locate(item.file.original), handling.listed, receipt.id)

    def _note_failure(self, lane: RetrievalLane, claim: Claim, handling: Handling, error: TradewindError) -> None:
        assignment, host, transfer = lane.window.assignment, lane.host, claim.transfer
        put_back = partial(retrievals.put_back, run_id=self.owner.id, transfer=transfer)
        fail = partial(retrievals.fail, dest=assignment.dest, where=owned(self.owner.id, transfer.id))
        if isinstance(error, ChangedError):
            self._throw_away(assignment, claim, handling, error)
            return
        if isinstance(error, FileError):
            self.warn(f"{host.name} refused {claim.file.original}: {error}")
            if assignment.on_trial:
                self.tell(partial(health.note_success, dest=assignment.dest, host_id=host.id))
            self.tell(partial(fail, error=f"{host.name}: {error}"))
            return
        lane.drop_connection(error)
        if self.interruption or isinstance(error, CrowdedError):
            self.ask(partial(put_back, reason=self.interruption or str(error)))
        elif isinstance(error, HostError):
            cause, last = f"{host.name}: {error}", transfer.starts + 1 >= MOST_CUTS
            self.host_failed(lane, error)
            self.ask(
                partial(fail, error=cause, ending=Ending.CUT) if last else partial(put_back, reason=cause, cut=True)
            )
        elif isinstance(error, StoreFullError):
            self._pause_for(error)
            self.ask(partial(put_back, reason=str(error)))

    def _pause_for(self, error: StoreFullError) -> None:
        self.log(f"Retrieval is paused: {error}", logging.WARNING)
        self._full_until = time.monotonic() + 3 * LOOK_FOR_ROOM
        self._store_failed_until = time.time() + MINUTE  # a Backup Host takes the next files
        retention.note_full(self.dest, error)

    def _throw_away(self, assignment: Assignment, claim: Claim, handling: Handling, error: ChangedError) -> None:
        """What came was not the finished, listed version."""
        dest, host, transfer = assignment.dest, assignment.host, claim.transfer
        if isinstance(error, _NotAsListedError) and error.only_by_etag:
            self.tell(partial(retrievals.note_etag_changed, transfer_id=transfer.id))
        being_written = isinstance(error, OpenForWritingError | _StillGrowingError | _IncompleteError)
        # No discovery would find one that was submitted by reference again.
        if host.id not in dest.sources or (handling.last_try and not being_written):
            this = owned(self.owner.id, transfer.id)
            self.tell(partial(retrievals.fail, dest=dest, where=this, error=f"{host.name}: {error}"))
            return
        self.log(f"{claim.file.original} will be fetched later: {error}.")
        stage = Stage.INCOMPLETE if isinstance(error, _IncompleteError) else Stage.SETTLING
        self.ask(partial(retrievals.discard, run_id=self.owner.id, transfer=transfer, stage=stage))
        if stage is Stage.INCOMPLETE or not handling.last_try:
            self._unfinished.add(host.name)

    def _delete_original(self, lane: RetrievalLane, path: str, stored: Entry, transfer_id: int) -> None:
        """If it fails here, the next discovery sees to it."""
        try:
            if remove_unchanged(lane.connection, path, stored):
                self.tell(partial(retrievals.forget_record, transfer_id=transfer_id))
        except FileError as error:
            self.warn(f"{lane.host.name}: {error}")
        except HostError:
            lane.connection.close()

    def _fetch(self, lane: RetrievalLane, claim: Claim, handling: Handling, owner: Owner) -> Fetched:
        dest, size, started = lane.window.assignment.dest, claim.file.size, time.time()
        origin = Origin(lane.host, lane.host.spec.address.locate(claim.file.original), indexed=handling.indexed)
        failed = started < self._store_failed_until
        with ingest(dest, owner, Expected(size), self.check, store_failed=failed) as incoming:
            served = read_remote(lane.connection, origin, incoming.write, size)
            stage = _judge_download(handling, served, incoming.cut_short, started)
            copy = incoming.finish()
        modified_at = served.time if handling.listed.time is None else handling.listed.time
        file = copy_columns(copy) | {"original": claim.file.original, "modified_at": modified_at}
        terms, transfer = retrievals.terms_of(claim), claim.transfer
        assert self._network
        arrival = Arrival(
            file,
            terms,
            self._network.route(terms),
            force=handling.repeats,
            retrieval=transfer,
            seen_at=transfer.seen_at,
            cut_short=incoming.cut_short,
            reread=handling.reread,
        )
        return Fetched(arrival, lane.host, stage, served)

    # In the committer's thread.

    @classmethod
    def commit(cls, owner: Owner, batch: Batch) -> None:
        writes: dict[Retrieval, list[Write]] = {cast(Retrieval, work): [] for work in batch.works}
        for write in batch.writes:
            writes[cast(Retrieval, write.work)].append(write)
        stored = [write for write in batch.writes if isinstance(write.what, Stored)]
        unsafe = _secure(stored)
        with writing() as db:
            networks = {work: load_network(db, work.dest.id, work._network) for work in writes}
            lock_destinations(db, {dest.id for network in networks.values() for dest in network.dests.values()})
            for id in {owner.id, *(write.what.owner.id for write in stored)}:
                check_owner(db, id)
            cls.drop_lost_claims(db, owner, batch)
            for work, network in networks.items():
                work._network = network
                work._record(db, network, writes[work], unsafe, unsure=batch.is_repeated)
            for window, (asker, demand) in batch.demands.items():
                if (claims := cast(Retrieval, asker)._claim(db, window.assignment, demand)) is not None:
                    batch.claimed[window] = claims
        queued = [write for write in stored if write.answer]
        keep_used([write.what.fetched.arrival for write in queued], [write.answer for write in queued])
        for write in stored:
            write.work.forget(write.what)
            if write.answer and write.answer.copy_used:
                write.work.tally.add(write.what.fetched.arrival.file["size"])

    def _record(
        self, db: Connection, network: Network, writes: list[Write], unsafe: StoreFullError | None, *, unsure: bool
    ) -> None:
        stored = [write for write in writes if isinstance(write.what, Stored)]
        if unsure:
            unrecorded = retrievals.unrecorded(db, self.owner.id, [write.what.fetched for write in stored])
            stored = [write for write in stored if any(write.what.fetched is each for each in unrecorded)]
        if unsafe:
            for write in stored:
                retrievals.put_back(db, self.owner.id, write.what.fetched.arrival.retrieval, str(unsafe))
        elif stored:
            fetched: list[Fetched] = [write.what.fetched for write in stored]
            for write, receipt in zip(stored, retrievals.arrive(db, network, fetched), strict=True):
                write.answer = receipt
            if not network.origin.disseminates:
                update_destination(db, self.dest.id, last_transfer_at=time.time())
            for host_id in {each.host.id for each in fetched}:
                health.note_success(db, network.origin, host_id)
        for write in writes:
            if callable(write.what):
                write.what(db)

    def _claim(self, db: Connection, assignment: Assignment, demand: Demand) -> list[Claim] | None:
        """None if the assignment no longer stands."""
        dest, row = assignment.dest, destination_row(db, assignment.dest.id)
        if dest.revision != row.revision or not dest.may_start(self.pool, row.state) or self._is_full:
            return None
        if lines(db, dest.id)[assignment.host.id].retry_at > time.time():
            return None
        room = retention.room_for(dest, row.stored, db)
        return retrievals.claim(db, dest, assignment.host, self.owner.id, demand, room)


def _secure(stored: Sequence[Write]) -> StoreFullError | None:
    """Put the copies on stable storage. If that fails, they are fetched again."""
    try:
        secure([write.what.fetched.arrival for write in stored])
    except StoreFullError as error:
        for work in {cast(Retrieval, write.work) for write in stored}:
            work._pause_for(error)
        return error
    return None


def _judge_download(handling: Handling, served: Entry, cut_short: str | None, started: float) -> Stage:
    """What becomes of the file's record. Raises `ChangedError` if the bytes must not be kept."""
    listed = handling.listed
    if not (as_listed := versions.agrees(listed, served)) and handling.settles:
        raise _NotAsListedError(only_by_etag=versions.agrees(listed._replace(etag=None), served))
    if served.age is not None and 0 <= served.age < handling.least_age:
        raise _StillGrowingError("it is still being written")
    if cut_short and handling.awaits_end:
        raise _IncompleteError(cut_short)
    fresh = versions.could_change_unseen(listed, started) if served.age is None else served.age < listed.precision
    if not as_listed or (handling.rechecks and fresh):
        return Stage.UNSURE
    return Stage.CUT_SHORT if cut_short else Stage.TAKEN
