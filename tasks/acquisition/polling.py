"""Polling on a Mover's own clock: short schedules, requests, and any poll that Prefect is late with."""

import logging
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Collection, Hashable, Sequence

from deployments.names import FlowName, deployment_name
from models.catalogue.destinations import Destination, Host, lines, load_destinations, requested_discoveries
from models.cluster import pauses
from models.cluster.fleet import fleet
from models.db.ledger import reading
from models.queue.reach import may_use
from models.settings import settings
from rules.limits import Pool
from rules.polling import PollTimes, poll_times
from rules.units import counted
from tasks.acquisition.discovery import Report, run_cycles
from tasks.engine.job import Job, Worker
from tasks.engine.planner import REST
from tasks.engine.process import Engine

GRACE = 1.5  # seconds that Prefect's own run gets to begin a poll of a long schedule
LOOK_EVERY = 0.5


def times_of(dest: Destination, host: Host) -> PollTimes:
    return poll_times(dest.name, host.name, host.spec.acquisition_frequency)


class Discovery(Job):
    """Lists some of a Destination's Hosts once, or one Host at each of its times until `until`."""

    flow = FlowName.DISCOVER

    def __init__(
        self, engine: Engine, key: Hashable, dest: Destination, hosts: Sequence[Host], asked_at: float, until: float = 0
    ) -> None:
        """Nothing is done for a Host whose cycle has begun since `asked_at`."""
        parameters: dict[str, object] = {"host": hosts[0].name, "keep_polling": bool(until)} if hosts else {}
        super().__init__(engine, key, deployment_name(self.flow, dest.name), parameters)
        self.dest, self.until = dest, until
        self.workers = [_Poll(self, host, asked_at) for host in hosts]
        self.unpublished: deque[tuple[Host, Report]] = deque(maxlen=len(hosts))
        self._last: dict[int, Report] = {}
        self._cycles = self._queued = 0
        self.end_if_finished()

    def note(self, host: Host, report: Report) -> None:
        """Of many cycles, only those that have something new to say are shown."""
        last, self._last[host.id] = self._last.get(host.id), report
        self._cycles, self._queued = self._cycles + 1, self._queued + report.queued
        if self.until and last and not (report.queued or report.deleted) and report.complaints == last.complaints:
            return
        self.unpublished.append((host, report))
        self.log(f"{host.name}: {'; '.join([str(report), *report.notes])}")
        for level, texts in (logging.WARNING, report.doubts), (logging.ERROR, report.problems):
            for text in texts:
                self.log(f"{host.name}: {text}", level)

    def summary(self) -> str:
        cycles, queued, self._cycles, self._queued = self._cycles, self._queued, 0, 0
        if self.cancelled:
            return "Discovery was stopped. What it had queued is still retrieved."
        polls = f" in {counted(cycles, 'poll')}" if self.until else ""
        return f"Queued {queued:,}{polls}." if cycles else "Nothing to list."

    def problems(self) -> list[str]:
        return [problem for report in self._last.values() for problem in report.problems]

    def retire(self) -> None:
        """End after the cycle that is under way."""
        self.until = min(self.until, time.time())
        for worker in self.workers:
            worker.nudge()

    def end_if_finished(self) -> None:
        if all(worker.finished.is_set() for worker in self.workers):
            self.end()


class _Poll(Worker):
    kind = "discovery"

    def __init__(self, job: Discovery, host: Host, asked_at: float) -> None:
        super().__init__(job, host.name, [])
        self._job, self._host, self._nudged = job, host, threading.Event()
        self._at = times_of(job.dest, host).following(time.time()) if job.until else asked_at

    def nudge(self) -> None:
        self._nudged.set()

    def close(self) -> None:
        self._job.end_if_finished()

    def step(self) -> bool:
        job = self._job
        if not job.until:
            self._poll(job.dest, self._host, math.inf)
            return False
        self._nudged.clear()
        dest = job.engine.dests.get(job.dest.id)
        if not dest or not (host := dest.sources.get(self._host.id)) or job.interruption or job.until <= time.time():
            return False
        times, now = times_of(dest, host), time.time()
        self._at = min(self._at, times.following(now))  # its frequency may have been raised
        if self._at <= now:
            self._at = times.latest(now)  # missed polls collapse into one
            self._poll(dest, host, following := times.following(now))
            self._at = following
        elif not self.is_wanted_elsewhere:
            self._nudged.wait(min(self._at, job.until) - now)
        return True

    def _poll(self, dest: Destination, host: Host, next_poll: float) -> None:
        for report in run_cycles(dest, host, self._job, self._at, next_poll):
            self._job.note(host, report)


