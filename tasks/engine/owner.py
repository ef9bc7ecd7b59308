"""This process as an owner in the ledger: it has transfers, slots and new files for as long as its heart beats."""

import fcntl
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from models.cluster import runs
from models.cluster.tables import Run
from models.cluster.tables import runs as table
from models.db.ledger import writing
from models.queue import recovery
from models.queue.journal import Journal
from models.settings import settings
from models.storage import store
from rules.errors import InterruptError, UnavailableError
from tasks.engine.pacing import repeat


class Owner:
    """Whatever it still owns when the block ends is put back."""

    def __init__(self, job: str) -> None:
        self.id = secrets.token_hex(8)
        self.started_at = self._beat_at = time.time()
        self.stop_reason: str | None = None  # once set, work is interrupted and none is started
        self.journal = Journal(self.id)
        times: dict[str, Any] = {"started_at": self.started_at, "heartbeat_at": self.started_at}
        self._run = Run(id=self.id, job=job, mover=settings().mover_name, store=store.establish(), **times)
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        self._lock = runs.lock_path(self.id).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        with writing() as db:
            db.execute(table.insert(), self._run.model_dump())
        repeat(self._beat_if_due, min(1, settings().dead_after / 9), self._ended)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._lock:
            recovery.take_back(self._run, self.stop_reason or "its process ended")
        self.journal.close()

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def check(self) -> None:
        if self.stop_reason:
            raise InterruptError(self.stop_reason)

    def confirm(self, check: Callable[[], None]) -> None:
        """Return only while nobody can have taken this owner's work over. That costs nothing unless it was held up."""
        while time.time() - self._beat_at > settings().dead_after / 3:
            check()
            with suppress(UnavailableError):
                self._beat()
                continue
            time.sleep(0.5)

    def _beat_if_due(self) -> None:
        if abs(time.time() - self._beat_at) >= settings().dead_after / 9:
            self._beat()

    def _beat(self) -> None:
        now = time.time()
        with writing() as db:
            alive = db.execute(table.update().filter_by(id=self.id, dead=False), {"heartbeat_at": now}).rowcount
        if alive:
            self._beat_at = now
        else:
            self.stop(runs.TAKEN_OVER)
