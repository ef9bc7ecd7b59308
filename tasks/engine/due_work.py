"""What a Destination has to do now and next, and seeing that a run is there to do it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection

from deployments.sync.objects import Job
from deployments.worker.wake import LOST_AFTER, owe, start_run, take_owed, wake
from models.catalogue.destinations import Destination, destination_row, lines, load_destinations
from models.catalogue.network import Network
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import Mover, fleet
from models.db.ledger import reading
from models.queue import deliveries, retention, retrievals
from models.queue.outcomes import Assignment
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
class DueWork:
    due: dict[Assignment, int] = field(default_factory=dict)  # how many files lanes could start on now
    next_at: float | None = None  # when a wait or a pause ends
    closed: bool = False  # the Destination is held, stopped or disabled

    @property
    def is_pressing(self) -> bool:
        return bool(self.due) or (self.next_at is not None and self.next_at < time.time() + SOON)

    def later(self, at: float | None) -> None:
        if at is not None:
            self.next_at = at if self.next_at is None else min(at, self.next_at)

    def add(self, assignment: Assignment, files: int, not_before: float) -> None:
        if files and not_before > time.time():
            self.later(not_before)
        elif files:
            self.due[assignment] = files


def due_work(db: Connection, pool: Pool, dest: Destination, row: DestinationRow, mover: Mover | None) -> DueWork:
    """For one Mover; or with None, for any."""
    if not dest.may_start(pool, row.state):
        return DueWork(closed=True)
    return _retrievals(db, dest, mover) if pool is Pool.RETRIEVAL else _deliveries(db, dest, row, mover)


def _deliveries(db: Connection, dest: Destination, row: DestinationRow, mover: Mover | None) -> DueWork:
    work = DueWork()
    if not dest.recipients:
        return work
    selection, states = Selection(**row.selection), lines(db, dest.id)
    selected = selection.host(dest.recipients)
    proxy = dest.proxies.get(mover.host_id or 0) if mover and mover.continental else None
    for host in (dest.hosts[id] for id in dest.recipients if id in states and is_open(dest, dest.hosts[id], mover)):
        if host.id == selected:
            via, not_before = SELECTED, selection.paused_until
            on_trial = bool(selection.failures) or states[host.id].down_since is not None
        else:  # one lane is enough for the files that it is offered, and leaves the others to the selected Host
            via, not_before, on_trial = host.id, 0.0, True
        reach = reach_of(fleet(db), mover, dest, host, states, time.time()) if mover else None
        assignment = Assignment(dest, host, via, selection.turn, on_trial, reach, proxy)
        work.add(assignment, deliveries.count_due(db, dest.id, via, reach, ENOUGH), max(not_before, dest.opens_at()))
    work.later(deliveries.next_wait_ends(db, dest.id))
    return work


def _retrievals(db: Connection, dest: Destination, mover: Mover | None) -> DueWork:
    work, states = DueWork(), lines(db, dest.id)
    stores_nothing = mover and (mover.continental or (mover.store_away and not retention.overflows(dest, db)))
    for host in () if stores_nothing else dest.origins.values():
        if is_open(dest, host, mover) and (line := states.get(host.id)):
            assignment = Assignment(dest, host, host.id, on_trial=bool(line.failures))
            work.add(assignment, len(retrievals.head(db, dest, host.id, ENOUGH)), line.retry_at)
    return work


def arrange_run(pool: Pool, destination_id: int, *, later: bool = True) -> None:
    """As `arrange_run_for`, with the Destination as it now is."""
    with reading() as db:
        dests = load_destinations(db, [destination_id])
    _wake_each(dests, partial(arrange_run_for, pool, later=later))


def arrange_run_for(pool: Pool, dest: Destination, *, later: bool = True) -> None:
    """Wake runs where there is work. If there is none, and `later`, schedule one for when there will be."""
    known = fleet()
    anywhere = known.is_single and not any(host.spec.movers for host in dest.hosts.values())
    movers: list[Mover | None] = [None] if anywhere else [*known.serving(dest.spec.transfer_group)]
    with reading() as db:
        row = destination_row(db, dest.id)
        works = {mover and mover.name: due_work(db, pool, dest, row, mover) for mover in movers}
    pressing = {name: work for name, work in works.items() if work.is_pressing}
    # A few files that any of them could move are left to one.
    assignments = {
        (assignment.host.id, assignment.reach is None or assignment.reach.is_whole)
        for a in pressing.values()
        for assignment in a.due
    }
    alike = all(len(a.due) == len(assignments) for a in pressing.values()) and all(whole for _, whole in assignments)
    few = all(sum(work.due.values()) < BACKLOG for work in pressing.values())
    if pressing and alike and few and not dest.proxies and row.full_since is None:
        wake(JOBS[pool], dest, sorted(pressing, key=lambda name: name != known.me.name))
    else:
        for name in pressing:
            wake(JOBS[pool], dest, [name])
    times = [work.next_at for work in works.values() if work.next_at is not None]
    if later and times and not pressing:
        start_run(JOBS[pool], dest.name, at=min(times) - EARLY)


def wake_receivers(network: Network) -> None:
    """Files have come to a Destination, and perhaps to its aliases."""
    receivers = [dest for dest in network.dests.values() if dest.recipients]
    _wake_each(receivers, partial(arrange_run_for, Pool.DISSEMINATION))


def wake_waiting(dests: list[Destination], lost_after: float = LOST_AFTER, *, later: bool = True) -> None:
    """Start a run wherever there is work and none."""
    _wake_each(dests, partial(_wake_if_waiting, lost_after=lost_after, later=later))


def wake_owed() -> None:
    if ids := take_owed():
        with reading() as db:
            dests = load_destinations(db, ids)
        wake_waiting(dests, lost_after=0)


def _wake_each(dests: list[Destination], wake_one: Callable[[Destination], None]) -> None:
    """If the server doesn't answer, the rest are owed their wake-up, and a Mover sees to it."""
    for index, dest in enumerate(dests):
        try:
            wake_one(dest)
        except UnavailableError:
            owe([each.id for each in dests[index:]])
            raise


def _wake_if_waiting(dest: Destination, lost_after: float, *, later: bool) -> None:
    for pool, hosts in ((Pool.RETRIEVAL, dest.origins), (Pool.DISSEMINATION, dest.recipients)):
        if hosts:
            arrange_run_for(pool, dest, later=later)
    if not dest.sources:
        return
    with reading() as db:
        state, states = destination_row(db, dest.id).state, lines(db, dest.id)
    for host in dest.sources.values() if dest.may_start(Pool.RETRIEVAL, state) else ():
        line = states.get(host.id)
        asked_at = line.discovery_requested_at if line and line.discovery_run_id is None else None
        if asked_at is not None and asked_at <= time.time() - lost_after:
            start_discovery(dest, host)
