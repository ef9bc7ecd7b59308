"""Stores that are away."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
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
