import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from models.db import ledger


def test_the_migrations_make_the_schema_that_the_tables_declare(tw):
    with ledger.reading() as db:
        context = MigrationContext.configure(db)
        assert compare_metadata(context, SQLModel.metadata) == []
        assert context.get_current_revision() == ledger.SCHEMA


def test_a_ledger_from_a_newer_release_is_left_alone(tw):
    with ledger.writing() as db:
        db.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with tw.entered():
        assert "newer Tradewind" in tw.refusal("status")
