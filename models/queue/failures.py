"""Telling of failed files: the first at once, and those that follow it together."""

import time
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import destination_row, update_destination
from models.db.ledger import reading, writing
from models.db.portable import among
from models.events.outgoing import give
from models.queue.tables import UNTOLD, transfers
from rules.events import Event
from rules.units import MINUTE, counted


def note(db: Connection, destination_id: int, ids: Sequence[int]) -> None:
    """Those transfers have failed. The Destination's row must be locked."""
    if ids:
        db.execute(transfers.update().where(among(transfers.c.id, ids)).values(untold=True))
        if time.time() - destination_row(db, destination_id).failures_told_at > MINUTE:
            _tell(db, destination_id)


def tell_the_rest() -> None:
    with reading() as db:
        concerned = db.scalars(sa.select(transfers.c.destination_id).where(sa.text(UNTOLD)).distinct()).all()
    for id in concerned:
        with writing() as db:
            _tell(db, id)


def _tell(db: Connection, destination_id: int) -> None:
    name = destination_row(db, destination_id, lock=True).name
    untold = transfers.update().where(sa.text(UNTOLD), transfers.c.destination_id == destination_id)
    rows = db.execute(untold.values(untold=False).returning(*transfers.c["id", "target", "error"]))
    if failed := sorted(row for row in rows if row.error):  # the others have been delivered since
        more = f" (and {counted(len(failed) - 1, 'more file')})" if len(failed) > 1 else ""
        message = f"{failed[0].target} failed: {failed[0].error}{more}"
        give(db, Event.FAILED, name, message, count=len(failed), targets=[row.target for row in failed])
        update_destination(db, destination_id, failures_told_at=time.time())
