"""A job that drains a queue with lanes. Retrieval, dissemination and replication are its kinds."""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from models.catalogue.destinations import Destination, Host
from models.settings import settings
from rules.errors import HostError
from rules.limits import host_tag
from rules.units import MINUTE, counted, format_size
from tasks.engine.commits import Batch, Write
from tasks.engine.connection_cap import ConnectionCap
from tasks.engine.due_work import DueWork
from tasks.engine.job import Job
from tasks.engine.lane_pool import LanePool
from tasks.engine.lanes import Lane
from tasks.engine.owner import Owner
from tasks.engine.pacing import attempt
from tasks.engine.slots import Slot
from tasks.engine.window import A, Item, Window

if TYPE_CHECKING:
    from tasks.engine.process import Engine

LOOK_EVERY = 0.25  # seconds, while there are files
STUCK = 1.0  # seconds that a lane gets to notice an interruption, before its connection is cut
HUNG = 10.0  # and before the job ends without it, as after a crash. It can then record and publish nothing
MOST_WARNINGS = 20  # about single files, in ten minutes
AWAITS_RUN = 20.0  # seconds that an idle lane stays for its job's run to come and show it


@dataclass
class Tally:
    files: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.files += 1
        self.bytes += size

    def __str__(self) -> str:
        return f"{counted(self.files, 'file')} ({format_size(self.bytes)})"


