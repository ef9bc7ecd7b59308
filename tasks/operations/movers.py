"""Movers joining and leaving an installation."""

import time
from typing import Any

import sqlalchemy as sa

from models.catalogue.destinations import load_host
from models.catalogue.tables import groups
from models.cluster import copies
from models.cluster import fleet as ledger
from models.cluster.fleet import BACKUP, fleet
from models.db.ledger import check_pages, reading, writing
from models.reports import misread
from models.settings import settings
from models.storage import store
from rules.catalogue.fields import DEFAULT_GROUP
from rules.errors import InputError
from rules.language.source import suggestion

CHECKED_AT_START = 1 << 30  # bytes: reading a larger SQLite ledger whole would keep the feeds waiting


def enrol() -> str:
    """Check that this Mover may start, and return its group. It may while its store is away."""
    config = settings()
    name = config.mover_name
    with reading() as db:
        check_pages(db, CHECKED_AT_START)
        members = {row.name: row.layout["movers"] for row in db.execute(sa.select(groups))}
    declared = next((group for group, movers in members.items() if name in movers), None)
    group = config.group if "group" in config.model_fields_set else declared or DEFAULT_GROUP
    if group != DEFAULT_GROUP and group not in members:
        raise InputError(f"there is no group {group}{suggestion(group, members)}")
    if declared not in (None, group):
        raise InputError(f"the catalogue puts the Mover {name} in the group {declared}, not {group}")
    store.absence()  # follows a shared store that was replaced while this Mover was down
    deadline = time.monotonic() + config.dead_after / 3 + 2 * ledger.STALE  # its last life may have only just ended
    while (namesake := fleet().movers.get(name)) and namesake.live and namesake.store != store.seen_here():
        if time.monotonic() > deadline:
            raise InputError(f"a Mover named {name} is running with another store; choose a name with --name")
        time.sleep(0.2)
    store.establish()
    misread.report()
    return group


def retire(name: str) -> None:
    known = fleet().movers
    if name not in known:
        raise InputError(f"there is no Mover {name}{suggestion(name, known)}")
    if known[name].live:
        raise InputError(f"the Mover {name} is running; stop it first")
    with writing() as db:
        ledger.retire(db, name)


def records() -> list[dict[str, Any]]:
    """Each Mover, and each Backup Host that copies are on their way to."""
    with reading() as db:
        awaited = copies.awaited(db)
        backups = {
            each: load_host(db, int(each.removeprefix(BACKUP))).name for each in awaited if each.startswith(BACKUP)
        }
    found = [(m.name, m.group, "running" if m.live else "away", m.store, m.store_away) for m in fleet().movers.values()]
    found += [(name, "", "backup", each, None) for each, name in backups.items()]
    return [
        {"name": name, "group": group, "status": status, "store": store_id, "awaited": count, "error": away or error}
        for name, group, status, store_id, away in found
        for count, error in [awaited.get(store_id, (0, None))]
    ]
