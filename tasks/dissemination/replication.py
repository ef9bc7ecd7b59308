"""Sending this Mover's files to other stores, and removing copies that are no longer kept."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from operator import methodcaller

from models.catalogue.destinations import Host, load_host
from models.cluster import copies
from models.cluster.copies import CopyJob
from models.cluster.fleet import BACKUP, fleet
from models.cluster.runs import check_owner
from models.db.ledger import BATCH, reading, writing
from models.queue.retention import remove_empty_directories
from models.settings import settings
from models.storage import absences, store
from rules.errors import DamagedCopyError, FileError, HostError, InputError, InterruptError, StoreAwayError
from rules.units import HOUR, MINUTE
from tasks.engine.owner import Owner
from tasks.hosts.connections import connection_to
from tasks.hosts.stores import check_host
from transports.connection import Connection
from transports.upload import Outgoing, Sender

JOB = "replicate"
AT_A_TIME = 8  # copy jobs that a thread claims
MOST_THREADS = 8  # for a Host with no limit
RETRY = 10.0  # seconds
REMOVE_AGAIN = 10 * MINUTE  # for a copy that the store's disk won't let go of


class Replication:
    """Each Host gets up to its `max_connections` from this Mover."""

    def __init__(self, owner: Owner) -> None:
        self._owner, self._store = owner, store.identity()
        self._lock = threading.Lock()
        self.made = 0
        self.errors: dict[str, str] = {}  # the latest, by Host

    def run(self) -> None:
        working: dict[int, list[Future[None]]] = {}
        busy_at = time.monotonic()
        with ThreadPoolExecutor(64) as pool:
            while not self._owner.stop_reason and time.time() - self._owner.started_at < HOUR:
                for futures in working.values():
                    for future in [future for future in futures if future.done()]:
                        futures.remove(future)
                        future.result()
                with reading() as db:
                    hosts = [load_host(db, id) for id in copies.hosts_with_jobs(db, self._store)]
                for host in hosts:
                    most = MOST_THREADS if host.spec.max_connections < 0 else host.spec.max_connections
                    if len(futures := working.setdefault(host.id, [])) < most:
                        futures.append(pool.submit(self._serve, host))
                if any(working.values()):
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > settings().linger:
                    return
                time.sleep(0.1)

    def _serve(self, host: Host) -> None:
        with suppress(InterruptError), closing(connection_to(host, self._owner.check)) as connection:
            sender, found_at = Sender(connection, host.spec), time.monotonic()
            while time.monotonic() - found_at < 1 and time.time() - self._owner.started_at < HOUR:
                with writing() as db:
                    check_owner(db, self._owner.id)
                    jobs = copies.claim(db, self._store, host.id, self._owner.id, AT_A_TIME)
                if not jobs:
                    connection.rest()
                    time.sleep(0.1)
                elif self._run(host, connection, sender, jobs):
                    found_at = time.monotonic()
                else:
                    connection.close()
                    return

    def _run(self, host: Host, connection: Connection, sender: Sender, jobs: list[CopyJob]) -> bool:
        """False after a failure."""
        made: list[CopyJob] = []
        try:
            for store_id in {job.store for job in jobs}:
                check_host(connection, host, store_id)
            for job in jobs:
                path = host.spec.within(job.copy.key)
                file = Outgoing(path, host.spec.partial_name(path), job.copy.size, partial(store.read, job.copy))
                sender.stage(file)
                sender.publish(file, None)
                made.append(job)
        except (HostError, FileError, DamagedCopyError, StoreAwayError) as error:
            self.errors[host.name] = str(error)
            left = [each.id for each in jobs[len(made) :]]
            with writing() as db:
                if isinstance(error, DamagedCopyError):  # a Mover with a sound copy takes the copy job over
                    copies.lose(db, jobs[len(made)].file_id, self._store)
                    copies.put_off(db, left, 0, None)
                elif isinstance(error, HostError) or host.id in absences.hosts_away(db):
                    copies.put_off_host(db, host.id, left, RETRY, str(error))
                else:
                    copies.put_off(db, left, RETRY, str(error))
        if made:
            with writing() as db:
                copies.done(db, made)
            with self._lock:
                self.made += len(made)
        return len(made) == len(jobs)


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
