"""Sending this Mover's files to other stores, and removing copies that are no longer kept."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Self

from sqlalchemy import Connection

from deployments.names import FlowName
from models.catalogue.destinations import Destination, Host, load_host
from models.cluster import copies
from models.cluster.copies import CopyJob
from models.cluster.fleet import BACKUP, fleet
from models.cluster.runs import check_owner
from models.db.ledger import BATCH, reading, writing
from models.queue.deliveries import ENOUGH
from models.queue.retention import remove_empty_directories
from models.settings import settings
from models.storage import absences, store
from rules.errors import DamagedCopyError, FileError, HostError, InputError, StoreAwayError
from rules.limits import host_tag
from rules.units import MINUTE
from tasks.engine.commits import Batch
from tasks.engine.due_work import DueWork
from tasks.engine.lanes import Lane
from tasks.engine.owner import Owner
from tasks.engine.process import Engine
from tasks.engine.work import Work
from tasks.hosts.connections import connection_to
from tasks.hosts.stores import check_host
from transports.upload import Outgoing

MOST_LANES = 8  # for a Host with no limit
RETRY = 10.0  # seconds
REMOVE_AGAIN = 10 * MINUTE  # for a copy that the store's disk won't let go of


@dataclass(frozen=True)
class CopyAssignment:
    """Each Host gets up to its `max_connections` from this Mover."""

    via: int
    spec: str  # so that an edit makes it another assignment
    host: Host = field(compare=False)
    on_trial: bool = False

    @property
    def line(self) -> str:
        return f"copies-{host_tag(self.host.name)}"

    @property
    def limits(self) -> dict[str, int]:
        most = self.host.spec.max_connections
        return {f"{self.line}:{settings().mover_name}": MOST_LANES if most < 0 else most}


CopyLane = Lane[CopyAssignment, CopyJob]


class Replication(Work[CopyAssignment, CopyJob]):
    """Its lanes `tell` a `CopyJob` that is done, or a function of the connection."""

    flow, verb = FlowName.REPLICATE, "Copied"

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, 0, f"{self.flow}/{settings().group}", {})
        self._errors: dict[str, str] = {}  # the latest, by Host
        self._checked_at: dict[str, float] = {}  # when each store was last seen to be there

    @classmethod
    def keys(cls, dests: Iterable[Destination]) -> list[int]:
        return [0]

    @classmethod
    def start(cls, engine: Engine, key: int) -> Self:
        return cls(engine)

    @classmethod
    def look(cls, engine: Engine, keys: Sequence[int]) -> dict[int, DueWork[CopyAssignment]]:
        work = DueWork[CopyAssignment]()
        with reading() as db:
            work.blocked = bool(fleet(db).groups)  # copy jobs belong to no Destination, so nothing wakes this
            if work.blocked and not fleet(db).me.store_away:
                for id, count in copies.waiting_jobs(db, store.identity(), ENOUGH).items():
                    host = load_host(db, id)
                    work.due[CopyAssignment(id, str(host.spec.written()), host)] = count
        return {0: work}

    def problems(self) -> list[str]:
        return [f"{host}: {error}" for host, error in self._errors.items()]

    def finish(self) -> None:
        self.ask(partial(copies.unclaim, run_id=self.owner.id, since=0))

    def log_in(self, lane: CopyLane) -> None:
        lane.connection.transport()

    def host_failed(self, lane: CopyLane, error: HostError) -> None:
        self._errors[lane.host.name] = str(error)
        self.ask(partial(copies.put_off_host, host_id=lane.host.id, mine=[], seconds=RETRY, error=str(error)))

    def put_back(self, items: Sequence[CopyJob], *, begun: bool = False) -> None:
        self.tell(partial(copies.put_off, ids=[each.id for each in items], seconds=0, error=None), urgent=True)

    def move(self, lane: CopyLane, item: CopyJob) -> None:
        host = lane.host
        path = host.spec.within(item.copy.key)
        file = Outgoing(path, host.spec.partial_name(path), item.copy.size, partial(store.read, item.copy))
        try:
            if time.monotonic() - self._checked_at.get(item.store, 0) > 1:
                check_host(lane.connection, host, item.store)
                self._checked_at[item.store] = time.monotonic()
            lane.sender.stage(file)
            lane.sender.publish(file, None)
        except (HostError, FileError, DamagedCopyError, StoreAwayError) as error:
            lane.drop_connection(error)
            lane.window.close()
            self._errors[host.name] = str(error)
            self.ask(partial(_put_off, job=item, error=error))
        else:
            self._errors.pop(host.name, None)
            self.tell(item)

    @classmethod
    def commit(cls, owner: Owner, batch: Batch) -> None:
        made = [write for write in batch.writes if isinstance(write.what, CopyJob)]
        with writing() as db:
            check_owner(db, owner.id)
            if batch.unsure_since:
                copies.unclaim(db, owner.id, batch.unsure_since)
            if made:
                copies.done(db, [write.what for write in made])
            for write in batch.writes:
                if callable(write.what):
                    write.what(db)
            for window, (_, demand) in batch.demands.items():
                batch.claimed[window] = copies.claim(db, store.identity(), window.assignment.via, owner.id, demand.most)
        for write in made:
            write.work.tally.add(write.what.copy.size)


def _put_off(db: Connection, job: CopyJob, error: Exception) -> None:
    if isinstance(error, DamagedCopyError):  # a Mover with a sound copy takes the job over
        copies.lose(db, job.file_id, store.identity())
        copies.put_off(db, [job.id], 0, None)
    elif isinstance(error, HostError) or job.host_id in absences.hosts_away(db):
        copies.put_off_host(db, job.host_id, [job.id], RETRY, str(error))
    else:
        copies.put_off(db, [job.id], RETRY, str(error))


def discard_here() -> None:
    """Remove from this store the copies that were purged and are still there, and what dead runs left untidied."""
    while True:
        with reading() as db:
            due = copies.to_discard(db, store.identity(), BATCH)
            if not due or store.absence():
                return
            runs = {each.key.partition("/")[0] for each in due}
            named = {key for run_id in runs for key in copies.named(db, run_id)}
        unnamed = {each.key for each in due} - runs - named
        left = unnamed - store.remove_all(unnamed)
        left |= {each.key for each in due if each.key in runs and not copies.tidy(each.key)}
        remove_empty_directories(runs)
        with writing() as db:
            copies.discarded(db, [each.id for each in due if each.key not in left])
            copies.put_off_discards(db, [each.id for each in due if each.key in left], REMOVE_AGAIN)


def discard_backups() -> None:
    """The same on Backup Hosts, which have no Mover to do it."""
    with reading() as db:
        stores = [each for each in copies.stores_with_discards(db) if each.startswith(BACKUP)]
    for store_id in stores:
        with suppress(HostError, FileError, InputError, StoreAwayError):  # the next housekeeping tries again
            _discard_on(store_id)


def _discard_on(store_id: str) -> None:
    with reading() as db:
        host = load_host(db, fleet().way_to(store_id) or 0)
    with closing(connection_to(host)) as connection:
        while True:
            with reading() as db:
                due = copies.to_discard(db, store_id, BATCH)
                named = {key for run in {each.key.partition("/")[0] for each in due} for key in copies.named(db, run)}
            if not due:
                return
            check_host(connection, host, store_id)  # before and after: removing from an empty mount point succeeds too
            for path in (host.spec.within(each.key) for each in due if each.key not in named):
                for name in filter(None, [path, host.spec.partial_name(path)]):
                    connection.attempt(methodcaller("remove", name))
            check_host(connection, host, store_id)
            with writing() as db:
                copies.discarded(db, [each.id for each in due])
