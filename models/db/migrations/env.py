"""Alembic's entry point. `models.db.ledger` runs it, and passes the connection."""

from alembic import context
from sqlmodel import SQLModel

# ruff: noqa: F401 - importing a table adds it to the metadata
import models.accounts.tables
import models.events.tables
import models.hosts.tables
import models.storage.tables

context.configure(connection=context.config.attributes["connection"], target_metadata=SQLModel.metadata)
context.run_migrations()
