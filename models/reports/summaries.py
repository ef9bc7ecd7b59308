"""The ledger as operators read it. Each record is what `--json` prints."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, Host, destination_row, lines
from models.catalogue.tables import AssociationRow, DestinationRow, associations, destinations
from models.cluster import slots
from models.db.portable import among
from models.events import alarms
from models.events import problems as known_problems
from models.events.problems import Problem
from models.queue.tables import transfers
from models.reports import misread
from rules.errors import InputError
from rules.failover import Selection
from rules.limits import Pool, host_tag, line_tag, upper_bound
from rules.statuses import FINISHED, Status
from rules.units import DAY, counted, format_time

Record = dict[str, Any]

SUMMARY_HEADINGS = ("Destination", "Type", "Status", "Queued", "Last transfer", "Problem")
HOST_HEADINGS = ("Host", "Type", "Priority", "URL", "Limit", "Activity")
NOT_DONE = tuple(status for status in Status if status is not Status.DONE)

_STANDING = sa.select(*destinations.c["id", "state", "state_reason", "full_since", "stored", "last_transfer_at"])
_TROUBLED = sa.select(*associations.c["destination_id", "host_id", "error"]).where(associations.c.error.is_not(None))


def _time(seconds: float | None) -> str | None:
    return format_time(seconds) if seconds else None


def count_by_status(db: Connection, destination_id: int, statuses: Sequence[Status] = tuple(Status)) -> Counter[str]:
    query = sa.select(transfers.c.status, sa.func.count()).where(transfers.c.destination_id == destination_id)
    rows = db.execute(query.where(transfers.c.status.in_(statuses)).group_by(transfers.c.status))
    return Counter({status: count for status, count in rows})


def summaries(db: Connection, dests: Sequence[Destination], statuses: Sequence[Status] = tuple(Status)) -> list[Record]:
    """Three queries, however many Destinations. Leaving DONE out of `statuses` saves most of the counting."""
    ids = [dest.id for dest in dests]
    # Counting each range of the index is several times faster than grouping.
    its = sa.select(sa.func.count()).where(transfers.c.destination_id == destinations.c.id)
    counting = [its.where(transfers.c.status == status).scalar_subquery().label(status.value) for status in statuses]
    lately = its.where(transfers.c.status == Status.FAIL, transfers.c.finished_at > time.time() - DAY).scalar_subquery()
    found = db.execute(_STANDING.add_columns(*counting, lately).where(among(destinations.c.id, ids))).all()
    rows, first = {row.id: cast(DestinationRow, row) for row in found}, len(_STANDING.selected_columns)
    counts = {row.id: {s.value: n for s, n in zip(statuses, row[first:-1], strict=True) if n} for row in found}
    failed = {row.id: [f"{counted(row[-1], 'file')} failed in the last 24 hours"] for row in found if row[-1]}
    states: dict[int, dict[int, AssociationRow]] = defaultdict(dict)
    for line in db.execute(_TROUBLED.where(among(associations.c.destination_id, ids))):
        states[line.destination_id][line.host_id] = cast(AssociationRow, line)
    missed = alarms.missed_by_destination(db, [dest.id for dest in dests if dest.spec.expect])
    noted = known_problems.by_destination(db, ids)
    return [
        {
            "name": dest.name,
            "type": dest.spec.type,
            "status": row.state if dest.spec.enabled else "disabled",
            "show_in_monitor": dest.spec.show_in_monitor,
            "queued": sum(count for status, count in counts[dest.id].items() if status not in FINISHED),
            "transfers": counts[dest.id],
            "stored": row.stored,
            "last_transfer": _time(row.last_transfer_at),
            "problems": [
                *_problems(dest, row, states[dest.id], noted[dest.id]),
                *missed.get(dest.id, []),
                *failed.get(dest.id, []),
            ],
        }
        for dest in dests
        if (row := rows.get(dest.id))
    ]


def summary(db: Connection, dest: Destination, statuses: Sequence[Status] = tuple(Status)) -> Record:
    for record in summaries(db, [dest], statuses):
        return record
    raise InputError("the Destination has been removed")


def problems(db: Connection, dest: Destination) -> list[str]:
    noted = known_problems.by_destination(db, [dest.id])[dest.id]
    return _problems(dest, destination_row(db, dest.id), lines(db, dest.id), noted)


def _problems(
    dest: Destination, row: DestinationRow, states: dict[int, AssociationRow], noted: list[Problem]
) -> list[str]:
    found = [f"held because {row.state_reason}"] if row.state_reason else []
    found += dict.fromkeys(problem.message for problem in (*noted, *misread.problems_of(dest)))
    if row.full_since:
        found.append(f"the store has had no room for it since {format_time(row.full_since)}")
    if dest.disseminates and not dest.recipients and not dest.waits_for_settings(Pool.DISSEMINATION):
        found.append("every Dissemination Host is disabled")
    for id, line in states.items():
        if (host := dest.hosts.get(id)) and host.spec.enabled and line.error:
            found.append(f"{host.name}: {line.error}")
    return found


def detail(db: Connection, dest: Destination, statuses: Sequence[Status] = tuple(Status)) -> Record:
    """One Destination, with its Hosts, limits and activity."""
    selection, states = Selection(**destination_row(db, dest.id).selection), lines(db, dest.id)
    selected = selection.host(dest.recipients) if dest.recipients else None
    busy = sa.select(transfers.c.host_id).where(
        transfers.c.run_id.is_not(None), transfers.c.destination_id + 0 == dest.id
    )
    running = Counter(db.scalars(busy))
    holding = Counter(
        tag for request in slots.slot_requests(db) if request.granted_at is not None for tag in request.limits
    )

    def host_record(host: Host) -> Record:
        line = states[host.id]
        # A lane claims its next file just before it renames the last, and the two count as one.
        active = min(running[host.id], holding[line_tag(dest.name, host.name)])
        return {
            "name": host.name,
            "type": host.spec.type,
            "url": host.spec.url,
            "priority": dest.spec.hosts.get(host.name),
            "enabled": host.spec.enabled,
            "selected": host.id == selected,
            "retries_used": selection.failures if host.id == selected else 0,
            "retry_count": host.spec.retry_count,
            "active": active,
            "active_everywhere": holding[f"shared-{host_tag(host.name)}"],
            "max_connections": host.spec.max_connections,
            "shared": host.spec.options.ectrans.shared_connection_limit,
            "upper_bound": upper_bound(dest.limits(host)),
            "failures": line.failures,
            "down_since": _time(line.down_since),
            "error": line.error,
            "discovers": host.id in dest.sources,
            "discovery_requested": line.discovery_requested_at is not None,
            "discovering": line.discovery_run_id is not None,
            "last_discovery": line.discovery_report
            and line.discovery_report | {"at": _time(line.discovery_report["at"])},
        }

    return summary(db, dest, statuses) | {
        "comment": dest.spec.comment,
        "max_connections": dest.spec.max_connections,
        "paused_until": _time(selection.paused_until) if selection.paused_until > time.time() else None,
        "hosts": [host_record(host) for host in dest.hosts.values()],
    }


def summary_row(summary: Record) -> list[object]:
    """Under `SUMMARY_HEADINGS`."""
    return [
        *(summary[key] for key in ("name", "type", "status", "queued", "last_transfer")),
        "".join(summary["problems"][:1]),
    ]


def host_row(host: Record) -> list[object]:
    """One of `detail`'s Hosts, under `HOST_HEADINGS`."""
    return [*(host[key] for key in ("name", "type", "priority", "url")), _limit_text(host), _activity_text(host)]


def _limit_text(host: Record) -> str:
    bound = "none" if host["upper_bound"] is None else str(host["upper_bound"])
    return (
        f"{bound} (of {host['max_connections']} shared)" if host["shared"] and host["max_connections"] >= 0 else bound
    )


def _activity_text(host: Record) -> str:
    last = host["last_discovery"]
    parts = {
        "disabled": not host["enabled"],
        "selected": host["selected"],
        f"{host['active']} {'retrieving' if host['type'] != 'dissemination' else 'active'}": host["active"],
        counted(host["failures"], "failure"): host["failures"],
        f"down since {host['down_since']}": host["down_since"],
        "discovering": host["discovering"],
        f"listed {last['listed']:,} and queued {last['queued']:,} at {last['at']}" if last else "": last,
    }
    return ", ".join(text for text, shown in parts.items() if shown)
