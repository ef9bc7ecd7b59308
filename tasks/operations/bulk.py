"""Operators' actions on many transfers at once.

Each works through the transfers that matched when it began, a batch to a transaction, while lanes carry on.
`actor` names who asked, for the history. A dry run gives the same counts and changes nothing.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import sqlalchemy as sa

from models.catalogue.destinations import Destination, current, destination_row, find_destination, update_destination
from models.cluster.wake import wake
from models.db.ledger import BATCH, batches, reading, writing
from models.events.outgoing import NAMED_FILES, give
from models.queue import edits, recovery, retention, stalls
from models.queue.edits import Edit, Skip, targets_of, these
from models.queue.moves import Where, forget
from models.queue.requeuing import Requeue
from models.queue.search import Search
from models.queue.tables import transfers
from rules.errors import InputError, TradewindError
from rules.events import Event
from rules.scheduling import check_priority
from rules.search import Query, parse_moment, parse_query
from rules.statuses import FINISHED, RUNNING
from rules.units import counted, format_time, parse_period
from tasks.operations.actions import Result

EDITS = 2500  # transfers to a transaction
INTERRUPTED_WITHIN = 30.0  # seconds that `clean` waits for lanes to let go

Action = Literal["requeue", "cancel", "prioritize", "reschedule", "extend"]
Progress = Callable[[int, int], object]  # is given how many transfers have been seen to, and of how many


_PAST = {
    "requeue": "Requeued",
    "cancel": "Cancelled",
    "prioritize": "Prioritized",
    "reschedule": "Rescheduled",
    "extend": "Extended",
    "delete": "Deleted",
}


@dataclass
class EndedFiles:
    changed: int = 0
    targets: list[str] = field(default_factory=list)  # of the first few

    def add(self, ids: Sequence[int], sample: list[str]) -> None:
        self.changed += len(ids)
        self.targets += sample[: NAMED_FILES - len(self.targets)]


@dataclass(kw_only=True)
class Changed(Result, EndedFiles):
    """`matched` is `changed` plus all that are `skipped`."""

    verb: Action | Literal["delete"]
    matched: int
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    dry_run: bool = False
    scheduled_at: float | None = None  # the time that `reschedule` understood

    @property
    def in_vain(self) -> bool:
        return bool(self.matched) and not self.changed and not self.dry_run

    def raise_if_in_vain(self) -> None:
        if self.in_vain:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.most_common())
            raise TradewindError(f"can't {self.verb} any of the transfers that match: {reasons}")

    def summary(self) -> Iterator[str]:
        if not self.matched:
            yield "No transfer matches."
            return
        did = f"Would {self.verb}" if self.dry_run else _PAST[self.verb]
        when = "" if self.scheduled_at is None else f" for {format_time(self.scheduled_at)}"
        yield f"{did} {self.changed:,} of {counted(self.matched, 'transfer')}{when}."
        more = self.changed - len(self.targets)
        yield from (f"  {line}" for line in self.targets + ([f"and {more:,} more"] if more else []))
        yield from (f"Skipped {count:,}: {reason}." for reason, count in self.skipped.most_common())


def _unseen(done: int, total: int) -> None:
    pass


def change(
    action: Action,
    destination: str,
    query: str | Query,
    value: str = "",
    *,
    actor: str,
    force: bool = False,
    dry_run: bool = False,
    progress: Progress = _unseen,
) -> Changed:
    """`value` is the priority, the time or the duration, as an operator writes it.

    `force` requeues a superseded version too. Rescheduling is the one action that moves an embargo.
    """
    edit = _edit_for(action, value.strip(), actor, force=force)
    query = _definite(query)
    with reading() as db:
        dest = find_destination(db, destination)
        search = Search(db, dest)
        where = search.where(query)
        ids = sorted(db.scalars(sa.select(transfers.c.id).where(search.mine, where)))
        edit.list_and_judge(db, search.mine & where)
    result = Changed(verb=action, matched=len(ids), dry_run=dry_run)
    result.scheduled_at = edit.at if isinstance(edit, edits.Reschedule) else None
    why_ended = f"superseded by a version that {actor} requeued" if action == "requeue" else f"cancelled by {actor}"
    with _reporting(dest, result, why_ended, actor) as ended:
        for batch in _in_turns(ids, EDITS, progress, pause=not dry_run):
            _change_batch(dest, edit, batch, where, result, ended)
    if action == "requeue" and ended.changed:
        versions = counted(ended.changed, "undelivered version")
        result.warnings.append(f"this supersedes {versions} of the same targets: {', '.join(ended.targets)}")
    return result


def _edit_for(action: Action, value: str, actor: str, *, force: bool) -> Edit:
    if bool(value) == (action in ("requeue", "cancel")):
        raise InputError(f"{action} takes no value" if value else f"{action} needs a value")
    if force and action != "requeue":
        raise InputError("only requeue can be forced")
    match action:
        case "requeue":
            return Requeue(actor, force=force)
        case "cancel":
            return edits.Cancel(actor)
        case "prioritize":
            if not re.fullmatch(r"-?[0-9]{1,9}", value):
                raise InputError("a priority is a number from 0 to 99")
            return edits.Prioritize(actor, check_priority(int(value)))
        case "reschedule":
            return edits.Reschedule(actor, parse_moment(value, time.time(), unsigned="+"))
        case "extend":
            if not (seconds := parse_period(value)):
                raise InputError("extend by more than 0, such as 6h")
            return edits.Extend(actor, seconds)


def _definite(query: str | Query) -> Query:
    """An empty variable in a script must not come to mean every transfer."""
    query = parse_query(query) if isinstance(query, str) else query
    if query.blank:
        raise InputError(f"{query.blank[0]} has no value; write {query.blank[0]}=* if any will do")
    if not query.conditions:
        raise InputError("say which transfers, as in status=FAIL; '*' means all of them")
    return query


def _change_batch(
    dest: Destination, edit: Edit, ids: list[int], where: Where, result: Changed, ended: EndedFiles
) -> None:
    """Counts into `result` and `ended` only once it has committed."""
    dry_run, skips = result.dry_run, set(Skip)
    with reading() if dry_run else writing() as db:
        dest = current(db, dest, destination_row(db, dest.id, lock=not dry_run))
        if not dry_run:
            edit.lock(db, ids)
        verdicts = {verdict: its for verdict, its in edit.judge(db, dest, ids, where).items() if its}
        chosen = {verdict: its for verdict, its in verdicts.items() if verdict not in skips}
        changing = sorted(id for its in chosen.values() for id in its)
        ending = edit.ending(db, chosen) if chosen else []
        samples = targets_of(db, changing), targets_of(db, ending)
        if chosen and not dry_run:
            edit.apply(db, dest, chosen)
    result.add(changing, samples[0])
    ended.add(ending, samples[1])
    result.skipped += Counter({verdict: len(its) for verdict, its in verdicts.items() if verdict in skips})
    result.skipped += Counter({Skip.CHANGED.value: len(ids) - sum(map(len, verdicts.values()))})


def clean(
    destination: str,
    *,
    actor: str,
    dry_run: bool = False,
    progress: Progress = _unseen,
    patience: float = INTERRUPTED_WITHIN,
) -> Changed:
    """Delete every transfer with its history, and the copies that nothing else keeps.

    What runs is interrupted, and deleted once its lane has let go. Discovery still knows what it has taken.
    """
    with reading() as db:
        dest = find_destination(db, destination)
        mine = sa.select(transfers.c.id).where(transfers.c.destination_id == dest.id)
        # The queue goes first, in its own order, so that lanes find nothing more to start.
        order = transfers.c.status.in_(FINISHED), *transfers.c["priority", "scheduled_at", "id"]
        ids = list(db.scalars(mine.order_by(*order)))
        if dry_run:
            return Changed(verb="delete", matched=len(ids), changed=len(ids), targets=targets_of(db, ids), dry_run=True)
    result = Changed(verb="delete", matched=len(ids))
    with _reporting(dest, result, f"deleted undelivered by {actor}", actor) as ended:
        running: list[int] = []
        for batch in _in_turns(ids, BATCH, progress, pause=True):
            running = _delete(dest, running + batch, result, ended)
        deadline = time.monotonic() + patience
        while running and time.monotonic() < deadline:
            time.sleep(0.05)
            recovery.reclaim()
            running = _delete(dest, running, result, ended)
        result.skipped += Counter({Skip.NOT_INTERRUPTED.value: len(running)})
        result.changed = result.matched - len(running)  # some may have gone by themselves
    return result


def _delete(dest: Destination, ids: list[int], result: Changed, ended: EndedFiles) -> list[int]:
    """Returns those that are running, which it interrupts instead."""
    with writing() as db:
        destination_row(db, dest.id, lock=True)
        rows = db.execute(sa.select(*transfers.c["id", "status"]).where(these(ids))).all()
        if running := [id for id, status in rows if status in RUNNING]:
            update_destination(db, dest.id, interrupted_at=time.time())
            wake(db, [dest.id])
        idle = [id for id, status in rows if status not in RUNNING]
        undelivered = [id for id, status in rows if status not in (*RUNNING, *FINISHED)]
        samples = targets_of(db, idle), targets_of(db, undelivered)
        copies = retention.let_go(db, dest.id, these(idle))[1]
        forget(db, these(idle))
    result.add(idle, samples[0])
    ended.add(undelivered, samples[1])
    retention.remove_copies(copies)
    return running


def _in_turns(ids: list[int], size: int, progress: Progress, *, pause: bool) -> Iterator[list[int]]:
    """Batches, with a gap between them in which other writers get SQLite's lock."""
    done = 0
    for batch in batches(ids, size):
        if pause and done:
            time.sleep(0.01)
        yield batch
        done += len(batch)
        progress(done, len(ids))


@contextmanager
def _reporting(dest: Destination, result: Changed, why_ended: str, actor: str) -> Iterator[EndedFiles]:
    """Yields a tally of transfers ended undelivered. They make one event, even if the action is cut short."""
    ended = EndedFiles()
    try:
        yield ended
    finally:
        if ended.changed and not result.dry_run:
            with writing() as db:
                message = f"{counted(ended.changed, 'file')} {why_ended}"
                give(db, Event.FAILED, dest.name, message, count=ended.changed, targets=ended.targets, actor=actor)
    if result.changed and not result.dry_run:
        stalls.review(dest.id)
        result.wake([dest])
