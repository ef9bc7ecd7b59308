"""Dissemination: a lane writes each file under a temporary name, has its size confirmed, and renames it."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple, cast

from deployments.names import FlowName
from models.catalogue.destinations import Destination, lock_destinations
from models.cluster.fleet import fleet
from models.db.ledger import reading, writing
from models.events.outgoing import NAMED_FILES, give
from models.hosts import stale_temporaries
from models.queue import completions, deliveries, retention, store_waits
from models.queue.attempts import Ending
from models.queue.completions import Delivered
from models.queue.deliveries import Assignment, Claim
from models.queue.outcomes import Dispatch, lock_dispatches, note_successes
from rules.errors import (
    CrowdedError,
    DamagedCopyError,
    FileError,
    HostError,
    InterruptError,
    OriginError,
    StoreAwayError,
    StoreFullError,
    TradewindError,
)
from rules.events import Event
from rules.failover import Selection
from rules.limits import Pool
from rules.statuses import Status
from tasks.dissemination.addressing import Delivery, address, claim_deliveries, name_claim
from tasks.engine.commits import Batch
from tasks.engine.destination_work import DestinationWork
from tasks.engine.due_work import DueWork
from tasks.engine.lanes import Lane
from tasks.engine.owner import Owner
from tasks.engine.process import Engine
from tasks.engine.work import Tally
from tasks.hosts import stores
from tasks.hosts.connections import check_login, remove_stale_temporaries, sweep
from tasks.hosts.origins import is_stored_here, origins_of
from tasks.hosts.probing import probe
from transports.contract import Verified

ANNOUNCE_EVERY = 5.0  # seconds of deliveries in one event
EVENTS_A_SECOND = 3  # from one process: with many Destinations, each one's events are further apart
AWAITS_PROBE = 2.0  # seconds. A primary that is well answers sooner, and then gets the waiting files

DeliveryLane = Lane[Assignment, Delivery | Claim]


class Done(NamedTuple):
    delivered: Delivered
    assignment: Assignment
    target: str
    is_mark: bool
    in_journal: int | None


class Dissemination(DestinationWork[Delivery | Claim]):
    """Its lanes `tell` a `Done`, or a function of the Destination's `Dispatch`."""

    flow, pool, running = FlowName.DISSEMINATE, Pool.DISSEMINATION, Status.EXEC
    verb = "Delivered"

    def __init__(self, engine: Engine, dest: Destination) -> None:
        super().__init__(engine, dest)
        self._news, self._news_targets, self._news_since = Tally(), list[str](), 0.0
        self._probe: threading.Thread | None = None
        self._probed_at = 0.0
        self._selected: int | None = None

    # In the engine's threads.

    @classmethod
    def look(cls, engine: Engine, keys: Sequence[int]) -> dict[int, DueWork[Assignment]]:
        found, now = super().look(engine, keys), time.time()
        if over := [key for key, due in found.items() if due.waits_end is not None and due.waits_end <= now]:
            with writing() as db:
                deliveries.end_waits(db, list(lock_destinations(db, over)))
            found |= super().look(engine, over)
        return found

    def consider(self, due: DueWork[Assignment]) -> DueWork[Assignment]:
        if super().consider(due).due and self._awaits_probe(due.selection):
            return DueWork(next_at=time.time() + 0.05)
        return due

    def _awaits_probe(self, selection: Selection) -> bool:
        """Say which Host is selected, and probe the primary when it is time."""
        dest = self.dest
        if (selected := selection.host(dest.recipients)) != self._selected:
            self.log(f"Delivering to {dest.hosts[selected].name}.")
            self._selected = selected
        if selection.probe_at is None or selection.probe_at > time.time():
            return False
        if not (self._probe and self._probe.is_alive()):
            self._probe = threading.Thread(target=self._probe_primary, args=[dest, selection.turn], daemon=True)
            self._probe.start()
            self._probed_at = time.monotonic()
        return time.monotonic() - self._probed_at < AWAITS_PROBE

    def _probe_primary(self, dest: Destination, turn: int) -> None:
        with suppress(TradewindError):
            well = probe(dest.hosts[next(iter(dest.recipients))]).error is None
            self.ask(partial(Dispatch.probed, turn=turn, well=well))

    def do_chores(self) -> None:
        pause = max(ANNOUNCE_EVERY, len(self.engine.jobs) / EVENTS_A_SECOND)
        if self._news.files and time.time() - self._news_since > pause:
            self._news_since = time.time()
            self.tell(self._announce)

    def finish(self) -> None:
        self.ask(lambda dispatch: self.releasing()(dispatch.db))
        self.ask(self._announce)
        if self.dest.spec.delete_on_success:
            retention.purge(self.dest.id)
        if self._selected in self.dest.hosts:
            # Broken attempts leave nothing behind, if the Host answers at once. Housekeeping tries later too.
            sweeper = threading.Thread(target=sweep, args=[self.dest.hosts[self._selected]], daemon=True)
            sweeper.start()
            sweeper.join(2)

    # In a lane's thread.

    def log_in(self, lane: DeliveryLane) -> None:
        if not lane.connection.is_open:
            check_login(lane.connection, lane.host)
        with reading() as db:
            left = stale_temporaries.on_host(db, lane.host.id)
        remove_stale_temporaries(lane.connection, left)

    def host_failed(self, lane: DeliveryLane, error: HostError) -> None:
        self.log_failure(lane.host, error)
        self.ask(partial(Dispatch.host_failed, assignment=lane.window.assignment, error=str(error)))

    def put_back(self, items: Sequence[Delivery | Claim], *, begun: bool = False) -> None:
        step = self.returning([item.transfer for item in items], begun=begun)
        self.tell(lambda dispatch: step(dispatch.db), urgent=True)

    def move(self, lane: DeliveryLane, item: Delivery | Claim) -> Delivery | None:
        """Send one file. The next is taken just before the recipient can see this one, to save round trips."""
        if (delivery := self._addressed(lane, item)) is None:
            return None
        transfer, assignment = delivery.transfer, lane.window.assignment
        upcoming: list[Delivery] = []

        @cache
        def before_publishing() -> None:
            if (taken := lane.take()) and (following := self._addressed(lane, taken)):
                upcoming.append(following)
            self.owner.confirm(self.check)

        delivery.outgoing.before_last_bytes = before_publishing
        try:
            try:
                remove_stale_temporaries(lane.connection, delivery.stale)
                verified = self._stage(lane, delivery)
                before_publishing()
                lane.sender.publish(delivery.outgoing, upcoming[0].ready() if upcoming else None)
            except FileError as error:
                lane.sender.discard(delivery.outgoing)
                self.warn(f"{assignment.host.name} refused {transfer.target}: {error}")
                self._note_attempt(delivery, Ending.REFUSED, error)
                self.tell(partial(Dispatch.refused, transfer=transfer, assignment=assignment, error=str(error)))
            else:
                self._note_delivered(assignment, delivery, verified)
        except (HostError, DamagedCopyError, OriginError, StoreFullError, InterruptError) as error:
            lane.drop_connection(error)
            for following in upcoming:
                self.tell(partial(Dispatch.untried, transfer=following.transfer))
            self._give_up(lane, delivery, assignment, error)
            return None
        return upcoming[0] if upcoming else None

    def _addressed(self, lane: DeliveryLane, item: Delivery | Claim) -> Delivery | None:
        """A bare claim is one whose Directory runs a script, which happens here."""
        if isinstance(item, Delivery):
            return item
        with reading() as db:
            older = deliveries.older_products(db, item.transfer)
        named = name_claim(lane.window.assignment, item, older)
        [delivery] = self.ask(lambda its: address(its.db, {its.dest.id: its}, self.owner.id, [named]))
        return cast(Delivery | None, delivery)

    def _stage(self, lane: DeliveryLane, delivery: Delivery) -> Verified:
        """Write the file under its temporary name, from the first place that has it whole."""
        file, outgoing, here = delivery.file, delivery.outgoing, fleet().me.store
        causes, begun = list[TradewindError](), False
        try:
            if delivery.copy and (begun := is_stored_here(file)):
                return lane.sender.stage(outgoing)
        except DamagedCopyError as damage:
            causes.append(damage)
            self._note_damage(lane, delivery, here)
        except StoreAwayError as absence:
            causes.append(absence)
            if begun or outgoing.announced:
                self._note_damage(lane, delivery, None)
        outgoing.size = file.size if file.checksum else None
        for origin in origins_of(lane.window.assignment.dest, file, delivery.transfer.target):
            outgoing.open, outgoing.announced = partial(lane.origin_reader.open, origin, file), None
            try:
                verified = lane.sender.stage(outgoing)
            except (DamagedCopyError, OriginError, StoreAwayError) as error:
                causes.append(error)
                self._note_damage(lane, delivery, origin.store if isinstance(error, DamagedCopyError) else None)
                continue
            finally:
                lane.origin_reader.abandon()
            if causes:
                self.warn(f"{delivery.transfer.target} was read from {origin.host.name}, because {causes[0]}")
            delivery.read_from = origin.host.name
            return verified
        story = "; ".join(map(str, causes)) or "no store that this Mover can reach has it"
        if away := next((cause for cause in causes if isinstance(cause, StoreAwayError)), None):
            raise type(away)(story)
        if any(isinstance(cause, OriginError) for cause in causes):
            raise OriginError(story)
        raise DamagedCopyError(f"{story}; there is nowhere else to fetch it from")

    def _note_delivered(self, assignment: Assignment, delivery: Delivery, verified: Verified) -> None:
        transfer, outgoing = delivery.transfer, delivery.outgoing
        delivered = Delivered(
            transfer.id,
            transfer.started_at,
            assignment.host.name,
            delivery.name,
            outgoing.path,
            verified,
            outgoing.sent,
            assignment.dest.spec.delete_on_success,
            delivery.read_from,
            delivery.replaces,
        )
        done = Done(delivered, assignment, transfer.target, transfer.mark, None)
        try:
            self.tell(done._replace(in_journal=self.owner.journal.add(delivered)), urgent=assignment.on_trial)
        except OSError:  # so that a crash would still repeat no more than the next file
            self.ask(done)

    def _note_damage(self, lane: DeliveryLane, delivery: Delivery, store_id: str | None) -> None:
        lane.connection.close()  # it was cut short in the middle of a file
        if store_id:
            self.tell(partial(Dispatch.lost, file_id=delivery.file.id, store_id=store_id))

    def _give_up(self, lane: DeliveryLane, delivery: Delivery, assignment: Assignment, error: TradewindError) -> None:
        transfer, said = delivery.transfer, str(error)
        if reason := self.interruption:
            self._note_attempt(delivery, Ending.INTERRUPTED, reason)
        elif not isinstance(error, CrowdedError | StoreAwayError):  # those never got as far as trying
            self._note_attempt(delivery, Ending.CUT if isinstance(error, HostError) else Ending.FAILED, error)
        if reason:
            self.ask(partial(Dispatch.interrupted, transfer=transfer, reason=reason))
        elif isinstance(error, CrowdedError):
            self.ask(partial(Dispatch.untried, transfer=transfer))
        elif isinstance(error, HostError):
            self.log_failure(lane.host, error)
            self.ask(partial(Dispatch.cut, transfer=transfer, assignment=assignment, error=said))
        elif isinstance(error, DamagedCopyError):
            self.log(f"{transfer.target} has failed: {error}", logging.ERROR)
            self.ask(partial(Dispatch.failed, transfer=transfer, error=said, left_temporary=True))
            sweep(lane.host)
        elif isinstance(error, StoreAwayError):
            self.warn(f"{transfer.target} has to wait: {error}")
            self.ask(lambda dispatch: store_waits.wait(dispatch.db, self.owner.id, transfer.id, error))
            stores.note_waiting(assignment.dest, error)
        else:
            self.warn(f"{transfer.target} has to wait: {error}")
            self.ask(
                partial(Dispatch.put_off, transfer=transfer, assignment=assignment, error=said, left_temporary=True)
            )

    def _note_attempt(self, delivery: Delivery, ending: Ending, cause: object) -> None:
        sent = delivery.outgoing.sent
        self.tell(lambda dispatch: dispatch.unsuccessful(delivery.transfer, ending, str(cause), sent))

    # In the committer's thread.

    @classmethod
    def commit(cls, owner: Owner, batch: Batch) -> None:
        done = [(cast(Dissemination, each.work), each.what) for each in batch.writes if isinstance(each.what, Done)]
        with writing() as db:
            dispatches = lock_dispatches(db, owner.id, [cast(Dissemination, work).dest for work in batch.works])
            cls.drop_lost_claims(db, owner, batch)
            if done:
                completions.record(db, owner.id, [each.delivered for _, each in done])
                marks_first = sorted((each for _, each in done), key=lambda each: not each.is_mark)
                note_successes(db, dispatches, {each.assignment: each.is_mark for each in marks_first})
            for write in batch.writes:
                if callable(write.what) and (dispatch := dispatches.get(write.work.queue_key)):
                    write.answer = write.what(dispatch)
            windows = {window.assignment: window for window in batch.demands if not window.closed}
            demands = {assignment: batch.demands[window][1] for assignment, window in windows.items()}
            claimed = claim_deliveries(db, dispatches, owner.id, demands)
        batch.claimed = {windows[assignment]: items for assignment, items in claimed.items()}
        for work, each in done:
            work._count(each)

    def forget(self, result: Done) -> None:
        if result.in_journal is not None:
            self.owner.journal.committed(result.in_journal)

    def _count(self, done: Done) -> None:
        self.forget(done)
        if not self._news.files:
            self._news_since = time.time()
        self.tally.add(done.delivered.size)
        self._news.add(done.delivered.size)
        if len(self._news_targets) < NAMED_FILES:
            self._news_targets.append(done.target)

    def _announce(self, dispatch: Dispatch) -> None:
        news, targets = self._news, self._news_targets
        self._news, self._news_targets = Tally(), []
        if news.files:
            details = {"count": news.files, "bytes": news.bytes, "targets": targets}
            give(dispatch.db, Event.DELIVERED, self.dest.name, f"{news} delivered", **details)
            self.log(f"Sent {news}.")
