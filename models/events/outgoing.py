"""The events that Tradewind gives. Each commits with its cause, and waits for Prefect and any notification block."""

import time
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection

from models.events import alerts
from models.events.tables import outbox
from rules.events import Event
from rules.names import printable, slug

NAMED_FILES = 10  # an event about many files names this many


def resource_id(destination: str) -> str:
    return f"tradewind.destination.{slug(destination)}"


def give(db: Connection, event: Event, destination: str, message: str, **details: Any) -> None:
    """Queue an event about a Destination. A `host` among the details becomes a related resource."""
    related = []
    if host := details.get("host"):
        related.append(
            {
                "prefect.resource.id": f"tradewind.host.{slug(host)}",
                "prefect.resource.role": "host",
                "prefect.resource.name": host,
            }
        )
    if "targets" in details:
        details["targets"] = [printable(target) for target in details["targets"][:NAMED_FILES]]
    body = {
        "id": str(uuid4()),  # lets Prefect drop one that is sent twice
        "occurred": datetime.fromtimestamp(time.time(), UTC).isoformat(),
        "event": event,
        "resource": {"prefect.resource.id": resource_id(destination), "prefect.resource.name": destination},
        "related": related,
        "payload": {"destination": destination, "message": printable(message), **details},
    }
    db.execute(outbox.insert(), {"event": body})
    # That alerts fail is no alert: it could only take the way that is failing, and its own failure would make another.
    if details.get("kind") != "notification":
        alerts.add(db, destination, body)
