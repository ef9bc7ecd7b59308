"""A job's flow run: it takes the job's log, and its tasks take over the job's lanes."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import State, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.annotations import quote

from deployments.client import leases
from deployments.client.outbox import send_events
from models.catalogue.destinations import Destination, find_destination
from models.catalogue.network import load_network
from models.db.ledger import reading
from models.queue import recovery, stalls
from rules.errors import RemovedError, TradewindError
from rules.names import printable
from rules.polling import RUN_LENGTH
from rules.units import MINUTE, format_time
from tasks.engine.catch_up import CatchUp, job_of_run
from tasks.engine.job import Job, Worker
from tasks.engine.process import Engine
from tasks.engine.wake import start_unattended
from tasks.engine.work import Work

LONGEST_RUN = RUN_LENGTH + 5 * MINUTE  # another then takes the job over, which bounds its memory and its log
TURN = 2.0  # seconds

P = ParamSpec("P")
T = TypeVar("T")

resident: list[Engine] = []  # this process's engine, if it is one of a Mover's


def plain_errors(body: Callable[P, State[Any]]) -> Callable[P, State[Any]]:
    """One of our errors fails the run with its message, and no traceback."""

    @wraps(body)
    def run(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        try:
            return body(*args, **kwargs)
        except TradewindError as error:
            return Failed(message=printable(str(error)))

    return run


@contextmanager
def engine_for(destination: str | None) -> Iterator[tuple[Engine, Destination | None]]:
    """The Mover's engine. On any other worker, one for this run alone, which leaves runs for the work that follows."""
    with reading() as db:
        dest = find_destination(db, destination) if destination else None
    with ExitStack() as stack:
        if resident:
            [engine] = resident
        else:
            recovery.reclaim()
            stack.callback(_hand_on, dest)
            CatchUp(engine := stack.enter_context(Engine())).start()
        if dest:
            engine.learn_of(dest)
        yield engine, dest


def _hand_on(dest: Destination | None) -> None:
    with suppress(TradewindError):
        leases.release_owed()
        if dest:
            stalls.review(dest.id)
            with reading() as db:
                reached = list(load_network(db, dest.id).dests.values())
            start_unattended(reached)
        send_events()


def drain(
    kind: type[Work[Any, Any]], destination: str | None, report: Callable[[Any], Callable[[], None]] | None = None
) -> State[Any]:
    """The body of a flow that has lanes. A run that an engine did not make starts its own, and ends with the queue."""
    with ExitStack() as stack:
        if (job := job_of_run.get()) is None:
            engine, dest = stack.enter_context(engine_for(destination))
            job = engine.planner(kind).start_for_run(dest.id if dest else 0, runtime.flow_run.id)
        if job is None:
            return Completed(message="Another run on this Mover is already at it.")
        return attend(job, report(job) if report else lambda: None)


def attend(job: Job, each_turn: Callable[[], None]) -> State[Any]:
    """Be a job's run until the job ends, or until another run is to take over."""
    me, until, in_tasks = runtime.flow_run.id, time.monotonic() + LONGEST_RUN, set[Worker]()
    job.flow_run_id, ended = me, False
    try:
        with _cancelled_by_sigterm(job):
            while not ended and job.flow_run_id == me and (time.monotonic() < until or not resident):
                job.has_news.clear()
                ended = job.done.is_set()
                _write_log(job)
                earlier, in_tasks = in_tasks, set(workers := job.workers)
                for worker in (worker for worker in workers if worker not in earlier):
                    _start_task(job, worker)
                each_turn()
                if not ended:
                    job.has_news.wait(TURN)
    finally:
        _leave(job, me, ended=ended)
    return _final_state(job, ended=ended)


def _write_log(job: Job) -> None:
    while job.lines:
        at, level, text = job.lines.popleft()
        get_run_logger().log(level, "%s%s", f"At {format_time(at)}: " if time.time() - at > 5 else "", text)


def _start_task(job: Job, worker: Worker) -> None:
    begun = threading.Event()
    with job.engine.load.turn_with_prefect():
        started = _work.with_options(name=worker.kind, task_run_name=worker.name, tags=worker.tags)
        started.submit(_as_is(worker), _as_is(begun))
        begun.wait(1)


def _as_is(argument: T) -> T:
    """Hands a task the object itself, which Prefect would otherwise search and copy."""
    return cast(T, quote(argument))


@task(cache_policy=NO_CACHE, persist_result=False)
def _work(worker: Worker, begun: threading.Event) -> None:
    """Lists one Host, or moves files to or from it, one after another."""
    begun.set()
    if worker.job.flow_run_id == runtime.flow_run.id:
        worker.take_over()


def _leave(job: Job, me: str, *, ended: bool) -> None:
    if ended:
        job.engine.forget(job)
    elif job.flow_run_id == me:
        job.flow_run_id = None
        for worker in job.workers:
            worker.start()


def _final_state(job: Job, *, ended: bool) -> State[Any]:
    if job.failure and not isinstance(job.failure, RemovedError):
        raise job.failure
    summary = job.summary() + ("" if ended else " Another run goes on from here.")
    get_run_logger().info("%s", summary)
    if job.cancelled:
        return Cancelled(message=summary)
    if problems := job.problems():
        return Failed(message=printable("; ".join(problems[:3])))
    return Completed(message=summary)


@contextmanager
def _cancelled_by_sigterm(job: Job) -> Iterator[None]:
    """That is how Prefect's process worker cancels. Its own handler would raise in the midst of the work."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=job.cancel).start())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
