"""Problems: conditions that keep files or alarms from getting through, each with one event as it starts and ends.

They show in `status`, `why`, the console and the metrics. Whoever can see a condition says which of its kind
there are now, so that one ends by no longer being named.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import destinations
from models.db.ledger import lock, reading, writing
from models.db.portable import among
from models.events.outgoing import give
from models.events.tables import problems
from rules.events import Event


class ProblemKind(StrEnum):
    LISTING = "listing"  # a listing, or some of its files, can't be used
    SETTLING = "settling"  # files never come to rest
    HELD_BACK = "held-back"  # a server offers an older version than the one that was taken
    SETTING = "setting"  # a stored setting is not what was typed
    SCHEDULE = "schedule"  # a discovery schedule is missing in Prefect
    NOTIFICATION = "notification"  # alerts don't get through
    STORE = "store"  # a store is away
    MOVER = "mover"  # no Mover is alive
    MARK = "mark"  # a mark waits for a file that has failed
    UNROUTED = "unrouted"  # files that no Host or alias takes


# The subject of these is an Acquisition Host, and they end when that is no longer listed.
OF_DISCOVERY = (ProblemKind.LISTING, ProblemKind.SETTLING, ProblemKind.HELD_BACK)


class Problem(NamedTuple):
    destination_id: int
    message: str  # a clause with no full stop, which may change while the problem lasts
    advice: str = ""  # a sentence with no full stop
    subject: str = ""  # tells apart a Destination's problems of one kind, such as a Host's name


def update(
    kind: ProblemKind, found: Iterable[Problem], *, destination_id: int | None = None, subject: str | None = None
) -> None:
    """These are now all the problems of a kind: for that Destination and that subject, where they are given.

    It writes only if something has changed, so it is cheap to call at every look.
    """
    scope = problems.c.kind == kind
    if destination_id is not None:
        scope &= problems.c.destination_id == destination_id
    if subject is not None:
        scope &= problems.c.subject == subject
    wanted = {(each.destination_id, each.subject): each for each in found}
    with reading() as db:
        if _load(db, scope) == wanted:
            return
    with writing() as db:
        lock(db, "problems")
        known = _load(db, scope)
        concerned = among(destinations.c.id, {id for id, _ in (*known, *wanted)})
        names = {id: name for id, name in db.execute(sa.select(*destinations.c["id", "name"]).where(concerned))}
        for key in {*known, *wanted}:
            if key[0] in names:  # it may have been removed since
                _change(db, kind, names[key[0]], known.get(key), wanted.get(key))


def _load(db: Connection, where: sa.ColumnElement[bool]) -> dict[tuple[int, str], Problem]:
    rows = db.execute(sa.select(*problems.c[Problem._fields]).where(where))
    return {(row.destination_id, row.subject): Problem(*row) for row in rows}


def _change(db: Connection, kind: ProblemKind, destination: str, before: Problem | None, after: Problem | None) -> None:
    if before is None:
        assert after
        db.execute(problems.insert(), after._asdict() | {"kind": kind, "since": time.time()})
        message = ". ".join(filter(None, [f"{destination}: {after.message}", after.advice]))
        give(db, Event.PROBLEM, destination, message, kind=kind, subject=after.subject)
        return
    key = {"destination_id": before.destination_id, "kind": kind, "subject": before.subject}
    if after is None:
        db.execute(problems.delete().filter_by(**key))
        message = f"{destination}: it is no longer so that {before.message}"
        give(db, Event.PROBLEM_ENDED, destination, message, kind=kind, subject=before.subject)
    elif after != before:
        db.execute(problems.update().filter_by(**key).values(message=after.message, advice=after.advice))


def by_destination(db: Connection, ids: Sequence[int]) -> defaultdict[int, list[Problem]]:
    """The oldest first."""
    query = sa.select(*problems.c[Problem._fields]).where(among(problems.c.destination_id, ids))
    found = defaultdict[int, list[Problem]](list)
    for row in db.execute(query.order_by(problems.c.since)):
        found[row.destination_id].append(Problem(*row))
    return found


def drop_unlisted(db: Connection, destination_id: int, listed: Iterable[str]) -> None:
    """Forget what discovery found on Hosts other than those that are still listed."""
    mine = (problems.c.destination_id == destination_id) & problems.c.kind.in_(OF_DISCOVERY)
    db.execute(problems.delete().where(mine, problems.c.subject.not_in(list(listed))))
