"""A job: what one flow does for one Destination in this process. It starts at once, and its flow run may follow."""

import itertools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from deployments.names import FlowName
from rules.errors import InterruptError, TradewindError
from rules.names import printable

if TYPE_CHECKING:
    from tasks.engine.process import Engine

MOST_LINES = 200  # of a log that no run has taken yet

_tickets = itertools.count()


class LogLine(NamedTuple):
    at: float
    level: int
    text: str


class Job(ABC):
    flow: ClassVar[FlowName]

    def __init__(self, engine: "Engine", key: Hashable, deployment: str, parameters: dict[str, object]) -> None:
        """`deployment` is the name of the one that shows it, and `parameters` are its run's."""
        self.engine, self.owner, self.key = engine, engine.owner, (self.flow, key)
        self.deployment, self.parameters = deployment, parameters
        self.started_at = time.time()
        self.workers: list[Worker] = []
        self.stop_reason: str | None = None  # once set, its files are interrupted and none is started
        self.cancelled = False
        self.failure: Exception | None = None
        self.done = threading.Event()
        # What its flow run goes by.
        self.flow_run_id: str | None = None
        self.lines: deque[LogLine] = deque(maxlen=MOST_LINES)
        self.has_news = threading.Event()

    @abstractmethod
    def summary(self) -> str:
        """What it has done since this was last asked."""

    def problems(self) -> list[str]:
        """What makes its run count as failed."""
        return []

    def log(self, text: str, level: int = logging.INFO) -> None:
        self.lines.append(LogLine(time.time(), level, printable(text)))
        self.has_news.set()

    def check(self) -> None:
        if reason := self.interruption:
            raise InterruptError(reason)

    @property
    def interruption(self) -> str | None:
        return self.stop_reason or self.owner.stop_reason

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        for worker in self.workers:
            worker.nudge()

    def cancel(self, reason: str = "its run was cancelled") -> None:
        self.cancelled = True
        self.stop(reason)

    def fail(self, error: Exception) -> None:
        """Stop because of an error that it can't deal with. Other jobs go on."""
        if not isinstance(error, TradewindError):
            logging.getLogger(__name__).error("%s failed.", self.deployment, exc_info=error)
        self.failure = self.failure or error
        self.stop(str(error))

    def end(self) -> None:
        self.done.set()
        self.has_news.set()


class Worker(ABC):
    """Work that goes on step by step in one thread at a time.

    It begins in a plain thread. Once its job has a flow run, a task of that run takes it over between two steps.
    """

    kind: ClassVar[str]  # the name of its task

    def __init__(self, job: Job, name: str, tags: list[str]) -> None:
        self.job, self.name, self.tags = job, name, tags
        self.finished = threading.Event()
        self._turn = threading.Lock()
        self._working = self._latest = -1

    @abstractmethod
    def step(self) -> bool:
        """False when there is no more to do. It returns soon once `is_wanted_elsewhere`."""

    @abstractmethod
    def nudge(self) -> None:
        """End any wait: something has changed."""

    @abstractmethod
    def close(self) -> None:
        """After the last step."""

    @property
    def is_wanted_elsewhere(self) -> bool:
        return self._working != self._latest

    def start(self) -> None:
        """Go on in a plain thread."""
        threading.Thread(target=self._work, args=[self._ask_for_turn()], name=self.name, daemon=True).start()

    def take_over(self) -> None:
        """Go on in this thread, until the work ends or another thread takes it."""
        self._work(self._ask_for_turn())

    def _ask_for_turn(self) -> int:
        self._latest = ticket = next(_tickets)
        self.nudge()
        return ticket

    def _work(self, ticket: int) -> None:
        with self._turn:
            self._working = ticket
            while not (self.is_wanted_elsewhere or self.finished.is_set()):
                try:
                    goes_on = self.step()
                except Exception as error:
                    self.job.fail(error)
                    goes_on = False
                if not goes_on:
                    self.finished.set()
                    self.close()
