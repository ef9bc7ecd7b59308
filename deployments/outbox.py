"""Handing our events to the Prefect server."""

import sqlalchemy as sa

from deployments import api
from models.ledger import reading, writing
from models.tables import outbox


def send_events() -> None:
    """Send what waits, oldest first. An event leaves the outbox only once the server has taken it."""
    while True:
        with reading() as db:
            rows = db.execute(sa.select(outbox).order_by(outbox.c.id).limit(api.PAGE)).all()
        if not rows:
            return
        api.call("POST", "/events", [row.event for row in rows], timeout=5)
        with writing() as db:
            db.execute(outbox.delete().where(outbox.c.id.in_([row.id for row in rows])))
