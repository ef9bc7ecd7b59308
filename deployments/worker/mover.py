"""The Mover as a Prefect worker. The runs that it takes are threads of its process."""

import signal
import threading
from collections.abc import Callable
from typing import Any

import anyio
import prefect.settings
from anyio import to_thread
from anyio.abc import TaskStatus
from prefect.client.schemas.objects import FlowRun
from prefect.settings import get_current_settings
from prefect.workers.base import BaseJobConfiguration, BaseVariables, BaseWorker, BaseWorkerResult

from deployments.client import api, flow_runs
from deployments.names import QUEUE, mover_queue
from deployments.worker.run_thread import execute, our_flow
from models.cluster.fleet import fleet
from models.settings import settings
from rules.errors import InputError, TradewindError

POLL = 0.8  # the least seconds between looks for runs. A look makes the server read every deployment
POLL_SHARE = 0.1  # of the time, at most


class MoverResult(BaseWorkerResult):
    pass


class MoverWorker(BaseWorker[BaseJobConfiguration, BaseVariables, MoverResult]):
    type = "process"
    job_configuration = BaseJobConfiguration

    @classmethod
    def __dispatch_key__(cls) -> str:
        return "tradewind-mover"  # it serves `process` pools, but doesn't replace Prefect's worker for them

    def __init__(self, owner_id: str, note_unended: Callable[[str], None]) -> None:
        """`note_unended` is given each run whose thread ended without a final state."""
        config = settings()
        own = mover_queue(config.mover_name)
        api.call("POST", f"/work_pools/{config.group}/queues", {"name": own}, allow=[409])
        queues = [own] if fleet().me.continental else [own, QUEUE]
        super().__init__(
            config.group, queues, name=config.mover_name, prefetch_seconds=0, create_pool_if_not_found=False
        )
        self._owner_id, self._note_unended = owner_id, note_unended
        self._inherited = get_current_settings().to_environment_variables(exclude_unset=True)
        self._pause = 0.0

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Take runs until SIGTERM."""
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with anyio.create_task_group() as group:
                group.start_soon(lambda: self.start(printer=lambda _: on_ready()))
                await anext(signals)
                group.cancel_scope.cancel()

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        await anyio.sleep(self._pause)
        self._pause = POLL
        try:
            await to_thread.run_sync(lambda: api.call("GET", "/health", timeout=3))
        except TradewindError:  # Prefect's client would back off for up to a minute, and in the end stop the Mover
            return []
        started = anyio.current_time()
        submitted = await super().get_and_submit_flow_runs()
        self._pause = min(max(POLL, (anyio.current_time() - started) / POLL_SHARE), 3 * POLL)
        return submitted

    async def run(
        self,
        flow_run: FlowRun,
        configuration: BaseJobConfiguration,
        task_status: TaskStatus[Any] | None = None,
    ) -> MoverResult:
        name = configuration.labels.get("prefect.io/flow-name", "")
        try:
            our_flow(name)
        except (ImportError, AttributeError, ValueError):
            raise InputError(f"a Mover runs only Tradewind's flows; give {name} a work pool of its own") from None
        given = {
            variable: value
            for variable, value in configuration.env.items()
            if value is not None and value != self._inherited.get(variable) and not variable.startswith("PREFECT__")
        }
        if others := sorted(variable for variable in given if not _is_prefect_setting(variable)):
            raise InputError(f"runs share a process, so only Prefect's settings can be set for one, not {others[0]}")

        def run() -> None:
            if not execute(name, flow_run, given):
                self._note_unended(str(flow_run.id))

        threading.Thread(target=run, name=name, daemon=True).start()
        if task_status:
            task_status.started(flow_runs.process_name(self._owner_id))
        return MoverResult(identifier=self._owner_id, status_code=0)


def _is_prefect_setting(variable: str) -> bool:
    return variable.startswith("PREFECT_") and hasattr(prefect.settings, variable)
