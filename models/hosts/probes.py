"""Network Weather: what each probe of a Host found."""

import time
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.hosts.tables import probes
from models.settings import settings


def record(db: Connection, host_id: int, *, connect: float | None, round_trip: float | None, error: str | None) -> None:
    now = time.time()
    db.execute(
        probes.insert(), {"host_id": host_id, "at": now, "connect": connect, "round_trip": round_trip, "error": error}
    )
    db.execute(probes.delete().where(probes.c.host_id == host_id, probes.c.at < now - settings().history))


def latest(db: Connection, host_id: int, most: int) -> list[dict[str, Any]]:
    """Oldest first."""
    query = sa.select(*probes.c["at", "connect", "round_trip", "error"]).where(probes.c.host_id == host_id)
    return [row._asdict() for row in reversed(db.execute(query.order_by(probes.c.at.desc()).limit(most)).all())]


def last_times(db: Connection) -> dict[int, float]:
    return {
        id: at
        for id, at in db.execute(sa.select(probes.c.host_id, sa.func.max(probes.c.at)).group_by(probes.c.host_id))
    }
