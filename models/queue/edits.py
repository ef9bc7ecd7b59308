"""What operators' bulk actions do to a batch of transfers. The caller holds the Destination's lock."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination
from models.db.portable import Value, among, later
from models.events.outgoing import NAMED_FILES
from models.queue.moves import Where, move_all, note_all
from models.queue.tables import records, transfers
from rules.statuses import FINISHED, QUEUED, RUNNING, Status
from rules.units import LONGEST_DURATION, format_duration, format_time
from rules.verdicts import Stage


class Skip(StrEnum):
    """Why an action left a matching transfer alone."""

    CHANGED = "changed while the action was under way"
    RUNNING = "running; `stop --now` interrupts it"
    DELIVERED = "already delivered"
    FINISHED = "finished; `requeue` it first"
    STOPPED = "already stopped"
    QUEUED = "already queued"
    SAME_PRIORITY = "already at that priority"
    NO_LIFETIME = "no lifetime to extend: kept until delivered"
    PURGED = "no longer stored"
    LOST = "no longer stored, and can't be recovered: it has no Host to fetch it from"
    NO_HOST = "resting until there is a Dissemination Host"
    NO_SOURCE = "never retrieved, and its Acquisition Host has been removed"
    OUTDATED = "never retrieved, and a newer version has arrived"
    SUPERSEDED = "superseded by another version; `--force` sends it all the same"
    OUTRANKED = "a newer version of its target also matches"
    NOT_INTERRUPTED = "still running, although interrupted; clean again"


CHANGE = "change"  # the verdict of an action that treats all transfers alike
Verdicts = Mapping[str, Sequence[int]]  # ids, by `Skip` or by the way in which they are to be changed

STATUS = transfers.c.status
# From its scheduled time, or from its arrival if that came later.
LIFETIME = transfers.c.expires_at - later(transfers.c.scheduled_at, transfers.c.queued_at)


def these(ids: Sequence[int]) -> Where:
    return among(transfers.c.id, ids)


def targets_of(db: Connection, ids: Sequence[int]) -> list[str]:
    """A sample, for a message."""
    return list(db.scalars(sa.select(transfers.c.target).where(these(ids[:NAMED_FILES])).order_by(transfers.c.id)))


def stop_rediscovery(db: Connection, ids: Sequence[int]) -> None:
    """Discovery tries a failed retrieval again by itself, until an operator has decided about it."""
    failed = among(records.c.transfer_id, ids) & (records.c.stage == Stage.FAILED)
    db.execute(records.update().where(failed).values(stage=Stage.TAKEN))


class Edit(ABC):
    def __init__(self, actor: str) -> None:
        self.actor = actor

    def list_and_judge(self, db: Connection, matching: Where) -> None:  # noqa: B027
        """See all that matches, before the first batch."""

    def lock(self, db: Connection, ids: Sequence[int]) -> None:  # noqa: B027
        """Lock whatever else the verdicts depend on."""

    @abstractmethod
    def verdict(self, dest: Destination) -> Value:
        """For each transfer: a `Skip`, or how it is to be changed."""

    def judge(self, db: Connection, dest: Destination, ids: Sequence[int], where: Where) -> dict[str, list[int]]:
        """Changes nothing, so it is the dry run too."""
        # The search is tested beside the ids, not with them, so that it can't steer the database to another index.
        query = sa.select(transfers.c.id, sa.case((where, self.verdict(dest)), else_=Skip.CHANGED)).where(these(ids))
        verdicts = defaultdict(list)
        for id, verdict in db.execute(query.order_by(transfers.c.id)).all():
            verdicts[verdict].append(id)
        return verdicts

    def ending(self, db: Connection, verdicts: Verdicts) -> Sequence[int]:
        """The transfers that applying these verdicts stops short of delivery."""
        return []

    @abstractmethod
    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        """Change the transfers. There is at least one, and none that was skipped."""

    def _amend(self, db: Connection, verdicts: Verdicts, note: str, **values: Any) -> None:
        db.execute(transfers.update().where(these(verdicts[CHANGE])).values(values))
        note_all(db, verdicts[CHANGE], f"{note} by {self.actor}")


class Cancel(Edit):
    def verdict(self, dest: Destination) -> Value:
        skips = {Status.DONE: Skip.DELIVERED, Status.STOP: Skip.STOPPED} | dict.fromkeys(RUNNING, Skip.RUNNING)
        return sa.case(skips, value=STATUS, else_=CHANGE)

    def ending(self, db: Connection, verdicts: Verdicts) -> Sequence[int]:
        return verdicts[CHANGE]

    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        reason = f"cancelled by {self.actor}"
        stop_rediscovery(db, move_all(db, these(verdicts[CHANGE]), Status.STOP, reason, error=reason))


class Prioritize(Edit):
    def __init__(self, actor: str, priority: int) -> None:
        super().__init__(actor)
        self._priority = priority

    def verdict(self, dest: Destination) -> Value:
        return _unless_over((transfers.c.priority == self._priority, Skip.SAME_PRIORITY))

    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        self._amend(db, verdicts, f"given priority {self._priority}", priority=self._priority)


class Reschedule(Edit):
    """The new time replaces any retry wait, and a lifetime runs from it."""

    def __init__(self, actor: str, at: float) -> None:
        super().__init__(actor)
        self.at = at

    def verdict(self, dest: Destination) -> Value:
        return _unless_over((STATUS.in_(RUNNING), Skip.RUNNING))

    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        at, now = self.at, time.time()
        expires = LIFETIME + max(at, now)
        resting = transfers.c.purge_at.is_not(None)
        self._amend(
            db,
            verdicts,
            f"scheduled for {format_time(at)}",
            scheduled_at=at,
            waits_until=sa.case((STATUS.in_(QUEUED), at)) if at > now else None,
            expires_at=expires,
            purge_at=sa.case((resting, sa.func.coalesce(expires, transfers.c.purge_at))),
            warned=False,
        )


class Extend(Edit):
    """Prolongs a lifetime, and the time for which a finished or resting file is kept."""

    def __init__(self, actor: str, seconds: float) -> None:
        super().__init__(actor)
        self._seconds = seconds

    def verdict(self, dest: Destination) -> Value:
        return sa.case(
            (STATUS.in_([Status.FETC]), Skip.RUNNING),
            (STATUS.in_(FINISHED) & ~transfers.c.keeps_file, Skip.PURGED),
            (transfers.c.expires_at.is_(None) & transfers.c.purge_at.is_(None), Skip.NO_LIFETIME),
            else_=CHANGE,
        )

    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        now = time.time()

        def prolonged(end: Value) -> Value:
            new = later(end, now) + self._seconds
            return sa.case((new > now + 2 * LONGEST_DURATION, end), else_=new)  # it must stay a date

        ends = {name: prolonged(transfers.c[name]) for name in ("expires_at", "purge_at")}
        self._amend(db, verdicts, f"given {format_duration(self._seconds)} more", warned=False, **ends)


def _unless_over(*skips: tuple[Where, Skip]) -> Value:
    """A retrieval under way is left alone too: it arrives on the terms that it was claimed with."""
    return sa.case(
        (STATUS.in_([Status.DONE]), Skip.DELIVERED),
        (STATUS.in_(FINISHED), Skip.FINISHED),
        (STATUS.in_([Status.FETC]), Skip.RUNNING),
        *skips,
        else_=CHANGE,
    )
