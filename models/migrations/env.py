"""Alembic's entry point. `models.ledger` runs it, and passes the connection."""

from alembic import context
from sqlmodel import SQLModel

import models.absences
import models.alerts
import models.liveness
import models.tables  # noqa: F401

context.configure(connection=context.config.attributes["connection"], target_metadata=SQLModel.metadata)
context.run_migrations()