def repeating_key(destination_id: int, host_id: int) -> Hashable:
    return "every", destination_id, host_id


class PollPlanner:
    """Of a group's Movers, one polls each Host. The ledger lets only one cycle run, should two think it theirs."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._mine: dict[tuple[int, int], tuple[Destination, Host]] = {}
        self._repeating: dict[tuple[int, int], Discovery] = {}
        self._single: dict[tuple[int, int], Discovery] = {}
        self._short: set[tuple[int, int]] = set()
        self._late_at: dict[tuple[int, int], float] = {}  # when each long schedule's next poll counts as late
        self._rests_until: dict[Hashable, float] = {}  # by a job's key, after it has failed or was cancelled
        self._look_at = 0.0

    def plan(self, woken: Collection[int], now: float, *, everything: bool) -> float:
        if everything:
            self._choose()
        if (woken or everything or now >= self._look_at) and not self._engine.owner.stop_reason:
            self._look_at = now + LOOK_EVERY
            self._forget_ended(now)
            self._keep_repeating(now)
            self._start_requested(now)
            self._start_late()
        return max(self._look_at, now + 0.01)

    def _choose(self) -> None:
        engine, group = self._engine, settings().group
        served = () if engine.is_paused(pauses.of_group(group)) else engine.dests.values()
        self._mine = {
            (dest.id, host.id): (dest, host)
            for dest in served
            if dest.spec.transfer_group == group and dest.spec.enabled
            for host in dest.sources.values()
            if _poller_of(dest, host) == settings().mover_name
        }
        times = {
            line: times_of(dest, host)
            for line, (dest, host) in self._mine.items()
            if not engine.is_paused(pauses.of_polls(dest.name, host.name))
        }
        self._short = {line for line, its in times.items() if its.is_short}
        self._late_at = {
            line: its.following(time.time() - GRACE) + GRACE for line, its in times.items() if not its.is_short
        }
        for line, job in self._repeating.items():
            job.workers[0].nudge() if line in self._short else job.retire()

    def _forget_ended(self, now: float) -> None:
        for jobs in self._repeating, self._single:
            for line in [line for line, job in jobs.items() if job.done.is_set()]:
                job = jobs.pop(line)
                if job.failure or (job.cancelled and job.until):
                    self._rests_until[job.key[1]] = now + REST

    def _keep_repeating(self, now: float) -> None:
        for line in self._short - self._repeating.keys():
            if now >= self._rests_until.get(repeating_key(*line), 0):
                dest, host = self._mine[line]
                self._repeating[line] = self._start(
                    Discovery(self._engine, repeating_key(*line), dest, [host], 0, math.inf)
                )

    def _start_requested(self, now: float) -> None:
        with reading() as db:
            requested = requested_discoveries(db)
        for destination_id, host_id, state in requested:
            mine = self._mine.get(line := (destination_id, host_id))
            if mine and mine[0].may_start(Pool.RETRIEVAL, state) and now >= self._rests_until.get(line, 0):
                self._start_single(line, 0.0)

    def _start_late(self) -> None:
        for line in [line for line, at in self._late_at.items() if at <= time.time()]:
            times = times_of(*self._mine[line])
            with reading() as db:
                state = lines(db, line[0]).get(line[1])
            if state and state.discovery_started_at < (due_at := times.latest(time.time())):
                self._start_single(line, due_at)
            self._late_at[line] = times.following(time.time()) + GRACE

    def _start_single(self, line: tuple[int, int], asked_at: float) -> None:
        if line not in self._single:
            with reading() as db:  # afresh, so that its credentials are too
                dests = load_destinations(db, [line[0]])
            for dest in (dest for dest in dests if line[1] in dest.sources):
                self._single[line] = self._start(Discovery(self._engine, line, dest, [dest.hosts[line[1]]], asked_at))

    def _start(self, job: Discovery) -> Discovery:
        self._engine.add(job)
        job.workers[0].start()
        return job


def _poller_of(dest: Destination, host: Host) -> str | None:
    """A Mover that comes or goes changes this for no Hosts but its own."""
    serving = fleet().serving(dest.spec.transfer_group)
    able = [mover.name for mover in serving if may_use(mover, host) and (host.spec.movers or not mover.continental)]
    return max(able, key=lambda name: zlib.crc32(f"{name}/{dest.id}/{host.id}".encode()), default=None)
