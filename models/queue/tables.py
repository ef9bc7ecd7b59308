"""The tables of files and their transfers."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

import models.catalogue.tables  # noqa: F401 - these refer to them
from models.db.columns import Bytewise, RawText, Table, new_id, only_where, refers
from rules.statuses import Status


class DataFile(Table, table=True):
    """One version of a file. Every Destination that sends it shares the stored copy."""

    id: int = new_id()
    original: str = Field(sa_type=RawText)  # the submitted path, or the path on the Acquisition Host
    source_id: int | None = refers("host", "SET NULL", default=None)
    size: int | None = Field(default=None, sa_type=sa.BigInteger)
    modified_at: float | None = None
    arrived_at: float | None = None  # None until it is stored
    checksum: str | None = None  # SHA-256
    seal: str | None = None  # see models.storage.store.Copy
    copy_key: str | None = Field(default=None, sa_type=Bytewise, index=True)  # its place in the store; None when purged
    store: str | None = None  # the one that has its first copy
    labels: dict[str, str] = Field(default_factory=dict, sa_type=sa.JSON)  # its metadata
    handling: dict[str, Any] | None = Field(default=None, sa_type=sa.JSON)  # see rules.verdicts.Handling


# A partial index serves only a query that repeats its condition to the letter.
DELIVERABLE = "status IN ('WAIT', 'RETR', 'INTR') AND waits_until IS NULL"
RETRIEVABLE = "status = 'SCHE' AND waits_until IS NULL"
DELIVERING = "status = 'EXEC'"
LATEST = "latest"
UNTOLD = "untold"
WAITS_FOR = "waits_for IS NOT NULL"
SUSPECT = "crashes > 1"
PENDING_PRODUCT = "product != '' AND finished_at IS NULL"
RESTING_IN_ERROR = "status = 'HOLD' AND error IS NOT NULL"
PROOF = "outcome = 'delivered'"
EXPIRING = "expires_at IS NOT NULL AND purge_at IS NULL AND finished_at IS NULL"
SELECTED = 0  # as `via`: whichever Host is selected

_QUEUE_ORDER = ("destination_id", "via", "priority", "scheduled_at", "id")


class Transfer(Table, table=True):
    __table_args__ = (
        sa.Index("deliverable", *_QUEUE_ORDER, **only_where(DELIVERABLE)),
        sa.Index("retrievable", *_QUEUE_ORDER, **only_where(RETRIEVABLE)),
        sa.Index("waiting", "destination_id", "waits_until", **only_where("waits_until IS NOT NULL")),
        sa.Index("expiring", "expires_at", **only_where(EXPIRING)),
        sa.Index("purgeable", "destination_id", "purge_at", **only_where("purge_at IS NOT NULL")),
        sa.Index("to_tell", "destination_id", **only_where(UNTOLD)),
        sa.Index("owned", "run_id", **only_where("run_id IS NOT NULL")),
        sa.Index("by_status", "destination_id", "status", "finished_at"),
        sa.Index("by_directory", "destination_id", "directory", "status", "first_seen_at", "id"),
        sa.Index("following", "destination_id", **only_where(WAITS_FOR)),
        sa.Index("suspects", "destination_id", **only_where(SUSPECT)),
        sa.Index("pending_products", "destination_id", "target", **only_where(PENDING_PRODUCT)),
        sa.Index("resting_in_error", "destination_id", **only_where(RESTING_IN_ERROR)),
        # One version of a file counts. No other is sent, so an older one never replaces a newer.
        sa.Index("one_latest", "destination_id", "target", "product", unique=True, **only_where(LATEST)),
        # Two transfers of one target, or to one remote path, never run at once.
        sa.Index("one_sender", "destination_id", "target", unique=True, **only_where(DELIVERING)),
        sa.Index("one_writer", "place", unique=True, **only_where(DELIVERING)),
        # A running transfer always has an owner to reclaim it from, and no other has one.
        sa.CheckConstraint("(status IN ('FETC', 'EXEC')) = (run_id IS NOT NULL)", name="running_is_owned"),
        Table.__table_args__,
    )

    id: int = new_id()
    destination_id: int = refers("destination")
    file_id: int = refers("datafile", "RESTRICT", index=True)
    target: str = Field(sa_type=RawText)
    directory: str = Field(default="", sa_type=RawText)  # of its target
    product: str = Field(default="", sa_type=RawText)  # see rules.ordering.Version
    seen_at: float = 0.0  # the same
    first_seen_at: float = 0.0  # of the earliest undelivered version that it stands for
    mark: bool = False  # see models.queue.marks
    status: str = Status.INIT
    priority: int
    queued_at: float
    scheduled_at: float
    first_scheduled_at: float = 0.0
    waits_for: int | None = Field(default=None, sa_type=sa.BigInteger)  # a transfer that must go first
    # Its scheduled time or the end of a retry wait, and None once that has passed. Files that wait
    # are thus outside the queue's index, and any number of them costs a claim nothing.
    waits_until: float | None = None
    expires_at: float | None = None  # the end of its lifetime, if it was given one
    purge_at: float | None = None  # when it lets go of its file; None while that awaits delivery
    keeps_file: bool = False  # whether it counts towards its Destination's `stored`
    warned: bool = False  # an event has said that it is about to expire, or that it can't be retrieved
    untold: bool = False  # it has failed, and the event for that is still to be given
    standby: bool = False
    asap: bool = False
    latest: bool = False  # of the versions of its target and product that have arrived
    forced: bool = False  # it may replace a newer product at the recipient
    via: int = Field(default=SELECTED, sa_type=sa.BigInteger)  # the Host that must handle it next
    requeues: int = 0
    starts: int = 0
    put_offs: int = 0
    crashes: int = 0  # in a row, with it in flight; see models.queue.crashes
    cut_at: float | None = None  # when a connection last broke under it
    run_id: str | None = None
    host_id: int | None = refers("host", "SET NULL", default=None)  # of the latest attempt
    mover: str | None = None
    place: str | None = Field(default=None, sa_type=RawText)  # the server and path of the latest attempt
    temporary: str | None = Field(default=None, sa_type=RawText)
    started_at: float | None = None
    finished_at: float | None = None
    delivered: str | None = Field(default=None, sa_type=RawText)  # only when it differs from the target
    error: str | None = Field(default=None, sa_type=RawText)


class History(Table, table=True):
    id: int = new_id()
    transfer_id: int = refers("transfer", index=True)
    at: float
    status: str
    note: str = Field(sa_type=RawText)


class Attempt(Table, table=True):
    """See models.queue.attempts."""

    __table_args__ = (sa.Index("delivered_to", "place", "id", **only_where(PROOF)), Table.__table_args__)

    id: int = new_id()
    transfer_id: int = refers("transfer", index=True)
    retrieval: bool  # or else a delivery
    host_id: int | None = Field(sa_type=sa.BigInteger)  # this and its name outlive the Host
    host: str | None
    mover: str | None
    place: str | None = Field(sa_type=RawText)  # as a transfer's
    path: str | None = Field(sa_type=RawText)  # on the Host
    bytes: int | None = Field(sa_type=sa.BigInteger)  # as sent, after any compression; None if a crash lost the count
    started_at: float | None
    finished_at: float
    outcome: str  # see models.queue.attempts.Ending
    verified: str | None  # what the Host confirmed
    error: str | None = Field(sa_type=RawText)


class RecordRow(SQLModel, table=True):
    """What discovery remembers of one remote file."""

    __tablename__ = "record"

    destination_id: int = refers("destination", primary_key=True)
    host_id: int = refers("host", primary_key=True)
    key: str = Field(primary_key=True, sa_type=RawText)  # its path, unless a `unique...` option says otherwise
    size: int | None = Field(sa_type=sa.BigInteger)
    time: float | None
    precision: float
    exact_size: bool
    etag: str | None
    stage: str  # see rules.verdicts.Stage
    looked_at: float  # this and the next five: see rules.verdicts.Known
    noticed_at: float = 0.0
    taken_time: float | None = None
    held_at: float | None = None
    misses: int = 0
    etag_changes: int = 0
    transfer_id: int | None = Field(default=None, sa_type=sa.BigInteger, index=True)
    missing_since: float | None = None


files = SQLModel.metadata.tables["datafile"]
transfers = SQLModel.metadata.tables["transfer"]
history = SQLModel.metadata.tables["history"]
attempts = SQLModel.metadata.tables["attempt"]
records = SQLModel.metadata.tables["record"]
