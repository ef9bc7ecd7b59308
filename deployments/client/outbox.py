"""Handing our events to the Prefect server."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from deployments.client import api
from models.db.ledger import reading, writing
from models.events.tables import outbox

PAGE = 50  # the most that the server finds at once
SAVING = 30.0  # seconds that the server gets to save an event. Until it has, a crash of its own loses the event


def send_events() -> None:
    while _send_page():
        pass


def _send_page() -> bool:
    """Send the oldest that wait, if any do, and those that the server took and then lost."""
    with reading() as db:
        due = outbox.c.sent_at.is_(None) | (outbox.c.sent_at < time.time() - SAVING)
        rows = db.execute(sa.select(outbox).where(due).order_by(outbox.c.id).limit(PAGE)).all()
    if not rows:
        return False
    saved = _saved([row.event for row in rows if row.sent_at])
    if events := [row.event for row in rows if row.event["id"] not in saved]:
        api.call("POST", "/events", events, timeout=5)
    with writing() as db:
        # Twice is the most, since a server may be set to save none.
        db.execute(outbox.delete().where(outbox.c.id.in_([row.id for row in rows if row.sent_at])))
        db.execute(outbox.update().where(outbox.c.id.in_([row.id for row in rows])).values(sent_at=time.time()))
    return True


def _saved(events: Sequence[dict[str, Any]]) -> set[str]:
    if not events:
        return set()
    times = [event["occurred"] for event in events]
    these = {"id": {"id": [event["id"] for event in events]}, "occurred": {"since": min(times), "until": max(times)}}
    found = api.call("POST", "/events/filter", {"filter": these, "limit": len(events)}, timeout=5).json()
    return {event["id"] for event in found["events"]}
