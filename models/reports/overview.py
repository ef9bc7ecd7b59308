"""Readings of the ledger that only pages need: a Host across Destinations, and a timeline in bulk."""

from functools import cache
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, Host, all_hosts
from models.catalogue.tables import associations, destinations, hosts, synced
from models.db.portable import among
from models.hosts import probes
from models.queue.search import OF_FILE, OF_TRANSFER, Search
from models.queue.tables import Transfer, transfers
from models.reports.listing import WITH_FILE_AND_HOST, TransferList
from models.reports.summaries import Record
from rules.columns import TIMELINE
from rules.metadata import timeline_label

MOST_PROBES = 500
_USES = sa.select(destinations.c.name, *associations.c["host_id", "priority", "error", "down_since"]).join(associations)


def _host_record(host: Host, uses: list[Record]) -> Record:
    spec = host.spec
    return {"name": host.name, "type": spec.type, "url": spec.url, "enabled": spec.enabled, "destinations": uses}


def host_list(db: Connection) -> list[Record]:
    uses: dict[int, list[Record]] = {}
    for row in db.execute(_USES.order_by(destinations.c.name)):
        uses.setdefault(row.host_id, []).append({"name": row.name, "priority": row.priority, "error": row.error})
    return [_host_record(host, uses.get(host.id, [])) for host in all_hosts(db)]


def host_detail(db: Connection, host: Host) -> Record:
    """With its probes, oldest first, and each Destination's last discovery on it."""
    query = _USES.add_columns(associations.c.discovery_report).where(associations.c.host_id == host.id)
    uses = [
        {"name": row.name, "priority": row.priority, "error": row.error, "last_discovery": row.discovery_report}
        for row in db.execute(query.order_by(destinations.c.name))
    ]
    return _host_record(host, uses) | {"probes": probes.latest(db, host.id, MOST_PROBES)}


def used_elsewhere(db: Connection, dest: Destination) -> list[str]:
    """Those of its Hosts that another Destination has too."""
    others = associations.c.host_id.in_(dest.hosts) & (associations.c.destination_id != dest.id)
    return [dest.hosts[id].name for id in db.scalars(sa.select(associations.c.host_id).where(others).distinct())]


def names(db: Connection) -> dict[str, list[str]]:
    tables = {"hosts": hosts, "destinations": destinations}
    return {kind: list(db.scalars(sa.select(t.c.name).order_by(t.c.name))) for kind, t in tables.items()}


def alias_links(db: Connection) -> dict[str, dict[str, str]]:
    """For each Destination that has aliases, their rules by receiver."""
    rows = db.execute(sa.select(destinations.c.name, destinations.c.spec["aliases"]).order_by(destinations.c.name))
    return {name: aliases for name, aliases in rows if aliases}


def prefect_ids(db: Connection, keys: list[str]) -> dict[str, str]:
    return {key: id for key, id in db.execute(sa.select(*synced.c["key", "prefect_id"]).where(synced.c.key.in_(keys)))}


def transfer_row(db: Connection, id: int) -> Transfer:
    return cast(Transfer, db.execute(sa.select(transfers).where(transfers.c.id == id)).one())


def timeline(db: Connection, dest: Destination, text: str, since: float, until: float | None, most: int) -> Record:
    """The latest `most` that match, as rows of `columns` with times in seconds: records would take too long."""
    search = Search(db, dest)
    where = search.timeline(text, since, until)
    ids = sorted(
        db.scalars(sa.select(transfers.c.id).where(search.mine, where).order_by(transfers.c.id.desc()).limit(most))
    )
    total = len(ids) if len(ids) < most else TransferList(db, dest, where).count()
    values = OF_TRANSFER | OF_FILE | {"host": hosts.c.name, "label": OF_FILE["metadata"]}
    query = sa.select(*(values[name].label(name) for name in TIMELINE)).where(among(transfers.c.id, ids))
    query = query.select_from(WITH_FILE_AND_HOST)
    label, place = cache(lambda stored: timeline_label(search.metadata(stored))), TIMELINE.index("label")
    rows = [(*row[:place], label(row[place]), *row[place + 1 :]) for row in map(tuple, db.execute(query).all())]
    return {"columns": TIMELINE, "rows": rows, "total": total}
