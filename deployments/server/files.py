"""What the embedded Prefect server keeps from one start to the next: its database, and the key to its blocks."""

import os

import sqlalchemy as sa

from models.catalogue.tables import synced
from models.db.ledger import reading
from models.settings import settings
from rules.errors import InputError

DATABASE_VARIABLES = ("PREFECT_SERVER_DATABASE_CONNECTION_URL", "PREFECT_API_DATABASE_CONNECTION_URL")


def check_server_files() -> list[str]:
    """Raise if starting would put a new key in the place of one that blocks need. Returns warnings."""
    config = settings()
    with reading() as db:
        has_run = db.execute(sa.select(synced.c.key).limit(1)).first() is not None
    if not config.embeds_prefect:
        return []
    key, database = config.home / "secrets" / "prefect-encryption-key", config.home / "prefect" / "prefect.db"
    url = next(filter(None, map(os.environ.get, DATABASE_VARIABLES)), None)
    if url is None and not (database.exists() and database.stat().st_size):
        remade = "deployments are made again, but credentials and notification blocks must be restored or saved again"
        return [f"Prefect's database {database} is missing or empty: {remade}"] if has_run else []
    if not key.exists() and _has_blocks(url or f"sqlite:///{database}", if_unknown=has_run):
        raise InputError(
            f"{key} is missing, and the blocks in Prefect's database can't be read without it; restore secrets/ "
            "from a backup, or give Prefect an empty database and save the blocks again"
        )
    return []


def _has_blocks(given: str, *, if_unknown: bool) -> bool:
    try:
        url = sa.make_url(given)
        if url.get_backend_name() == "sqlite" and not os.path.exists(url.database or ""):  # noqa: PTH110
            return False
        url = url.set(drivername="sqlite" if url.get_backend_name() == "sqlite" else "postgresql+psycopg")
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as db:
            found = sa.inspect(db).has_table("block_document")
            return found and db.execute(sa.text("SELECT 1 FROM block_document LIMIT 1")).first() is not None
    except (sa.exc.SQLAlchemyError, ValueError):
        return if_unknown
