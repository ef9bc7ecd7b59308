"""The files of a Destination that has no Dissemination Host."""

import time

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination
from models.queue.moves import (
    move,
    purge_time,
)
from models.queue.tables import SELECTED, transfers
from rules.statuses import QUEUED, Status

NO_HOST = "there is no Dissemination Host"


def follow_hosts(db: Connection, dest: Destination) -> None:
    """Files rest while a Destination has no Dissemination Host, and queue once it has."""
    mine = transfers.c.destination_id == dest.id
    held = mine & (transfers.c.status == Status.HOLD)
    if dest.disseminates:
        until_scheduled = sa.case((transfers.c.scheduled_at > time.time(), transfers.c.scheduled_at))
        note = "the Destination has a Dissemination Host"
        move(db, held & ~transfers.c.standby, Status.WAIT, note, waits_until=until_scheduled, error=None)
        db.execute(transfers.update().where(held, transfers.c.latest).values(purge_at=None))
    else:
        move(db, mine & transfers.c.status.in_(QUEUED), Status.HOLD, NO_HOST, via=SELECTED)
        db.execute(transfers.update().where(held, transfers.c.purge_at.is_(None)).values(purge_at=purge_time()))
