"""Runs as owners: who is alive."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.cluster.tables import Run, runs
from models.settings import settings
from rules.errors import InterruptError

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


def end_if_frozen(run: Run) -> None:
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
