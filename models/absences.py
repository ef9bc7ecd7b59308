"""Stores that are away, as their Movers and the Hosts that reach them last showed, and the files that wait for them."""

import time
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlmodel import Field, SQLModel

from models.moves import leave_litter, owned, requeue
from models.tables import Id, RawText, history, transfers
from rules.errors import StoreAwayError, UnreadableCopyError
from rules.statuses import Status
from rules.units import HOUR, MINUTE

WAITS = "waits for its store: "  # how the error of such a transfer begins
FIRST_WAIT = 5.0  # seconds, doubled at each try


class MoverAbsence(SQLModel, table=True):
    """A Mover that can't see its store."""

    mover: str = Field(primary_key=True, foreign_key="mover.name", ondelete="CASCADE")
    cause: str = Field(sa_type=RawText)


class HostStore(SQLModel, table=True):
    """The store behind a Replication, Proxy or Backup Host."""

    host_id: int = Field(primary_key=True, foreign_key="host.id", ondelete="CASCADE", sa_type=Id)
    place: str | None = Field(default=None, sa_type=RawText)  # the server and path at which it was last seen
    cause: str | None = Field(default=None, sa_type=RawText)  # why it is away, while it is


of_movers, of_hosts = SQLModel.metadata.tables["moverabsence"], SQLModel.metadata.tables["hoststore"]

_WAITING = transfers.c.error.startswith(WAITS)


def of_host(db: Connection, host_id: int) -> HostStore:
    row = db.execute(sa.select(of_hosts).where(of_hosts.c.host_id == host_id)).first()
    return cast(HostStore, row) if row else HostStore(host_id=host_id)


def hosts_away(db: Connection) -> dict[int, str]:
    query = sa.select(*of_hosts.c["host_id", "cause"]).where(of_hosts.c.cause.is_not(None))
    return {id: cause for id, cause in db.execute(query)}


def wait(db: Connection, run_id: str, transfer_id: int, error: StoreAwayError) -> None:
    """Put a delivery back, at no cost to its attempts. It is tried ever more seldom, and when a store comes back."""
    its = (history.c.transfer_id == transfer_id) & history.c.note.startswith(WAITS)
    tries = db.execute(sa.select(sa.func.count()).where(its)).scalar_one()
    longest = 10 * MINUTE if isinstance(error, UnreadableCopyError) else HOUR  # nothing tells when a copy is mended
    until = time.time() + min(FIRST_WAIT * 2 ** min(tries, 20), longest)
    this, note = owned(run_id, transfer_id), f"{WAITS}{error}"
    leave_litter(db, this)
    requeue(db, this, Status.WAIT, note, error=note, waits_until=until)


def any_wait(db: Connection, destination_id: int) -> bool:
    its = (transfers.c.destination_id == destination_id) & transfers.c.status.in_([Status.WAIT, Status.EXEC])
    return bool(db.scalar(sa.select(sa.exists().where(its, _WAITING))))


def end_waits(db: Connection) -> None:
    waiting = transfers.c.waits_until.is_not(None) & _WAITING & (transfers.c.scheduled_at <= time.time())
    db.execute(transfers.update().where(waiting).values(waits_until=None))
