"""The ledger's count of slots.

Prefect's limits keep no order among waiters, a crash can leave their counters wrong, and the server may be away.
So a slot is granted here, where a limit can't be exceeded, and its lease in Prefect follows.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.cluster.runs import check_owner
from models.cluster.tables import slots
from models.cluster.wake import signal_engines
from models.db.ledger import after_commit, insert_all, lock
from models.db.portable import among
from rules.limits import SlotRequest, next_grants

NOBODY = ""  # as a slot's owner: the slot is free, and its lease is still to be released

_REQUESTS = sa.select(*slots.c["id", "line", "limits", "granted_at"]).where(slots.c.run_id != NOBODY)
_A_WAITER = _REQUESTS.where(slots.c.granted_at.is_(None)).limit(1)


def slot_requests(db: Connection) -> list[SlotRequest]:
    return [SlotRequest(*row) for row in db.execute(_REQUESTS)]


def anyone_waits(db: Connection) -> bool:
    return db.execute(_A_WAITER).first() is not None


def update(
    db: Connection, run_id: str, kept: Collection[int], new: Sequence[tuple[str, Mapping[str, int]]]
) -> tuple[list[int], list[SlotRequest]]:
    """Give up an owner's requests but those `kept`, add `new` ones (line, limits), and grant those whose turn it is.

    Returns the ids of the new ones, and everyone's requests as they now are.
    """
    check_owner(db, run_id)
    lock(db, "slots")
    give_up(db, run_id, kept)
    ids = insert_all(db, slots, [{"run_id": run_id, "line": line, "limits": limits} for line, limits in new])
    everyone, now = slot_requests(db), time.time()
    if granted := next_grants(everyone) & {*kept, *ids}:
        db.execute(slots.update().where(among(slots.c.id, granted)), {"granted_at": now})
        everyone = [each._replace(granted_at=now) if each.id in granted else each for each in everyone]
    if any(each.granted_at is None for each in everyone):  # another engine may now get a slot, or have to make way
        after_commit(db, signal_engines)
    return ids, everyone


def give_up(db: Connection, run_id: str, kept: Collection[int] = ()) -> None:
    gone = (slots.c.run_id == run_id) & ~among(slots.c.id, kept)
    db.execute(slots.delete().where(gone, slots.c.lease_id.is_(None)))
    db.execute(slots.update().where(gone), {"run_id": NOBODY})


def keep_lease(db: Connection, slot_id: int, lease_id: str) -> None:
    """Record a slot's lease. If the slot has gone meanwhile, the lease is left to be released."""
    if not db.execute(slots.update().where(slots.c.id == slot_id), {"lease_id": lease_id}).rowcount:
        owe_release(db, lease_id)


def owe_release(db: Connection, lease_id: str) -> None:
    db.execute(slots.insert(), {"run_id": NOBODY, "line": "", "limits": {}, "lease_id": lease_id})


def owed(db: Connection) -> list[int]:
    """The rows that only stand for a lease to release."""
    return list(db.scalars(sa.select(slots.c.id).where(slots.c.run_id == NOBODY)))


def take_owed(db: Connection, slot_id: int) -> str | None:
    """Its lease, which the caller and no one else must now release."""
    return cast(str | None, db.scalar(slots.delete().where(slots.c.id == slot_id).returning(slots.c.lease_id)))


def leased_tags(db: Connection) -> list[str]:
    """A tag for each lease on it that the ledger knows of."""
    return [tag for tags in db.scalars(sa.select(slots.c.limits).where(slots.c.lease_id.is_not(None))) for tag in tags]
