"""Retrieval: a lane streams each discovered file into the store, and the ledger then queues it for delivery."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from deployments.sync.objects import Job
from models.catalogue.destinations import Destination, Host, current, destination_row, lines, update_destination
from models.catalogue.network import load_network
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import fleet
from models.cluster.runs import check_owner
from models.db.ledger import reading, writing
from models.hosts import health
from models.queue import retention, retrievals
from models.queue.attempts import Ending
from models.queue.deliveries import Claim
from models.queue.intake import Arrival, Outcome, copy_columns, lock_network, secure
from models.queue.moves import owned
from models.queue.outcomes import Assignment
from models.queue.retrievals import Fetched
from models.queue.tables import transfers
from models.storage import store
from models.storage.store import SMALL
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
from rules.names import printable
from rules.units import MINUTE, format_size
from rules.verdicts import Handling, Stage
from rules.wmo import Messages
from tasks.engine.commits import Committer
from tasks.engine.due_work import DueWork, due_work, wake_receivers
from tasks.engine.flow_run import Log
from tasks.engine.lane_pool import Work
from tasks.engine.lanes import Lane
from tasks.engine.owner import Owner
from tasks.engine.requests import request_discovery
from tasks.engine.slots import Slot
from tasks.hosts.connections import check_login
from tasks.hosts.origins import Origin, read_remote
from tasks.hosts.overflow import open_writer
from transports.download import remove_unchanged

LOOK_FOR_ROOM = 1.0  # seconds between tries, while the store is full
QUICK = 0.5  # seconds a file
IN_HAND = 0.03  # seconds of work that a lane claims ahead, so that it never waits for a commit
MOST_IN_HAND = 32
MOST_CUTS = 3  # a file whose connection breaks this often makes way, until the next discovery


class _NotAsListedError(ChangedError):
    def __init__(self, *, only_by_etag: bool) -> None:
        super().__init__("what it sends is not the version that it lists")
        self.only_by_etag = only_by_etag


class _StillGrowingError(ChangedError):
    """The reply shows that it was written to a moment ago."""


class _IncompleteError(ChangedError):
    """Its last message is cut short."""


@dataclass(frozen=True)
class Next:
    slot: Slot
    ahead: int = 0  # how many small files to claim ahead of need; with none, any one file for now


Request = Next | Fetched | Callable[[Connection], None]


class Retrieval(Work):
    job, pool, verb = Job.RETRIEVE, Pool.RETRIEVAL, "Retrieved"

    def __init__(self, dest: Destination, owner: Owner, log: Log) -> None:
        super().__init__(dest, owner, log)
        self._committer: Committer[Request, list[Claim]] = Committer(self._commit, owner, log)
        self._passed_on = 0  # files that the dissemination has been woken for
        self._pass_on_at = 0.0
        with reading() as db:
            self._network = load_network(db, dest.id)
        self._unfinished: set[str] = set()  # Hosts with a file that was still being written
        self._not_queued: dict[int, int | None] = {}  # the transfer that each repeats; None if it was refused
        self._full_until = self._store_failed_until = 0.0

    # In the run's main thread.

    def look(self, row: DestinationRow) -> DueWork:
        self._pass_on()
        with reading() as db:
            work = due_work(db, self.pool, self.dest, row, fleet(db).me)
        if work.due and time.monotonic() > self._full_until:
            self._make_room(row)
        return DueWork(next_at=time.time() + LOOK_FOR_ROOM) if work.due and self._is_full else work

    @property
    def _is_full(self) -> bool:
        return time.monotonic() <= self._full_until

    def _make_room(self, row: DestinationRow) -> None:
        """Pause while no next file fits in this Mover's store, and go on when one does."""
        dest = self.dest
        with reading() as db:
            heads = [retrievals.head(db, dest, host_id, 1) for host_id in dest.origins]
            under_way = retrievals.bytes_under_way(db, dest)
        waiting = [(size, id) for head in heads for id, size in head.items()]
        for size, id in waiting:
            if size > (most := retention.most_ever(dest)):
                error = f"at {format_size(size)} it is more than the Destination may ever store, {format_size(most)}"
                self._committer.ask(partial(retrievals.fail, dest=dest, where=transfers.c.id == id, error=error))
                return
        try:
            # What is under way may still fail or be a repeat, so nothing is paused or purged for it.
            if waiting and not under_way:
                retention.make_room(dest, min(waiting)[0])
        except StoreFullError as error:
            self._full_until = time.monotonic() + LOOK_FOR_ROOM
            if row.full_since is None:
                self.log.warning("Retrieval is paused: %s", error)

    def _pass_on(self, *, now: bool = False) -> None:
        """A Mover makes up for a wake-up that fails."""
        with suppress(TradewindError):
            # At once for the first file, and then only now and again: runs that are awake see the rest.
            if self.tally.files > self._passed_on and (now or time.monotonic() > self._pass_on_at):
                self._passed_on, started = self.tally.files, time.monotonic()
                wake_receivers(self._network)
                self._pass_on_at = started + 20 * (time.monotonic() - started)
            while self._unfinished:
                request_discovery(self.dest, self._unfinished.pop())

    def finish(self) -> None:
        self._pass_on(now=True)

    # In a lane's thread.

    def serve(self, lane: Lane, slot: Slot) -> None:
        try:
            lane.connection.transport()
            if slot.assignment.on_trial:
                check_login(lane.connection, lane.host)
        except CrowdedError:
            return
        except HostError as error:
            lane.check_interrupt()
            self._host_failed(lane, slot.assignment, error)
            return
        hand: deque[Claim] = deque()
        coming: Future[list[Claim]] | None = None
        while lane.may_go_on(slot):
            if not hand and coming:
                hand, coming = deque(coming.result()), None
            if not (
                hand := hand or deque(lane.await_file(slot, lambda: self._committer.ask(Next(slot)) or None) or ())
            ):
                break
            claim = hand.popleft()
            if not coming and lane.pace < QUICK and (claim.file.size or SMALL) < SMALL:
                coming = self._committer.ask_ahead(Next(slot, ahead=min(math.ceil(IN_HAND / lane.pace), MOST_IN_HAND)))
            with lane.timing():
                self._retrieve(lane, slot, claim)
        unstarted = [claim.transfer.id for claim in (*hand, *(coming.result() if coming else ()))]
        self._committer.ask(partial(retrievals.unclaim, run_id=self.owner.id, ids=unstarted))

    def _retrieve(self, lane: Lane, slot: Slot, claim: Claim) -> None:
        dest, host, transfer = lane.dest, lane.host, claim.transfer
        handling = Handling.load(claim.file.handling)
        put_back = partial(retrievals.put_back, run_id=self.owner.id, transfer=transfer)

        fail = partial(retrievals.fail, dest=dest, where=owned(self.owner.id, transfer.id))
        try:
            fetched = self._fetch(lane, claim, handling)
        except ChangedError as error:
            self._throw_away(lane, claim, handling, error)
        except FileError as error:
            self.warn(f"{host.name} refused {claim.file.original}: {error}")
            if slot.assignment.on_trial:
                self._committer.tell(partial(health.note_success, dest=dest, host_id=host.id))
            self._committer.tell(partial(fail, error=f"{host.name}: {error}"))
        except (HostError, InterruptError, StoreFullError) as error:
            slot.wanted_back = True
            lane.connection.close()
            if self.owner.stop_reason or isinstance(error, CrowdedError):
                self._committer.ask(partial(put_back, reason=self.owner.stop_reason or str(error)))
            elif isinstance(error, StoreFullError):
                self.log.warning("Retrieval is paused: %s", error)
                self._full_until = time.monotonic() + 3 * LOOK_FOR_ROOM
                self._store_failed_until = time.time() + MINUTE  # a Backup Host takes the next files
                retention.note_full(dest, error)
                self._committer.ask(partial(put_back, reason=str(error)))
            else:
                cause = f"{host.name}: {error}"
                last = transfer.starts + 1 >= MOST_CUTS
                self._host_failed(lane, slot.assignment, error)
                self._committer.ask(
                    partial(fail, error=cause, ending=Ending.CUT) if last else partial(put_back, reason=cause, cut=True)
                )
        else:
            committed = self._committer.tell(fetched)
            if (
                handling.deletes
                and fetched.stage is Stage.TAKEN
                and fleet().group(dest.spec.transfer_group).copies == 1
            ):
                committed.result()
                self._delete_original(lane, claim, handling.listed)

    def _throw_away(self, lane: Lane, claim: Claim, handling: Handling, error: ChangedError) -> None:
        """What came was not the finished, listed version."""
        dest, host, transfer = lane.dest, lane.host, claim.transfer
        if isinstance(error, _NotAsListedError) and error.only_by_etag:
            self._committer.tell(partial(retrievals.note_etag_changed, transfer_id=transfer.id))
        being_written = isinstance(error, OpenForWritingError | _StillGrowingError | _IncompleteError)
        # No discovery would find one that was submitted by reference again.
        if host.id not in dest.sources or (handling.last_try and not being_written):
            this = owned(self.owner.id, transfer.id)
            self._committer.tell(partial(retrievals.fail, dest=dest, where=this, error=f"{host.name}: {error}"))
            return
        self.log.info("%s", printable(f"{claim.file.original} will be fetched later: {error}."))
        stage = Stage.INCOMPLETE if isinstance(error, _IncompleteError) else Stage.SETTLING
        self._committer.ask(partial(retrievals.discard, run_id=self.owner.id, transfer=transfer, stage=stage))
        if stage is Stage.INCOMPLETE or not handling.last_try:
            self._unfinished.add(host.name)

    def _delete_original(self, lane: Lane, claim: Claim, stored: Entry) -> None:
        """If it fails here, the next discovery sees to it."""
        if (transfer_id := self._not_queued.get(claim.transfer.id, claim.transfer.id)) is None or self.owner.unsure:
            return
        try:
            if remove_unchanged(lane.connection, lane.host.spec.address.locate(claim.file.original), stored):
                self._committer.tell(partial(retrievals.forget_record, transfer_id=transfer_id))
        except FileError as error:
            self.warn(f"{lane.host.name}: {error}")
        except HostError:
            lane.connection.close()

    def _fetch(self, lane: Lane, claim: Claim, handling: Handling) -> Fetched:
        started = time.time()
        origin = Origin(lane.host, lane.host.spec.address.locate(claim.file.original), indexed=handling.indexed)
        size, failed = claim.file.size, started < self._store_failed_until
        messages = Messages()
        with open_writer(lane.dest, self.owner.id, size or 0, self.owner.check, store_failed=failed) as writer:

            def write(data: bytes) -> None:
                writer.write(data)
                messages.update(data)

            served = read_remote(lane.connection, origin, write, size)
            stage = _judge_download(handling, served, messages.cut_short, started)
            copy = writer.finish()
        modified_at = served.time if handling.listed.time is None else handling.listed.time
        file = copy_columns(copy) | {"original": claim.file.original, "modified_at": modified_at}
        terms, transfer = retrievals.terms_of(claim), claim.transfer
        arrival = Arrival(
            file,
            terms,
            self._network.route(terms),
            force=handling.repeats,
            retrieval=transfer,
            seen_at=transfer.seen_at,
            cut_short=messages.cut_short,
            reread=handling.reread,
        )
        return Fetched(arrival, lane.host, stage, served)

    def _host_failed(self, lane: Lane, assignment: Assignment, error: TradewindError) -> None:
        lane.connection.close()
        self.log.warning("%s", printable(f"{lane.host.name} failed: {error}"))

        def record(db: Connection) -> None:
            if line := lines(db, assignment.dest.id).get(assignment.host.id):
                health.note_failure_with_retries(db, assignment.dest, line, str(error))

        self._committer.ask(record)

    # In the clerk's thread.

    def _commit(self, requests: Sequence[Request]) -> list[list[Claim]]:
        fetched = [request for request in requests if isinstance(request, Fetched)]
        answers: list[list[Claim]] = [[] for _ in requests]
        if fetched:
            secure(self.owner.id, [each.arrival for each in fetched])
        with writing() as db:
            network = self._network = load_network(db, self.dest.id, self._network)
            if fetched:
                lock_network(db, network)
            destination_row(db, self.dest.id, lock=True)
            check_owner(db, self.owner.id)
            if self.owner.unsure:
                count, fetched = len(fetched), retrievals.unrecorded(db, self.owner.id, fetched)
                self.tally.files += count - len(fetched)
            receipts = retrievals.arrive(db, network, fetched)
            row = destination_row(db, self.dest.id)
            dest = current(db, network.origin, row)
            if fetched and not dest.disseminates:
                update_destination(db, dest.id, last_transfer_at=time.time())
            for host_id in {each.host.id for each in fetched}:
                health.note_success(db, dest, host_id)
            for request in requests:
                if callable(request):
                    request(db)
            asking: dict[tuple[Host, bool], list[int]] = {}  # a request's index, once for each file it wants
            for index, request in enumerate(requests):
                if isinstance(request, Next):
                    if self._stands(request.slot.assignment, dest, row):
                        key = request.slot.assignment.host, bool(request.ahead)
                        asking.setdefault(key, []).extend([index] * (request.ahead or 1))
                    else:
                        request.slot.wanted_back = True
            for (host, ahead), indexes in asking.items():
                room = retention.room_for(dest, row.stored, db)
                claims = retrievals.claim(db, dest, host, self.owner.id, len(indexes), room, SMALL if ahead else None)
                for index, claim in zip(indexes, claims, strict=False):
                    answers[index].append(claim)
        used = (each.arrival for each, receipt in zip(fetched, receipts, strict=True) if receipt.copy_used)
        store.note_named(self.owner.id, [arrival.file["copy_key"] for arrival in used])
        for each, receipt in zip(fetched, receipts, strict=True):
            if receipt.copy_used:
                self.tally.add(each.arrival.file["size"])
            else:
                store.remove(each.arrival.file["copy_key"])
            if receipt.outcome is not Outcome.QUEUED and each.arrival.retrieval:
                self._not_queued[each.arrival.retrieval.id] = receipt.id
        return answers

    def _stands(self, assignment: Assignment, dest: Destination, row: DestinationRow) -> bool:
        return assignment.dest.revision == dest.revision and dest.may_start(self.pool, row.state) and not self._is_full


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
