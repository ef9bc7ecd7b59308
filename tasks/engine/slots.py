"""A run's slots: waiting for one, holding it, and making way."""

import time
from contextlib import suppress
from dataclasses import dataclass

from deployments.client import leases
from models.cluster import slots
from models.db.ledger import reading, writing
from models.queue.outcomes import Assignment
from models.settings import settings
from rules.errors import UnavailableError
from rules.limits import SlotRequest, line_tag, next_grants, should_make_way, trial_limit
from rules.units import MINUTE

RENEW_EVERY = 10 * MINUTE
SERVER_AWAY = 10.0  # seconds that lanes go without leases before the server is tried again
LEAK_SUSPECTED = 2.0  # seconds that Prefect may call full a limit which the ledger doesn't


@dataclass
class Slot:
    request: SlotRequest
    assignment: Assignment
    lease_id: str | None = None  # None if the Prefect server was away
    leased_at: float = 0.0
    wanted_back: bool = False  # the lane gives it up before its next file


@dataclass
class _Wait:
    request_id: int
    assignment: Assignment
    request: SlotRequest | None = None  # once the ledger has granted it, and only the lease is lacking
    next_try: float = 0.0
    next_repair: float = 0.0


class Slots:
    """Used by the run's main thread alone, so there is one poller a run. Lanes only call `give_up`."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._waits: dict[int, _Wait] = {}  # one for each Host
        self._server_away_until = 0.0

    @property
    def waiting(self) -> bool:
        return bool(self._waits)

    def ask(self, assignment: Assignment) -> Slot | None:
        """A slot if there is one. If not, the run keeps its place in the wait until `want_only` drops it."""
        wait = self._waits.get(assignment.host.id) or self._join(assignment)
        if wait.request is None:
            with reading() as db:
                if wait.request_id not in next_grants(slots.slot_requests(db)):
                    return None
            with writing() as db:
                wait.request = slots.take_turn(db, wait.request_id)
            wait.next_repair = time.monotonic() + LEAK_SUSPECTED
        if wait.request is None or time.monotonic() < wait.next_try:
            return None
        slot = Slot(wait.request, assignment, leased_at=time.monotonic())
        if time.monotonic() >= self._server_away_until and not self._lease(slot, wait):
            return None
        del self._waits[assignment.host.id]
        return slot

    def _join(self, assignment: Assignment) -> _Wait:
        line = line_tag(assignment.dest.name, assignment.host.name)
        limits = assignment.dest.limits(assignment.host) | (trial_limit(line) if assignment.on_trial else {})
        line = f"{line}@{settings().mover_name}"  # Movers share a line's slots as lines share a Host's
        limits[line] = -1
        with writing() as db:
            wait = self._waits[assignment.host.id] = _Wait(slots.join_wait(db, self._run_id, line, limits), assignment)
        return wait

    def _lease(self, slot: Slot, wait: _Wait) -> bool:
        """False if Prefect says to wait. While it is away, the ledger's count is enough."""
        try:
            slot.lease_id = leases.take(slot.request.limits)
            if slot.lease_id is None:
                wait.next_try = time.monotonic() + 0.05
                if time.monotonic() > wait.next_repair:
                    # Either slots have leaked, or an operator has lowered the limit in Prefect.
                    leases.free_leaked(set(slot.request.limits), slot.request.id)
                    wait.next_try = wait.next_repair = time.monotonic() + 1
                return False
        except UnavailableError:
            self._server_away_until = time.monotonic() + SERVER_AWAY
            return True
        with writing() as db:
            slots.keep_lease(db, slot.request.id, slot.lease_id)
        return True

    def want_only(self, assignments: list[Assignment]) -> None:
        for host_id, wait in list(self._waits.items()):
            if wait.assignment not in assignments:
                leases.give_up(wait.request_id)
                del self._waits[host_id]

    def review(self, held: list[Slot]) -> None:
        """Ask back the slots that another line is short of, and those that need a new lease."""
        if not held:
            return
        with reading() as db:
            slot_requests = slots.slot_requests(db) if slots.anyone_waits(db) else []
        for slot in sorted(held, key=lambda slot: not slot.wanted_back):
            if (
                slot.wanted_back
                or should_make_way(slot.request, slot_requests, time.time())
                or not self._still_leased(slot)
            ):
                slot.wanted_back = True
                slot_requests = [request for request in slot_requests if request.id != slot.request.id]

    def _still_leased(self, slot: Slot) -> bool:
        age = time.monotonic() - slot.leased_at
        if slot.lease_id is None:
            return age < SERVER_AWAY
        if age > RENEW_EVERY:
            slot.leased_at = time.monotonic()
            with suppress(UnavailableError):
                return leases.renew(slot.lease_id)
        return True


def give_up(slot: Slot) -> None:
    leases.give_up(slot.request.id)
