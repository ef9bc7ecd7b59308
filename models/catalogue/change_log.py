"""Each Destination's change log: who changed what, and when."""

import time
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination
from models.catalogue.tables import change_log, destinations
from models.db.ledger import writing
from models.settings import settings
from rules.catalogue.log import ChangeKind, LogEntry, differences, settings_of
from rules.units import format_time

# The system user, a console user, `API/<client>` or `Prefect/<operator>`. None is anonymous, and is not recorded.
Actor = str | None


def record(actor: Actor, entries: Iterable[LogEntry]) -> None:
    if actor is None or actor in settings().dont_record_actions or not (entries := list(entries)):
        return
    with writing() as db:
        ids = {name: id for name, id in db.execute(sa.select(*destinations.c["name", "id"]))}
        common = {"at": time.time(), "actor": actor}
        rows = [
            common
            | {
                "destination_id": ids[each.destination],
                "kind": each.kind,
                "host": each.host,
                "before": each.before,
                "after": each.after,
            }
            for each in entries
            if each.destination in ids  # it may have been deleted since
        ]
        if rows:
            db.execute(change_log.insert(), rows)


def read(db: Connection, dest: Destination, limit: int | None = None) -> list[dict[str, Any]]:
    """Newest first. `vs_current` is None for an entry that can't be compared with today's settings."""
    query = sa.select(change_log).where(change_log.c.destination_id == dest.id).order_by(change_log.c.id.desc())
    current = settings_of(dest.spec)
    return [
        {
            "id": row.id,
            "at": format_time(row.at),
            "actor": row.actor,
            "kind": row.kind,
            "host": row.host,
            "vs_previous": differences(row.before, row.after),
            "vs_current": differences(row.after, current) if ChangeKind(row.kind).holds_settings else None,
        }
        for row in db.execute(query.limit(limit or None))
    ]
