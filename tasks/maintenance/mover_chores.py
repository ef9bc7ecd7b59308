"""What each Mover keeps an eye on between runs, so that no one Mover's loss stops the others."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from deployments.worker.wake import LOST_AFTER, start_replication
from models.catalogue.destinations import load_destinations
from models.cluster import copies, runs
from models.cluster.fleet import beat, fleet, forget_fleet
from models.db.ledger import reading
from models.settings import settings
from models.storage import store
from rules.errors import TradewindError
from tasks.dissemination import replication
from tasks.engine.due_work import wake_owed, wake_waiting
from tasks.hosts import stores
from tasks.maintenance import housekeeping

TICK = 1.0
SLOW_TICK = 10.0


def _attempt(chore: Callable[[], object]) -> None:
    """Whatever goes wrong, the next tick tries again."""
    try:
        with suppress(TradewindError, OSError):
            chore()
    except Exception:
        logging.getLogger(__name__).exception("A chore of this Mover failed.")


class Watch:
    def __init__(self) -> None:
        self._ended = threading.Event()
        self._live: set[tuple[str, str, bool]] | None = None
        self._asked_at = 0.0

    def __enter__(self) -> None:
        beat()
        forget_fleet()
        own_store = stores.OwnStore()
        _attempt(own_store.look)
        # A thread for each that may hang on a disk or a server.
        for chore in (
            self._beat,
            self._look,
            partial(self._repeat, TICK, own_store.look),
            partial(self._repeat, TICK, replication.discard_here),
            partial(self._repeat, SLOW_TICK, stores.follow_absences),
        ):
            threading.Thread(target=chore, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(TradewindError):
            beat(leaving=True)

    def _beat(self) -> None:
        while not self._ended.wait(settings().dead_after / 15):
            _attempt(beat)

    def _repeat(self, pause: float, chore: Callable[[], object]) -> None:
        while not self._ended.wait(pause):
            _attempt(chore)

    def _look(self) -> None:
        chores = housekeeping.reclaim, wake_owed, self._follow_fleet, self._start_replication
        while not self._ended.wait(TICK):
            for chore in chores:
                _attempt(chore)

    def _follow_fleet(self) -> None:
        """When a Mover or its store comes or goes, copies are made up for and its work goes to others."""
        live = {(mover.name, mover.store, not mover.store_away) for mover in fleet().movers.values() if mover.live}
        if self._live is not None and live != self._live:
            with reading() as db:
                dests = load_destinations(db)
            copies.repair(dests)
            wake_waiting(dests, later=False)
        self._live = live

    def _start_replication(self) -> None:
        with reading() as db:
            mine = (
                run for run in runs.all_runs(db) if run.job == replication.JOB and run.mover == settings().mover_name
            )
            if any(map(runs.is_alive, mine)):
                self._asked_at = 0.0
                return
            wanted = not fleet(db).me.store_away and copies.has_jobs(db, store.identity())
        if wanted and time.monotonic() - self._asked_at > LOST_AFTER:
            start_replication(settings().group, settings().mover_name)
            self._asked_at = time.monotonic()
