"""The engine of one process. Its thread reads wake-ups, has jobs start and end lanes, and gets them slots.

    wake-up -> planner -> job -> lane pool -> slot -> lane -> window <-> committer -> ledger

Nothing here waits for Prefect or for a Host. `catch_up` shows it all in Prefect afterwards.
"""

import os
import threading
import time
from collections.abc import Collection, Hashable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol, Self

from models.catalogue.destinations import Destination, load_destinations
from models.cluster import pauses, wake
from models.cluster.fleet import fleet
from models.db.ledger import batches, engine, reading
from rules.units import MINUTE
from tasks.engine.affinity import Affinity
from tasks.engine.commits import Committer
from tasks.engine.job import Job
from tasks.engine.owner import Owner
from tasks.engine.pacing import Load, attempt, repeat
from tasks.engine.planner import QueuePlanner
from tasks.engine.slots import Slots
from tasks.engine.work import Work

JOB = "engine"  # as an owner in the ledger
READ_ALL = 2.0  # seconds between readings of every Destination's stamp; those between read only recent ones
RECENT = MINUTE / 6  # allows for a slow commit, and for another machine's clock
RETRY = 0.1  # seconds, when the ledger can't be read
STOPPING = 4.0  # seconds that jobs get to put their files back


class Planner(Protocol):
    def plan(self, woken: Collection[int], now: float, *, everything: bool) -> float:
        """`everything` says that the catalogue, the Movers or the pauses have changed. Returns when to call again."""


class Engine:
    def __init__(self, number: int | None = None) -> None:
        """`number` tells apart the engines of a Mover that move its files."""
        self._affinity = None if number is None else Affinity(number)
        self.owner = Owner(JOB)
        self.slots, self.load = Slots(self.owner.id), Load()
        self.dests: dict[int, Destination] = {}
        self._paused: frozenset[str] = frozenset()
        self.jobs: dict[Hashable, Job] = {}  # with those that have ended and are still to get their run
        self.ended = threading.Event()
        self.exits = ExitStack()  # what is closed after the jobs
        self._planners: dict[Hashable, Planner] = {}
        self._committers: dict[type, Committer] = {}
        self._lock = threading.RLock()
        self._poked, self._signalled = threading.Event(), True
        self._stamps: dict[int, float] = {}
        self._movers: object = None
        self._woken: set[int] = set()
        self._changed = True
        self._read_at = self._read_all_at = 0.0
        # Another machine's wake-ups come with no signal.
        self._read_every = 0.5 if engine().dialect.name == "sqlite" else 0.1

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.owner)
            os.mkfifo(path := wake.pipe_path(self.owner.id))
            self._pipe = os.open(path, os.O_RDWR)  # as a writer too, or it would read as ended
            self._read(time.monotonic())
            self.exits = stack.pop_all()
        threading.Thread(target=self._listen, name="wake", daemon=True).start()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()
        repeat(self._do_chores, 0.2, self.ended)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_jobs()
        self.ended.set()
        self.poke()
        os.write(self._pipe, b".")
        self._thread.join(STOPPING)
        for committer in self._committers.values():
            committer.close()
        self.exits.close()

    def stop_jobs(self) -> None:
        """Interrupt them all, and start no other."""
        reason = self.owner.stop_reason or "its process was stopped"
        self.owner.stop(reason)
        jobs, deadline = list(self.jobs.values()), time.monotonic() + STOPPING
        for job in (job for job in jobs if not job.done.is_set()):
            job.cancel(reason)
        for job in jobs:
            job.done.wait(deadline - time.monotonic())

    # From any thread.

    def add(self, job: Job) -> None:
        self.jobs[job.key] = job

    def forget(self, job: Job) -> None:
        with self._lock:
            if self.jobs.get(job.key) is job:
                del self.jobs[job.key]

    def is_paused(self, key: str) -> bool:
        return key in self._paused or pauses.UNREAD in self._paused

    def poke(self) -> None:
        self._poked.set()

    def add_planner(self, key: Hashable, planner: Planner) -> None:
        with self._lock:
            self._planners = self._planners | {key: planner}
            self._changed = True
        self.poke()

    def planner(self, kind: type[Work[Any, Any]]) -> QueuePlanner:
        with self._lock:
            if kind not in self._planners:
                self.add_planner(kind, QueuePlanner(self, kind, lambda _: False))
        planner = self._planners[kind]
        assert isinstance(planner, QueuePlanner)
        return planner

    def committer(self, kind: type[Work[Any, Any]]) -> Committer:
        with self._lock:
            if kind not in self._committers:
                self._committers[kind] = Committer(kind.commit, self.owner)
            return self._committers[kind]

    def learn_of(self, dest: Destination) -> None:
        """A flow has loaded it, perhaps before this engine has read of it."""
        with self._lock:
            if dest.id not in self.dests or self.dests[dest.id].revision < dest.revision:
                self.dests, self._changed = self.dests | {dest.id: dest}, True

    # In its own threads.

    def _listen(self) -> None:
        while os.read(self._pipe, 1 << 16) and not self.ended.is_set():
            self._signalled = True
            self.poke()
        os.close(self._pipe)

    def _run(self) -> None:
        while not self.ended.is_set():
            self._poked.clear()
            started = time.monotonic()
            next_at = attempt(self._turn) or started + RETRY
            # Lanes poke for every file, so a turn that was long is followed by as long a pause.
            if not self._signalled:
                time.sleep(min(time.monotonic() - started, 0.02))
            self._poked.wait(next_at - time.monotonic())

    def _turn(self) -> float:
        """Returns when the next is due."""
        now = time.monotonic()
        self.load.update(now)
        if self._signalled or now >= self._read_at:
            self._signalled = False
            attempt(lambda: self._read(now))
        woken, self._woken, changed, self._changed = self._woken, set(), self._changed, False
        plans = (partial(planner.plan, woken, now, everything=changed) for planner in self._planners.values())
        times = [attempt(plan) or now + RETRY for plan in plans]
        if self._affinity:
            self._affinity.follow(self.load.files_a_second, in_a_burst=self.load.is_in_a_burst(now))
        self.slots.sync(time.monotonic())
        return min([self._read_at, *times])

    def _read(self, now: float) -> None:
        """Which Destinations have been woken or edited, and whether Movers or pauses have changed."""
        self._read_at, whole = now + self._read_every, now >= self._read_all_at
        with reading() as db:
            stamps = wake.stamps(db, 0.0 if whole else time.time() - RECENT)
            stale = [id for id, (revision, _) in stamps.items() if revision > self._revision(id)]
            edited = {dest.id: dest for ids in batches(stale) for dest in load_destinations(db, ids)}
            movers, paused = (fleet(db).movers, fleet(db).groups), pauses.load(db) if whole else self._paused
        with self._lock:
            removed = self._stamps.keys() - stamps.keys() if whole else set()
            if edited or removed:
                self.dests = {id: dest for id, dest in (self.dests | edited).items() if id not in removed}
            self._changed |= bool(edited or removed) or (movers, paused) != (self._movers, self._paused)
        self._woken |= {id for id, (_, at) in stamps.items() if at != self._stamps.get(id)}
        self._stamps = ({} if whole else self._stamps) | {id: at for id, (_, at) in stamps.items()}
        self._movers, self._paused = movers, paused
        self._read_all_at = now + READ_ALL if whole else self._read_all_at

    def _revision(self, destination_id: int) -> int:
        return dest.revision if (dest := self.dests.get(destination_id)) else -1

    def _do_chores(self) -> None:
        for job in list(self.jobs.values()):
            if isinstance(job, Work) and not job.done.is_set():
                attempt(job.do_chores)
