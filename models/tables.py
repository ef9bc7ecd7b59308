"""The ledger's tables. Times are seconds since the epoch.

Queries use the tables at the end of this module; the classes declare them, and type their rows.
"""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

import models.accounts  # noqa: F401 - the console's tables are in the same schema
from rules.statuses import State, Status

# SQLite numbers rows by itself only for the type INTEGER, which has 64 bits there.
Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Sorted by its bytes, whatever the database's locale.
Bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


class RawText(sa.TypeDecorator[str]):
    """Text that may hold a file name which isn't UTF-8.

    Databases refuse Python's surrogate escapes, so they are stored as private-use characters.
    """

    impl = sa.Text
    cache_ok = True
    _TO_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)} | {0: 0x10FE00}
    _FROM_STORED = {stored: raw for raw, stored in _TO_STORED.items()}  # noqa: RUF012

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value if value is None or value.isprintable() else value.translate(self._TO_STORED)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value if value is None or value.isascii() else value.translate(self._FROM_STORED)


def _key() -> Any:
    return Field(primary_key=True, sa_type=Id)


def _refers(table: str, ondelete: str = "CASCADE", **options: Any) -> Any:
    return Field(foreign_key=f"{table}.id", ondelete=ondelete, sa_type=Id, **options)  # type: ignore[call-overload]


def _only_where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


class Table(SQLModel):
    # An id is never used twice, so one that a late process remembers can't name another row.
    __table_args__: Any = {"sqlite_autoincrement": True}


class Host(Table, table=True):
    id: int = _key()
    name: str = Field(unique=True)
    spec: dict[str, Any] = Field(sa_type=sa.JSON)
    switched_off: bool = False  # by an operator: a catalogue that doesn't mention `enabled` leaves it so


class Change(Table, table=True):
    """An entry of a Destination's change log."""

    id: int = _key()
    destination_id: int = _refers("destination", index=True)
    at: float
    actor: str
    kind: str  # see rules.catalogue.log.Kind
    host: dict[str, Any] | None = Field(sa_type=sa.JSON)  # who the Host was then, which outlives it
    before: dict[str, Any] = Field(sa_type=sa.JSON)
    after: dict[str, Any] = Field(sa_type=sa.JSON)


class Alarm(SQLModel, table=True):
    """The state of one of a Destination's expectations."""

    destination_id: int = _refers("destination", primary_key=True)
    expectation: str = Field(primary_key=True)
    judged_at: float  # when it was first seen, or its latest deadline since
    missed_since: float | None = None


class Problem(SQLModel, table=True):
    """See models.problems."""

    destination_id: int = _refers("destination", primary_key=True)
    kind: str = Field(primary_key=True)
    subject: str = Field(primary_key=True)
    message: str = Field(sa_type=RawText)
    advice: str = Field(sa_type=RawText)
    since: float


class HostKey(SQLModel, table=True):
    """The SSH key pinned for a server."""

    server: str = Field(primary_key=True)
    fingerprint: str


class Server(SQLModel, table=True):
    """What is known of a server that limits requests."""

    name: str = Field(primary_key=True)
    interval: float = 0.0  # between requests
    next_at: float = 0.0  # the next free turn
    quiet_until: float = 0.0  # its Retry-After


class Probe(Table, table=True):
    __table_args__ = (sa.Index("by_host", "host_id", "at"), Table.__table_args__)

    id: int = _key()
    host_id: int = _refers("host")
    at: float
    connect: float | None  # seconds
    round_trip: float | None
    error: str | None = Field(sa_type=RawText)


class Destination(Table, table=True):
    id: int = _key()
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


class Association(SQLModel, table=True):
    """One Destination's use of one Host."""

    destination_id: int = _refers("destination", primary_key=True)
    host_id: int = _refers("host", primary_key=True, index=True)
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


