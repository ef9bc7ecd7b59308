"""Stores that are away, as their Movers and the Hosts that reach them last showed."""

from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlmodel import Field, SQLModel

from models.db.columns import Id, RawText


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


def of_host(db: Connection, host_id: int) -> HostStore:
    row = db.execute(sa.select(of_hosts).where(of_hosts.c.host_id == host_id)).first()
    return cast(HostStore, row) if row else HostStore(host_id=host_id)


def hosts_away(db: Connection) -> dict[int, str]:
    query = sa.select(*of_hosts.c["host_id", "cause"]).where(of_hosts.c.cause.is_not(None))
    return {id: cause for id, cause in db.execute(query)}
