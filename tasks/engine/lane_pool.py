"""A run's lanes: started as the queue calls for them, kept a while when it is empty, then ended."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from prefect import State, get_run_logger
from prefect.states import Cancelled, Completed

from deployments.sync.objects import Job
from deployments.worker.signals import MAKE_ROOM
from models.catalogue.destinations import Destination, Host, current, destination_row
from models.catalogue.tables import DestinationRow
from models.cluster.fleet import fleet
from models.db.ledger import reading
from models.queue import stalls
from models.queue.outcomes import Assignment
from models.settings import settings
from rules.errors import InterruptError, RemovedError, TradewindError, UnavailableError
from rules.limits import Pool, upper_bound
from rules.names import printable
from rules.units import HOUR, MINUTE
from tasks.engine import slots
from tasks.engine.connection_cap import ConnectionCap
from tasks.engine.due_work import SOON, DueWork, arrange_run, arrange_run_for
from tasks.engine.flow_run import Log, on_signal, open_destination, owning, plain_errors
from tasks.engine.lanes import Lane, Tally
from tasks.engine.owner import Owner
from tasks.engine.slots import Slot, Slots
from tasks.operations import artifacts

GLANCE = 0.03  # seconds between looks at the Destination's row, which changes when a file is queued
SURVEY = 0.2  # between looks at the queue itself
BUSY = 0.4  # between either, while every lane has a file: those find the next ones by themselves
LONGEST_RUN = HOUR  # then it hands over, which bounds its memory and its log
TURN_ON_MOVER = MINUTE  # the same, while other runs wait for a place on the Mover
CALL_OTHERS = 1.0
REVIEW = 1.0  # seconds between looks for files that will never move by themselves
MOST_LANES = 64  # for a Host and Destination that have no limit
MOST_WARNINGS = 20
STUCK = 1.0  # seconds that a lane gets to notice an interruption, before its connection is cut


class Work(ABC):
    """What the lanes of a run do: retrieval or dissemination."""

    job: Job
    pool: Pool
    verb: str

    def __init__(self, dest: Destination, owner: Owner, log: Log) -> None:
        self.dest, self.owner, self.log = dest, owner, log
        self.tally = Tally()
        self._warnings = 0

    def warn(self, message: str) -> None:
        """Log what befell a single file, up to a number."""
        self._warnings += 1
        if self._warnings <= MOST_WARNINGS:
            rest = "; `tradewind transfers` shows any further ones" if self._warnings == MOST_WARNINGS else ""
            self.log.warning("%s%s", printable(message), rest)

    @abstractmethod
    def look(self, row: DestinationRow) -> DueWork:
        """Do the run's chores, and say what lanes could start on."""

    @abstractmethod
    def serve(self, lane: Lane, slot: Slot) -> None:
        """Move files while there are any and the slot stands. Everything is committed when it returns."""

    @abstractmethod
    def finish(self) -> None:
        """The lanes have ended."""


@plain_errors
def drain(kind: type[Work], destination: str) -> State[Any]:
    """Run lanes until there has been nothing to do for a while, and see to the next run."""
    dest = open_destination(destination)
    with owning(kind.job, dest) as owner:
        if owner.redundant:
            return Completed(message="Another run on this Mover is already at it.")
        work = kind(dest, owner, get_run_logger())
        with artifacts.progress(work.pool, dest, work.tally):
            _LanePool(work).run()
        work.finish()
    if owner.failure and not isinstance(owner.failure, RemovedError):
        raise owner.failure
    summary = f"{work.verb} {work.tally}."
    work.log.info(summary)
    if owner.cancelled:
        return Cancelled(message=summary)
    with suppress(TradewindError):  # a Mover asks again
        stalls.review(dest.id)
        arrange_run(work.pool, dest.id)
    return Completed(message=summary)


