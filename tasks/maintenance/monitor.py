"""The monitor: it raises alarms and sends them, and needs no Mover and no flow run to do so."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from deployments.client.outbox import send_events
from deployments.sync import reconcile
from models.catalogue.destinations import Destination, load_destinations
from models.catalogue.tables import destinations
from models.cluster import liveness
from models.db.ledger import reading
from models.events import alarms, problems
from models.events.problems import Problem, ProblemKind
from models.queue import failures
from models.settings import settings
from rules.errors import TradewindError
from rules.units import MINUTE
from tasks.maintenance.alerting import Alerter

TICK = 1.0
MOVER_START = 3 * MINUTE  # how long after the monitor's start a group's first Mover may come


def _attempt(chore: Callable[[], object]) -> None:
    """Whatever goes wrong, the next turn tries again."""
    try:
        with suppress(TradewindError):
            chore()
    except Exception:
        traceback.print_exc()


class Monitor:
    def __init__(self) -> None:
        self._active = False
        self._loaded: tuple[object, list[Destination]] = None, []
        self._alerter = Alerter(_attempt)
        self._looks = 0
        self._unserved: dict[str, int] = {}  # for how many looks in a row each group has been
        self._never_served: set[str] = set()  # the groups that have had no Mover since the first look

    def run(self, on_ready: Callable[[], object]) -> None:
        """Never returns. Each chore has a thread, since any may have to wait for the ledger or for Prefect."""
        seldom = min(settings().dead_after / 3, MINUTE)
        chores: list[tuple[float, Callable[[], object]]] = [
            (TICK, send_events),
            (TICK / 2, lambda: self._alerter.send(self._dests)),
            (3 * TICK, lambda: self._alerter.report(self._dests())),
            (TICK, self._check_movers),
            (seldom, lambda: alarms.check_expectations(self._dests())),
            (seldom, reconcile.repair_housekeeping),
            (MINUTE, failures.tell_the_rest),
        ]
        _attempt(self._claim)
        for pause, chore in chores:
            threading.Thread(target=self._repeat, args=[pause, chore], daemon=True).start()
        on_ready()
        while True:
            time.sleep(settings().dead_after / 15)
            _attempt(self._claim)

    def _claim(self) -> None:
        self._active = liveness.claim_monitoring()

    def _repeat(self, pause: float, chore: Callable[[], object]) -> None:
        while True:
            if self._active:
                _attempt(chore)
            time.sleep(pause)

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
