"""Dissemination: a lane writes each file under a temporary name, has its size confirmed, and renames it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from deployments.sync.objects import Job
from models.catalogue.destinations import Destination
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import fleet
from models.db.ledger import reading, writing
from models.events.outgoing import NAMED_FILES, give
from models.hosts import stale_temporaries
from models.queue import deliveries, retention, store_waits
from models.queue.attempts import Ending
from models.queue.outcomes import Assignment, Delivered, Dispatch
from models.settings import settings
from models.storage import store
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
from rules.names import printable
from tasks.dissemination.addressing import Delivery, claim_deliveries
from tasks.engine.commits import Committer
from tasks.engine.due_work import DueWork, due_work
from tasks.engine.flow_run import Log
from tasks.engine.lane_pool import Work
from tasks.engine.lanes import Lane, Tally
from tasks.engine.owner import Owner
from tasks.engine.slots import Slot
from tasks.hosts import stores
from tasks.hosts.connections import check_login, login_for, remove_stale_temporaries, sweep
from tasks.hosts.origins import is_stored_here, origins_of
from tasks.hosts.probing import probe
from transports.contract import Verified
from transports.upload import Sender

QUICK = 0.02  # seconds a file. Claiming ahead then keeps an urgent one waiting no longer than this
ANNOUNCE_EVERY = 5.0  # seconds of deliveries in one event


@dataclass(frozen=True)
class NextDelivery:
    """Asks for a lane's next file. Any answer shows that the run still owns what it has claimed."""

    slot: Slot | None


Request = NextDelivery | Delivered | Callable[[Dispatch], None]


