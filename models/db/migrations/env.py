"""Alembic's entry point. `models.db.ledger` runs it, and passes the connection."""

from alembic import context
from sqlmodel import SQLModel

context.configure(connection=context.config.attributes["connection"], target_metadata=SQLModel.metadata)
context.run_migrations()
