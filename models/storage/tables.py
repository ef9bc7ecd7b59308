"""The tables of stores that are away."""

from sqlmodel import Field, SQLModel

import models.cluster.tables  # noqa: F401 - these refer to them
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


mover_absences, host_stores = SQLModel.metadata.tables["moverabsence"], SQLModel.metadata.tables["hoststore"]