class _LanePool:
    def __init__(self, work: Work) -> None:
        self._work, self._owner = work, work.owner
        self._lanes: list[Lane] = []
        self._caps: dict[Host, ConnectionCap] = {}
        self._slots = Slots(work.owner.id)
        self._room_wanted_at = self._call_others_at = self._review_at = 0.0
        self._busy_at = time.time()

    def run(self) -> None:
        with on_signal(MAKE_ROOM, self._note_room_wanted):
            try:
                self._staff_until_done()
            except InterruptError as error:
                self._owner.stop(str(error))
            except Exception as error:
                self._owner.fail(error)
            self._wind_down()

    def _note_room_wanted(self) -> None:
        self._room_wanted_at = time.time()

    def _staff_until_done(self) -> None:
        seen, surveyed_at = None, 0.0
        while not self._owner.stop_reason:
            with suppress(UnavailableError):  # the clerk reports it
                row = self._glance()
                if row != seen or time.monotonic() - surveyed_at > SURVEY or self._slots.waiting:
                    seen, surveyed_at = row, time.monotonic()
                    work = self._work.look(row)
                    self._staff(work)
                    self._call_others()
                    self._review()
                    if self._done(work):
                        return
            self._pause()

    def _pause(self) -> None:
        until = time.monotonic() + BUSY
        time.sleep(GLANCE)
        while self._is_busy() and time.monotonic() < until:
            time.sleep(GLANCE)

    def _is_busy(self) -> bool:
        if self._slots.waiting or self._owner.stop_reason or not self._lanes:
            return False
        return all(lane.slot and lane.claimed_any and not lane.idle for lane in self._lanes)

    def _call_others(self) -> None:
        """Other Movers share a backlog, and take the files that this one may not."""
        if not fleet().is_single and time.monotonic() > self._call_others_at:
            self._call_others_at = time.monotonic() + CALL_OTHERS
            with suppress(UnavailableError):
                arrange_run_for(self._work.pool, self._work.dest, later=False)

    def _review(self) -> None:
        if time.monotonic() > self._review_at:
            self._review_at = time.monotonic() + REVIEW
            stalls.review(self._work.dest.id)

    def _glance(self) -> DestinationRow:
        with reading() as db:
            row = destination_row(db, self._work.dest.id)
            self._work.dest = current(db, self._work.dest, row)
        for lane in self._lanes:
            lane.connection.watch()
        if row.interrupted_at > self._owner.started_at:
            self._owner.stop("the Destination was stopped")
        return row

    def _staff(self, work: DueWork) -> None:
        self._clear_finished()
        for lane in self._lanes:
            if lane.dest is not self._work.dest and not lane.ending:
                lane.end()
        self._slots.review([slot for lane in self._lanes if (slot := lane.slot)])
        short = {}
        for assignment, files in work.due.items():
            assigned = [lane for lane in self._lanes if (slot := lane.slot) and slot.assignment == assignment]
            idle = [lane for lane in assigned if lane.idle][:files]
            for lane in idle:
                lane.nudge()
            bound = (
                1
                if assignment.on_trial
                else self._cap(assignment.host).room() or upper_bound(assignment.dest.limits(assignment.host))
            )
            starting = sum(not lane.claimed_any for lane in assigned if not lane.idle)
            wanted = min(files - len(idle) - starting, (MOST_LANES if bound is None else bound) - len(assigned))
            if wanted > 0:
                short[assignment] = wanted
        for lane in self._lanes:
            if (
                (slot := lane.slot)
                and slot.assignment.reach
                and any(d.host is lane.host and d.reach != slot.assignment.reach for d in work.due)
            ):
                slot.wanted_back = True  # a Mover has come or gone
            if lane.idle and (slot := lane.slot) and (slot.wanted_back or (short and slot.assignment not in work.due)):
                slot.wanted_back = True
                lane.nudge()
        self._slots.want_only(list(short))
        for assignment, wanted in short.items():
            for _ in range(wanted):
                if (slot := self._slots.ask(assignment)) is None:
                    break
                self._lane_for(assignment).assign(slot)

    def _lane_for(self, assignment: Assignment) -> Lane:
        """One that is resting with its connection open, or a new one."""
        for lane in sorted(self._lanes, key=lambda lane: not lane.connection.is_open):
            if lane.slot is None and lane.host is assignment.host and not lane.ending:
                return lane
        self._lanes.append(
            Lane(assignment.dest, assignment.host, self._owner, self._cap(assignment.host), self._work.serve)
        )
        return self._lanes[-1]

    def _cap(self, host: Host) -> ConnectionCap:
        if host not in self._caps:
            self._caps[host] = ConnectionCap(
                lambda: sum(lane.host is host and lane.connection.is_open for lane in self._lanes)
            )
        return self._caps[host]

    def _clear_finished(self) -> None:
        for lane in [lane for lane in self._lanes if lane.finished.is_set()]:
            if lane.slot:  # Prefect could not start its task
                slots.give_up(lane.slot)
            self._lanes.remove(lane)

    def _done(self, work: DueWork) -> bool:
        now = time.time()
        crowded = now - self._room_wanted_at < 2
        if now - self._owner.started_at > (TURN_ON_MOVER if crowded else LONGEST_RUN) or self._owner.unsure:
            return True
        if work.due or any(lane.slot for lane in self._lanes):
            self._busy_at = now
            return False
        linger = 0 if crowded or work.closed or not self._lanes else settings().linger
        near = work.next_at is not None and work.next_at - now <= max(linger, SOON)
        return now - self._busy_at >= linger and not near

    def _wind_down(self) -> None:
        for lane in self._lanes:
            lane.end()
        with suppress(TradewindError):
            self._slots.want_only([])
            self._owner.close()
            if not self._owner.stop_reason:  # a successor starts while the last files finish here
                arrange_run(self._work.pool, self._work.dest.id, later=False)
        stopped_at = None
        while not all(lane.finished.wait(GLANCE) for lane in self._lanes):
            with suppress(TradewindError):
                self._glance()
            if self._owner.stop_reason:
                stopped_at = stopped_at or time.monotonic()
                if time.monotonic() - stopped_at > STUCK:
                    for lane in self._lanes:
                        lane.connection.close()
