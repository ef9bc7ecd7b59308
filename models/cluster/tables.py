"""The tables of Movers, their runs and their copies."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

import models.queue.tables  # noqa: F401 - these refer to them
from models.db.columns import RawText, Table, new_id, refers


class MoverRow(SQLModel, table=True):
    __tablename__ = "mover"

    name: str = Field(primary_key=True)
    group: str
    store: str
    heartbeat_at: float


class Run(SQLModel, table=True):
    """A process that may own transfers, slots and new files in the store."""

    id: str = Field(primary_key=True)
    job: str
    mover: str
    store: str
    started_at: float
    heartbeat_at: float
    dead: bool = False  # what it owned was taken back, and it may record nothing more


class Pause(SQLModel, table=True):
    """See models.cluster.pauses."""

    key: str = Field(primary_key=True)


class SlotRow(Table, table=True):
    """A lane's slot, or its place in the wait for one. See rules.limits.SlotRequest."""

    __tablename__ = "slot"

    id: int = new_id()
    run_id: str = Field(index=True)
    line: str
    limits: dict[str, int] = Field(sa_type=sa.JSON)
    granted_at: float | None = None
    lease_id: str | None = None  # in Prefect; whoever clears it releases it


class Replica(SQLModel, table=True):
    """A further copy of a file, under the same key."""

    file_id: int = refers("datafile", primary_key=True)
    store: str = Field(primary_key=True)


class CopyJobRow(Table, table=True):
    """A further copy that is still to be made."""

    __tablename__ = "errand"
    __table_args__ = (sa.Index("one_errand", "file_id", "store", unique=True), Table.__table_args__)

    id: int = new_id()
    file_id: int = refers("datafile")
    store: str
    host_id: int = refers("host", index=True)
    not_before: float
    run_id: str | None = None
    error: str | None = Field(default=None, sa_type=RawText)


class Discard(Table, table=True):
    """A copy to remove from a store that the purging process could not reach."""

    id: int = new_id()
    store: str = Field(index=True)
    key: str
    not_before: float


class MonitorRow(SQLModel, table=True):
    """Its one row names the active monitor. Each machine runs one, and the others stand by."""

    __tablename__ = "monitor"

    id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    name: str  # that of the Mover beside it
    heartbeat_at: float


monitors = SQLModel.metadata.tables["monitor"]
movers = SQLModel.metadata.tables["mover"]
runs = SQLModel.metadata.tables["run"]
pauses = SQLModel.metadata.tables["pause"]
slots = SQLModel.metadata.tables["slot"]
replicas = SQLModel.metadata.tables["replica"]
copy_jobs = SQLModel.metadata.tables["errand"]
discards = SQLModel.metadata.tables["discard"]
