"""Expectations: one event when a feed falls short, and one when it recovers."""

import fnmatch
import re
import time
from collections.abc import Sequence
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, destination_row
from models.db.ledger import reading, upsert, writing
from models.events.outgoing import give
from models.events.tables import Alarm, alarms
from models.queue.tables import files, transfers
from rules.catalogue.destinations import Expectation
from rules.deadlines import last_window
from rules.events import Event
from rules.statuses import Status
from rules.units import format_duration, format_time


def check_expectations(dests: Sequence[Destination]) -> None:
    with reading() as db:
        known = {(row.destination_id, row.expectation): cast(Alarm, row) for row in db.execute(sa.select(alarms))}
    for dest in dests:
        for expectation in dest.spec.expect if dest.spec.enabled else ():
            _check(dest, expectation, known.pop((dest.id, str(expectation)), None))
    for destination_id, name in known:
        with writing() as db:
            db.execute(alarms.delete().where(alarms.c.destination_id == destination_id, alarms.c.expectation == name))


def missed(db: Connection, dest: Destination) -> list[str]:
    return missed_by_destination(db, [dest.id]).get(dest.id, [])


def missed_by_destination(db: Connection, ids: Sequence[int]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for row in db.execute(
        sa.select(alarms).where(alarms.c.destination_id.in_(ids), alarms.c.missed_since.is_not(None))
    ):
        text = f"it has fallen short of {row.expectation} since {format_time(row.missed_since)}"
        found.setdefault(row.destination_id, []).append(text)
    return found


def _check(dest: Destination, expectation: Expectation, alarm: Alarm | None) -> None:
    now = time.time()
    key: dict[str, Any] = {"destination_id": dest.id, "expectation": str(expectation)}
    if alarm is None:  # nothing is held against a feed from before the expectation was there
        with writing() as db:
            upsert(db, alarms, [key | {"judged_at": now}])
        return
    with reading() as db:
        judged_at, met, how = _judge(db, dest, expectation, alarm, now)
    was_met = alarm.missed_since is None
    if met == was_met and judged_at == alarm.judged_at:
        return
    # Guarded, so that of two monitors one gives the event.
    unchanged = alarms.update().filter_by(**key, judged_at=alarm.judged_at, missed_since=alarm.missed_since)
    with writing() as db:
        values = {"judged_at": judged_at, "missed_since": None if met else alarm.missed_since or now}
        if db.execute(unchanged.values(values)).rowcount and met != was_met:
            give(
                db,
                Event.MET_AGAIN if met else Event.MISSED,
                dest.name,
                f"{dest.name} {how}",
                expectation=str(expectation),
            )


def _judge(
    db: Connection, dest: Destination, expectation: Expectation, alarm: Alarm, now: float
) -> tuple[float, bool, str]:
    """The latest deadline that has been judged, whether the expectation is met, and the words for it."""
    verb = "delivered" if dest.disseminates else "retrieved"
    if expectation.silence:
        last = destination_row(db, dest.id).last_transfer_at or 0
        met = now - max(last, alarm.judged_at) < expectation.silence
        how = f"has {verb} a file again" if met else f"has {verb} nothing for {format_duration(expectation.silence)}"
        return alarm.judged_at, met, how
    start, deadline = last_window(str(expectation.by), now)
    is_new = deadline > alarm.judged_at
    if not is_new and alarm.missed_since is None:
        return alarm.judged_at, True, ""
    count = _count(db, dest, expectation.pattern, start, deadline if is_new else now)
    due = f"{expectation.count} files like {expectation.pattern} that were due by {format_time(deadline)}"
    return deadline, count >= (expectation.count or 0), f"has {verb} {count} of the {due}"


def _count(db: Connection, dest: Destination, pattern: str, start: float, end: float) -> int:
    """A target counts once, however many versions it had. A pattern with no `/` is matched on the name alone."""
    query = sa.select(transfers.c.target).where(transfers.c.destination_id == dest.id)
    if dest.disseminates:
        query = query.where(transfers.c.status == Status.DONE, transfers.c.finished_at.between(start, end))
    else:
        query = query.join(files).where(transfers.c.status == Status.HOLD, files.c.arrived_at.between(start, end))
    matches = re.compile(fnmatch.translate(pattern)).match
    return len(
        {target for target in db.scalars(query) if matches(target if "/" in pattern else target.rpartition("/")[2])}
    )
