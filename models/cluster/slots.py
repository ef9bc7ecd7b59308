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
from rules.limits import SlotRequest, next_grants

_REQUESTS = sa.select(*slots.c["id", "line", "limits", "granted_at"]).where(slots.c.run_id != NOBODY)
_A_WAITER = _REQUESTS.where(slots.c.granted_at.is_(None)).limit(1)


def slot_requests(db: Connection) -> list[SlotRequest]:
    return [SlotRequest(*row) for row in db.execute(_REQUESTS)]


def anyone_waits(db: Connection) -> bool:
    return db.execute(_A_WAITER).first() is not None


def join_wait(db: Connection, run_id: str, line: str, limits: Mapping[str, int]) -> int:
    check_owner(db, run_id)
    row = {"run_id": run_id, "line": line, "limits": limits}
    return cast(int, db.scalar(slots.insert().returning(slots.c.id), row))


def take_turn(db: Connection, request_id: int) -> SlotRequest | None:
    """Grant a waiting seat, if it is its turn."""
    lock(db, "slots")
    everyone = slot_requests(db)
    if request_id not in next_grants(everyone):
        return None
    now = time.time()
    db.execute(slots.update().where(slots.c.id == request_id).values(granted_at=now))
    return next(request for request in everyone if request.id == request_id)._replace(granted_at=now)


def keep_lease(db: Connection, request_id: int, lease_id: str) -> None:
    """Record a seat's lease. If the seat was taken away meanwhile, the lease is left to be released."""
    mine = slots.update().where(slots.c.id == request_id).values(lease_id=lease_id)
    if not db.execute(mine).rowcount:
        owe_release(db, lease_id)


def leave(db: Connection, request_id: int) -> str | None:
    """Give up a seat. Returns its lease, which the caller and no one else must now release."""
    return cast(str | None, db.scalar(slots.delete().where(slots.c.id == request_id).returning(slots.c.lease_id)))


def owe_release(db: Connection, lease_id: str) -> None:
    db.execute(slots.insert(), {"run_id": NOBODY, "line": "", "limits": {}, "lease_id": lease_id})


def owed(db: Connection) -> list[int]:
    """Seats that only stand for a lease to release."""
    return list(db.scalars(sa.select(slots.c.id).where(slots.c.run_id == NOBODY)))
