"""A Mover's resident processes: which work each one takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from models.queue import recovery
from models.settings import settings
from tasks.acquisition.polling import PollPlanner
from tasks.acquisition.retrieval import Retrieval
from tasks.dissemination.delivery import Dissemination
from tasks.dissemination.replication import Replication
from tasks.engine.catch_up import CatchUp
from tasks.engine.planner import QueuePlanner
from tasks.engine.process import Engine
from tasks.engine.work import Work
from tasks.hosts import logins

TELLING_PREFECT = 5.0  # seconds that runs get to end, when the process is stopped


@contextmanager
def resident_engine(number: int | None = None) -> Iterator[tuple[Engine, CatchUp]]:
    recovery.reclaim()
    logins.await_server_at_first()
    with Engine(number) as engine:
        catch_up = CatchUp(engine)
        try:
            yield engine, catch_up
        finally:
            engine.stop_jobs()
            catch_up.wait_for_runs(TELLING_PREFECT)


def take_queues(engine: Engine, number: int) -> None:
    """Engine `number` of the Mover's. A Destination's retrieval and its dissemination are in different ones."""
    kinds: list[type[Work[Any, Any]]] = [Dissemination, Retrieval, Replication]
    for offset, kind in enumerate(kinds):
        engine.add_planner(kind, QueuePlanner(engine, kind, partial(_is_share_of, number - offset)))


def _is_share_of(number: int, key: int) -> bool:
    return (key - number) % settings().engines == 0


def take_polls(engine: Engine) -> None:
    """The Mover's own process lists, so that a listing of a million files slows no delivery."""
    engine.add_planner(PollPlanner, PollPlanner(engine))
