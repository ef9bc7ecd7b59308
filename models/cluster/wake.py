"""Waking the engines: the one way in which work is started.

A transaction that gives a Destination work also stamps its row, so a wake-up is never lost or early. Engines read
the stamps several times a second. Those on this machine are also signalled, and read them at once.
"""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import destinations
from models.db.ledger import after_commit
from models.db.portable import among
from models.settings import settings

_STAMPS = sa.select(*destinations.c["id", "revision", "woken_at"]).where(
    destinations.c.woken_at >= sa.bindparam("since")
)


def wake(db: Connection, destination_ids: Collection[int]) -> None:
    """The caller holds the Destinations' locks, if there are several."""
    if destination_ids:
        db.execute(destinations.update().where(among(destinations.c.id, destination_ids)), {"woken_at": time.time()})
        after_commit(db, signal_engines)


def stamps(db: Connection, since: float) -> dict[int, tuple[int, float]]:
    """The revision and the last wake-up of each Destination that has been woken since then."""
    return {id: (revision, at) for id, revision, at in db.execute(_STAMPS, {"since": since})}


def signal_engines() -> None:
    with suppress(OSError):
        for entry in os.scandir(settings().home / "wake"):
            with suppress(OSError):  # its engine is gone, or has yet to read earlier signals
                descriptor = os.open(entry.path, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    os.write(descriptor, b".")
                finally:
                    os.close(descriptor)


def pipe_path(run_id: str) -> Path:
    """The named pipe on which an engine is signalled."""
    return settings().directory("wake") / run_id
