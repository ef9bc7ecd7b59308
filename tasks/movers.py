"""Movers joining and leaving an installation."""

import time
from typing import Any

import sqlalchemy as sa

from models import copies, store
from models import fleet as ledger
from models.feeds import load_host
from models.fleet import BACKUP, fleet
from models.ledger import reading, writing
from models.settings import settings
from models.tables import groups
from rules.catalogue.fields import DEFAULT_GROUP
from rules.errors import InputError
from rules.language.source import suggestion


def enrol() -> str:
    """Check that this Mover may start, and return its group."""
    config = settings()
    name = config.mover_name
    with reading() as db:
        members = {row.name: row.layout["movers"] for row in db.execute(sa.select(groups))}
    declared = next((group for group, movers in members.items() if name in movers), None)
    group = config.group if "group" in config.model_fields_set else declared or DEFAULT_GROUP
    if group != DEFAULT_GROUP and group not in members:
        raise InputError(f"there is no group {group}{suggestion(group, members)}")
    if declared not in (None, group):
        raise InputError(f"the catalogue puts the Mover {name} in the group {declared}, not {group}")
    deadline = time.monotonic() + config.dead_after / 3 + 2 * ledger.STALE  # its last life may have only just ended
    while (namesake := fleet().movers.get(name)) and namesake.live and namesake.store != store.identity():
        if time.monotonic() > deadline:
            raise InputError(f"a Mover named {name} is running with another store; choose a name with --name")
        time.sleep(0.2)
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
    found = [
        {"name": mover.name, "group": mover.group, "status": "running" if mover.live else "away", "store": mover.store}
        for mover in fleet().movers.values()
    ]
    found += [{"name": name, "group": "", "status": "backup", "store": each} for each, name in backups.items()]
    return [
        each | dict(zip(("awaited", "error"), awaited.get(each["store"], (0, None)), strict=True)) for each in found
    ]