class Dissemination(Work):
    job, pool, verb = Job.DISSEMINATE, Pool.DISSEMINATION, "Delivered"

    def __init__(self, dest: Destination, owner: Owner, log: Log) -> None:
        super().__init__(dest, owner, log)
        self._committer: Committer[Request, Delivery | None] = Committer(self._commit, owner, log)
        self._news, self._news_targets, self._news_since = Tally(), list[str](), 0.0
        self._probe: threading.Thread | None = None
        self._chores_at = 0.0
        self._selected: int | None = None

    # In the run's main thread.

    def look(self, row: DestinationRow) -> DueWork:
        if time.monotonic() - self._chores_at > 1:
            self._chores_at = time.monotonic()
            retention.expire(self.dest.id)
            if self.dest.spec.delete_on_success:
                retention.purge(self.dest.id)
            if self._news.files and time.time() - self._news_since > ANNOUNCE_EVERY:
                self._committer.tell(self._announce)
        with reading() as db:
            work = due_work(db, self.pool, self.dest, row, fleet(db).me)
            waits_end = deliveries.next_wait_ends(db, self.dest.id)
        if waits_end is not None and waits_end <= time.time():
            with writing() as db:
                deliveries.end_waits(db, self.dest.id)
                work = due_work(db, self.pool, self.dest, row, fleet(db).me)
        if work.due and self._follow_selection(Selection(**row.selection)):
            return DueWork(next_at=time.time())
        return work

    def _follow_selection(self, selection: Selection) -> bool:
        """Say which Host is selected, and probe the primary when it is time. True if that just ended."""
        dest = self.dest
        if (selected := selection.host(dest.recipients)) != self._selected:
            self.log.info("Delivering to %s.", dest.hosts[selected].name)
            if self._selected is None:
                threading.Thread(target=_read_logins, args=[dest], daemon=True).start()
            self._selected = selected
        if selection.probe_at is None or selection.probe_at > time.time() or (self._probe and self._probe.is_alive()):
            return False
        self._probe = threading.Thread(target=self._probe_primary, args=[dest, selection.turn], daemon=True)
        self._probe.start()
        self._probe.join(2)  # a primary that is well answers sooner, and then gets the waiting files
        return not self._probe.is_alive()

    def _probe_primary(self, dest: Destination, turn: int) -> None:
        well = probe(dest.hosts[next(iter(dest.recipients))]).error is None
        with suppress(InterruptError):
            self._committer.ask(lambda dispatch: dispatch.probed(turn, well=well))

    def finish(self) -> None:
        with suppress(InterruptError):
            self._committer.ask(self._announce)
            retention.purge(self.dest.id)
        if self.owner.stop_reason and self._selected in self.dest.hosts:
            # Interrupted files leave nothing behind, if the Host answers at once. Housekeeping tries later too.
            sweeper = threading.Thread(target=sweep, args=[self.dest.hosts[self._selected]], daemon=True)
            sweeper.start()
            sweeper.join(2)

    # In a lane's thread.

    def serve(self, lane: Lane, slot: Slot) -> None:
        try:
            # Before anything is claimed, so that a dead Host costs no file an attempt.
            if not lane.connection.is_open:
                check_login(lane.connection, lane.host)
            with reading() as db:
                left = stale_temporaries.on_host(db, lane.host.id)
            remove_stale_temporaries(lane.connection, left)
        except CrowdedError:
            return
        except HostError as error:
            lane.check_interrupt()
            self._host_failed(lane, error, partial(Dispatch.host_failed, assignment=slot.assignment, error=str(error)))
            return
        sender, delivery = Sender(lane.connection, lane.host.spec), None
        while delivery := delivery or lane.await_file(slot, lambda: self._committer.ask(NextDelivery(slot))):
            with lane.timing():
                delivery = self._deliver(lane, slot, sender, delivery)
        self._committer.ask(NextDelivery(None))

    def _deliver(self, lane: Lane, slot: Slot, sender: Sender, delivery: Delivery) -> Delivery | None:
        """Send one file. Returns the next, which is claimed just before the recipient can see this one."""
        transfer, assignment = delivery.transfer, slot.assignment
        ask = cache(
            lambda: (time.monotonic(), self._committer.ask_ahead(NextDelivery(slot if lane.may_go_on(slot) else None)))
        )
        if lane.pace < QUICK and (delivery.file.size or 0) < store.SMALL:
            ask()

        def clear() -> Delivery | None:
            # The answer comes after the last file's DONE is committed, so a crash repeats only this one.
            asked_at, answer = ask()
            if time.monotonic() - asked_at > settings().dead_after / 9:  # the run may have been taken over since
                self._committer.ask(NextDelivery(None))
            return answer.result()

        delivery.outgoing.before_last_bytes = clear
        try:
            try:
                remove_stale_temporaries(lane.connection, delivery.stale)
                verified = self._stage(lane, sender, delivery)
                upcoming = clear()
                sender.publish(delivery.outgoing, upcoming.ready() if upcoming else None)
            except FileError as error:
                sender.discard(delivery.outgoing)
                self.warn(f"{assignment.host.name} refused {transfer.target}: {error}")
                self._note_attempt(delivery, Ending.REFUSED, error)
                self._committer.tell(
                    partial(Dispatch.refused, transfer=transfer, assignment=assignment, error=str(error))
                )
            else:
                sent = delivery.outgoing.sent
                self._committer.tell(
                    Delivered(
                        transfer, assignment, delivery.name, verified, sent, delivery.read_from, delivery.replaces
                    )
                )
            return clear()
        except (HostError, DamagedCopyError, OriginError, StoreFullError, InterruptError) as error:
            slot.wanted_back = True
            if upcoming := clear():
                self._committer.tell(partial(Dispatch.untried, transfer=upcoming.transfer))
            self._give_up(lane, delivery, assignment, error)
            return None

    def _stage(self, lane: Lane, sender: Sender, delivery: Delivery) -> Verified:
        """Write the file under its temporary name, from the first place that has it whole."""
        file, outgoing, here = delivery.file, delivery.outgoing, fleet().me.store
        causes, begun = list[TradewindError](), False
        try:
            if delivery.copy and (begun := is_stored_here(file)):
                return sender.stage(outgoing)
        except DamagedCopyError as damage:
            causes.append(damage)
            self._note_damage(lane, delivery, here)
        except StoreAwayError as absence:
            causes.append(absence)
            if begun or outgoing.announced:
                self._note_damage(lane, delivery, None)
        outgoing.size = file.size if file.checksum else None
        for origin in origins_of(lane.dest, file, delivery.transfer.target):
            outgoing.open, outgoing.announced = partial(lane.origin_reader.open, origin, file), None
            try:
                verified = sender.stage(outgoing)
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

    def _note_damage(self, lane: Lane, delivery: Delivery, store_id: str | None) -> None:
        lane.connection.close()  # it was cut short in the middle of a file
        if store_id:
            self._committer.tell(partial(Dispatch.lost, file_id=delivery.file.id, store_id=store_id))

    def _give_up(self, lane: Lane, delivery: Delivery, assignment: Assignment, error: TradewindError) -> None:
        transfer = delivery.transfer
        lane.connection.close()
        if reason := self.owner.stop_reason:
            self._note_attempt(delivery, Ending.INTERRUPTED, reason)
        elif not isinstance(error, CrowdedError | StoreAwayError):  # those never got as far as trying
            self._note_attempt(delivery, Ending.CUT if isinstance(error, HostError) else Ending.FAILED, error)
        if reason:
            self._committer.ask(partial(Dispatch.interrupted, transfer=transfer, reason=reason))
        elif isinstance(error, CrowdedError):
            self._committer.ask(partial(Dispatch.untried, transfer=transfer))
        elif isinstance(error, HostError):
            self._host_failed(
                lane, error, partial(Dispatch.cut, transfer=transfer, assignment=assignment, error=str(error))
            )
        elif isinstance(error, DamagedCopyError):
            self.log.error("%s", printable(f"{transfer.target} has failed: {error}"))
            self._committer.ask(partial(Dispatch.failed, transfer=transfer, error=str(error), left_temporary=True))
            sweep(lane.host)
        elif isinstance(error, StoreAwayError):
            self.warn(f"{transfer.target} has to wait: {error}")
            self._committer.ask(lambda dispatch: store_waits.wait(dispatch.db, self.owner.id, transfer.id, error))
            stores.note_waiting(lane.dest, error)
        else:
            self.warn(f"{transfer.target} has to wait: {error}")
            self._committer.ask(
                partial(
                    Dispatch.put_off, transfer=transfer, assignment=assignment, error=str(error), left_temporary=True
                )
            )

    def _note_attempt(self, delivery: Delivery, ending: Ending, cause: object) -> None:
        sent = delivery.outgoing.sent
        self._committer.tell(lambda dispatch: dispatch.unsuccessful(delivery.transfer, ending, str(cause), sent))

    def _host_failed(self, lane: Lane, error: TradewindError, record: Callable[[Dispatch], None]) -> None:
        lane.connection.close()
        self.log.warning("%s", printable(f"{lane.host.name} failed: {error}"))
        self._committer.ask(record)

    # In the clerk's thread.

    def _commit(self, requests: Sequence[Request]) -> list[Delivery | None]:
        done = [request for request in requests if isinstance(request, Delivered)]
        asking: dict[Assignment, list[int]] = {}
        answers: list[Delivery | None] = [None] * len(requests)
        with writing() as db:
            dispatch = Dispatch(db, self.dest, self.owner.id)
            if done:
                dispatch.delivered(done)
            for request in requests:
                if callable(request):
                    request(dispatch)
            for index, request in enumerate(requests):
                if isinstance(request, NextDelivery) and request.slot:
                    if dispatch.stands(request.slot.assignment):
                        asking.setdefault(request.slot.assignment, []).append(index)
                    else:
                        request.slot.wanted_back = True
            for assignment, indexes in asking.items():
                for index, delivery in zip(
                    indexes, claim_deliveries(dispatch, assignment, self.owner.id, len(indexes)), strict=False
                ):
                    answers[index] = delivery
        for each in done:
            self._count(each)
        return answers

    def _count(self, delivered: Delivered) -> None:
        if not self._news.files:
            self._news_since = time.time()
        self.tally.add(delivered.size)
        self._news.add(delivered.size)
        if len(self._news_targets) < NAMED_FILES:
            self._news_targets.append(delivered.transfer.target)

    def _announce(self, dispatch: Dispatch) -> None:
        news, targets = self._news, self._news_targets
        self._news, self._news_targets = Tally(), []
        if news.files:
            details = {"count": news.files, "bytes": news.bytes, "targets": targets}
            give(dispatch.db, Event.DELIVERED, self.dest.name, f"{news} delivered", **details)


def _read_logins(dest: Destination) -> None:
    """Read the fallbacks' credentials ahead of need: the Prefect server may be away by then."""
    for host_id in list(dest.recipients)[1:]:
        with suppress(HostError):
            login_for(dest.hosts[host_id])
