"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "account",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("client", sa.Boolean(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("password_hash", sa.String(), nullable=False),
        sa.Column("created_at", sa.Float(), nullable=False),
        sa.Column("columns", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "destination",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("state_reason", sa.Text(), nullable=True),
        sa.Column("interrupted_at", sa.Float(), nullable=False),
        sa.Column("selection", sa.JSON(), nullable=False),
        sa.Column("stored", sa.BigInteger(), nullable=False),
        sa.Column("full_since", sa.Float(), nullable=True),
        sa.Column("full_told_at", sa.Float(), nullable=False),
        sa.Column("failures_told_at", sa.Float(), nullable=False),
        sa.Column("last_transfer_at", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "discard",
        sa.Column("id", ID, nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("not_before", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_discard_store"), "discard", ["store"], unique=False)
    op.create_table(
        "group",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("layout", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "host",
        sa.Column("id", ID, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("switched_off", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hostkey",
        sa.Column("server", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("server"),
    )
    op.create_table(
        "mover",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("group", sa.String(), nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("heartbeat_at", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", ID, nullable=False),
        sa.Column("event", sa.JSON(), nullable=False),
        sa.Column("sent_at", sa.Float(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "run",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("destination_id", sa.BigInteger(), nullable=True),
        sa.Column("flow_run_id", sa.String(), nullable=True),
        sa.Column("mover", sa.String(), nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("started_at", sa.Float(), nullable=False),
        sa.Column("heartbeat_at", sa.Float(), nullable=False),
        sa.Column("closing", sa.Boolean(), nullable=False),
        sa.Column("dead", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_run_destination_id"), "run", ["destination_id"], unique=False)
    op.create_table(
        "server",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("interval", sa.Float(), nullable=False),
        sa.Column("next_at", sa.Float(), nullable=False),
        sa.Column("quiet_until", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "slot",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("line", sa.String(), nullable=False),
        sa.Column("limits", sa.JSON(), nullable=False),
        sa.Column("granted_at", sa.Float(), nullable=True),
        sa.Column("lease_id", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_slot_run_id"), "slot", ["run_id"], unique=False)
    op.create_table(
        "synced",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("prefect_id", sa.String(), nullable=False),
        sa.Column("body", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "alarm",
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("expectation", sa.String(), nullable=False),
        sa.Column("judged_at", sa.Float(), nullable=False),
        sa.Column("missed_since", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("destination_id", "expectation"),
    )
    op.create_table(
        "association",
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("host_id", ID, nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.Float(), nullable=False),
        sa.Column("down_since", sa.Float(), nullable=True),
        sa.Column("last_success_at", sa.Float(), nullable=False),
        sa.Column("discovery_requested_at", sa.Float(), nullable=True),
        sa.Column("discovery_run_id", sa.String(), nullable=True),
        sa.Column("discovery_started_at", sa.Float(), nullable=False),
        sa.Column("listed_at", sa.Float(), nullable=False),
        sa.Column("discovery_stopped_at", sa.Float(), nullable=False),
        sa.Column("discovery_report", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("destination_id", "host_id"),
    )
    op.create_index(op.f("ix_association_host_id"), "association", ["host_id"], unique=False)
    op.create_table(
        "change",
        sa.Column("id", ID, nullable=False),
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("host", sa.JSON(), nullable=True),
        sa.Column("before", sa.JSON(), nullable=False),
        sa.Column("after", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_change_destination_id"), "change", ["destination_id"], unique=False)
    op.create_table(
        "consolesession",
        sa.Column("token_hash", sa.String(), nullable=False),
        sa.Column("account_key", sa.String(), nullable=False),
        sa.Column("expires_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["account_key"], ["account.key"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("token_hash"),
    )
    op.create_index(op.f("ix_consolesession_account_key"), "consolesession", ["account_key"], unique=False)
    op.create_table(
        "datafile",
        sa.Column("id", ID, nullable=False),
        sa.Column("original", sa.Text(), nullable=False),
        sa.Column("source_id", ID, nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=True),
        sa.Column("modified_at", sa.Float(), nullable=True),
        sa.Column("arrived_at", sa.Float(), nullable=True),
        sa.Column("checksum", sa.String(), nullable=True),
        sa.Column("seal", sa.String(), nullable=True),
        sa.Column("copy_key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True),
        sa.Column("store", sa.String(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("handling", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["source_id"], ["host.id"], ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_datafile_copy_key"), "datafile", ["copy_key"], unique=False)
    op.create_table(
        "litter",
        sa.Column("id", ID, nullable=False),
        sa.Column("host_id", ID, nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("left_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_litter_host_id"), "litter", ["host_id"], unique=False)
    op.create_table(
        "probe",
        sa.Column("id", ID, nullable=False),
        sa.Column("host_id", ID, nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("connect", sa.Float(), nullable=True),
        sa.Column("round_trip", sa.Float(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("by_host", "probe", ["host_id", "at"], unique=False)
    op.create_table(
        "record",
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("host_id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=True),
        sa.Column("time", sa.Float(), nullable=True),
        sa.Column("precision", sa.Float(), nullable=False),
        sa.Column("exact_size", sa.Boolean(), nullable=False),
        sa.Column("etag", sa.String(), nullable=True),
        sa.Column("stage", sa.String(), nullable=False),
        sa.Column("looked_at", sa.Float(), nullable=False),
        sa.Column("transfer_id", sa.BigInteger(), nullable=True),
        sa.Column("missing_since", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("destination_id", "host_id", "key"),
    )
    op.create_index(op.f("ix_record_transfer_id"), "record", ["transfer_id"], unique=False)
    op.create_table(
        "wakeup",
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("job", sa.String(), nullable=False),
        sa.Column("mover", sa.String(), nullable=False),
        sa.Column("asked_at", sa.Float(), nullable=False),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("destination_id", "job", "mover"),
    )
    op.create_table(
        "errand",
        sa.Column("id", ID, nullable=False),
        sa.Column("file_id", ID, nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("host_id", ID, nullable=False),
        sa.Column("not_before", sa.Float(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["file_id"], ["datafile.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_errand_host_id"), "errand", ["host_id"], unique=False)
    op.create_index("one_errand", "errand", ["file_id", "store"], unique=True)
    op.create_table(
        "replica",
        sa.Column("file_id", ID, nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["file_id"], ["datafile.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("file_id", "store"),
    )
    op.create_table(
        "transfer",
        sa.Column("id", ID, nullable=False),
        sa.Column("destination_id", ID, nullable=False),
        sa.Column("file_id", ID, nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("queued_at", sa.Float(), nullable=False),
        sa.Column("scheduled_at", sa.Float(), nullable=False),
        sa.Column("waits_until", sa.Float(), nullable=True),
        sa.Column("expires_at", sa.Float(), nullable=True),
        sa.Column("purge_at", sa.Float(), nullable=True),
        sa.Column("keeps_file", sa.Boolean(), nullable=False),
        sa.Column("warned", sa.Boolean(), nullable=False),
        sa.Column("untold", sa.Boolean(), nullable=False),
        sa.Column("standby", sa.Boolean(), nullable=False),
        sa.Column("asap", sa.Boolean(), nullable=False),
        sa.Column("latest", sa.Boolean(), nullable=False),
        sa.Column("via", sa.BigInteger(), nullable=False),
        sa.Column("requeues", sa.Integer(), nullable=False),
        sa.Column("starts", sa.Integer(), nullable=False),
        sa.Column("put_offs", sa.Integer(), nullable=False),
        sa.Column("cut_at", sa.Float(), nullable=True),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("host_id", ID, nullable=True),
        sa.Column("mover", sa.String(), nullable=True),
        sa.Column("place", sa.Text(), nullable=True),
        sa.Column("temporary", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Float(), nullable=True),
        sa.Column("finished_at", sa.Float(), nullable=True),
        sa.Column("delivered", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.CheckConstraint("(status IN ('FETC', 'EXEC')) = (run_id IS NOT NULL)", name="running_is_owned"),
        sa.ForeignKeyConstraint(["destination_id"], ["destination.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["file_id"], ["datafile.id"], ondelete="RESTRICT"),
        sa.ForeignKeyConstraint(["host_id"], ["host.id"], ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("by_status", "transfer", ["destination_id", "status", "finished_at"], unique=False)
    op.create_index(
        "deliverable",
        "transfer",
        ["destination_id", "via", "priority", "scheduled_at", "id"],
        unique=False,
        sqlite_where=sa.text("status IN ('WAIT', 'RETR', 'INTR') AND waits_until IS NULL"),
        postgresql_where=sa.text("status IN ('WAIT', 'RETR', 'INTR') AND waits_until IS NULL"),
    )
    op.create_index(
        "expiring",
        "transfer",
        ["expires_at"],
        unique=False,
        sqlite_where=sa.text("expires_at IS NOT NULL AND purge_at IS NULL AND finished_at IS NULL"),
        postgresql_where=sa.text("expires_at IS NOT NULL AND purge_at IS NULL AND finished_at IS NULL"),
    )
    op.create_index(op.f("ix_transfer_file_id"), "transfer", ["file_id"], unique=False)
    op.create_index(
        "one_latest",
        "transfer",
        ["destination_id", "target"],
        unique=True,
        sqlite_where=sa.text("latest"),
        postgresql_where=sa.text("latest"),
    )
    op.create_index(
        "one_sender",
        "transfer",
        ["destination_id", "target"],
        unique=True,
        sqlite_where=sa.text("status = 'EXEC'"),
        postgresql_where=sa.text("status = 'EXEC'"),
    )
    op.create_index(
        "one_writer",
        "transfer",
        ["place"],
        unique=True,
        sqlite_where=sa.text("status = 'EXEC'"),
        postgresql_where=sa.text("status = 'EXEC'"),
    )
    op.create_index(
        "owned",
        "transfer",
        ["run_id"],
        unique=False,
        sqlite_where=sa.text("run_id IS NOT NULL"),
        postgresql_where=sa.text("run_id IS NOT NULL"),
    )
    op.create_index(
        "purgeable",
        "transfer",
        ["destination_id", "purge_at"],
        unique=False,
        sqlite_where=sa.text("purge_at IS NOT NULL"),
        postgresql_where=sa.text("purge_at IS NOT NULL"),
    )
    op.create_index(
        "retrievable",
        "transfer",
        ["destination_id", "via", "priority", "scheduled_at", "id"],
        unique=False,
        sqlite_where=sa.text("status = 'SCHE' AND waits_until IS NULL"),
        postgresql_where=sa.text("status = 'SCHE' AND waits_until IS NULL"),
    )
    op.create_index(
        "to_tell",
        "transfer",
        ["destination_id"],
        unique=False,
        sqlite_where=sa.text("untold"),
        postgresql_where=sa.text("untold"),
    )
    op.create_index(
        "waiting",
        "transfer",
        ["destination_id", "waits_until"],
        unique=False,
        sqlite_where=sa.text("waits_until IS NOT NULL"),
        postgresql_where=sa.text("waits_until IS NOT NULL"),
    )
    op.create_table(
        "history",
        sa.Column("id", ID, nullable=False),
        sa.Column("transfer_id", ID, nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["transfer_id"], ["transfer.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_history_transfer_id"), "history", ["transfer_id"], unique=False)
