"""The tables of the catalogue."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from models.db.columns import RawText, Table, new_id, refers
from rules.statuses import State


class HostRow(Table, table=True):
    __tablename__ = "host"

    id: int = new_id()
    name: str = Field(unique=True)
    spec: dict[str, Any] = Field(sa_type=sa.JSON)
    switched_off: bool = False  # by an operator: a catalogue that doesn't mention `enabled` leaves it so


class DestinationRow(Table, table=True):
    __tablename__ = "destination"

    id: int = new_id()
    name: str = Field(unique=True)
    spec: dict[str, Any] = Field(sa_type=sa.JSON)  # without its Hosts, which are associations
    revision: int = 0  # rises when it or one of its Hosts is edited: runs then load it again
    state: str = State.ACTIVE
    state_reason: str | None = Field(default=None, sa_type=RawText)
    interrupted_at: float = 0.0  # the last `stop --now`
    selection: dict[str, Any] = Field(default_factory=dict, sa_type=sa.JSON)  # see rules.failover
    stored: int = Field(default=0, sa_type=sa.BigInteger)  # bytes of the files that its transfers keep
    full_since: float | None = None  # while the store has no room for it
    full_told_at: float = 0.0
    failures_told_at: float = 0.0
    overwrite_told_at: float = 0.0
    last_transfer_at: float | None = None
    woken_at: float = 0.0  # see models.cluster.wake


class AssociationRow(SQLModel, table=True):
    """One Destination's use of one Host."""

    __tablename__ = "association"

    destination_id: int = refers("destination", primary_key=True)
    host_id: int = refers("host", primary_key=True, index=True)
    priority: int
    error: str | None = Field(default=None, sa_type=RawText)  # the last failure, until a success
    failures: int = 0  # in a row
    retry_at: float = 0.0
    down_since: float | None = None  # from `host.failed` until `host.recovered`
    last_success_at: float = 0.0
    discovery_requested_at: float | None = None
    discovery_run_id: str | None = None  # the run whose cycle is under way
    discovery_started_at: float = 0.0
    listed_at: float = 0.0  # when the last whole listing began
    discovery_stopped_at: float = 0.0  # a cycle that began before this is to stop
    discovery_report: dict[str, Any] | None = Field(default=None, sa_type=sa.JSON)


class GroupRow(SQLModel, table=True):
    __tablename__ = "group"

    name: str = Field(primary_key=True)
    spec: dict[str, Any] = Field(sa_type=sa.JSON)
    layout: dict[str, Any] = Field(sa_type=sa.JSON)  # see models.cluster.fleet


class ChangeRow(Table, table=True):
    """An entry of a Destination's change log."""

    __tablename__ = "change"

    id: int = new_id()
    destination_id: int = refers("destination", index=True)
    at: float
    actor: str
    kind: str  # see rules.catalogue.log.ChangeKind
    host: dict[str, Any] | None = Field(sa_type=sa.JSON)  # who the Host was then, which outlives it
    before: dict[str, Any] = Field(sa_type=sa.JSON)
    after: dict[str, Any] = Field(sa_type=sa.JSON)


class SyncedRow(SQLModel, table=True):
    """An object that we made in Prefect, and what we last wrote to it."""

    __tablename__ = "synced"

    key: str = Field(primary_key=True)
    prefect_id: str
    body: dict[str, Any] = Field(sa_type=sa.JSON)


hosts = SQLModel.metadata.tables["host"]
destinations = SQLModel.metadata.tables["destination"]
associations = SQLModel.metadata.tables["association"]
groups = SQLModel.metadata.tables["group"]
change_log = SQLModel.metadata.tables["change"]
synced = SQLModel.metadata.tables["synced"]