class Work(Job, Generic[A, Item]):
    verb: ClassVar[str]

    def __init__(self, engine: "Engine", key: int, deployment: str, parameters: dict[str, object]) -> None:
        super().__init__(engine, key, deployment, parameters)
        self.queue_key, self.tally = key, Tally()
        self.stays = True  # False if a flow run started it, and so wants it to end with the queue
        self.has_due = False
        self._changed = threading.Condition()
        self._pool = LanePool[A, Item](self, engine.load)
        self._caps: dict[Host, ConnectionCap] = {}
        self._committer = engine.committer(type(self))
        self._busy_at = self._warnings_since = time.monotonic()
        self._stopped_at: float | None = None
        self._ending = self._finishing = False
        self._warnings = 0

    # What each kind provides, for all of its jobs together.

    @classmethod
    @abstractmethod
    def keys(cls, dests: Iterable[Destination]) -> Collection[int]:
        """The queues that those Destinations have."""

    @classmethod
    @abstractmethod
    def look(cls, engine: "Engine", keys: Sequence[int]) -> dict[int, DueWork[Any]]:
        """What lanes could start on. A queue that no longer exists is left out."""

    @classmethod
    @abstractmethod
    def start(cls, engine: "Engine", key: int) -> "Work[Any, Any]": ...

    @classmethod
    @abstractmethod
    def commit(cls, owner: Owner, batch: Batch) -> None:
        """Record the writes, and claim files for the windows, in one transaction."""

    # What each kind provides for a lane, in the lane's thread.

    @abstractmethod
    def log_in(self, lane: Lane[A, Item]) -> None:
        """Raises `HostError`."""

    @abstractmethod
    def host_failed(self, lane: Lane[A, Item], error: HostError) -> None:
        """`log_in` has failed."""

    @abstractmethod
    def move(self, lane: Lane[A, Item], item: Item) -> Item | None:
        """Move one file, and `tell` how that went. Returns the next, if it has taken one."""

    @abstractmethod
    def put_back(self, items: Sequence[Item], *, begun: bool = False) -> None:
        """Without waiting for the commit."""

    @abstractmethod
    def finish(self) -> None:
        """The lanes have ended. Put back whatever is still claimed, and wait for that commit."""

    def consider(self, due: DueWork[A]) -> DueWork[A]:
        """The job's own say in what is due. It must not wait for anything."""
        return due

    def do_chores(self) -> None:
        """Called several times a second, by a thread that may wait."""

    def priority(self, item: Item) -> int:
        return 0

    def forget(self, result: Any) -> None:
        """A lane's result has been committed, or never will be."""

    def tags(self, host: Host) -> list[str]:
        return [host_tag(host.name)]

    # For lanes.

    def tell(self, what: object, *, urgent: bool = False, committed: Future[Any] | None = None) -> None:
        write = Write(self, what, committed)
        write.drop("its job has ended") if self.done.is_set() else self._committer.add(write, urgent=urgent)

    def ask(self, what: object) -> Any:
        self.tell(what, urgent=True, committed=(committed := Future[Any]()))
        return committed.result()

    def warn(self, message: str) -> None:
        """Log what befell a single file, unless many have lately."""
        if time.monotonic() - self._warnings_since > 10 * MINUTE:
            self._warnings, self._warnings_since = 0, time.monotonic()
        self._warnings += 1
        if self._warnings <= MOST_WARNINGS:
            rest = "; `tradewind transfers` shows any further ones" if self._warnings == MOST_WARNINGS else ""
            self.log(message + rest, logging.WARNING)

    def poke(self) -> None:
        """Have the engine look at this queue now."""
        self.engine.planner(type(self)).poke(self.queue_key)

    def lane_is_idle(self) -> None:
        if not self.stays:
            self.poke()

    def has_committed(self) -> None:
        """What was committed may have let other files go."""
        if not self._pool.is_working or not self.has_due:
            self.poke()

    def stop(self, reason: str) -> None:
        super().stop(reason)
        self.poke()

    def summary(self) -> str:
        tally, self.tally = self.tally, Tally()
        return f"{self.verb} {tally}."

    # For the pool.

    def new_window(self, assignment: A) -> Window[A, Item]:
        return Window(assignment, self._changed, lambda it: self.tell(it, urgent=True), self.put_back, self.priority)

    def new_lane(self, host: Host) -> Lane[A, Item]:
        def connections() -> int:
            return sum(lane.host is host and lane.connection.is_open for lane in self._pool.lanes)

        if host not in self._caps:
            self._caps[host] = ConnectionCap(host, connections)
        lane = Lane(self, host, self._caps[host], self._changed)
        self.workers = [*(each for each in self.workers if not each.finished.is_set()), lane]
        self.has_news.set()
        return lane

    def ask_for(self, slot: Slot) -> None:
        self.engine.slots.ask_for(slot)

    def room_on(self, host: Host) -> int | None:
        return self._caps[host].room() if host in self._caps else None

    # In the engine's thread.

    def retire_lanes(self) -> None:
        """The settings that they connected with have changed."""
        self._pool.end_all()
        self._caps = {}

    def watch(self, now: float) -> None:
        """What needs no ledger: cutting transfers that are too slow, and ending."""
        for lane in self._pool.lanes:
            lane.connection.watch()
        if not (self.interruption or self._ending):
            return
        self._pool.end_all()
        self._stopped_at = self._stopped_at or now
        if self.interruption and now - self._stopped_at > STUCK:
            for lane in self._pool.lanes:
                lane.connection.close()
        hung = self.interruption and now - self._stopped_at > HUNG
        if not self._finishing and (hung or all(lane.finished.is_set() for lane in self._pool.lanes)):
            self._finishing = True
            self._pool.give_up_slots()
            threading.Thread(target=self._finish, daemon=True).start()

    def _finish(self) -> None:
        attempt(self.finish)
        self.end()
        self.poke()

    def follow(self, due: DueWork[A], now: float) -> float:
        """Start and end lanes. Returns when to look again."""
        if due.interrupted_at > self.started_at:
            self.stop_reason = self.stop_reason or "the Destination was stopped"
        if self.interruption or self._ending:
            self.watch(now)
            return now + LOOK_EVERY / 2
        due = self.consider(due)
        self.has_due = bool(due.due)
        self._pool.end_all() if due.closed else self._pool.plan(due.due, now, due.first_priority)
        linger = settings().linger if self.stays else 0.0
        lane_ends = self._pool.end_idle(now, linger if self.flow_run_id or not self.stays else max(linger, AWAITS_RUN))
        if due.due or self._pool.is_working:
            self._busy_at = now
            return now + LOOK_EVERY
        # The more runs there are, the longer each stays, so that Prefect is not kept busy with starting them.
        ends_at = self._busy_at + (0 if due.closed else linger * (1 + len(self.engine.jobs) // 20))
        if now >= ends_at and not due.is_near and (self.flow_run_id or due.closed or not self.stays):
            self._ending = True
            self.watch(now)
            return now + LOOK_EVERY / 2
        return max(min(ends_at, lane_ends or ends_at), now + 2 * LOOK_EVERY)
