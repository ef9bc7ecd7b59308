"""The thread that writes to the ledger for all of a process's lanes of one kind, as much at once as has gathered."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy.exc import IntegrityError

from models.queue.deliveries import Demand
from rules.errors import InterruptError, UnavailableError
from tasks.engine.owner import Owner
from tasks.engine.window import Window

if TYPE_CHECKING:
    from tasks.engine.work import Work

LONGEST_WAIT = 0.05  # seconds for which a result that nobody is waiting for may go uncommitted
MOST_RACES = 10


@dataclass(eq=False)
class Write:
    """A lane's result, a step to take in the transaction, or a window to fill."""

    work: "Work[Any, Any]"
    what: Any
    committed: Future[Any] | None = None
    answer: Any = None  # `Work.commit` sets it

    @property
    def is_result(self) -> bool:
        return not (callable(self.what) or isinstance(self.what, Window))

    def drop(self, reason: str) -> None:
        if self.is_result:
            self.work.forget(self.what)
        if self.committed:
            self.committed.set_exception(InterruptError(reason))


@dataclass
class Batch:
    writes: list[Write]  # in order, and without the windows
    demands: dict[Window[Any, Any], tuple["Work[Any, Any]", Demand]]
    # An earlier try that began then may have been committed, though its answer never came.
    unsure_since: float | None
    is_repeated: bool  # so its results may be in the ledger already
    claimed: dict[Window[Any, Any], list[Any]] = field(default_factory=dict)  # a window that is left out is closed

    @property
    def works(self) -> set["Work[Any, Any]"]:
        return {write.work for write in self.writes} | {work for work, _ in self.demands.values()}


class Committer:
    """Writes are committed in order, so an answer shows that every earlier one is in the ledger."""

    def __init__(self, commit: Callable[[Owner, Batch], None], owner: Owner) -> None:
        self._commit, self._owner = commit, owner
        self._changed = threading.Condition()
        self._gathered: list[Write] = []
        self._urgent = self._closed = False
        self._unsure_since: float | None = None
        threading.Thread(target=self._serve, name="commits", daemon=True).start()

    def add(self, write: Write, *, urgent: bool) -> None:
        with self._changed:
            self._gathered.append(write)
            if urgent or len(self._gathered) == 1:
                self._urgent |= urgent
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._gathered or self._closed)
                self._changed.wait_for(lambda: self._urgent or self._closed, LONGEST_WAIT)
                writes, self._gathered, self._urgent = self._gathered, [], False
            if not writes:
                return
            self._commit_or_fail(writes)

    def _commit_or_fail(self, writes: list[Write], *, is_repeated: bool = False) -> None:
        """One job's error must not fail the others, nor lose its own results. So those are then tried by themselves."""
        try:
            batch = self._persist(writes, is_repeated=is_repeated)
        except Exception as error:
            works, results = dict.fromkeys(w.work for w in writes), [write for write in writes if write.is_result]
            if len(works) > 1:
                for work in works:
                    self._commit_or_fail([write for write in writes if write.work is work], is_repeated=True)
                return
            writes[0].work.fail(error)
            if 0 < len(results) < len(writes):
                self._commit_or_fail(results, is_repeated=True)
                writes = [write for write in writes if not write.is_result]
            for write in writes:
                write.drop(str(error))
        else:
            self._hand_out(batch)

    def _persist(self, writes: list[Write], *, is_repeated: bool) -> Batch:
        races, plain = 0, [write for write in writes if not isinstance(write.what, Window)]
        while True:
            began = time.time()
            windows = {w.what: (w.work, w.what.demand()) for w in writes if isinstance(w.what, Window)}
            batch = Batch(plain, windows, self._unsure_since, is_repeated or self._unsure_since is not None)
            try:
                self._commit(self._owner, batch)
                self._unsure_since = None
                return batch
            except IntegrityError:  # another process took the same remote path just now; the next try sees that
                if (races := races + 1) > MOST_RACES:
                    raise
            except UnavailableError as error:
                if self._owner.stop_reason:
                    raise
                for work in batch.works if self._unsure_since is None else ():
                    work.log(f"Waiting, because {error}", logging.WARNING)
                self._unsure_since = self._unsure_since or began
                time.sleep(0.5)

    def _hand_out(self, batch: Batch) -> None:
        for window, (work, demand) in batch.demands.items():
            if window not in batch.claimed:
                window.close()
            window.fill(batch.claimed.get(window, []), demand)
            if window.closed:
                work.poke()
        for write in batch.writes:
            if write.committed:
                write.committed.set_result(write.answer)
        for work in {write.work for write in batch.writes}:
            work.has_committed()
