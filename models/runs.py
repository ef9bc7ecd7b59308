"""Runs as owners: who is alive, and taking back what the dead owned."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models import attempts, copies, crashes, store
from models.attempts import Ending
from models.ledger import reading, writing
from models.moves import leave_litter, move, requeue
from models.settings import settings
from models.tables import Run, associations, destinations, errands, runs, slots, transfers
from rules.errors import InterruptError
from rules.statuses import Status

TAKEN_OVER = "this run was silent for too long, and its work has been taken over"
NOBODY = ""  # as a slot's run: the slot is free, and its lease is still to be released


def lock_path(run_id: str) -> Path:
    """A run locks this file for life, so that its own machine can see its death without waiting. It holds its pid."""
    return settings().directory("runs") / run_id


def is_alive(run: Run) -> bool:
    if run.dead or time.time() - run.heartbeat_at > settings().dead_after:
        return False
    return _holds_its_lock(run) is not False


def _holds_its_lock(run: Run) -> bool | None:
    """None if it is on another machine."""
    try:
        with lock_path(run.id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return None
    return False


def _end_if_frozen(run: Run) -> None:
    """A silent flow run of this Mover's may hold SQLite's lock, and on waking would open files that it has lost."""
    if run.flow_run_id and run.mover == settings().mover_name and not run.dead and _holds_its_lock(run):
        with suppress(OSError, ValueError):
            if (pid := int(lock_path(run.id).read_text())) != os.getpid():
                os.kill(pid, signal.SIGKILL)


def all_runs(db: Connection, destination_id: int | None = None) -> list[Run]:
    query = sa.select(runs).order_by(runs.c.started_at)
    if destination_id is not None:
        query = query.where(runs.c.destination_id == destination_id)
    return cast(list[Run], db.execute(query).all())


def working_runs(db: Connection, destination_id: int, job: str) -> list[Run]:
    """The runs that will see new work of that kind, oldest first."""
    return [run for run in all_runs(db, destination_id) if run.job == job and not run.closing and is_alive(run)]


_OWNER = sa.select(runs.c.dead).where(runs.c.id == sa.bindparam("id")).with_for_update(read=True)


def check_owner(db: Connection, run_id: str) -> None:
    """Raise if the run was given up for dead. If not, it can't be until this transaction ends."""
    if db.scalar(_OWNER, {"id": run_id}) is not False:
        raise InterruptError(TAKEN_OVER)


def take_back(run: Run, reason: str, *, crashed: bool = False) -> None:
    """Requeue a run's transfers and free its slots. From then on it can record nothing."""
    with writing() as db:
        destination = sa.select(destinations.c.id).where(destinations.c.id == run.destination_id)
        db.execute(destination.with_for_update(key_share=True))
        db.execute(runs.update().where(runs.c.id == run.id).values(dead=True))
        its = transfers.c.run_id == run.id
        leave_litter(db, its)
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
        db.execute(errands.update().where(errands.c.run_id == run.id).values(run_id=None))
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
        _end_if_frozen(run)
    for run in dead:
        take_back(run, "its run died", crashed=True)
    return dead
