"""Dissemination: a lane writes each file under a temporary name, has its size confirmed, and renames it."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from deployments.sync.objects import Job
from models.catalogue.destinations import Feed
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import fleet
from models.db.ledger import reading, writing
from models.events.outgoing import NAMED_FILES, give
from models.hosts import stale_temporaries
from models.queue import deliveries, retention, store_waits
from models.queue.attempts import Ending
from models.queue.outcomes import Delivered, Dispatch, Duty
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
from tasks.dissemination.addressing import Parcel, claim_parcels
from tasks.engine.commits import Clerk
from tasks.engine.due_work import Agenda, agenda_of
from tasks.engine.flow_run import Log
from tasks.engine.lane_pool import Work
from tasks.engine.lanes import Lane, Tally
from tasks.engine.owner import Owner
from tasks.engine.slots import Slot
from tasks.hosts import stores
from tasks.hosts.connections import knock, login_for, remove_litter, sweep
from tasks.hosts.origins import is_stored_here, origins_of
from tasks.hosts.probing import probe
from transports.contract import Verified
from transports.upload import Sender

QUICK = 0.02  # seconds a file. Claiming ahead then keeps an urgent one waiting no longer than this
ANNOUNCE_EVERY = 5.0  # seconds of deliveries in one event


@dataclass(frozen=True)
class Next:
    """Asks for a lane's next file. Any answer shows that the run still owns what it has claimed."""

    slot: Slot | None


Request = Next | Delivered | Callable[[Dispatch], None]


