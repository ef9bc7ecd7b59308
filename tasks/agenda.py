"""What a Destination has to do now and next, and seeing that a run is there to do it."""

import time
from dataclasses import dataclass, field

from sqlalchemy import Connection

from deployments.objects import Job
from deployments.wake import LOST_AFTER, start_run, wake
from models import deliveries, retrievals
from models.feeds import Feed, FeedHost, destination_row, lines, load_feeds
from models.ledger import reading
from models.network import Network
from models.outcomes import Duty
from models.tables import SELECTED, Destination
from rules.failover import Selection
from rules.limits import Pool, upper_bound

ENOUGH = 64  # files: counting further would start no more lanes
LOOK_FOR_ROOM = 5.0  # seconds between tries, while the store is full
EARLY = 5.0  # a run for later starts this long before its time, so that it is ready
SOON = 2 * EARLY  # work that is nearer than this is worth a run's waiting for it
JOBS = {Pool.RETRIEVAL: Job.RETRIEVE, Pool.DISSEMINATION: Job.DISSEMINATE}


@dataclass
class Agenda:
    due: dict[Duty, int] = field(default_factory=dict)  # how many files lanes could start on now
    next_at: float | None = None  # when a wait or a pause ends
    closed: bool = False  # the Destination is held, stopped or disabled

    def later(self, at: float | None) -> None:
        if at is not None:
            self.next_at = at if self.next_at is None else min(at, self.next_at)

    def add(self, duty: Duty, files: int, not_before: float) -> None:
        if files and not_before > time.time():
            self.later(not_before)
        elif files:
            self.due[duty] = files


def agenda_of(db: Connection, pool: Pool, feed: Feed, row: Destination) -> Agenda:
    if not feed.may_start(pool, row.state):
        return Agenda(closed=True)
    return _retrievals(db, feed, row) if pool is Pool.RETRIEVAL else _deliveries(db, feed, row)


def _deliveries(db: Connection, feed: Feed, row: Destination) -> Agenda:
    agenda = Agenda()
    if not feed.recipients:
        return agenda
    selection, states = Selection(**row.selection), lines(db, feed.id)
    selected = selection.host(feed.recipients)
    for host in (feed.hosts[id] for id in feed.recipients if _has_slots(feed, feed.hosts[id]) and id in states):
        if host.id == selected:
            failing = bool(selection.failures) or states[host.id].down_since is not None
            duty, not_before = Duty(feed, host, SELECTED, selection.turn, failing), selection.paused_until
        else:  # one lane is enough for the files that it is offered, and leaves the others to the selected Host
            duty, not_before = Duty(feed, host, host.id, selection.turn, on_trial=True), 0.0
        agenda.add(duty, deliveries.count_due(db, feed.id, duty.via, ENOUGH), max(not_before, feed.opens_at()))
    agenda.later(deliveries.next_wait_ends(db, feed.id))
    return agenda


def _retrievals(db: Connection, feed: Feed, row: Destination) -> Agenda:
    agenda, states = Agenda(), lines(db, feed.id)
    for host in feed.sources.values():
        if _has_slots(feed, host) and (line := states.get(host.id)):
            duty = Duty(feed, host, host.id, on_trial=bool(line.failures))
            not_before = line.retry_at if row.full_since is None else time.time() + LOOK_FOR_ROOM
            agenda.add(duty, len(retrievals.head(db, feed, host.id, ENOUGH)), not_before)
    return agenda


def _has_slots(feed: Feed, host: FeedHost) -> bool:
    return upper_bound(feed.limits(host)) != 0


def arrange_run(pool: Pool, destination_id: int, *, later: bool = True) -> bool:
    """Wake a run if there is work, and say so. Otherwise schedule one for when there will be, if `later`."""
    with reading() as db:
        feeds = load_feeds(db, [destination_id])
    return any(arrange_run_for(pool, feed, later=later) for feed in feeds)


def arrange_run_for(pool: Pool, feed: Feed, *, later: bool = True) -> bool:
    with reading() as db:
        agenda = agenda_of(db, pool, feed, destination_row(db, feed.id))
    if agenda.due or (agenda.next_at is not None and agenda.next_at < time.time() + SOON):
        wake(JOBS[pool], feed)
        return True
    if later and agenda.next_at is not None:
        start_run(JOBS[pool], feed.name, at=agenda.next_at - EARLY)
    return False


def wake_receivers(network: Network) -> None:
    """Files have come to a Destination, and perhaps to its aliases."""
    for feed in network.feeds.values():
        if feed.recipients:
            arrange_run_for(Pool.DISSEMINATION, feed)


def wake_waiting(feeds: list[Feed], lost_after: float = LOST_AFTER, *, later: bool = True) -> None:
    """Start a run wherever there is work and none."""
    for feed in feeds:
        for pool in Pool:
            arrange_run_for(pool, feed, later=later)
        with reading() as db:
            state, states = destination_row(db, feed.id).state, lines(db, feed.id)
        for host in feed.sources.values() if feed.may_start(Pool.RETRIEVAL, state) else ():
            line = states[host.id]
            asked_at = line.discovery_requested_at
            if asked_at is not None and asked_at <= time.time() - lost_after and line.discovery_run_id is None:
                start_run(Job.DISCOVER, feed.name, {"host": host.name})
