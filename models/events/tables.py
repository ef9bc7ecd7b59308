"""The tables of events."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

import models.catalogue.tables  # noqa: F401 - these refer to them
from models.db.columns import Id, RawText, Table, new_id, refers


class Alarm(SQLModel, table=True):
    """The state of one of a Destination's expectations."""

    destination_id: int = refers("destination", primary_key=True)
    expectation: str = Field(primary_key=True)
    judged_at: float  # when it was first seen, or its latest deadline since
    missed_since: float | None = None


class ProblemRow(SQLModel, table=True):
    """See models.events.problems."""

    __tablename__ = "problem"

    destination_id: int = refers("destination", primary_key=True)
    kind: str = Field(primary_key=True)
    subject: str = Field(primary_key=True)
    message: str = Field(sa_type=RawText)
    advice: str = Field(sa_type=RawText)
    since: float


class Outbox(Table, table=True):
    """An event that the Prefect server is not known to have saved."""

    id: int = new_id()
    event: dict[str, Any] = Field(sa_type=sa.JSON)
    sent_at: float | None = None


class Alert(Table, table=True):
    id: int = Field(primary_key=True, sa_type=Id)
    destination_id: int = Field(foreign_key="destination.id", ondelete="CASCADE", sa_type=Id, index=True)
    event: dict[str, Any] = Field(sa_type=sa.JSON)  # as in the outbox
    is_alarm: bool  # the others are dropped first
    tries: int = 0
    tried_at: float = 0.0
    error: str | None = None  # of the last try; never quotes the block or the receiver
    rejected: bool = False  # the receiver objected to its content, so it must not hold up the others


alerts = SQLModel.metadata.tables["alert"]
alarms = SQLModel.metadata.tables["alarm"]
problems = SQLModel.metadata.tables["problem"]
outbox = SQLModel.metadata.tables["outbox"]
