"""Taking back what a process owned, when it has ended or died or no longer needs it."""

import time

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import lock_destinations
from models.catalogue.tables import associations
from models.cluster import copies, slots
from models.cluster.runs import all_runs, is_alive, lock_path
from models.cluster.tables import Run, copy_jobs, runs
from models.cluster.wake import pipe_path, wake
from models.db.ledger import reading, writing
from models.queue import attempts, completions, crashes, journal
from models.queue.attempts import Ending
from models.queue.moves import Where, move, note_stale_temporaries, requeue
from models.queue.tables import transfers
from models.storage import store
from rules.statuses import Status


def take_back(run: Run, reason: str, *, crashed: bool = False) -> None:
    """Requeue an owner's transfers and free its slots. From then on it can record nothing."""
    its, its_cycles = transfers.c.run_id == run.id, associations.c.discovery_run_id == run.id
    with writing() as db:  # alone, so that what it owns can't change while those Destinations are being locked
        db.execute(runs.update().where(runs.c.id == run.id).values(dead=True))
    with writing() as db:
        of_files, of_cycles = sa.select(transfers.c.destination_id), sa.select(associations.c.destination_id)
        concerned = lock_destinations(db, db.scalars(of_files.where(its).union(of_cycles.where(its_cycles))).all())
        if concerned:
            running = {(id, at) for id, at in db.execute(sa.select(*transfers.c["id", "started_at"]).where(its))}
            completions.record(db, run.id, [e for e in journal.read(run.id) if (e.id, e.started_at) in running])
            interrupt(db, its, reason, crashed_owner=run.id if crashed else None)
            asked_again = {"discovery_run_id": None, "discovery_requested_at": time.time()}
            db.execute(associations.update().where(its_cycles), asked_again)
            wake(db, concerned.keys())
        slots.give_up(db, run.id)
        db.execute(copy_jobs.update().where(copy_jobs.c.run_id == run.id).values(run_id=None))
    _tidy(run)


def interrupt(db: Connection, where: Where, reason: str, *, crashed_owner: str | None = None) -> None:
    """Put back running transfers that may have been begun. If their owner has crashed, that counts against them."""
    attempts.record_unsuccessful(db, where, Ending.INTERRUPTED, reason)
    note_stale_temporaries(db, where)
    count = crashes.blame(db, crashed_owner) if crashed_owner else 0
    requeue(db, where, Status.INTR, reason, crashes=count)
    move(db, where, Status.SCHE, reason, requeues=transfers.c.requeues + 1, crashes=count)


def unclaim(db: Connection, where: Where) -> None:
    """Put back running transfers that no lane has begun."""
    requeue(db, where, Status.WAIT, "not started", crashes=transfers.c.crashes)
    move(db, where, Status.SCHE, "not started", crashes=transfers.c.crashes)


def _tidy(run: Run) -> None:
    # The row goes last: while it stays, a crash here is finished by the next reclaim.
    here = run.store == store.identity() or store.is_untidy(run.id)  # its store may have been replaced meanwhile
    tidied = here and copies.tidy(run.id)
    with writing() as db:
        if db.execute(runs.delete().where(runs.c.id == run.id)).rowcount and not tidied:
            copies.discard(db, [(run.store, run.id)])
    journal.remove(run.id)
    pipe_path(run.id).unlink(missing_ok=True)
    lock_path(run.id).unlink(missing_ok=True)


def reclaim() -> list[Run]:
    """Take back what dead processes owned, and return those."""
    with reading() as db:
        dead = [run for run in all_runs(db) if not is_alive(run)]
    for run in dead:
        take_back(run, "its process died", crashed=True)
    return dead
