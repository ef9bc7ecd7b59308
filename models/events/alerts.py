"""Alerts: the events that a Destination's `notifications` asks for, kept until its block has taken them."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import destinations
from models.db.ledger import reading, writing
from models.db.portable import among
from models.events.tables import Alert, alerts
from rules.catalogue.destinations import Notifications
from rules.events import ALARMS

MOST = 1000  # that wait for one Destination
LONGEST_PAUSE = 60  # seconds between tries. The first is 1, and each is twice the last


class AlertBacklog(NamedTuple):
    destination_id: int
    rejected: bool
    size: int
    error: str | None


def add(db: Connection, destination: str, event: dict[str, Any]) -> None:
    """Queue the event as an alert, if the Destination asks for it."""
    row = db.execute(sa.select(*destinations.c["id", "spec"]).where(destinations.c.name == destination)).first()
    wanted = row.spec.get("notifications") if row else None
    if not row or not wanted or event["event"] not in Notifications.model_validate(wanted).events:
        return
    db.execute(alerts.insert(), {"destination_id": row.id, "event": event, "is_alarm": event["event"] in ALARMS})
    its = sa.select(alerts.c.id).where(alerts.c.destination_id == row.id)
    surplus = its.order_by(alerts.c.is_alarm.desc(), alerts.c.id.desc()).offset(MOST)
    db.execute(alerts.delete().where(alerts.c.id.in_(surplus)))


def backlogs(db: Connection) -> list[AlertBacklog]:
    keys = alerts.c["destination_id", "rejected"]
    query = sa.select(*keys, sa.func.count(), sa.func.max(alerts.c.error)).group_by(*keys)
    return list(map(AlertBacklog._make, db.execute(query)))


def next_due(destination_ids: Collection[int]) -> Alert | None:
    """The oldest of those Destinations, unless it is in its pause. Rejected ones come after all the others."""
    query = sa.select(alerts).where(among(alerts.c.destination_id, destination_ids))
    with reading() as db:
        first = cast(Alert | None, db.execute(query.order_by(alerts.c.rejected, alerts.c.id).limit(1)).first())
    if first is None or 0 <= time.time() - first.tried_at < min(2**first.tries / 2, LONGEST_PAUSE):
        return None
    return first


def note_failure(alert: Alert, error: str, *, rejected: bool) -> None:
    # The count stops where the pause has long stopped growing.
    values = {"tries": min(alert.tries + 1, 30), "tried_at": time.time(), "error": error}
    with writing() as db:
        db.execute(alerts.update().where(alerts.c.id == alert.id), values | {"rejected": rejected or alert.rejected})


def remove(alert: Alert) -> None:
    with writing() as db:
        db.execute(alerts.delete().where(alerts.c.id == alert.id))


def remove_all(destination_ids: Sequence[int]) -> None:
    with writing() as db:
        db.execute(alerts.delete().where(among(alerts.c.destination_id, destination_ids)))