class Delivery(Work):
    job, pool, verb = Job.DISSEMINATE, Pool.DISSEMINATION, "Delivered"

    def __init__(self, feed: Feed, owner: Owner, log: Log) -> None:
        super().__init__(feed, owner, log)
        self._clerk: Clerk[Request, Parcel | None] = Clerk(self._commit, owner, log)
        self._news, self._news_targets, self._news_since = Tally(), list[str](), 0.0
        self._probe: threading.Thread | None = None
        self._chores_at = 0.0
        self._selected: int | None = None

    # In the run's main thread.

    def look(self, row: DestinationRow) -> Agenda:
        if time.monotonic() - self._chores_at > 1:
            self._chores_at = time.monotonic()
            retention.expire(self.feed.id)
            if self.feed.spec.delete_on_success:
                retention.purge(self.feed.id)
            if self._news.files and time.time() - self._news_since > ANNOUNCE_EVERY:
                self._clerk.tell(self._announce)
        with reading() as db:
            agenda = agenda_of(db, self.pool, self.feed, row, fleet(db).me)
            waits_end = deliveries.next_wait_ends(db, self.feed.id)
        if waits_end is not None and waits_end <= time.time():
            with writing() as db:
                deliveries.end_waits(db, self.feed.id)
                agenda = agenda_of(db, self.pool, self.feed, row, fleet(db).me)
        if agenda.due and self._follow_selection(Selection(**row.selection)):
            return Agenda(next_at=time.time())
        return agenda

    def _follow_selection(self, selection: Selection) -> bool:
        """Say which Host is selected, and probe the primary when it is time. True if that just ended."""
        feed = self.feed
        if (selected := selection.host(feed.recipients)) != self._selected:
            self.log.info("Delivering to %s.", feed.hosts[selected].name)
            if self._selected is None:
                threading.Thread(target=_read_logins, args=[feed], daemon=True).start()
            self._selected = selected
        if selection.probe_at is None or selection.probe_at > time.time() or (self._probe and self._probe.is_alive()):
            return False
        self._probe = threading.Thread(target=self._probe_primary, args=[feed, selection.turn], daemon=True)
        self._probe.start()
        self._probe.join(2)  # a primary that is well answers sooner, and then gets the waiting files
        return not self._probe.is_alive()

    def _probe_primary(self, feed: Feed, turn: int) -> None:
        well = probe(feed.hosts[next(iter(feed.recipients))]).error is None
        with suppress(InterruptError):
            self._clerk.ask(lambda dispatch: dispatch.probed(turn, well=well))

    def finish(self) -> None:
        with suppress(InterruptError):
            self._clerk.ask(self._announce)
            retention.purge(self.feed.id)
        if self.owner.stop_reason and self._selected in self.feed.hosts:
            # Interrupted files leave nothing behind, if the Host answers at once. Housekeeping tries later too.
            sweeper = threading.Thread(target=sweep, args=[self.feed.hosts[self._selected]], daemon=True)
            sweeper.start()
            sweeper.join(2)

    # In a lane's thread.

    def serve(self, lane: Lane, slot: Slot) -> None:
        try:
            # Before anything is claimed, so that a dead Host costs no file an attempt.
            if not lane.connection.is_open:
                knock(lane.connection, lane.host)
            with reading() as db:
                left = stale_temporaries.on_host(db, lane.host.id)
            remove_litter(lane.connection, left)
        except CrowdedError:
            return
        except HostError as error:
            lane.check_interrupt()
            self._host_failed(lane, error, partial(Dispatch.host_failed, duty=slot.duty, error=str(error)))
            return
        sender, parcel = Sender(lane.connection, lane.host.spec), None
        while parcel := parcel or lane.await_file(slot, lambda: self._clerk.ask(Next(slot))):
            with lane.timing():
                parcel = self._deliver(lane, slot, sender, parcel)
        self._clerk.ask(Next(None))

    def _deliver(self, lane: Lane, slot: Slot, sender: Sender, parcel: Parcel) -> Parcel | None:
        """Send one file. Returns the next, which is claimed just before the recipient can see this one."""
        transfer, duty = parcel.transfer, slot.duty
        ask = cache(lambda: (time.monotonic(), self._clerk.ask_ahead(Next(slot if lane.may_go_on(slot) else None))))
        if lane.pace < QUICK and (parcel.file.size or 0) < store.SMALL:
            ask()

        def clear() -> Parcel | None:
            # The answer comes after the last file's DONE is committed, so a crash repeats only this one.
            asked_at, answer = ask()
            if time.monotonic() - asked_at > settings().dead_after / 9:  # the run may have been taken over since
                self._clerk.ask(Next(None))
            return answer.result()

        parcel.outgoing.before_last_bytes = clear
        try:
            try:
                remove_litter(lane.connection, parcel.litter)
                verified = self._stage(lane, sender, parcel)
                upcoming = clear()
                sender.publish(parcel.outgoing, upcoming.ready() if upcoming else None)
            except FileError as error:
                sender.discard(parcel.outgoing)
                self.warn(f"{duty.host.name} refused {transfer.target}: {error}")
                self._note_attempt(parcel, Ending.REFUSED, error)
                self._clerk.tell(partial(Dispatch.refused, transfer=transfer, duty=duty, error=str(error)))
            else:
                sent = parcel.outgoing.sent
                self._clerk.tell(
                    Delivered(transfer, duty, parcel.name, verified, sent, parcel.read_from, parcel.replaces)
                )
            return clear()
        except (HostError, DamagedCopyError, OriginError, StoreFullError, InterruptError) as error:
            slot.wanted_back = True
            if upcoming := clear():
                self._clerk.tell(partial(Dispatch.untried, transfer=upcoming.transfer))
            self._give_up(lane, parcel, duty, error)
            return None

    def _stage(self, lane: Lane, sender: Sender, parcel: Parcel) -> Verified:
        """Write the file under its temporary name, from the first place that has it whole."""
        file, outgoing, here = parcel.file, parcel.outgoing, fleet().me.store
        causes, begun = list[TradewindError](), False
        try:
            if parcel.copy and (begun := is_stored_here(file)):
                return sender.stage(outgoing)
        except DamagedCopyError as damage:
            causes.append(damage)
            self._note_damage(lane, parcel, here)
        except StoreAwayError as absence:
            causes.append(absence)
            if begun or outgoing.announced:
                self._note_damage(lane, parcel, None)
        outgoing.size = file.size if file.checksum else None
        for origin in origins_of(lane.feed, file, parcel.transfer.target):
            outgoing.open, outgoing.announced = partial(lane.borrower.open, origin, file), None
            try:
                verified = sender.stage(outgoing)
            except (DamagedCopyError, OriginError, StoreAwayError) as error:
                causes.append(error)
                self._note_damage(lane, parcel, origin.store if isinstance(error, DamagedCopyError) else None)
                continue
            finally:
                lane.borrower.abandon()
            if causes:
                self.warn(f"{parcel.transfer.target} was read from {origin.host.name}, because {causes[0]}")
            parcel.read_from = origin.host.name
            return verified
        story = "; ".join(map(str, causes)) or "no store that this Mover can reach has it"
        if away := next((cause for cause in causes if isinstance(cause, StoreAwayError)), None):
            raise type(away)(story)
        if any(isinstance(cause, OriginError) for cause in causes):
            raise OriginError(story)
        raise DamagedCopyError(f"{story}; there is nowhere else to fetch it from")

    def _note_damage(self, lane: Lane, parcel: Parcel, store_id: str | None) -> None:
        lane.connection.close()  # it was cut short in the middle of a file
        if store_id:
            self._clerk.tell(partial(Dispatch.lost, file_id=parcel.file.id, store_id=store_id))

    def _give_up(self, lane: Lane, parcel: Parcel, duty: Duty, error: TradewindError) -> None:
        transfer = parcel.transfer
        lane.connection.close()
        if reason := self.owner.stop_reason:
            self._note_attempt(parcel, Ending.INTERRUPTED, reason)
        elif not isinstance(error, CrowdedError | StoreAwayError):  # those never got as far as trying
            self._note_attempt(parcel, Ending.CUT if isinstance(error, HostError) else Ending.FAILED, error)
        if reason:
            self._clerk.ask(partial(Dispatch.interrupted, transfer=transfer, reason=reason))
        elif isinstance(error, CrowdedError):
            self._clerk.ask(partial(Dispatch.untried, transfer=transfer))
        elif isinstance(error, HostError):
            self._host_failed(lane, error, partial(Dispatch.cut, transfer=transfer, duty=duty, error=str(error)))
        elif isinstance(error, DamagedCopyError):
            self.log.error("%s", printable(f"{transfer.target} has failed: {error}"))
            self._clerk.ask(partial(Dispatch.failed, transfer=transfer, error=str(error), littered=True))
            sweep(lane.host)
        elif isinstance(error, StoreAwayError):
            self.warn(f"{transfer.target} has to wait: {error}")
            self._clerk.ask(lambda dispatch: store_waits.wait(dispatch.db, self.owner.id, transfer.id, error))
            stores.note_waiting(lane.feed, error)
        else:
            self.warn(f"{transfer.target} has to wait: {error}")
            self._clerk.ask(partial(Dispatch.put_off, transfer=transfer, duty=duty, error=str(error), littered=True))

    def _note_attempt(self, parcel: Parcel, ending: Ending, cause: object) -> None:
        sent = parcel.outgoing.sent
        self._clerk.tell(lambda dispatch: dispatch.unsuccessful(parcel.transfer, ending, str(cause), sent))

    def _host_failed(self, lane: Lane, error: TradewindError, record: Callable[[Dispatch], None]) -> None:
        lane.connection.close()
        self.log.warning("%s", printable(f"{lane.host.name} failed: {error}"))
        self._clerk.ask(record)

    # In the clerk's thread.

    def _commit(self, requests: Sequence[Request]) -> list[Parcel | None]:
        done = [request for request in requests if isinstance(request, Delivered)]
        asking: dict[Duty, list[int]] = {}
        answers: list[Parcel | None] = [None] * len(requests)
        with writing() as db:
            dispatch = Dispatch(db, self.feed, self.owner.id)
            if done:
                dispatch.delivered(done)
            for request in requests:
                if callable(request):
                    request(dispatch)
            for index, request in enumerate(requests):
                if isinstance(request, Next) and request.slot:
                    if dispatch.stands(request.slot.duty):
                        asking.setdefault(request.slot.duty, []).append(index)
                    else:
                        request.slot.wanted_back = True
            for duty, indexes in asking.items():
                for index, parcel in zip(
                    indexes, claim_parcels(dispatch, duty, self.owner.id, len(indexes)), strict=False
                ):
                    answers[index] = parcel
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
            give(dispatch.db, Event.DELIVERED, self.feed.name, f"{news} delivered", **details)


def _read_logins(feed: Feed) -> None:
    """Read the fallbacks' credentials ahead of need: the Prefect server may be away by then."""
    for host_id in list(feed.recipients)[1:]:
        with suppress(HostError):
            login_for(feed.hosts[host_id])
