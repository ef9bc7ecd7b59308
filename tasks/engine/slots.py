"""A process's slots: the ledger grants them, and their leases on Prefect's tag limits follow."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from deployments.client import leases
from models.cluster import slots
from models.db.ledger import reading, writing
from models.settings import settings
from rules.errors import TradewindError
from rules.limits import SlotRequest, contested_tags, next_grants, should_make_way
from rules.units import MINUTE

LEASE_AFTER = 0.2  # seconds: a slot that is held for less gets none
RENEW_EVERY = 30 * MINUTE
REFUSED_AFTER = 2.0  # seconds that Prefect may call a limit full while another process's lease is being released


class Holder(Protocol):
    idle_since: float | None

    def nudge(self) -> None: ...


@dataclass(eq=False)
class Slot:
    line: str
    limits: Mapping[str, int]
    on_granted: Callable[["Slot"], None]
    holder: Holder | None = None
    wanted_back: bool = False  # its lane gives it up before its next file
    given_up: bool = False
    id: int | None = None  # in the ledger
    granted_at: float | None = None
    lease_id: str | None = None
    lease_due: float = 0.0  # when to ask for its lease, or renew it
    refused_since: float | None = None

    def ask_back(self) -> None:
        self.wanted_back = True
        if self.holder:
            self.holder.nudge()


class Slots:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._all: list[Slot] = []
        self._refused: set[str] = set()  # lines whose new lanes wait for their leases, as Prefect has refused one
        self._review_at = 0.0

    # In the engine's thread.

    def ask_for(self, slot: Slot) -> None:
        self._all = [*self._all, slot]

    def sync(self, now: float) -> None:
        """Write what has been asked for and given up, hand out what is granted, and make way for other lines."""
        if any(slot.given_up or slot.id is None for slot in self._all):
            self._make_way(self._write())
        elif self._all and now >= self._review_at:
            with reading() as db:
                everyone = slots.slot_requests(db) if slots.anyone_waits(db) else []
            my_turn = not next_grants(everyone).isdisjoint(slot.id for slot in self._all)
            self._make_way(self._write() if my_turn else everyone)
            self._review_at = now + 10 * (time.monotonic() - now)
        for slot in self._all:
            unclaimed = slot.granted_at and not (slot.holder or slot.given_up)
            if unclaimed and (slot.lease_id or slot.line not in self._refused):
                slot.on_granted(slot)

    def _write(self) -> Sequence[SlotRequest]:
        kept = [slot for slot in self._all if not slot.given_up]
        new, mover = [slot for slot in kept if slot.id is None], settings().mover_name
        # Movers share a line's slots as lines share a Host's.
        wanted = [(line := f"{slot.line}@{mover}", {**slot.limits, line: -1}) for slot in new]
        with writing() as db:
            ids, everyone = slots.update(db, self._run_id, [slot.id for slot in kept if slot.id], wanted)
        for slot, id in zip(new, ids, strict=True):
            slot.id = id
        granted = {each.id: each.granted_at for each in everyone}
        for slot in (slot for slot in kept if not slot.granted_at):
            slot.granted_at, slot.lease_due = granted.get(slot.id or 0), time.monotonic() + LEASE_AFTER
        self._all = kept
        return everyone

    def _make_way(self, everyone: Sequence[SlotRequest]) -> None:
        """An idle lane gives its slot to anyone who waits for it, and a busy one to a line that is short."""
        if not (contested := contested_tags(everyone)):
            return
        leaving = {slot.id for slot in self._all if slot.wanted_back}
        others = {each.id: each for each in everyone if each.id not in leaving}
        for slot in self._all:
            if slot.holder and slot.id in others and not contested.isdisjoint(slot.limits):
                is_idle = slot.holder.idle_since is not None
                if is_idle or should_make_way(others[slot.id], list(others.values()), time.time()):
                    slot.ask_back()
                    del others[slot.id]

    # In the thread that catches up with Prefect.

    def lease(self, turn: Callable[[], AbstractContextManager[None]], most: int) -> bool:
        """Release the leases that are owed, and take or renew some that are due. False if none was due.

        Each call waits for its `turn`.
        """
        now = time.monotonic()
        due = [each for each in self._all if each.granted_at and each.lease_due <= now][:most]
        try:
            for slot in due:
                slot.lease_due = now + REFUSED_AFTER / 2
            leases.release_owed(turn)
            for slot in due:
                with turn():
                    if not slot.given_up:
                        self._lease(slot)
        except TradewindError:
            self._refused = set()
            raise
        return bool(due)

    def _lease(self, slot: Slot) -> None:
        now = time.monotonic()
        if slot.lease_id and leases.renew(slot.lease_id):
            slot.lease_due = now + RENEW_EVERY
        elif lease_id := leases.take(slot.limits):
            with writing() as db:
                slots.keep_lease(db, slot.id or 0, lease_id)
            slot.lease_id, slot.lease_due, slot.refused_since = lease_id, now + RENEW_EVERY, None
            if all(each.lease_id for each in self._all if each.line == slot.line and each.granted_at):
                self._refused.discard(slot.line)
        elif slot.refused_since is None:
            leases.free_leaked(set(slot.limits))
            slot.refused_since = now
        elif now - slot.refused_since > REFUSED_AFTER:  # so an operator has lowered the limit in Prefect
            self._refused.add(slot.line)
            if slot.holder:
                slot.ask_back()
