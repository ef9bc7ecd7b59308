"""Whether what has to be running is: a Mover for each Transfer Group in use, and one monitor."""

import time

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import destinations
from models.cluster.fleet import fleet
from models.cluster.tables import monitors
from models.db.ledger import lock, reading, upsert, writing
from models.settings import settings
from rules.catalogue.fields import DEFAULT_GROUP


def active_monitor(db: Connection) -> str | None:
    heard = monitors.c.heartbeat_at > time.time() - settings().dead_after / 3
    name: str | None = db.scalar(sa.select(monitors.c.name).where(heard))
    return name


def claim_monitoring() -> bool:
    """Become or stay the active monitor, unless another is."""
    me = settings().mover_name
    with reading() as db:
        if active_monitor(db) not in (None, me):
            return False
    with writing() as db:
        lock(db, "monitor")
        if mine := active_monitor(db) in (None, me):
            upsert(db, monitors, [{"id": 1, "name": me, "heartbeat_at": time.time()}])
    return mine


def unserved_groups(db: Connection) -> set[str]:
    """The groups in use that have no live Mover. Housekeeping uses the default one.

    A continental Mover doesn't count, since it takes only the runs that are meant for it.
    """
    specs = db.scalars(sa.select(destinations.c.spec))
    used = {spec.get("transfer_group", DEFAULT_GROUP) for spec in specs if spec.get("enabled", True)}
    served = {mover.group for mover in fleet(db).movers.values() if mover.live and not mover.continental}
    return (used | {DEFAULT_GROUP}) - served
