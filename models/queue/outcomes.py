"""What each delivery attempt leads to: for the file, for the Host, and for the selection."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import (
    Destination,
    current,
    lines,
    lock_destinations,
    save_selection,
    update_destination,
)
from models.catalogue.tables import DestinationRow, destinations
from models.cluster import copies
from models.cluster.fleet import fleet
from models.cluster.runs import check_owner
from models.db.portable import among
from models.events.outgoing import give
from models.hosts import health
from models.queue import attempts, failures, marks
from models.queue.attempts import Ending
from models.queue.deliveries import Assignment, end_offers, wait_for
from models.queue.moves import (
    Where,
    move,
    note_stale_temporaries,
    owned,
    requeue,
)
from models.queue.reach import is_open
from models.queue.tables import DELIVERABLE, SELECTED, Transfer, transfers
from rules import failover
from rules.events import Event
from rules.failover import Selection, Tries
from rules.limits import Pool
from rules.statuses import State, Status
from rules.units import counted, format_duration


def lock_dispatches(db: Connection, run_id: str, dests: Collection[Destination]) -> dict[int, "Dispatch"]:
    """For those that still exist. Raises `InterruptError` if the owner has been given up for dead."""
    rows = lock_destinations(db, {dest.id for dest in dests})
    check_owner(db, run_id)
    return {dest.id: Dispatch(db, dest, rows[dest.id], run_id) for dest in dests if dest.id in rows}


def note_successes(db: Connection, dispatches: Mapping[int, "Dispatch"], worked: Mapping[Assignment, bool]) -> None:
    """Files were delivered on those assignments. `worked` says of each whether they were all marks."""
    routine = []
    for assignment, only_marks in worked.items():
        if (dispatch := dispatches.get(assignment.dest.id)) is None:
            continue
        if dispatch.is_routine(assignment):
            routine.append((assignment.dest.id, assignment.host.id))
        else:
            dispatch.worked(assignment, only_marks=only_marks)
    health.note_routine_successes(db, routine)
    concerned = among(destinations.c.id, {assignment.dest.id for assignment in worked})
    db.execute(destinations.update().where(concerned), {"last_transfer_at": time.time()})


class Dispatch:
    """A Destination's dissemination, locked for one transaction."""

    def __init__(self, db: Connection, dest: Destination, row: DestinationRow, run_id: str) -> None:
        self.db, self.dest, self._run_id, self._state = db, current(db, dest, row), run_id, row.state
        self.selection = Selection(**row.selection)

    def stands(self, assignment: Assignment) -> bool:
        """Whether a lane may start another file."""
        unchanged = assignment.dest.revision == self.dest.revision and assignment.turn == self.selection.turn
        return unchanged and self.dest.may_start(Pool.DISSEMINATION, self._state) and not self.dest.opens_at()

    def is_routine(self, assignment: Assignment) -> bool:
        """Whether a success on it leaves the selection as it is, and ends no outage."""
        troubled = self.selection.failures or self.selection.passes or self.selection.fallback or assignment.on_trial
        return not (troubled or assignment.proxy or assignment.via != SELECTED or not self.stands(assignment))

    def worked(self, assignment: Assignment, *, only_marks: bool) -> None:
        if assignment.proxy:
            health.note_success(self.db, self.dest, assignment.proxy.id)
        if only_marks and assignment.via != SELECTED:  # they followed their files, and no other Host refused them
            health.note_success(self.db, self.dest, assignment.host.id)
        else:
            self._host_worked(assignment.host.id, assignment.via)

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

    def outdated(self, transfer: Transfer, newer_id: int) -> None:
        """The path that it would go to has a newer product."""
        reason = f"superseded: the newer transfer {newer_id} went to the same path; `requeue --force` replaces that"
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
