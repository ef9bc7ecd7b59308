"""Taking back what a run owned, when it has ended or died."""

import time

import sqlalchemy as sa

from models.catalogue.tables import associations, destinations
from models.cluster import copies
from models.cluster.runs import NOBODY, all_runs, end_if_frozen, is_alive, lock_path
from models.cluster.tables import Run, copy_jobs, runs, slots
from models.db.ledger import reading, writing
from models.queue import attempts, crashes
from models.queue.attempts import Ending
from models.queue.moves import move, note_stale_temporaries, requeue
from models.queue.tables import transfers
from models.storage import store
from rules.statuses import Status


def take_back(run: Run, reason: str, *, crashed: bool = False) -> None:
    """Requeue a run's transfers and free its slots. From then on it can record nothing."""
    with writing() as db:
        destination = sa.select(destinations.c.id).where(destinations.c.id == run.destination_id)
        db.execute(destination.with_for_update(key_share=True))
        db.execute(runs.update().where(runs.c.id == run.id).values(dead=True))
        its = transfers.c.run_id == run.id
        note_stale_temporaries(db, its)
        attempts.record_unsuccessful(db, its, Ending.INTERRUPTED, reason)
        if crashed:
            crashes.put_off_culprits(db, run.id)
        count = crashes.ONE_MORE if crashed else 0
        requeue(db, its, Status.INTR, reason, crashes=count)
        move(db, its, Status.SCHE, reason, requeues=transfers.c.requeues + 1, crashes=count)
        db.execute(slots.delete().where(slots.c.run_id == run.id, slots.c.lease_id.is_(None)))
        db.execute(slots.update().where(slots.c.run_id == run.id).values(run_id=NOBODY, limits={}, line=""))
        cut_cycles = associations.update().where(associations.c.discovery_run_id == run.id)
        db.execute(cut_cycles.values(discovery_run_id=None, discovery_requested_at=time.time()))
        db.execute(copy_jobs.update().where(copy_jobs.c.run_id == run.id).values(run_id=None))
    _tidy(run)


def _tidy(run: Run) -> None:
    # The row goes last: while it stays, a crash here is finished by the next reclaim.
    here = run.store == store.identity() or store.is_untidy(run.id)  # its store may have been replaced meanwhile
    tidied = here and copies.tidy(run.id)
    with writing() as db:
        if db.execute(runs.delete().where(runs.c.id == run.id)).rowcount and not tidied:
            copies.discard(db, [(run.store, run.id)])
    lock_path(run.id).unlink(missing_ok=True)


def reclaim(destination_id: int | None = None) -> list[Run]:
    """Take back what dead runs owned, and return those runs."""
    with reading() as db:
        dead = [run for run in all_runs(db, destination_id) if not is_alive(run)]
    for run in dead:
        end_if_frozen(run)
    for run in dead:
        take_back(run, "its run died", crashed=True)
    return dead
