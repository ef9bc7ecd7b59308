"""The Mover: a Prefect worker that forks each run from a warm process."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess
from typing import Any

import anyio
from anyio import to_thread
from anyio.abc import TaskStatus
from prefect.client.schemas.objects import FlowRun
from prefect.settings import get_current_settings
from prefect.workers.base import BaseJobConfiguration, BaseVariables, BaseWorker, BaseWorkerResult

import transports
from deployments.client import api, flow_runs
from deployments.sync import objects
from deployments.sync.objects import Job
from deployments.worker.doorbell import Doorbell
from deployments.worker.run_process import execute
from deployments.worker.signals import MAKE_ROOM, STOP
from deployments.worker.turnstile import Turnstile
from models.cluster.fleet import fleet
from models.settings import settings
from rules.errors import TradewindError

POLL = 1.0  # seconds between looks for runs that ring no doorbell: those of schedules, events and other machines
GRACE = 10.0  # seconds that a run gets to stop before it is killed


class MoverResult(BaseWorkerResult):
    pass


@dataclass
class Child:
    process: BaseProcess
    drains: bool
    cancelled_at: float | None = None

    def signal(self, number: int) -> None:
        if self.process.pid and self.process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)


class MoverWorker(BaseWorker[BaseJobConfiguration, BaseVariables, MoverResult]):
    type = "process"
    job_configuration = BaseJobConfiguration

    @classmethod
    def __dispatch_key__(cls) -> str:
        return "tradewind-mover"  # it serves `process` pools, but doesn't replace Prefect's worker for them

    def __init__(self, after_crash: Callable[[], object]) -> None:
        """`after_crash` is called when a run's process has died, to take back what it owned."""
        config = settings()
        own = objects.mover_queue(config.mover_name)
        api.call("POST", f"/work_pools/{config.group}/queues", {"name": own}, allow=[409])
        queues = [own] if fleet().me.continental else [own, "default"]
        super().__init__(
            config.group, queues, name=config.mover_name, prefetch_seconds=0, create_pool_if_not_found=False
        )
        self._after_crash = after_crash
        self._doorbell = Doorbell()
        self._inherited = get_current_settings().to_environment_variables(exclude_unset=True)
        self._children: dict[str, Child] = {}
        # Discovery has a cap of its own, so that it can't starve delivery. Other flows are brief, and have none.
        self._drains = anyio.CapacityLimiter(config.max_runs)
        discoveries = anyio.CapacityLimiter(config.max_discoveries)
        self._caps: dict[str, anyio.CapacityLimiter] = {
            Job.DISCOVER: discoveries,
            Job.RETRIEVE: self._drains,
            Job.DISSEMINATE: self._drains,
        }
        self._uncapped = anyio.CapacityLimiter(float("inf"))
        self._turnstile = Turnstile()

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Take runs until SIGTERM, then stop those that are under way."""
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: self.start(printer=lambda _: on_ready()))
                group.start_soon(self._watch)
                await anext(signals)
                group.cancel_scope.cancel()

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        """A poll makes the server read every deployment, so it is made on a ring, and seldom otherwise."""
        with anyio.move_on_after(POLL):
            await anyio.wait_readable(self._doorbell)
        self._doorbell.answer()
        try:
            await to_thread.run_sync(lambda: api.call("GET", "/health", timeout=3))
        except TradewindError:  # Prefect's client would back off for up to a minute, and in the end stop the Mover
            return []
        return await super().get_and_submit_flow_runs()

    async def run(
        self,
        flow_run: FlowRun,
        configuration: BaseJobConfiguration,
        task_status: TaskStatus[Any] | None = None,
    ) -> MoverResult:
        id = str(flow_run.id)
        cap = self._caps.get(configuration.labels.get("prefect.io/flow-name", ""), self._uncapped)
        given = configuration.env.items()
        variables = {name: value for name, value in given if value is not None and value != self._inherited.get(name)}
        async with cap:
            process = _FORKS.Process(target=execute, args=(flow_run.id, variables))
            if cap is self._drains:
                await self._turnstile.admit(process)
            else:
                process.start()
            child = self._children[id] = Child(process, drains=cap is self._drains)
            if task_status:
                task_status.started(f"{self.name}:{process.pid}")
            try:
                await anyio.wait_readable(process.sentinel)
            finally:
                with anyio.CancelScope(shield=True):
                    await self._end(child)
                del self._children[id]
        code = process.exitcode or 0
        if code or child.cancelled_at:
            state = "CANCELLED" if child.cancelled_at else "CRASHED"
            await self._attempt(self._after_crash)
            await self._attempt(lambda: flow_runs.end(id, state, "Stopped. Its files have been requeued."))
        return MoverResult(identifier=str(process.pid), status_code=0 if child.cancelled_at else code)

    async def _end(self, child: Child) -> None:
        child.signal(STOP)
        with anyio.move_on_after(GRACE):
            while child.process.exitcode is None:
                await anyio.sleep(0.02)
        child.signal(signal.SIGKILL)
        child.process.join()

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(1)
            if self._drains.statistics().tasks_waiting:
                for child in self._children.values():
                    if child.drains:
                        child.signal(MAKE_ROOM)
            if self._children:
                await self._attempt(self._stop_cancelled)

    def _stop_cancelled(self) -> None:
        """`BaseWorker` cancels only runs that haven't started."""
        for flow_run in flow_runs.our_runs(["CANCELLING", "CANCELLED"], id={"any_": list(self._children)}):
            if (child := self._children.get(flow_run["id"])) is None:
                continue
            if child.cancelled_at is None:
                child.cancelled_at = time.monotonic()
                child.signal(STOP)
            elif time.monotonic() - child.cancelled_at > GRACE:
                child.signal(signal.SIGKILL)

    async def _attempt(self, chore: Callable[[], object]) -> None:
        """Housekeeping makes up for a chore that fails here."""
        with suppress(TradewindError):
            await to_thread.run_sync(chore)


_FORKS = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    """Start the process that runs are forked from, with every flow and transport imported."""
    flows = {each.entrypoint.rpartition(".")[0] for each in objects.deployments()} | {f"flows.{job}" for job in Job}
    _FORKS.set_forkserver_preload([*sorted(flows), *transports.modules(), __name__, "deployments.worker.warm"])
    signal.signal(MAKE_ROOM, signal.SIG_IGN)  # inherited: a run that isn't listening yet must survive it
    forkserver.ensure_running()
    first = _FORKS.Process(target=int)
    first.start()
    first.join()
