"""The thread that commits a run's ledger writes, as many at once as have gathered."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from sqlalchemy.exc import IntegrityError

from rules.errors import InterruptError, UnavailableError
from tasks.flow_run import Log
from tasks.owner import Owner

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class Clerk(Generic[Request, Answer]):
    """Requests are committed in order, so an answer shows that every earlier request is in the ledger."""

    def __init__(self, commit: Callable[[Sequence[Request]], Sequence[Answer]], owner: Owner, log: Log) -> None:
        """`commit` answers a batch of requests, and is called again if the ledger was away."""
        self._commit, self._owner, self._log = commit, owner, log
        self._requests: queue.SimpleQueue[tuple[Request, Future[Answer]]] = queue.SimpleQueue()
        self._failure: Exception | None = None  # after one, nothing more is committed
        self.interrupted = False  # the ledger was away, so a commit that seemed to fail may have held
        threading.Thread(target=self._serve, name="clerk", daemon=True).start()

    def tell(self, request: Request) -> Future[Answer]:
        future: Future[Answer] = Future()
        self._requests.put((request, future))
        return future

    def ask(self, request: Request) -> Answer:
        return self.tell(request).result()

    def _serve(self) -> None:
        while True:
            batch = [self._requests.get()]
            while not self._requests.empty():
                batch.append(self._requests.get())
            try:
                if self._failure:
                    raise self._failure
                answers = self._persist([request for request, _ in batch])
            except Exception as error:
                self._failure = error
                self._owner.fail(error)
                for _, future in batch:
                    future.set_exception(InterruptError(str(error)))
            else:
                for (_, future), answer in zip(batch, answers, strict=True):
                    future.set_result(answer)

    def _persist(self, requests: list[Request]) -> Sequence[Answer]:
        races = 0
        while True:
            try:
                return self._commit(requests)
            except IntegrityError:
                # Another Destination took the same remote path at the same moment; the next try sees that.
                if (races := races + 1) > 10:
                    raise
            except UnavailableError as error:
                if self._owner.stop_reason:
                    raise
                if not self.interrupted:
                    self._log.warning("Waiting, because %s", error)
                self.interrupted = True
                time.sleep(0.5)
