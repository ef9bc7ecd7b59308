"""What each delivery attempt leads to: for the file, for the Host, and for the selection."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import (
    Destination,
    Host,
    current,
    destination_row,
    lines,
    save_selection,
    update_destination,
)
from models.cluster import copies
from models.cluster.fleet import fleet
from models.cluster.runs import check_owner
from models.db import ledger
from models.events.outgoing import give
from models.hosts import health
from models.queue import attempts, failures, marks
from models.queue.attempts import Ending
from models.queue.deliveries import end_offers, wait_for
from models.queue.moves import (
    NOW,
    ONE_TRANSFER,
    OWNED,
    Move,
    Where,
    move,
    note_all,
    note_stale_temporaries,
    owned,
    requeue,
)
from models.queue.reach import Reach, is_open
from models.queue.tables import DELIVERABLE, SELECTED, Transfer, transfers
from rules import failover
from rules.events import Event
from rules.facts import HostFacts
from rules.failover import Selection, Tries
from rules.limits import Pool
from rules.statuses import State, Status
from rules.units import HOUR, counted, format_duration


@dataclass(frozen=True)
class Assignment:
    """What a lane was given its slot for. It ends when any of this changes."""

    dest: Destination
    host: Host
    via: int  # SELECTED, or the Host's id for files that only it may take
    turn: int = 0
    on_trial: bool = False  # the Host has been failing, so one lane at a time tries it
    reach: Reach | None = None
    proxy: Host | None = None  # when this is the continental Mover of that Proxy Host

    @cached_property
    def facts(self) -> HostFacts:
        return self.dest.facts(self.host)


@dataclass(frozen=True)
class Delivered:
    transfer: Transfer
    assignment: Assignment
    name: str
    verified: str
    size: int  # as sent
    read_from: str | None = None
    replaces: Transfer | None = None  # a different file, which was delivered to the same path

    def attempt(self, row: Transfer) -> attempts.Row:
        path = self.assignment.host.spec.address.locate(self.name)
        return attempts.of(row, Ending.DELIVERED, path, self.size, verified=self.verified)


class Dispatch:
    """A Destination's dissemination, locked for one transaction."""

    def __init__(self, db: Connection, dest: Destination, run_id: str) -> None:
        """Raises `InterruptError` if the run has been given up for dead."""
        self.db, self.dest, self._run_id = db, dest, run_id
        self._lock()

    def _lock(self) -> None:
        self._row = destination_row(self.db, self.dest.id, lock=True)
        check_owner(self.db, self._run_id)
        self._state = self._row.state
        self.dest = current(self.db, self.dest, self._row)
        self.selection = Selection(**self._row.selection)

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Commit what has been done, and begin again after the block."""
        with ledger.unlocked(self.db):
            yield
        self._lock()

    def stands(self, assignment: Assignment) -> bool:
        """Whether a lane may start another file."""
        unchanged = assignment.dest.revision == self.dest.revision and assignment.turn == self.selection.turn
        return unchanged and self.dest.may_start(Pool.DISSEMINATION, self._state) and not self.dest.opens_at()

    def delivered(self, done: Sequence[Delivered]) -> None:
        """Record files that their Hosts acknowledged."""
        by_id = {each.transfer.id: each for each in done}
        now = time.time()

        def note(row: Transfer) -> str:
            each = by_id[row.id]
            took = format_duration(now - (row.started_at or now))
            origin = f"; read from {each.read_from}" if each.read_from else ""
            return (
                f"delivered to {each.assignment.host.name} as {each.name} in {took}{origin}; verified: {each.verified}"
            )

        record = _DONE_AND_LET_GO if self.dest.spec.delete_on_success else _DONE
        rows = record(self.db, note, ids=list(by_id), owner=self._run_id)
        names = [{"one": row.id, "delivered": by_id[row.id].name} for row in rows if by_id[row.id].name != row.target]
        if names:
            self.db.execute(ONE_TRANSFER, names)
        attempts.record(self.db, (by_id[row.id].attempt(row) for row in rows))
        self._note_overwrites([by_id[row.id] for row in rows if by_id[row.id].replaces])
        if not_lately := now - (self._row.last_transfer_at or 0) > 0.5:
            update_destination(self.db, self.dest.id, last_transfer_at=now)
        marks_first = sorted(done, key=lambda each: not each.transfer.mark)
        routine = not (not_lately or self.selection.failures or self.selection.passes or self.selection.fallback)
        for assignment, only_marks in {
            id(each.assignment): (each.assignment, each.transfer.mark) for each in marks_first
        }.values():
            if assignment.proxy:
                health.note_success(self.db, self.dest, assignment.proxy.id)
            if only_marks and assignment.via != SELECTED:  # they followed their files, and no other Host refused them
                health.note_success(self.db, self.dest, assignment.host.id)
            elif not routine or assignment.on_trial:
                self._host_worked(assignment.host.id, assignment.via)

    def _note_overwrites(self, done: Sequence[Delivered]) -> None:
        """In both histories, and in an event at most once an hour: a Directory may do it to every file."""
        for each in done:
            new, old = each.transfer, cast(Transfer, each.replaces)
            where = f"{each.name} on {each.assignment.host.name}"
            note_all(self.db, [old.id], f"overwritten by {new.target} (transfer {new.id}), as {where}")
            note_all(self.db, [new.id], f"overwrote {old.target} (transfer {old.id}), as {where}")
            if time.time() - destination_row(self.db, self.dest.id).overwrite_told_at > HOUR:
                update_destination(self.db, self.dest.id, overwrite_told_at=time.time())
                message = f"{new.target} overwrote {old.target}: the Directory gives both the path {where}"
                details = {"host": each.assignment.host.name, "targets": [old.target, new.target]}
                give(self.db, Event.OVERWRITTEN, self.dest.name, message, **details)

    def _host_worked(self, host_id: int, via: int) -> None:
        dest = self.dest
        if host_id not in dest.recipients:
            return
        health.note_success(self.db, dest, host_id)
        selected = self.selection.host(dest.recipients)
        if via == SELECTED and host_id != selected:
            return  # it started before the selection moved on, and says nothing of the new Host
        after = failover.after_success(self.selection, dest.spec, dest.recipients, host_id, time.time())
        if via != SELECTED and after.host(dest.recipients) != selected:
            error = f"it refuses files that {dest.hosts[host_id].name} takes"
            self._give_up_on(selected, after, error)
        self.select(after)

    def unsuccessful(self, transfer: Transfer, ending: Ending, error: str, sent: int) -> None:
        """Record an attempt. What it leads to is said next."""
        attempts.record_unsuccessful(self.db, owned(self._run_id, transfer.id), ending, error, sent)

    def lets_mark_go(self, mark: Transfer, assignment: Assignment) -> bool:
        """If not, it has been put back: to wait for a file, or for the Host that got its files."""
        if first := marks.awaited(self.db, mark):
            wait_for(self.db, self._run_id, mark, first)
            return False
        host_id, hosts = marks.host_of_files(self.db, mark), self.dest.recipients
        if host_id is None or host_id == assignment.host.id or host_id not in hosts:
            return True
        retry_at = lines(self.db, self.dest.id)[host_id].retry_at
        requeue(
            self.db,
            owned(self._run_id, mark.id),
            Status.WAIT,
            f"goes to {self.dest.hosts[host_id].name}, which got its files",
            via=SELECTED if host_id == self.selection.host(hosts) else host_id,
            waits_until=retry_at if retry_at > time.time() else None,
            error=f"its files went to {self.dest.hosts[host_id].name}, which is failing" if retry_at else None,
        )
        return False

    def outdated(self, transfer: Transfer, newer: Transfer) -> None:
        """The path that it would go to has a newer product."""
        reason = f"superseded: the newer transfer {newer.id} went to the same path; `requeue --force` replaces that"
        stopped = move(self.db, owned(self._run_id, transfer.id), Status.STOP, reason, error=reason, temporary=None)
        failures.note(self.db, self.dest.id, [row.id for row in stopped])

    def refused(self, transfer: Transfer, assignment: Assignment, error: str) -> None:
        """The Host would not take this file: offer it to the next, or count a failure of its own."""
        error = f"{assignment.host.name}: {error}"
        dest, this = self.dest, owned(self._run_id, transfer.id)
        follows_files = transfer.mark and marks.host_of_files(self.db, transfer) == assignment.host.id
        if not follows_files and (offer := self._next_offer(assignment.host.id)):
            requeue(
                self.db,
                this,
                Status.RETR,
                f"{error}; offered to {dest.hosts[offer].name}",
                error=error,
                via=offer,
            )
        else:
            self.put_off(transfer, assignment, error)

    def put_off(self, transfer: Transfer, assignment: Assignment, error: str, *, left_temporary: bool = False) -> None:
        """Count a failure of the file's own."""
        dest, this = self.dest, self._abandon(transfer) if left_temporary else owned(self._run_id, transfer.id)
        budget, wait = failover.after_refusal(
            Tries(transfer.starts, transfer.put_offs), dest.spec, assignment.host.spec
        )
        if wait is None:
            self.failed(transfer, error)
            return
        note = f"{error}; {'next try in' if budget.starts else 'put off for'} {format_duration(wait)}"
        values = {"starts": budget.starts, "put_offs": budget.put_offs, "waits_until": time.time() + wait}
        requeue(self.db, this, Status.RETR, note, error=error, cut_at=None, **values)

    def lost(self, file_id: int, store_id: str) -> None:
        """A copy turned out to be missing or damaged. Another is made, if the group asks for more."""
        copies.lose(self.db, file_id, store_id)
        copies.plan(self.db, self.dest, [file_id])

    def _next_offer(self, refused_by: int) -> int | None:
        if not (hosts := self.dest.recipients):
            return None
        resting = {id for id, line in lines(self.db, self.dest.id).items() if line.retry_at > time.time()}
        movers = fleet(self.db).serving(self.dest.spec.transfer_group) or [fleet(self.db).me]
        resting |= {id for id in hosts if not any(is_open(self.dest, self.dest.hosts[id], each) for each in movers)}
        return failover.next_offer(refused_by, self.selection.host(hosts), hosts, resting)

    def failed(self, transfer: Transfer, error: str, *, left_temporary: bool = False) -> None:
        """This file can't be delivered, by any Host at any time."""
        this = self._abandon(transfer) if left_temporary else owned(self._run_id, transfer.id)
        failures.note(self.db, self.dest.id, [row.id for row in move(self.db, this, Status.FAIL, error, error=error)])

    def _abandon(self, transfer: Transfer) -> Where:
        """An attempt is ending with its temporary file perhaps still on the Host."""
        this = owned(self._run_id, transfer.id)
        note_stale_temporaries(self.db, this)
        return this

    def interrupted(self, transfer: Transfer, reason: str) -> None:
        requeue(self.db, self._abandon(transfer), Status.INTR, reason)

    def untried(self, transfer: Transfer) -> None:
        requeue(self.db, self._abandon(transfer), Status.WAIT, "not started")

    def cut(self, transfer: Transfer, assignment: Assignment, error: str) -> None:
        """The connection broke under a file. That is the Host's fault, unless it keeps befalling only this file."""
        this, now = self._abandon(transfer), time.time()
        line = lines(self.db, self.dest.id).get(assignment.host.id)
        if assignment.via != SELECTED or (line and transfer.cut_at and line.last_success_at > transfer.cut_at):
            self.refused(transfer, assignment, error)
            return
        self.host_failed(assignment, error)
        # After a second cut it stands aside, so that another file can show whether the Host works.
        aside = now + 2 * assignment.host.spec.retry_frequency + 1 if transfer.cut_at else None
        error = f"{assignment.host.name}: {error}"
        requeue(self.db, this, Status.RETR, error, error=error, cut_at=now, waits_until=aside)

    def host_failed(self, assignment: Assignment, error: str) -> None:
        dest = self.dest
        if assignment.dest.revision != dest.revision or assignment.turn != self.selection.turn:
            return  # this outage has been counted, or the Host has been edited
        if assignment.proxy:  # it may be only the way from there: internal Movers take over for a while
            cause = f"{assignment.host.name} can't be reached from its Mover: {error}"
            health.note_failure(self.db, dest, lines(self.db, dest.id)[assignment.proxy.id], cause, down=True)
            return
        line = lines(self.db, dest.id)[assignment.host.id]
        if assignment.via != SELECTED:
            health.note_failure(self.db, dest, line, error, down=True)
            self._pass_on_offers(assignment)
            return
        after = failover.after_host_failure(self.selection, dest.spec, dest.recipients, time.time())
        if after.failures:
            health.note_failure(self.db, dest, line, error, down=False)
        else:
            self._give_up_on(assignment.host.id, after, error)
        self.select(after)
        if failover.passes_used_up(after, dest.spec) and self._state == State.ACTIVE:
            reason = f"every Host failed in {counted(after.passes, 'round')}; the last said: {error}"
            self._state = State.HELD
            update_destination(self.db, dest.id, state=State.HELD, state_reason=reason)
            give(self.db, Event.HELD, dest.name, f"{dest.name} is held: {reason}")

    def _give_up_on(self, host_id: int, after: Selection, error: str) -> None:
        dest, line = self.dest, lines(self.db, self.dest.id)[host_id]
        onward = f"; deliveries go to {dest.hosts[after.fallback].name}" if after.fallback else ""
        health.note_failure(self.db, dest, line, error, down=True, consequence=onward)
        if after.fallback is not None and line.down_since is None:
            old, new = dest.hosts[host_id].name, dest.hosts[after.fallback].name
            give(
                self.db,
                Event.FAILOVER,
                dest.name,
                f"{dest.name} went from {old} to {new}",
                host=new,
                previous=old,
            )

    def _pass_on_offers(self, assignment: Assignment) -> None:
        """The Host that files were offered to is down. They go on, or back to be tried and counted."""
        offered = (
            sa.text(DELIVERABLE) & (transfers.c.destination_id == self.dest.id) & (transfers.c.via == assignment.via)
        )
        onward = self._next_offer(assignment.host.id) or SELECTED
        self.db.execute(transfers.update().where(offered).values(via=onward))

    def probed(self, turn: int, *, well: bool) -> None:
        """Go back to the primary if a probe found it well, or probe it again later."""
        if turn != self.selection.turn or not self.dest.recipients:
            return
        if well:
            health.note_success(self.db, self.dest, next(iter(self.dest.recipients)))
            self.select(self.selection.reset())
        else:
            self.select(replace(self.selection, probe_at=failover.next_probe(self.dest.spec, time.time())))

    def select(self, selection: Selection) -> None:
        if selection == self.selection:
            return
        if selection.fallback != self.selection.fallback:
            end_offers(self.db, self.dest.id)
        self.selection = selection
        save_selection(self.db, self.dest.id, selection)


_DONE = Move(OWNED, Status.DONE, error=None, temporary=None)
_DONE_AND_LET_GO = Move(OWNED, Status.DONE, error=None, temporary=None, purge_at=NOW)
