"""What each Mover keeps an eye on, so that no one Mover's loss stops the others."""

import threading
from contextlib import suppress

from models.catalogue.destinations import load_destinations
from models.cluster import copies, runs
from models.cluster.fleet import beat, fleet, forget_fleet
from models.db.ledger import reading
from models.queue import recovery, retention, stalls
from models.settings import settings
from rules.errors import TradewindError
from tasks.dissemination import replication
from tasks.engine import process
from tasks.engine.pacing import attempt, repeat
from tasks.hosts import stores
from tasks.maintenance import housekeeping

TICK = 1.0


class MoverChores:
    def __init__(self) -> None:
        self._ended = threading.Event()
        self._movers: set[tuple[str, str, bool]] | None = None
        self._engines: set[str] | None = None

    def __enter__(self) -> None:
        beat()
        forget_fleet()
        own_store = stores.OwnStore()
        attempt(own_store.look)
        # A thread for each, since any may hang on a disk or a server.
        repeat(beat, settings().dead_after / 15, self._ended)
        for chore in (recovery.reclaim, own_store.look, replication.discard_here, self._follow_movers):
            repeat(chore, TICK, self._ended)
        for costly in (retention.expire, retention.purge, stalls.review, self._follow_engines):
            repeat(costly, TICK, self._ended, share=0.05)
        repeat(stores.follow_absences, 10 * TICK, self._ended)

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        with suppress(TradewindError):
            beat(leaving=True)

    def _follow_movers(self) -> None:
        """When a Mover or its store comes or goes, copies are made up for."""
        live = {(mover.name, mover.store, not mover.store_away) for mover in fleet().movers.values() if mover.live}
        if live != self._movers:
            with reading() as db:
                dests = load_destinations(db)
            copies.repair(dests)
        self._movers = live

    def _follow_engines(self) -> None:
        """At the start, and when an engine has gone, put right what it left in Prefect."""
        with reading() as db:
            live = {run.id for run in runs.all_runs(db) if run.job == process.JOB and runs.is_alive(run)}
        if self._engines is None or self._engines - live:
            housekeeping.end_zombies()
            with reading() as db:
                dests = load_destinations(db)
            housekeeping.free_leaked_slots(dests)
        self._engines = live
