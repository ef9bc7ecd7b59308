"""The `discover` flow."""

import time
from contextlib import ExitStack
from typing import Annotated, Any, cast

from prefect import State, flow, runtime
from prefect.states import Completed
from pydantic import Field

from flows import DestinationName
from models.catalogue.destinations import Destination
from models.cluster.fleet import fleet
from models.queue.reach import may_use
from rules.polling import RUN_LENGTH
from tasks.acquisition.polling import Discovery, repeating_key
from tasks.engine.catch_up import job_of_run
from tasks.engine.flow_run import attend, engine_for, plain_errors, resident
from tasks.engine.process import Engine
from tasks.engine.wake import request_discovery, sources_named
from tasks.operations import artifacts

HostName = Annotated[str | None, Field(title="Host", description="One Acquisition Host. Leave it empty for all.")]
KeepPolling = Annotated[
    bool, Field(title="Keep polling", description="For schedules: list the Host at its frequency, for an hour.")
]


@flow(flow_run_name="discover {destination}")
@plain_errors
def discover(destination: DestinationName, host: HostName = None, keep_polling: KeepPolling = False) -> State[Any]:
    """Lists a Destination's Acquisition Hosts, all at once, and queues what is new for retrieval."""
    with ExitStack() as stack:
        if (job := cast(Discovery | None, job_of_run.get())) is None:
            engine, dest = stack.enter_context(engine_for(destination))
            assert dest
            job = (
                _polling(engine, dest, host) if keep_polling and resident else _start(engine, dest, host, keep_polling)
            )
        if job is None:
            return Completed(message="This Mover is not the one that polls it at short intervals.")
        return attend(job, lambda: artifacts.publish_discoveries(job))


def _polling(engine: Engine, dest: Destination, host: str | None) -> Discovery | None:
    """A Mover keeps polling by itself, so a schedule's run only takes that over from the last."""
    keys = ((Discovery.flow, repeating_key(dest.id, source.id)) for source in sources_named(dest, host or None))
    return cast(Discovery | None, next(filter(None, map(engine.jobs.get, keys)), None))


def _start(engine: Engine, dest: Destination, host: str | None, keep_polling: bool) -> Discovery:
    sources = sources_named(dest, host or None)
    for elsewhere in [source for source in sources if not may_use(fleet().me, source)]:
        request_discovery(dest, elsewhere.name)
        sources.remove(elsewhere)
    asked_at, until = runtime.flow_run.scheduled_start_time.timestamp(), time.time() + RUN_LENGTH if keep_polling else 0
    job = Discovery(engine, runtime.flow_run.id, dest, sources, asked_at, until)
    job.flow_run_id = runtime.flow_run.id
    engine.add(job)
    return job
