"""This process as a run in the ledger: it owns transfers and slots for as long as its heart beats."""

import fcntl
import os
import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from deployments.client import leases
from deployments.client.outbox import send_events, send_page
from deployments.worker.wake import forget_wake_up
from models.catalogue.destinations import Destination, destination_row
from models.cluster import runs
from models.cluster.tables import Run
from models.cluster.tables import runs as table
from models.db.ledger import writing
from models.queue import recovery
from models.settings import settings
from models.storage import store
from rules.errors import InterruptError, TradewindError


class Owner:
    """Whatever it still owns when the block ends is put back, as it would be after a crash."""

    def __init__(self, job: str, dest: Destination | None = None, flow_run_id: str | None = None) -> None:
        now = time.time()
        self.id = secrets.token_hex(8)
        self.started_at = now
        self.stop_reason: str | None = None  # once set, work is interrupted and none is started
        self.cancelled = False
        self.failure: Exception | None = None
        # The ledger may count as this run's a file that no lane knows of, so the run is to hand over.
        self.unsure = False
        self.redundant = False  # another run on this Mover already does this job
        self._run = Run(
            id=self.id,
            job=job,
            destination_id=dest.id if dest else None,
            flow_run_id=flow_run_id,
            mover=settings().mover_name,
            store=store.establish(),
            started_at=now,
            heartbeat_at=now,
        )
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        self._lock = runs.lock_path(self.id).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        with suppress(OSError):  # a full disk
            os.write(self._lock.fileno(), b"%d" % os.getpid())
        with writing() as db:
            if (destination_id := self._run.destination_id) is not None:
                destination_row(db, destination_id, lock=True)
                others = runs.working_runs(db, destination_id, self._run.job)
                self.redundant = any(other.mover == self._run.mover for other in others)
                forget_wake_up(db, self._run.job, destination_id, [None, self._run.mover])
            db.execute(table.insert(), self._run.model_dump() | {"closing": self.redundant})
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with self._lock:
            crashed = self.failure is not None and not isinstance(self.failure, TradewindError)
            recovery.take_back(self._run, self.stop_reason or "its run ended", crashed=crashed)
        with suppress(TradewindError):
            leases.release_owed()
            send_events()

    def cancel(self) -> None:
        """Safe in a signal handler."""
        self.cancelled = True
        self.stop("its run was cancelled")

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def fail(self, error: Exception) -> None:
        """Stop because a thread of the run met an error that it can't deal with."""
        self.failure = self.failure or error
        self.stop(str(error))

    def check(self) -> None:
        if self.stop_reason:
            raise InterruptError(self.stop_reason)

    def close(self) -> None:
        """Take no new work. Whoever brings some from now on wakes another run."""
        with writing() as db:
            db.execute(table.update().where(table.c.id == self.id).values(closing=True))

    def _beat(self) -> None:
        beat = table.update().where(table.c.id == self.id, ~table.c.dead)
        last = time.monotonic()
        while not self._ended.wait(min(1, settings().dead_after / 9)):
            with suppress(TradewindError):
                if time.monotonic() - last >= settings().dead_after / 9:
                    with writing() as db:
                        if not db.execute(beat, {"heartbeat_at": time.time()}).rowcount:
                            self.stop(runs.TAKEN_OVER)
                    last = time.monotonic()
                send_page()  # no more, or a backlog would hold up the next beat
