"""A job's lanes: started as the queue calls for them, kept a while when it is empty, then ended.

Only the engine's thread calls this, and it gives the time.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Generic, Protocol

from models.catalogue.destinations import Host
from rules.limits import upper_bound
from tasks.engine.lanes import Lane
from tasks.engine.pacing import Load
from tasks.engine.slots import Slot
from tasks.engine.window import A, Item, Window

MOST_LANES = 64  # for a Host and Destination that have no limit
STALE, STALE_UNDER_LOAD = 1.0, 10.0  # seconds after which files that no lane has begun go back to the queue
AHEAD_UNDER_LOAD = 24  # files. With many Destinations due, the time for a file says little: it is a wait for the CPU


class Supplier(Protocol[A, Item]):
    def new_window(self, assignment: A) -> Window[A, Item]: ...
    def new_lane(self, host: Host) -> Lane[A, Item]: ...
    def ask_for(self, slot: Slot) -> None: ...
    def room_on(self, host: Host) -> int | None:
        """How many connections its server takes, if it has lately turned one away."""


class LanePool(Generic[A, Item]):
    def __init__(self, supplier: Supplier[A, Item], load: Load) -> None:
        self._supplier, self._load = supplier, load
        self.lanes: list[Lane[A, Item]] = []
        self._windows: dict[A, Window[A, Item]] = {}
        self._asked = defaultdict[Window[A, Item], list[Slot]](list)  # slots that no lane has yet

    @property
    def is_working(self) -> bool:
        return any(lane.idle_since is None for lane in self.lanes) or any(map(len, self._windows.values()))

    def plan(self, due: Mapping[A, int], now: float, first_priority: int | None = None) -> None:
        """`due` says how many files each assignment could start on."""
        for assignment, window in list(self._windows.items()):
            replaced = any(other != assignment and _same_queue(other, assignment) for other in due)
            unwanted = due and assignment not in due and not any(lane.busy for lane in self._lanes_of(window))
            if window.closed or replaced or unwanted:
                self._close(assignment)
        for assignment in due.keys() - self._windows.keys():
            self._windows[assignment] = self._supplier.new_window(assignment)
        for assignment, window in self._windows.items():
            window.return_stale(now - (STALE_UNDER_LOAD if self._load.is_overloaded else STALE))
            if files := due.get(assignment, 0):
                least_ahead = AHEAD_UNDER_LOAD if self._load.is_overloaded else 0
                window.note_due(files, least_ahead, first_priority)
            self._staff(window, files + len(window), now)

    def _lanes_of(self, window: Window[A, Item]) -> list[Lane[A, Item]]:
        return [lane for lane in self.lanes if lane.slot and lane.window is window and not lane.ending]

    def _staff(self, window: Window[A, Item], files: int, now: float) -> None:
        assignment, lanes, asked = window.assignment, self._lanes_of(window), self._asked[window]
        window.lanes = len(lanes)
        bound = 1 if assignment.on_trial else self._supplier.room_on(assignment.host) or upper_bound(assignment.limits)
        free = sum(not lane.busy for lane in lanes)
        wanted = max(min(files - free, (MOST_LANES if bound is None else bound) - len(lanes)), 0)
        while len(asked) > wanted:
            asked.pop().given_up = True
        first = int(wanted > 0 and not lanes and not asked)
        further = wanted - len(asked) - first
        for _ in range(first + (further and self._load.further_lanes(further, now))):
            asked.append(Slot(assignment.line, assignment.limits, partial(self._assign, window)))
            self._supplier.ask_for(asked[-1])

    def _assign(self, window: Window[A, Item], slot: Slot) -> None:
        """To a lane that is resting, by choice with its connection open, or to a new one."""
        self._asked[window].remove(slot)
        host = window.assignment.host
        resting = [lane for lane in self.lanes if lane.slot is None and lane.host is host and not lane.ending]
        window.lanes += 1
        if resting := [lane for lane in resting if not lane.finished.is_set()]:
            max(resting, key=lambda lane: lane.connection.is_open).assign(slot, window)
        else:
            self.lanes = [*self.lanes, lane := self._supplier.new_lane(host)]
            lane.assign(slot, window)
            lane.start()

    def end_idle(self, now: float, linger: float) -> float | None:
        """End the lanes that have had nothing to do for that long. Returns when the next one will have."""
        self.lanes = [lane for lane in self.lanes if lane.slot or not lane.finished.is_set()]
        times = {lane: since + linger for lane in self.lanes if (since := lane.idle_since) is not None}
        for lane in (lane for lane, at in times.items() if at <= now):
            lane.end()
        return min((at for at in times.values() if at > now), default=None)

    def end_all(self) -> None:
        """Each finishes the file that it has begun."""
        for assignment in list(self._windows):
            self._close(assignment)
        for lane in self.lanes:
            lane.end()

    def give_up_slots(self) -> None:
        for lane in self.lanes:
            if slot := lane.slot:
                slot.given_up = True

    def _close(self, assignment: A) -> None:
        window = self._windows.pop(assignment)
        window.close()
        for slot in self._asked.pop(window, []):
            slot.given_up = True


def _same_queue(one: A, other: A) -> bool:
    return (one.host.id, one.via) == (other.host.id, other.via)
