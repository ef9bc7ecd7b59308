"""The ledger's count of slots.

Prefect's limits keep no order among waiters, and a crash can leave their counters wrong either way.
So a lane first gets its turn here, where a limit can't be exceeded, and then takes the lease.
"""

import time
from collections.abc import Mapping
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.cluster.runs import NOBODY, check_owner
from models.cluster.tables import slots
from models.db.ledger import lock
from rules.limits import Seat, next_grants

_SEATS = sa.select(*slots.c["id", "line", "limits", "granted_at"]).where(slots.c.run_id != NOBODY)
_A_WAITER = _SEATS.where(slots.c.granted_at.is_(None)).limit(1)


def seats(db: Connection) -> list[Seat]:
    return [Seat(*row) for row in db.execute(_SEATS)]


def anyone_waits(db: Connection) -> bool:
    return db.execute(_A_WAITER).first() is not None


def join_wait(db: Connection, run_id: str, line: str, limits: Mapping[str, int]) -> int:
    check_owner(db, run_id)
    row = {"run_id": run_id, "line": line, "limits": limits}
    return cast(int, db.scalar(slots.insert().returning(slots.c.id), row))


def take_turn(db: Connection, seat_id: int) -> Seat | None:
    """Grant a waiting seat, if it is its turn."""
    lock(db, "slots")
    everyone = seats(db)
    if seat_id not in next_grants(everyone):
        return None
    now = time.time()
    db.execute(slots.update().where(slots.c.id == seat_id).values(granted_at=now))
    return next(seat for seat in everyone if seat.id == seat_id)._replace(granted_at=now)


def keep_lease(db: Connection, seat_id: int, lease_id: str) -> None:
    """Record a seat's lease. If the seat was taken away meanwhile, the lease is left to be released."""
    mine = slots.update().where(slots.c.id == seat_id).values(lease_id=lease_id)
    if not db.execute(mine).rowcount:
        owe_release(db, lease_id)


def leave(db: Connection, seat_id: int) -> str | None:
    """Give up a seat. Returns its lease, which the caller and no one else must now release."""
    return cast(str | None, db.scalar(slots.delete().where(slots.c.id == seat_id).returning(slots.c.lease_id)))


def owe_release(db: Connection, lease_id: str) -> None:
    db.execute(slots.insert(), {"run_id": NOBODY, "line": "", "limits": {}, "lease_id": lease_id})


def owed(db: Connection) -> list[int]:
    """Seats that only stand for a lease to release."""
    return list(db.scalars(sa.select(slots.c.id).where(slots.c.run_id == NOBODY)))