class DataFile(Table, table=True):
    """One version of a file. Every Destination that sends it shares the stored copy."""

    id: int = _key()
    original: str = Field(sa_type=RawText)  # the submitted path, or the path on the Acquisition Host
    source_id: int | None = _refers("host", "SET NULL", default=None)
    size: int | None = Field(default=None, sa_type=sa.BigInteger)
    modified_at: float | None = None
    arrived_at: float | None = None  # None until it is stored
    checksum: str | None = None  # SHA-256
    seal: str | None = None  # see models.store.Copy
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
        sa.Index("deliverable", *_QUEUE_ORDER, **_only_where(DELIVERABLE)),
        sa.Index("retrievable", *_QUEUE_ORDER, **_only_where(RETRIEVABLE)),
        sa.Index("waiting", "destination_id", "waits_until", **_only_where("waits_until IS NOT NULL")),
        sa.Index("expiring", "expires_at", **_only_where(EXPIRING)),
        sa.Index("purgeable", "destination_id", "purge_at", **_only_where("purge_at IS NOT NULL")),
        sa.Index("to_tell", "destination_id", **_only_where(UNTOLD)),
        sa.Index("owned", "run_id", **_only_where("run_id IS NOT NULL")),
        sa.Index("by_status", "destination_id", "status", "finished_at"),
        sa.Index("by_directory", "destination_id", "directory", "status", "first_seen_at", "id"),
        sa.Index("following", "destination_id", **_only_where(WAITS_FOR)),
        sa.Index("suspects", "destination_id", **_only_where(SUSPECT)),
        sa.Index("pending_products", "destination_id", "target", **_only_where(PENDING_PRODUCT)),
        sa.Index("resting_in_error", "destination_id", **_only_where(RESTING_IN_ERROR)),
        # One version of a file counts. No other is sent, so an older one never replaces a newer.
        sa.Index("one_latest", "destination_id", "target", "product", unique=True, **_only_where(LATEST)),
        # Two transfers of one target, or to one remote path, never run at once.
        sa.Index("one_sender", "destination_id", "target", unique=True, **_only_where(DELIVERING)),
        sa.Index("one_writer", "place", unique=True, **_only_where(DELIVERING)),
        # A running transfer always has an owner to reclaim it from, and no other has one.
        sa.CheckConstraint("(status IN ('FETC', 'EXEC')) = (run_id IS NOT NULL)", name="running_is_owned"),
        Table.__table_args__,
    )

    id: int = _key()
    destination_id: int = _refers("destination")
    file_id: int = _refers("datafile", "RESTRICT", index=True)
    target: str = Field(sa_type=RawText)
    directory: str = Field(default="", sa_type=RawText)  # of its target
    product: str = Field(default="", sa_type=RawText)  # see rules.ordering.Version
    seen_at: float = 0.0  # the same
    first_seen_at: float = 0.0  # of the earliest undelivered version that it stands for
    mark: bool = False  # see models.marks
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
    crashes: int = 0  # in a row, with it in flight; see models.crashes
    cut_at: float | None = None  # when a connection last broke under it
    run_id: str | None = None
    host_id: int | None = _refers("host", "SET NULL", default=None)  # of the latest attempt
    mover: str | None = None
    place: str | None = Field(default=None, sa_type=RawText)  # the server and path of the latest attempt
    temporary: str | None = Field(default=None, sa_type=RawText)
    started_at: float | None = None
    finished_at: float | None = None
    delivered: str | None = Field(default=None, sa_type=RawText)  # only when it differs from the target
    error: str | None = Field(default=None, sa_type=RawText)


class History(Table, table=True):
    id: int = _key()
    transfer_id: int = _refers("transfer", index=True)
    at: float
    status: str
    note: str = Field(sa_type=RawText)


class Attempt(Table, table=True):
    """See models.attempts."""

    __table_args__ = (sa.Index("delivered_to", "place", "id", **_only_where(PROOF)), Table.__table_args__)

    id: int = _key()
    transfer_id: int = _refers("transfer", index=True)
    retrieval: bool  # or else a delivery
    host_id: int | None = Field(sa_type=sa.BigInteger)  # this and its name outlive the Host
    host: str | None
    mover: str | None
    place: str | None = Field(sa_type=RawText)  # as a transfer's
    path: str | None = Field(sa_type=RawText)  # on the Host
    bytes: int | None = Field(sa_type=sa.BigInteger)  # as sent, after any compression; None if a crash lost the count
    started_at: float | None
    finished_at: float
    outcome: str  # see models.attempts.Ending
    verified: str | None  # what the Host confirmed
    error: str | None = Field(sa_type=RawText)


