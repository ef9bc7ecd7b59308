"""What a Destination has to do now and next, and seeing that a run is there to do it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from deployments.sync.objects import Job
from deployments.worker.wake import LOST_AFTER, owe, start_run, take_owed, wake
from models.catalogue.destinations import Feed, destination_row, lines, load_feeds
from models.catalogue.network import Network
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import Mover, fleet
from models.db.ledger import reading
from models.queue import deliveries, retention, retrievals
from models.queue.outcomes import Duty
from models.queue.reach import is_open, reach_of
from models.queue.tables import SELECTED
from rules.errors import UnavailableError
from rules.failover import Selection
from rules.limits import Pool
from tasks.engine.requests import start_discovery

ENOUGH = 64  # files: counting further would start no more lanes
BACKLOG = 8  # files: from this many, every Mover that can is woken
EARLY = 5.0  # a run for later starts this long before its time, so that it is ready
SOON = 2 * EARLY  # work that is nearer than this is worth a run's waiting for it
JOBS = {Pool.RETRIEVAL: Job.RETRIEVE, Pool.DISSEMINATION: Job.DISSEMINATE}


@dataclass
class Agenda:
    due: dict[Duty, int] = field(default_factory=dict)  # how many files lanes could start on now
    next_at: float | None = None  # when a wait or a pause ends
    closed: bool = False  # the Destination is held, stopped or disabled

    @property
    def is_pressing(self) -> bool:
        return bool(self.due) or (self.next_at is not None and self.next_at < time.time() + SOON)

    def later(self, at: float | None) -> None:
        if at is not None:
            self.next_at = at if self.next_at is None else min(at, self.next_at)

    def add(self, duty: Duty, files: int, not_before: float) -> None:
        if files and not_before > time.time():
            self.later(not_before)
        elif files:
            self.due[duty] = files


def agenda_of(db: Connection, pool: Pool, feed: Feed, row: DestinationRow, mover: Mover | None) -> Agenda:
    """For one Mover; or with None, for any."""
    if not feed.may_start(pool, row.state):
        return Agenda(closed=True)
    return _retrievals(db, feed, mover) if pool is Pool.RETRIEVAL else _deliveries(db, feed, row, mover)


def _deliveries(db: Connection, feed: Feed, row: DestinationRow, mover: Mover | None) -> Agenda:
    agenda = Agenda()
    if not feed.recipients:
        return agenda
    selection, states = Selection(**row.selection), lines(db, feed.id)
    selected = selection.host(feed.recipients)
    proxy = feed.proxies.get(mover.host_id or 0) if mover and mover.continental else None
    for host in (feed.hosts[id] for id in feed.recipients if id in states and is_open(feed, feed.hosts[id], mover)):
        if host.id == selected:
            via, not_before = SELECTED, selection.paused_until
            on_trial = bool(selection.failures) or states[host.id].down_since is not None
        else:  # one lane is enough for the files that it is offered, and leaves the others to the selected Host
            via, not_before, on_trial = host.id, 0.0, True
        reach = reach_of(fleet(db), mover, feed, host, states, time.time()) if mover else None
        duty = Duty(feed, host, via, selection.turn, on_trial, reach, proxy)
        agenda.add(duty, deliveries.count_due(db, feed.id, via, reach, ENOUGH), max(not_before, feed.opens_at()))
    agenda.later(deliveries.next_wait_ends(db, feed.id))
    return agenda


def _retrievals(db: Connection, feed: Feed, mover: Mover | None) -> Agenda:
    agenda, states = Agenda(), lines(db, feed.id)
    stores_nothing = mover and (mover.continental or (mover.store_away and not retention.overflows(feed, db)))
    for host in () if stores_nothing else feed.origins.values():
        if is_open(feed, host, mover) and (line := states.get(host.id)):
            duty = Duty(feed, host, host.id, on_trial=bool(line.failures))
            agenda.add(duty, len(retrievals.head(db, feed, host.id, ENOUGH)), line.retry_at)
    return agenda


def arrange_run(pool: Pool, destination_id: int, *, later: bool = True) -> None:
    """As `arrange_run_for`, with the Destination as it now is."""
    with reading() as db:
        feeds = load_feeds(db, [destination_id])
    _wake_each(feeds, partial(arrange_run_for, pool, later=later))


def arrange_run_for(pool: Pool, feed: Feed, *, later: bool = True) -> None:
    """Wake runs where there is work. If there is none, and `later`, schedule one for when there will be."""
    known = fleet()
    anywhere = known.is_single and not any(host.spec.movers for host in feed.hosts.values())
    movers: list[Mover | None] = [None] if anywhere else [*known.serving(feed.spec.transfer_group)]
    with reading() as db:
        row = destination_row(db, feed.id)
        agendas = {mover and mover.name: agenda_of(db, pool, feed, row, mover) for mover in movers}
    pressing = {name: agenda for name, agenda in agendas.items() if agenda.is_pressing}
    # A few files that any of them could move are left to one.
    duties = {(duty.host.id, duty.reach is None or duty.reach.is_whole) for a in pressing.values() for duty in a.due}
    alike = all(len(a.due) == len(duties) for a in pressing.values()) and all(whole for _, whole in duties)
    few = all(sum(agenda.due.values()) < BACKLOG for agenda in pressing.values())
    if pressing and alike and few and not feed.proxies and row.full_since is None:
        wake(JOBS[pool], feed, sorted(pressing, key=lambda name: name != known.me.name))
    else:
        for name in pressing:
            wake(JOBS[pool], feed, [name])
    times = [agenda.next_at for agenda in agendas.values() if agenda.next_at is not None]
    if later and times and not pressing:
        start_run(JOBS[pool], feed.name, at=min(times) - EARLY)


def wake_receivers(network: Network) -> None:
    """Files have come to a Destination, and perhaps to its aliases."""
    receivers = [feed for feed in network.feeds.values() if feed.recipients]
    _wake_each(receivers, partial(arrange_run_for, Pool.DISSEMINATION))


def wake_waiting(feeds: list[Feed], lost_after: float = LOST_AFTER, *, later: bool = True) -> None:
    """Start a run wherever there is work and none."""
    _wake_each(feeds, partial(_wake_if_waiting, lost_after=lost_after, later=later))


def wake_owed() -> None:
    if ids := take_owed():
        with reading() as db:
            feeds = load_feeds(db, ids)
        wake_waiting(feeds, lost_after=0)


def _wake_each(feeds: list[Feed], wake_one: Callable[[Feed], None]) -> None:
    """If the server doesn't answer, the rest are owed their wake-up, and a Mover sees to it."""
    for index, feed in enumerate(feeds):
        try:
            wake_one(feed)
        except UnavailableError:
            owe([each.id for each in feeds[index:]])
            raise


def _wake_if_waiting(feed: Feed, lost_after: float, *, later: bool) -> None:
    for pool, hosts in ((Pool.RETRIEVAL, feed.origins), (Pool.DISSEMINATION, feed.recipients)):
        if hosts:
            arrange_run_for(pool, feed, later=later)
    if not feed.sources:
        return
    with reading() as db:
        state, states = destination_row(db, feed.id).state, lines(db, feed.id)
    for host in feed.sources.values() if feed.may_start(Pool.RETRIEVAL, state) else ():
        line = states.get(host.id)
        asked_at = line.discovery_requested_at if line and line.discovery_run_id is None else None
        if asked_at is not None and asked_at <= time.time() - lost_after:
            start_discovery(feed, host)
