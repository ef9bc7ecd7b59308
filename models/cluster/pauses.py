"""What operators have paused in Prefect. The ledger keeps a copy, since engines don't ask Prefect before they work."""

import sqlalchemy as sa
from sqlalchemy import Connection

from models.cluster.tables import pauses
from models.db.ledger import insert_new, reading, writing
from models.db.portable import among
from rules.names import slug

UNREAD = "unread"  # in a ledger that has just been upgraded: anything may be paused


def of_group(group: str) -> str:
    return f"pool {group}"


def of_polls(destination: str, host: str) -> str:
    return f"schedule {slug(destination)}/{slug(host)}"


def load(db: Connection) -> frozenset[str]:
    return frozenset(db.scalars(sa.select(pauses.c.key)))


def save(paused: set[str]) -> None:
    with reading() as db:
        known = load(db)
    if known != paused:
        with writing() as db:
            db.execute(pauses.delete().where(among(pauses.c.key, known - paused)))
            insert_new(db, pauses, [{"key": key} for key in paused - known])
