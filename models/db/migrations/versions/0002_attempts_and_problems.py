"""Attempts, problems, alerts, what keeps versions and marks in order, and resident engines."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

from rules.ordering import product_of

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _add_problems()
    _add_attempts()
    _add_order()
    _add_to_records()
    _add_absences()
    _add_alerts()
    _share_processes()


def _add_columns(table: str, **columns: tuple[sa.types.TypeEngine[Any], Any]) -> None:
    """Each has a type, and the value for the rows that are there. With None, the column may be empty."""
    for name, (kind, value) in columns.items():
        default = sa.false() if value is False else None if value is None else str(value)
        op.add_column(table, sa.Column(name, kind, nullable=value is None, server_default=default))


def _add_index(name: str, table: str, columns: str, where: str | None = None, *, unique: bool = False) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, columns.split(), unique=unique, sqlite_where=condition, postgresql_where=condition)


def _add_problems() -> None:
    op.create_table(
        "problem",
        sa.Column("destination_id", ID, sa.ForeignKey("destination.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("kind", sa.String(), primary_key=True),
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("advice", sa.Text(), nullable=False),
        sa.Column("since", sa.Float(), nullable=False),
    )


def _add_attempts() -> None:
    op.create_table(
        "attempt",
        sa.Column("id", ID, primary_key=True),
        sa.Column("transfer_id", ID, sa.ForeignKey("transfer.id", ondelete="CASCADE"), nullable=False),
        sa.Column("retrieval", sa.Boolean(), nullable=False),
        sa.Column("host_id", sa.BigInteger()),
        sa.Column("host", sa.String()),
        sa.Column("mover", sa.String()),
        sa.Column("place", sa.Text()),
        sa.Column("path", sa.Text()),
        sa.Column("bytes", sa.BigInteger()),
        sa.Column("started_at", sa.Float()),
        sa.Column("finished_at", sa.Float(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("verified", sa.String()),
        sa.Column("error", sa.Text()),
        sqlite_autoincrement=True,
    )
    # Each DONE transfer gets its last delivery. Earlier attempts stay in its history alone.
    op.execute("""
        INSERT INTO attempt (
            transfer_id, retrieval, host_id, host, mover, place, path, bytes, started_at, finished_at, outcome, verified
        )
        SELECT t.id, false, t.host_id, host.name, t.mover, t.place, coalesce(t.delivered, t.target), datafile.size,
            t.started_at, t.finished_at, 'delivered', (
                SELECT CASE
                    WHEN note LIKE '%; verified: checksum' THEN 'checksum'
                    WHEN note LIKE '%; verified: size' THEN 'size'
                    ELSE 'nothing'
                END
                FROM history WHERE transfer_id = t.id AND note LIKE 'delivered to %' ORDER BY history.id DESC LIMIT 1
            )
        FROM transfer t JOIN datafile ON datafile.id = t.file_id LEFT JOIN host ON host.id = t.host_id
        WHERE t.status = 'DONE' ORDER BY t.finished_at
    """)
    _add_index("ix_attempt_transfer_id", "attempt", "transfer_id")
    _add_index("delivered_to", "attempt", "place id", "outcome = 'delivered'")


def _add_order() -> None:
    _add_columns("destination", overwrite_told_at=(sa.Float(), 0))
    _add_columns(
        "transfer",
        directory=(sa.Text(), ""),
        product=(sa.Text(), ""),
        seen_at=(sa.Float(), 0),
        first_seen_at=(sa.Float(), 0),
        first_scheduled_at=(sa.Float(), 0),
        waits_for=(sa.BigInteger(), None),
        mark=(sa.Boolean(), False),
        forced=(sa.Boolean(), False),
        crashes=(sa.Integer(), 0),
    )
    op.execute(r"""
        UPDATE transfer SET
            directory = rtrim(target, replace(target, '/', '')),
            seen_at = queued_at,
            first_seen_at = queued_at,
            first_scheduled_at = scheduled_at,
            mark = lower(target) LIKE '%.done' OR lower(target) LIKE '%.ok' OR lower(target) LIKE '%.ready'
                OR '/' || lower(target) LIKE '%/\_success' ESCAPE '\'
    """)
    _fill_in_products()
    op.drop_index("one_latest", "transfer")
    _add_index("one_latest", "transfer", "destination_id target product", "latest", unique=True)
    _add_index("by_directory", "transfer", "destination_id directory status first_seen_at id")
    _add_index("following", "transfer", "destination_id", "waits_for IS NOT NULL")
    _add_index("suspects", "transfer", "destination_id", "crashes > 1")
    _add_index("pending_products", "transfer", "destination_id target", "product != '' AND finished_at IS NULL")
    _add_index("resting_in_error", "transfer", "destination_id", "status = 'HOLD' AND error IS NOT NULL")


def _fill_in_products() -> None:
    db, files = op.get_bind(), sa.table("datafile", sa.column("id"), sa.column("labels", sa.JSON))
    labelled = sa.select(files).where(sa.cast(files.c.labels, sa.Text) != "{}").order_by(files.c.id).limit(10_000)
    update, last = sa.text("UPDATE transfer SET product = :product WHERE file_id = :id"), 0
    while rows := db.execute(labelled.where(files.c.id > last)).all():
        if products := [{"id": id, "product": product} for id, labels in rows if (product := product_of(labels))]:
            db.execute(update, products)
        last = rows[-1].id


def _add_to_records() -> None:
    _add_columns(
        "record",
        noticed_at=(sa.Float(), 0),
        taken_time=(sa.Float(), None),
        held_at=(sa.Float(), None),
        misses=(sa.Integer(), 0),
        etag_changes=(sa.Integer(), 0),
    )
    taken_time = "CASE WHEN stage != 'settling' AND time <= :now THEN time END"
    op.execute(
        sa.text(f"UPDATE record SET noticed_at = looked_at, taken_time = {taken_time}").bindparams(now=time.time())
    )


def _add_absences() -> None:
    op.create_table(
        "moverabsence",
        sa.Column("mover", sa.String(), sa.ForeignKey("mover.name", ondelete="CASCADE"), primary_key=True),
        sa.Column("cause", sa.Text(), nullable=False),
    )
    op.create_table(
        "hoststore",
        sa.Column("host_id", ID, sa.ForeignKey("host.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("place", sa.Text(), nullable=True),
        sa.Column("cause", sa.Text(), nullable=True),
    )


def _add_alerts() -> None:
    op.create_table(
        "monitor",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("heartbeat_at", sa.Float(), nullable=False),
    )
    alerts = op.create_table(
        "alert",
        sa.Column("id", ID, primary_key=True),
        sa.Column("destination_id", ID, sa.ForeignKey("destination.id", ondelete="CASCADE"), nullable=False),
        sa.Column("event", sa.JSON(), nullable=False),
        sa.Column("is_alarm", sa.Boolean(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("tried_at", sa.Float(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("rejected", sa.Boolean(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_alert_destination_id", "alert", ["destination_id"])
    _queue_unsent_events(alerts)


def _queue_unsent_events(alerts: sa.Table) -> None:
    """Automations were to notify of these. The sender drops those that their Destination doesn't ask for."""
    db = op.get_bind()
    destinations = sa.table("destination", sa.column("id"), sa.column("name"), sa.column("spec", sa.JSON()))
    outbox = sa.table("outbox", sa.column("id"), sa.column("event", sa.JSON()), sa.column("sent_at"))
    notifying = {row.name: row.id for row in db.execute(sa.select(destinations)) if row.spec.get("notifications")}
    unsent = db.scalars(sa.select(outbox.c.event).where(outbox.c.sent_at.is_(None)).order_by(outbox.c.id))
    news = ("tradewind.transfers.delivered", "tradewind.destination.failover")
    untried = {"tries": 0, "tried_at": 0.0, "rejected": False}
    rows = [
        {"destination_id": id, "event": event, "is_alarm": event["event"] not in news, **untried}
        for event in unsent
        if (id := notifying.get(event["payload"]["destination"]))
    ]
    op.bulk_insert(alerts, rows)


def _share_processes() -> None:
    """An engine looks at every queue as it starts, so the wake-ups that were waiting are not needed."""
    op.drop_table("wakeup")
    op.drop_index("ix_run_destination_id", "run")
    for column in "destination_id", "flow_run_id", "closing":
        op.drop_column("run", column)
    _add_columns("destination", woken_at=(sa.Float(), 0))
    op.create_table("pause", sa.Column("key", sa.String(), primary_key=True))
    op.execute("INSERT INTO pause (key) SELECT DISTINCT 'unread' FROM synced")
