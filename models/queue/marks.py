"""Marks: files such as `_SUCCESS`, which tell a recipient that their directory is complete.

A mark is retrieved after its files are, so that aliases get them in that order too, and is delivered after them.
What it waits for is worked out when its turn comes, and noted as its `waits_for`.
"""

from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import destinations
from models.db.ledger import reading, writing
from models.events import problems
from models.events.problems import Problem, ProblemKind
from models.queue.moves import Where
from models.queue.tables import LATEST, WAITS_FOR, Transfer, transfers
from rules.names import command
from rules.statuses import QUEUED, Status
from rules.units import counted

UNRETRIEVED = (Status.SCHE, Status.FETC)
_ENDED = (Status.DONE, Status.STOP)


def _its_files(mark: Transfer) -> sa.Select[tuple[object, ...]]:
    """The last first. A file that has superseded one of them has that one's `first_seen_at`."""
    return (
        sa.select(transfers)
        .where(
            transfers.c.destination_id == mark.destination_id,
            transfers.c.directory == mark.directory,
            transfers.c.first_seen_at <= mark.seen_at,
            ~transfers.c.mark,
        )
        .order_by(transfers.c.first_seen_at.desc(), transfers.c.id.desc())
    )


def awaited(db: Connection, mark: Transfer) -> Transfer | None:
    """A file that must come before this mark: one that has failed if there is any, else the last in the queue."""
    retrieving = mark.status in UNRETRIEVED
    for failed in db.execute(_its_files(mark).where(transfers.c.status == Status.FAIL)).all():
        file = _successor(db, cast(Transfer, failed)) or cast(Transfer, failed)
        if file.status not in _ENDED and not (retrieving and file.latest):
            return file
    for status in UNRETRIEVED if retrieving else (*UNRETRIEVED, Status.HOLD, *QUEUED, Status.EXEC):
        counts: Where = transfers.c.latest if status is Status.HOLD else sa.true()
        if last := db.execute(_its_files(mark).where(transfers.c.status == status, counts).limit(1)).first():
            return cast(Transfer, last)
    return None


def _successor(db: Connection, failed: Transfer) -> Transfer | None:
    same_file = {name: getattr(failed, name) for name in ("destination_id", "target", "product")}
    later = sa.select(transfers).filter_by(**same_file).where(sa.text(LATEST), transfers.c.seen_at > failed.seen_at)
    return cast(Transfer | None, db.execute(later).first())


def host_of_files(db: Connection, mark: Transfer) -> int | None:
    """The Host that got the last of a mark's files."""
    last = db.execute(_its_files(mark).where(transfers.c.status == Status.DONE).limit(1)).first()
    return last.host_id if last else None


_file = transfers.alias("file")
_STUCK = (
    sa.select(transfers, destinations.c.name)
    .select_from(transfers.join(destinations))
    .join(_file, _file.c.id == transfers.c.waits_for)
    .where(sa.text(f"transfer.{WAITS_FOR}"), transfers.c.mark, _file.c.status == Status.FAIL)
    .order_by(transfers.c.id)
)
_STUCK_AT = _STUCK.where(transfers.c.destination_id == sa.bindparam("destination"))


def review(destination_id: int | None = None) -> None:
    """Make a Problem of marks that wait for a failed file, and release those for which a successor has come."""
    stuck: dict[int, list[tuple[str, Transfer, Transfer]]] = {}
    changed = {}
    with reading() as db:
        for row in db.execute(_STUCK if destination_id is None else _STUCK_AT, {"destination": destination_id}).all():
            mark = cast(Transfer, row)
            file = awaited(db, mark)
            if file and file.status == Status.FAIL:
                stuck.setdefault(mark.destination_id, []).append((row.name, mark, file))
            if file is None or file.id != mark.waits_for:
                changed[mark.id] = file and file.id
    if changed:
        with writing() as db:
            for id, waits_for in changed.items():
                still_waiting = (transfers.c.id == id) & transfers.c.waits_for.is_not(None)
                db.execute(transfers.update().where(still_waiting).values(waits_for=waits_for))
    found = (_problem(*each[0], others=len(each) - 1) for each in stuck.values())
    problems.update(ProblemKind.MARK, found, destination_id=destination_id)


def _problem(destination: str, mark: Transfer, file: Transfer, others: int) -> Problem:
    more = f"; {counted(others, 'further mark')} can't go either" if others else ""
    again, give_up = (command(verb, destination, f"id={file.id}") for verb in ("requeue", "cancel"))
    return Problem(
        mark.destination_id,
        f"the mark {mark.target} waits for {file.target}, which has failed ({file.error}){more}",
        f"{again} tries that file again, and {give_up} lets the mark go without it",
    )
