"""Stores that are away, as their Movers and the Hosts that reach them last showed."""

from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.storage.tables import HostStore, host_stores


def of_host(db: Connection, host_id: int) -> HostStore:
    row = db.execute(sa.select(host_stores).where(host_stores.c.host_id == host_id)).first()
    return cast(HostStore, row) if row else HostStore(host_id=host_id)


def hosts_away(db: Connection) -> dict[int, str]:
    query = sa.select(*host_stores.c["host_id", "cause"]).where(host_stores.c.cause.is_not(None))
    return {id: cause for id, cause in db.execute(query)}
