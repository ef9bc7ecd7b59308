"""Deciding when each queue of one kind is looked at, and starting a job for one that has files due."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from models.cluster import pauses
from models.settings import settings
from rules.errors import RemovedError
from rules.units import MINUTE
from tasks.engine.due_work import DueWork
from tasks.engine.work import Work

if TYPE_CHECKING:
    from tasks.engine.process import Engine

LOOK_AT_ALL = 10.0  # seconds; it makes up for anything that gave a queue work and no wake-up
AGAIN = 0.5  # seconds, for a queue that is blocked or could not be read
REST = MINUTE  # after a job was cancelled or has failed, unless its Destination is woken


class QueuePlanner:
    def __init__(self, engine: "Engine", kind: type[Work[Any, Any]], takes: Callable[[int], bool]) -> None:
        """`takes` says which queues it starts jobs for by itself."""
        self._engine, self._kind, self._takes = engine, kind, takes
        self._jobs: dict[int, Work[Any, Any]] = {}
        self._mine: set[int] = set()
        self._look_at: dict[int, float] = {}
        self._rests_until: dict[int, float] = {}
        self._poked: deque[int] = deque()
        self._all_at = 0.0

    def poke(self, key: int) -> None:
        """From any thread."""
        self._poked.append(key)
        self._engine.poke()

    def start_for_run(self, key: int, flow_run_id: str) -> Work[Any, Any] | None:
        """From any thread: a job that ends with its queue. None if this process has one already."""
        job = self._kind.start(self._engine, key)
        job.stays, job.flow_run_id = False, flow_run_id
        if self._jobs.setdefault(key, job) is not job:
            return None
        self._engine.add(job)
        self.poke(key)
        return job

    def plan(self, woken: Collection[int], now: float, *, everything: bool) -> float:
        """Returns when it next has something to do."""
        if everything or now >= self._all_at:
            served = (dest for dest in self._engine.dests.values() if dest.spec.transfer_group == settings().group)
            self._mine, self._all_at = set(filter(self._takes, self._kind.keys(served))), now + LOOK_AT_ALL
            self._look_at |= dict.fromkeys([*self._mine, *self._jobs], now)
        for key in woken:
            self._rests_until.pop(key, None)
            if key in self._mine or key in self._jobs:
                self._look_at[key] = now
        while self._poked:
            self._look_at[self._poked.popleft()] = now
        if keys := [key for key, at in self._look_at.items() if at <= now]:
            self._look(keys, now)
        return min(self._look_at.values(), default=self._all_at)

    def _look(self, keys: list[int], now: float) -> None:
        for key in keys:
            self._look_at[key] = now + AGAIN
            if job := self._jobs.get(key):
                job.watch(now)
                if job.done.is_set():
                    del self._jobs[key]
                    self._rests_until[key] = now + REST * bool(job.cancelled or job.failure)
        found = self._kind.look(self._engine, keys)
        for key in (key for key, due in found.items() if due.due):
            self._engine.load.note_due((self._kind, key), now)
        for key in keys:
            if (at := self._follow(key, found.get(key), now)) < math.inf:
                self._look_at[key] = at
            else:
                del self._look_at[key]

    def _follow(self, key: int, due: DueWork[Any] | None, now: float) -> float:
        job = self._jobs.get(key)
        if due is None:
            if job and not job.failure:
                job.fail(RemovedError("the Destination has been removed"))
            return now + AGAIN if job else math.inf
        is_mine = key in self._mine and not self._engine.is_paused(pauses.of_group(settings().group))
        if not is_mine and (job is None or job.stays):
            due = DueWork(closed=True, interrupted_at=due.interrupted_at)
        if job is None and due.due and not self._engine.owner.stop_reason:
            if now < (until := self._rests_until.get(key, 0)):
                return until
            self._engine.add(job := self._jobs.setdefault(key, self._kind.start(self._engine, key)))
        times = [job.follow(due, now) if job else math.inf, now + AGAIN if due.blocked else math.inf]
        return min(*times, math.inf if due.next_at is None else now + max(due.next_at - time.time(), 0.005))
