"""How each Host is doing for a Destination, with one event when an outage starts and one when it ends."""

import time
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, lines, update_line
from models.catalogue.tables import AssociationRow, associations
from models.events.outgoing import give
from rules.events import Event


def note_failure(
    db: Connection, dest: Destination, line: AssociationRow, error: str, *, down: bool, consequence: str = ""
) -> None:
    """Record a failure. `down` says that the Host's retries are used up."""
    host, now = dest.hosts[line.host_id], time.time()
    if down and line.down_since is None:
        give(db, Event.HOST_FAILED, dest.name, f"{host.name} failed: {error}{consequence}", host=host.name)
    update_line(
        db,
        dest.id,
        host.id,
        error=error,
        failures=line.failures + 1,
        retry_at=now + (dest.spec if down else host.spec).retry_frequency,
        down_since=line.down_since or (now if down else None),
    )


def note_failure_with_retries(db: Connection, dest: Destination, line: AssociationRow, error: str) -> None:
    """Record a failure of a Host that has no other to fail over to. Those within its pause count as one."""
    if line.retry_at <= time.time():
        note_failure(db, dest, line, error, down=line.failures + 1 >= dest.hosts[line.host_id].spec.retry_count)


def note_success(db: Connection, dest: Destination, host_id: int) -> None:
    """The Host works. Nothing is noted if it is no longer the Destination's."""
    if (line := lines(db, dest.id).get(host_id)) is None:
        return
    host, now = dest.hosts[host_id], time.time()
    if line.down_since is not None:
        give(db, Event.HOST_RECOVERED, dest.name, f"{host.name} works again", host=host.name)
    if line.failures or now - line.last_success_at > 0.5:
        update_line(db, dest.id, host.id, error=None, failures=0, retry_at=0, down_since=None, last_success_at=now)


_WORKED = (
    associations.update()
    .where(
        associations.c.destination_id == sa.bindparam("destination"),
        associations.c.host_id == sa.bindparam("host"),
        associations.c.down_since.is_(None),
    )
    .values(error=None, failures=0, retry_at=0)
)


def note_routine_successes(db: Connection, worked: Sequence[tuple[int, int]]) -> None:
    """`note_success` for many (Destination, Host) that are in no outage."""
    if rows := [{"destination": dest, "host": host, "last_success_at": time.time()} for dest, host in worked]:
        db.execute(_WORKED, rows)
