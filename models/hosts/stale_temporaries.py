"""Temporary files that broken attempts may have left on Hosts."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from models.hosts.tables import stale_temporaries

_ON_HOST = sa.select(*stale_temporaries.c["id", "path"]).where(stale_temporaries.c.host_id == sa.bindparam("host"))


def on_host(db: Connection, host_id: int) -> dict[int, str]:
    """Paths by id."""
    return {id: path for id, path in db.execute(_ON_HOST, {"host": host_id})}


def hosts_with_any(db: Connection, before: float) -> list[int]:
    return list(
        db.scalars(sa.select(stale_temporaries.c.host_id).where(stale_temporaries.c.left_at < before).distinct())
    )


def cleared(db: Connection, ids: Iterable[int]) -> None:
    db.execute(stale_temporaries.delete().where(stale_temporaries.c.id.in_(list(ids))))


def give_up(db: Connection, before: float) -> None:
    db.execute(stale_temporaries.delete().where(stale_temporaries.c.left_at < before))