class Litter(Table, table=True):
    """A temporary file that a broken attempt may have left on a Host."""

    id: int = _key()
    host_id: int = _refers("host", index=True)
    path: str = Field(sa_type=RawText)
    left_at: float


class Record(SQLModel, table=True):
    """What discovery remembers of one remote file."""

    destination_id: int = _refers("destination", primary_key=True)
    host_id: int = _refers("host", primary_key=True)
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


class Run(SQLModel, table=True):
    """A process that may own transfers, slots and new files in the store."""

    id: str = Field(primary_key=True)
    job: str
    destination_id: int | None = Field(default=None, sa_type=sa.BigInteger, index=True)
    flow_run_id: str | None = None
    mover: str
    store: str
    started_at: float
    heartbeat_at: float
    closing: bool = False  # it takes no new work
    dead: bool = False  # what it owned was taken back, and it may record nothing more


class WakeUp(SQLModel, table=True):
    """A run that has been asked for and has not started yet."""

    destination_id: int = _refers("destination", primary_key=True)
    job: str = Field(primary_key=True)
    mover: str = Field(primary_key=True)  # empty for any
    asked_at: float


class Slot(Table, table=True):
    """A lane's slot, or its place in the wait for one. See rules.limits.Seat."""

    id: int = _key()
    run_id: str = Field(index=True)
    line: str
    limits: dict[str, int] = Field(sa_type=sa.JSON)
    granted_at: float | None = None
    lease_id: str | None = None  # in Prefect; whoever clears it releases it


class Group(SQLModel, table=True):
    name: str = Field(primary_key=True)
    spec: dict[str, Any] = Field(sa_type=sa.JSON)
    layout: dict[str, Any] = Field(sa_type=sa.JSON)  # see models.fleet


class Mover(SQLModel, table=True):
    name: str = Field(primary_key=True)
    group: str
    store: str
    heartbeat_at: float


class Replica(SQLModel, table=True):
    """A further copy of a file, under the same key."""

    file_id: int = _refers("datafile", primary_key=True)
    store: str = Field(primary_key=True)


class Errand(Table, table=True):
    """A further copy that is still to be made."""

    __table_args__ = (sa.Index("one_errand", "file_id", "store", unique=True), Table.__table_args__)

    id: int = _key()
    file_id: int = _refers("datafile")
    store: str
    host_id: int = _refers("host", index=True)
    not_before: float
    run_id: str | None = None
    error: str | None = Field(default=None, sa_type=RawText)


class Discard(Table, table=True):
    """A copy to remove from a store that the purging process could not reach."""

    id: int = _key()
    store: str = Field(index=True)
    key: str
    not_before: float


class Outbox(Table, table=True):
    """An event that the Prefect server is not known to have saved."""

    id: int = _key()
    event: dict[str, Any] = Field(sa_type=sa.JSON)
    sent_at: float | None = None


class Synced(SQLModel, table=True):
    """An object that we made in Prefect, and what we last wrote to it."""

    key: str = Field(primary_key=True)
    prefect_id: str
    body: dict[str, Any] = Field(sa_type=sa.JSON)


_tables = SQLModel.metadata.tables
hosts, host_keys = _tables["host"], _tables["hostkey"]
destinations, associations = _tables["destination"], _tables["association"]
files, transfers, history = _tables["datafile"], _tables["transfer"], _tables["history"]
attempts, litter, records = _tables["attempt"], _tables["litter"], _tables["record"]
runs, wake_ups, slots = _tables["run"], _tables["wakeup"], _tables["slot"]
servers, probes = _tables["server"], _tables["probe"]
change_log, alarms, problems = _tables["change"], _tables["alarm"], _tables["problem"]
groups, movers = _tables["group"], _tables["mover"]
replicas, errands, discards = _tables["replica"], _tables["errand"], _tables["discard"]
outbox, synced = _tables["outbox"], _tables["synced"]
