"""Temporary files that broken attempts may have left on Hosts."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import Connection

from models.hosts.tables import stale_temporaries

_ON_HOSTS = sa.select(*stale_temporaries.c["host_id", "id", "path"]).where(
    stale_temporaries.c.host_id.in_(sa.bindparam("hosts", expanding=True))
)


def on_hosts(db: Connection, host_ids: Iterable[int]) -> dict[int, dict[int, str]]:
    """For each Host, paths by id."""
    found: dict[int, dict[int, str]] = {id: {} for id in host_ids}
    for host_id, id, path in db.execute(_ON_HOSTS, {"hosts": list(found)}):
        found[host_id][id] = path
    return found


def on_host(db: Connection, host_id: int) -> dict[int, str]:
    return on_hosts(db, [host_id])[host_id]


def hosts_with_any(db: Connection, before: float) -> list[int]:
    return list(
        db.scalars(sa.select(stale_temporaries.c.host_id).where(stale_temporaries.c.left_at < before).distinct())
    )


def cleared(db: Connection, ids: Iterable[int]) -> None:
    db.execute(stale_temporaries.delete().where(stale_temporaries.c.id.in_(list(ids))))


def give_up(db: Connection, before: float) -> None:
    db.execute(stale_temporaries.delete().where(stale_temporaries.c.left_at < before))
