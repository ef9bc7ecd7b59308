"""Handing our events to the Prefect server."""

import sqlalchemy as sa

from deployments import api
from models.ledger import reading, writing
from models.tables import outbox


def send_events() -> None:
    while send_page():
        pass


def send_page() -> bool:
    """Send the oldest that wait, if any do. An event leaves the outbox only once the server has taken it."""
    with reading() as db:
        rows = db.execute(sa.select(outbox).order_by(outbox.c.id).limit(api.PAGE)).all()
    if rows:
        api.call("POST", "/events", [row.event for row in rows], timeout=5)
        with writing() as db:
            db.execute(outbox.delete().where(outbox.c.id.in_([row.id for row in rows])))
    return bool(rows)
