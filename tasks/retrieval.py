"""Retrieval: a lane streams each discovered file into the store, and the ledger then queues it for delivery."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from deployments.objects import Job
from models import health, retention, retrievals, store
from models.deliveries import Claim
from models.feeds import Feed, FeedHost, current, destination_row, lines
from models.ledger import reading, writing
from models.moves import owned
from models.outcomes import Duty
from models.retrievals import Fetched
from models.runs import check_owner
from models.tables import Destination, transfers
from rules import versions
from rules.entries import Entry
from rules.errors import ChangedError, FileError, HostError, InterruptError, StoreFullError, TradewindError
from rules.limits import Pool
from rules.names import printable
from rules.units import format_size
from tasks.agenda import LOOK_FOR_ROOM, Agenda, agenda_of, arrange_run_for
from tasks.clerk import Clerk
from tasks.crew import Work
from tasks.flow_run import Log
from tasks.lanes import Lane
from tasks.owner import Owner
from tasks.requests import request_discovery
from tasks.slots import Slot
from transports.contract import Transport

MOST_CUTS = 3  # a file whose connection breaks this often makes way, until the next discovery


@dataclass(frozen=True)
class Next:
    slot: Slot


Request = Next | Fetched | Callable[[Connection], None]


class Retrieval(Work):
    job, pool, verb = Job.RETRIEVE, Pool.RETRIEVAL, "Retrieved"

    def __init__(self, feed: Feed, owner: Owner, log: Log) -> None:
        super().__init__(feed, owner, log)
        self._clerk: Clerk[Request, Claim | None] = Clerk(self._commit, owner, log)
        self._passed_on = 0  # files that the dissemination has been woken for
        self._unfinished: set[str] = set()  # Hosts with a file that was still being written
        self._look_for_room_at = 0.0

    @property
    def unsure(self) -> bool:
        return self._clerk.interrupted

    # In the run's main thread.

    def look(self, row: Destination) -> Agenda:
        self._pass_on()
        with reading() as db:
            agenda = agenda_of(db, self.pool, self.feed, row)
        if (agenda.due or agenda.next_at) and time.monotonic() > self._look_for_room_at:
            self._make_room(row)
        return agenda

    def _make_room(self, row: Destination) -> None:
        """Pause while no next file fits in the store, and go on when one does."""
        feed = self.feed
        with reading() as db:
            heads = {host: retrievals.head(db, feed, host.id, 1) for host in feed.sources.values()}
            under_way = retrievals.bytes_under_way(db, feed)
        waiting = [(size, id, host) for host, head in heads.items() for id, size in head.items()]
        for size, id, host in waiting:
            if size > (most := retention.most_ever(feed)):
                error = f"at {format_size(size)} it is more than the Destination may ever store, {format_size(most)}"
                self._clerk.ask(
                    partial(retrievals.fail, feed=feed, host_id=host.id, where=transfers.c.id == id, error=error)
                )
                return
        try:
            if waiting:
                retention.make_room(feed, under_way + min(size for size, *_ in waiting))
        except StoreFullError as error:
            self._look_for_room_at = time.monotonic() + LOOK_FOR_ROOM / 5
            if row.full_since is None:
                self.log.warning("Retrieval is paused: %s", error)

    def _pass_on(self) -> None:
        """Housekeeping makes up for a wake-up that fails."""
        with suppress(TradewindError):
            if self.tally.files > self._passed_on and self.feed.recipients:
                self._passed_on = self.tally.files
                arrange_run_for(Pool.DISSEMINATION, self.feed)
            while self._unfinished:
                request_discovery(self.feed, self._unfinished.pop())

    def finish(self) -> None:
        self._pass_on()

    # In a lane's thread.

    def serve(self, lane: Lane, slot: Slot) -> None:
        try:
            lane.transport()
        except HostError as error:
            lane.check_interrupt()
            self._host_failed(lane, slot.duty, error)
            return
        while claim := lane.await_file(slot, lambda: self._clerk.ask(Next(slot))):
            self._retrieve(lane, slot, claim)
        self._clerk.ask(lambda _: None)

    def _retrieve(self, lane: Lane, slot: Slot, claim: Claim) -> None:
        feed, host, transfer = lane.feed, lane.host, claim.transfer
        put_back = partial(retrievals.put_back, run_id=self.owner.id, transfer=transfer)
        fail = partial(retrievals.fail, feed=feed, host_id=host.id, where=owned(self.owner.id, transfer.id))
        try:
            self._clerk.tell(lane.attempt(partial(self._fetch, lane, claim)))
        except ChangedError:
            self.log.info("%s", printable(f"{claim.file.original} is still being written; it will be fetched later."))
            self._clerk.ask(partial(retrievals.discard, run_id=self.owner.id, claim=claim, host_id=host.id))
            if host.spec.options.acquisition.settle:
                self._unfinished.add(host.name)
        except FileError as error:
            self.warn(f"{host.name} refused {claim.file.original}: {error}")
            self._clerk.tell(partial(fail, error=f"{host.name}: {error}"))
        except (HostError, InterruptError, StoreFullError) as error:
            slot.wanted_back = True
            lane.cut()
            if self.owner.stop_reason:
                self._clerk.ask(partial(put_back, reason=self.owner.stop_reason))
            elif isinstance(error, StoreFullError):
                self.log.warning("Retrieval is paused: %s", error)
                self._look_for_room_at = time.monotonic() + LOOK_FOR_ROOM
                retention.note_full(feed, error)
                self._clerk.ask(partial(put_back, reason=str(error)))
            else:
                cause = f"{host.name}: {error}"
                last = transfer.starts + 1 >= MOST_CUTS
                self._host_failed(lane, slot.duty, error)
                self._clerk.ask(partial(fail, error=cause) if last else partial(put_back, reason=cause, cut=True))

    def _fetch(self, lane: Lane, claim: Claim, transport: Transport) -> Fetched:
        file, options = claim.file, lane.host.spec.options.acquisition
        started = time.time()
        with store.Writer(self.owner.id) as writer:

            def write(data: bytes) -> None:
                lane.check_interrupt()
                writer.write(data)

            entry = transport.fetch(lane.host.spec.address.locate(file.original), write, file.size)
            # The version that was read is not the one that had settled.
            if options.settle and not versions.same_version(Entry(entry.name, file.size, file.modified_at), entry):
                raise ChangedError
            unsure = options.requeue_on_update and versions.could_change_unseen(entry, started)
            return Fetched(claim, lane.host, writer.finish(), entry, unsure)

    def _host_failed(self, lane: Lane, duty: Duty, error: TradewindError) -> None:
        lane.cut()
        self.log.warning("%s", printable(f"{lane.host.name} failed: {error}"))

        def record(db: Connection) -> None:
            if line := lines(db, duty.feed.id).get(duty.host.id):
                health.note_failure_with_retries(db, duty.feed, line, str(error))

        self._clerk.ask(record)

    # In the clerk's thread.

    def _commit(self, requests: Sequence[Request]) -> list[Claim | None]:
        fetched = [request for request in requests if isinstance(request, Fetched)]
        answers: list[Claim | None] = [None] * len(requests)
        if fetched:
            store.sync(self.owner.id)
        with writing() as db:
            row = destination_row(db, self.feed.id, lock=True)
            check_owner(db, self.owner.id)
            feed = current(db, self.feed, row)
            spare = retrievals.arrive(db, feed, self.owner.id, fetched) if fetched else []
            for host_id, line in lines(db, feed.id).items():
                if any(each.host.id == host_id for each in fetched):
                    health.note_success(db, feed, line)
            for request in requests:
                if callable(request):
                    request(db)
            asking: dict[FeedHost, list[int]] = {}
            for index, request in enumerate(requests):
                if isinstance(request, Next):
                    if self._stands(request.slot.duty, feed, row):
                        asking.setdefault(request.slot.duty.host, []).append(index)
                    else:
                        request.slot.wanted_back = True
            for host, indexes in asking.items():
                room = retention.room_for(feed, row.stored + sum(each.copy.size for each in fetched))
                claims = retrievals.claim(db, feed, host, self.owner.id, len(indexes), room)
                for index, claim in zip(indexes, claims, strict=False):
                    answers[index] = claim
        for each in fetched:
            if each.copy in spare:
                store.remove(each.copy.key)
            else:
                self.tally.add(each.copy.size)
        return answers

    def _stands(self, duty: Duty, feed: Feed, row: Destination) -> bool:
        return duty.feed.revision == feed.revision and feed.may_start(self.pool, row.state) and row.full_since is None
