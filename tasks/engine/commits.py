"""The thread that commits a run's ledger writes, as many at once as have gathered."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from sqlalchemy.exc import IntegrityError

from rules.errors import InterruptError, UnavailableError
from tasks.engine.flow_run import Log
from tasks.engine.owner import Owner

Request = TypeVar("Request")
Answer = TypeVar("Answer")

SHORTEST_WAIT, LONGEST_WAIT = 0.004, 0.05  # seconds that a commit waits for more requests
REGULAR = 0.02  # seconds that a lane may take over a file, beside its waits here, and still be expected


class _Ticket(NamedTuple, Generic[Request, Answer]):
    request: Request
    answer: Future[Answer]
    asker: int | None  # the thread that is waiting for it


class Committer(Generic[Request, Answer]):
    """Requests are committed in order, so an answer shows that every earlier request is in the ledger."""

    def __init__(self, commit: Callable[[Sequence[Request]], Sequence[Answer]], owner: Owner, log: Log) -> None:
        """`commit` answers a batch of requests, and is called again if the ledger was away."""
        self._commit, self._owner, self._log = commit, owner, log
        self._requests: queue.SimpleQueue[_Ticket[Request, Answer]] = queue.SimpleQueue()
        self._askers: dict[int, float] = {}  # when each thread last did
        self._regulars: set[int] = set()
        self._last_commit = 0.0  # seconds, with the wait for other writers
        self._failure: Exception | None = None  # after one, nothing more is committed
        threading.Thread(target=self._serve, name="clerk", daemon=True).start()

    def tell(self, request: Request) -> Future[Answer]:
        return self._queue(request, None)

    def ask(self, request: Request) -> Answer:
        return self.ask_ahead(request).result()

    def ask_ahead(self, request: Request) -> Future[Answer]:
        """The caller will soon be waiting for the answer."""
        return self._queue(request, threading.get_ident())

    def _queue(self, request: Request, asker: int | None) -> Future[Answer]:
        self._requests.put(ticket := _Ticket(request, Future[Answer](), asker))
        return ticket.answer

    def _serve(self) -> None:
        while True:
            batch = self._gather()
            started = time.monotonic()
            try:
                if self._failure:
                    raise self._failure
                answers = self._persist([ticket.request for ticket in batch])
            except Exception as error:
                self._failure = error
                self._owner.fail(error)
                for ticket in batch:
                    ticket.answer.set_exception(InterruptError(str(error)))
            else:
                self._last_commit = time.monotonic() - started
                for ticket, answer in zip(batch, answers, strict=True):
                    ticket.answer.set_result(answer)

    def _gather(self) -> list[_Ticket[Request, Answer]]:
        """A commit costs the same for one request as for many, so it waits a moment for those it can expect.

        These are from the lanes that have been asking every few moments, as near ones with small files do.
        The dearer commits are, as when many runs share the ledger, the longer it is worth waiting.
        """
        batch = [self._requests.get()]
        started = time.monotonic()
        until = started + min(max(self._last_commit, SHORTEST_WAIT), LONGEST_WAIT)
        since = started - REGULAR - 3 * self._last_commit
        self._askers = {thread: at for thread, at in self._askers.items() if at > since}
        self._regulars &= self._askers.keys()
        asked: set[int] = set()
        for ticket in batch:
            if ticket.asker is not None:
                asked.add(ticket.asker)
            complete = bool(asked) and asked >= self._regulars
            with suppress(queue.Empty):
                batch.append(self._requests.get(timeout=0 if complete else max(until - time.monotonic(), 0)))
        self._regulars |= asked & self._askers.keys()
        self._askers |= dict.fromkeys(asked, time.monotonic())
        return batch

    def _persist(self, requests: list[Request]) -> Sequence[Answer]:
        races = 0
        while True:
            try:
                return self._commit(requests)
            except IntegrityError:
                # Another Destination took the same remote path at the same moment; the next try sees that.
                if (races := races + 1) > 10:
                    raise
                self._owner.unsure = True
            except UnavailableError as error:
                if self._owner.stop_reason:
                    raise
                if not self._owner.unsure:
                    self._log.warning("Waiting, because %s", error)
                self._owner.unsure = True
                time.sleep(0.5)
