"""What Destinations have to do now, and when they next will."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic

from sqlalchemy import Connection

from models.catalogue.destinations import Destination, lines_of
from models.catalogue.tables import AssociationRow
from models.cluster.fleet import Mover, fleet
from models.queue import deliveries, retention, retrievals
from models.queue.deliveries import ENOUGH, Assignment, DeliveryQueue
from models.queue.reach import is_open, reach_of
from models.queue.tables import SELECTED
from rules.failover import Selection
from rules.limits import Pool
from tasks.engine.window import A

SOON = 10.0  # seconds: work that is nearer than this is worth a job's waiting for it


@dataclass
class DueWork(Generic[A]):
    due: dict[A, int] = field(default_factory=dict)  # how many files lanes could start on now
    next_at: float | None = None  # when a wait or a pause ends
    blocked: bool = False  # files wait for other files, or for another Mover, and no wake-up tells when that ends
    closed: bool = False  # the Destination is held, stopped or disabled
    interrupted_at: float = 0.0  # its last `stop --now`
    waits_end: float | None = None  # when `deliveries.end_waits` next has something to do
    first_priority: int | None = None  # of the files that are due
    selection: Selection = field(default_factory=Selection)

    @property
    def is_near(self) -> bool:
        return bool(self.due) or (self.next_at is not None and self.next_at < time.time() + SOON)

    def later(self, at: float | None) -> None:
        if at is not None:
            self.next_at = at if self.next_at is None else min(at, self.next_at)

    def add(self, assignment: A, files: int, not_before: float) -> None:
        if files and not_before > time.time():
            self.later(not_before)
        elif files:
            self.due[assignment] = files


def due_work(
    db: Connection, pool: Pool, dests: Sequence[Destination], mover: Mover | None
) -> dict[int, DueWork[Assignment]]:
    """For one Mover; or with None, for any. A Destination that has been removed is left out."""
    by_id = {dest.id: dest for dest in dests}
    queues = retrievals.queues(db, list(by_id)) if pool is Pool.RETRIEVAL else deliveries.queues(db, list(by_id))
    states, found = lines_of(db, [queue.id for queue in queues if queue.queued]), {}
    for queue in queues:
        dest = by_id[queue.id]
        work = found[dest.id] = DueWork[Assignment](interrupted_at=queue.interrupted_at)
        if not dest.may_start(pool, queue.state):
            work.closed = True
        elif isinstance(queue, DeliveryQueue):
            _add_deliveries(db, work, dest, queue, states.get(dest.id, {}), mover)
        else:
            _add_retrievals(db, work, dest, states.get(dest.id, {}), mover)
    return found


def _add_deliveries(
    db: Connection,
    work: DueWork[Assignment],
    dest: Destination,
    queue: DeliveryQueue,
    states: Mapping[int, AssociationRow],
    mover: Mover | None,
) -> None:
    if not dest.recipients:
        return
    selection = work.selection = Selection(**queue.selection)
    selected = selection.host(dest.recipients)
    proxy = dest.proxies.get(mover.host_id or 0) if mover and mover.continental else None
    for id in dest.recipients if queue.offered else [selected]:
        if id not in states or not is_open(dest, host := dest.hosts[id], mover):
            continue
        if id == selected:
            via, not_before = SELECTED, selection.paused_until
            on_trial = bool(selection.failures) or states[id].down_since is not None
        else:  # one lane is enough for the files that it is offered, and leaves the others to the selected Host
            via, not_before, on_trial = id, 0.0, True
        reach = reach_of(fleet(db), mover, dest, host, states, time.time()) if mover else None
        files = deliveries.count_due(db, dest.id, via, reach) if reach or via != SELECTED else queue.due
        assignment = Assignment(dest, host, via, selection.turn, on_trial, reach, proxy)
        work.add(assignment, files, max(not_before, dest.opens_at()))
        work.blocked |= not files
    work.waits_end, work.first_priority = queue.waits_end, queue.first_priority
    work.later(queue.waits_end)


def _add_retrievals(
    db: Connection,
    work: DueWork[Assignment],
    dest: Destination,
    states: Mapping[int, AssociationRow],
    mover: Mover | None,
) -> None:
    stores_nothing = mover and (mover.continental or (mover.store_away and not retention.overflows(dest, db)))
    for host in () if stores_nothing else dest.origins.values():
        if (line := states.get(host.id)) and is_open(dest, host, mover):
            assignment = Assignment(dest, host, host.id, on_trial=bool(line.failures))
            work.add(assignment, files := len(retrievals.head(db, dest, host.id, ENOUGH)), line.retry_at)
            work.blocked |= not files
