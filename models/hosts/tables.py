"""The tables of Hosts and servers."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

import models.catalogue.tables  # noqa: F401 - these refer to them
from models.db.columns import RawText, Table, new_id, refers


class HostKey(SQLModel, table=True):
    """The SSH key pinned for a server."""

    server: str = Field(primary_key=True)
    fingerprint: str


class ServerRow(SQLModel, table=True):
    """What is known of a server that limits requests."""

    __tablename__ = "server"

    name: str = Field(primary_key=True)
    interval: float = 0.0  # between requests
    next_at: float = 0.0  # the next free turn
    quiet_until: float = 0.0  # its Retry-After


class ProbeRow(Table, table=True):
    __tablename__ = "probe"
    __table_args__ = (sa.Index("by_host", "host_id", "at"), Table.__table_args__)

    id: int = new_id()
    host_id: int = refers("host")
    at: float
    connect: float | None  # seconds
    round_trip: float | None
    error: str | None = Field(sa_type=RawText)


class StaleTemporary(Table, table=True):
    """A temporary file that a broken attempt may have left on a Host."""

    __tablename__ = "litter"

    id: int = new_id()
    host_id: int = refers("host", index=True)
    path: str = Field(sa_type=RawText)
    left_at: float


host_keys = SQLModel.metadata.tables["hostkey"]
servers = SQLModel.metadata.tables["server"]
probes = SQLModel.metadata.tables["probe"]
stale_temporaries = SQLModel.metadata.tables["litter"]
