"""The monitor: it raises alarms and sends them, and needs no Mover and no flow run to do so."""

import threading
import time
from collections.abc import Callable

import sqlalchemy as sa

from deployments.client.outbox import send_events
from deployments.client.pauses import read as read_pauses
from deployments.sync import reconcile
from models.catalogue.destinations import Destination, load_destinations
from models.catalogue.tables import destinations
from models.cluster import liveness, pauses
from models.db.ledger import reading
from models.events import alarms, problems
from models.events.problems import Problem, ProblemKind
from models.queue import failures
from models.settings import settings
from rules.units import MINUTE
from tasks.engine.pacing import attempt, repeat
from tasks.maintenance.alerting import Alerter

TICK = 1.0
MOVER_START = 3 * MINUTE  # how long after the monitor's start a group's first Mover may come


class Monitor:
    def __init__(self) -> None:
        self._active = False
        self._loaded: tuple[object, list[Destination]] = None, []
        self._alerter = Alerter()
        self._looks = 0
        self._unserved: dict[str, int] = {}  # for how many looks in a row each group has been
        self._never_served: set[str] = set()  # the groups that have had no Mover since the first look

    def run(self, on_ready: Callable[[], object]) -> None:
        """Never returns. Each chore has a thread, since any may have to wait for the ledger or for Prefect."""
        seldom = min(settings().dead_after / 3, MINUTE)
        attempt(self._claim)
        self._repeat(send_events, TICK)
        self._repeat(lambda: self._alerter.send(self._dests), TICK / 2)
        self._repeat(lambda: self._alerter.report(self._dests()), 3 * TICK)
        self._repeat(self._check_movers, TICK)
        self._repeat(lambda: pauses.save(read_pauses()), 2 * TICK, share=0.02)
        self._repeat(lambda: alarms.check_expectations(self._dests()), seldom)
        self._repeat(reconcile.repair_housekeeping, seldom)
        self._repeat(failures.tell_the_rest, MINUTE)
        on_ready()
        while True:
            time.sleep(settings().dead_after / 15)
            attempt(self._claim)

    def _claim(self) -> None:
        self._active = liveness.claim_monitoring()

    def _repeat(self, chore: Callable[[], object], every: float, share: float = 1.0) -> None:
        repeat(lambda: self._active and chore(), every, threading.Event(), share)

    def _dests(self) -> list[Destination]:
        """Loaded again only after an edit."""
        with reading() as db:
            revisions = db.execute(sa.select(*destinations.c["id", "revision"]).order_by(destinations.c.id)).all()
            if (loaded := self._loaded)[0] != revisions:
                self._loaded = loaded = revisions, load_destinations(db)
        return loaded[1]

    def _check_movers(self) -> None:
        """It counts its own looks and not the clock, so that a machine that was suspended raises no alarm."""
        with reading() as db:
            unserved = liveness.unserved_groups(db)
        self._never_served = self._never_served & unserved if self._looks else unserved
        self._looks += 1
        self._unserved = {group: self._unserved.get(group, 0) + 1 for group in unserved}
        for group, looks in self._unserved.items():
            if looks * TICK < (MOVER_START if group in self._never_served else settings().dead_after / 3):
                return  # its Mover may be starting, so the Problems stay as they are
        advice = "`tradewind movers` lists them; start one, or see its log in the home's logs/"
        found = [
            Problem(dest.id, f"no Mover of the group {group} is running", advice, group)
            for dest in self._dests()
            if dest.spec.enabled and (group := dest.spec.transfer_group) in unserved
        ]
        problems.update(ProblemKind.MOVER, found)
