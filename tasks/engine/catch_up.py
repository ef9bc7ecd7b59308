"""Showing an engine's work in Prefect, after it has begun: a flow run for each job, and a lease for each slot."""

import threading
import time
from contextvars import ContextVar

from deployments.client import flow_runs
from rules.units import MINUTE
from tasks.engine.job import Job
from tasks.engine.pacing import attempt, repeat
from tasks.engine.process import Engine
from tasks.hosts import logins

START_AFTER = 0.2  # seconds of a job's life, in which its first files go
PATIENCE = MINUTE / 2  # for a run to reach its flow's body
AGAIN = 10.0  # seconds before a job whose run failed to start gets another

job_of_run = ContextVar[Job | None]("job_of_run", default=None)


class CatchUp:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._again_at: dict[Job, float] = {}
        self._threads: dict[Job, threading.Thread] = {}
        self._unended: set[str] = set()  # runs whose threads ended without telling Prefect
        self._logins_of: object = None

    def start(self) -> None:
        ended = self._engine.ended
        repeat(self._catch_up, 0.25, ended)
        repeat(self._stop_cancelled, 1, ended, share=0.05)
        repeat(self._read_new_logins, 0.2, ended)
        repeat(self._read_logins, 5, ended, share=0.01)

    def wait_for_runs(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in list(self._threads.values()):
            thread.join(max(deadline - time.monotonic(), 0))

    def _catch_up(self) -> None:
        """Until nothing is left to do, or the server fails."""
        engine = self._engine
        while not engine.ended.is_set():
            leased = attempt(lambda: engine.slots.lease(engine.load.turn_with_prefect, most=4))
            for id in list(self._unended):
                flow_runs.end_abandoned(id)
                self._unended.discard(id)
            now = time.time()
            self._again_at = {job: at for job, at in self._again_at.items() if at > now}
            if (job := next((job for job in list(engine.jobs.values()) if self._needs_run(job, now)), None)) is None:
                if not leased:
                    return
            elif flow_runs.deployment_id(job.deployment):
                self._again_at[job] = now + AGAIN
                with engine.load.turn_with_prefect():
                    self._start_run(job)
            elif job.done.is_set():  # its Destination has been removed
                engine.forget(job)
            else:
                self._again_at[job] = now + 1

    def _needs_run(self, job: Job, now: float) -> bool:
        has_one = job.flow_run_id is not None or job in self._threads
        return not (has_one or job in self._again_at or job.owner.stop_reason) and now - job.started_at > START_AFTER

    def _start_run(self, job: Job) -> None:
        flow_run = flow_runs.create_here(job.deployment, job.parameters, self._engine.owner.id)
        thread = self._threads[job] = threading.Thread(target=self._run, args=[job, flow_run], daemon=True)
        thread.start()
        deadline = time.monotonic() + PATIENCE
        while job.flow_run_id is None and thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _run(self, job: Job, flow_run: dict[str, object]) -> None:
        from deployments.worker.run_thread import execute  # imports Prefect, which no file should wait for

        job_of_run.set(job)
        try:
            if not execute(job.flow, flow_run):
                self._unended.add(str(flow_run["id"]))
        finally:
            del self._threads[job]

    def note_unended(self, flow_run_id: str) -> None:
        self._unended.add(flow_run_id)

    def _stop_cancelled(self) -> None:
        if shown := {id: job for job in list(self._engine.jobs.values()) if (id := job.flow_run_id)}:
            for id in flow_runs.cancelled_among(shown):
                shown[id].cancel()

    def _read_new_logins(self) -> None:
        if (dests := self._engine.dests) is not self._logins_of:
            self._read_logins()
            self._logins_of = dests

    def _read_logins(self) -> None:
        """Ahead of need, since the server may be away by then."""
        logins.read_all([host for dest in self._engine.dests.values() for host in dest.hosts.values()])
