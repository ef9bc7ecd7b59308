"""The processes that own transfers, slots and new files, and which of them are alive."""

import fcntl
import time
from pathlib import Path
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.cluster.tables import Run, runs
from models.settings import settings
from rules.errors import InterruptError

TAKEN_OVER = "this process was silent for too long, and its work has been taken over"


def lock_path(run_id: str) -> Path:
    """An owner locks this file for life, so that its own machine can see its death without waiting."""
    return settings().directory("runs") / run_id


def is_alive(run: Run) -> bool:
    if run.dead or time.time() - run.heartbeat_at > settings().dead_after:
        return False
    try:
        with lock_path(run.id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):  # it holds its lock, or is on another machine
        return True
    return False


def all_runs(db: Connection) -> list[Run]:
    return cast(list[Run], db.execute(sa.select(runs).order_by(runs.c.started_at)).all())


_OWNER = sa.select(runs.c.dead).where(runs.c.id == sa.bindparam("id")).with_for_update(read=True)


def check_owner(db: Connection, run_id: str) -> None:
    """Raise if the owner was given up for dead. If not, it can't be until this transaction ends."""
    if db.scalar(_OWNER, {"id": run_id}) is not False:
        raise InterruptError(TAKEN_OVER)
