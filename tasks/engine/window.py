"""The files that are claimed for some lanes, and not yet begun."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from models.catalogue.destinations import Host
from models.queue.deliveries import ENOUGH, Demand

# Seconds of work that are claimed ahead: more while commits are slow.
AHEAD, FURTHEST_AHEAD = 0.04, 0.2
QUICK = 0.5  # seconds: files that take longer are not claimed ahead
MOST_AHEAD = 256  # files

Item = TypeVar("Item")


class Assigned(Protocol):
    """What lanes are to do, and under which limits. Equal ones share a window."""

    @property
    def host(self) -> Host: ...
    @property
    def via(self) -> int: ...
    @property
    def on_trial(self) -> bool: ...
    @property
    def line(self) -> str: ...
    @property
    def limits(self) -> dict[str, int]: ...


A = TypeVar("A", bound=Assigned)


class Window(Generic[A, Item]):
    def __init__(
        self,
        assignment: A,
        changed: threading.Condition,
        ask: Callable[["Window[A, Item]"], None],
        put_back: Callable[[Sequence[Item]], None],
        priority: Callable[[Item], int],
    ) -> None:
        """`ask` has `demand` and then `fill` called soon."""
        self.assignment, self._changed, self._ask, self._put_back = assignment, changed, ask, put_back
        self._priority = priority
        self.closed = False
        self.lanes = 0
        self._items: deque[tuple[float, Item]] = deque()  # each with the time of its claim
        self._queued: float = 0  # how many more the queue is thought to have
        self._waiting = 0  # lanes
        self._asking = self._urgent = False
        self._has_begun = False  # a lane has logged in, so the Host is there
        self._next_is_large = False
        self._pace = math.inf  # seconds for a file
        self._least_ahead = 0
        self._asked_at = self._fill_takes = 0.0

    def __len__(self) -> int:
        return len(self._items)

    def note_due(self, files: int, least_ahead: int = 0, first_priority: int | None = None) -> None:
        """If the queue's first file is more urgent than some that are claimed, it is claimed too, and goes next."""
        with self._changed:
            last = self._priority(self._items[-1][1]) if self._items else None
            self._urgent = first_priority is not None and last is not None and first_priority < last
            self._queued, self._least_ahead = math.inf if files >= ENOUGH else files, least_ahead
            self._next_is_large = False
            self._top_up()

    def note_pace(self, seconds: float) -> None:
        self._pace = seconds if self._pace > QUICK else 0.8 * self._pace + 0.2 * seconds

    def take(self, may_go_on: Callable[[], bool], *, until_one_comes: bool) -> Item | None:
        """The next file. Without `until_one_comes`, it waits only for one that is in the queue already."""
        with self._changed:
            self._waiting += 1
            self._has_begun = True
            try:
                while may_go_on() and not self.closed:
                    if self._items:
                        return self._items.popleft()[1]
                    if not (until_one_comes or self._asking or self._queued):
                        break
                    self._top_up()
                    self._changed.wait()
                return None
            finally:
                self._waiting -= 1
                self._top_up()

    def _ahead(self) -> int:
        if self._next_is_large or self.assignment.on_trial or not self._has_begun:
            return 0
        seconds = min(max(AHEAD, 3 * self._fill_takes), FURTHEST_AHEAD)
        by_pace = math.ceil(seconds / self._pace) * self.lanes if self._pace < QUICK else 0
        return min(max(by_pace, self._least_ahead), MOST_AHEAD)

    def _top_up(self) -> None:
        if self._queued and not self._asking and not self.closed:
            spare = len(self._items) - self._waiting
            if self._urgent or spare < 0 or 2 * spare < self._ahead():
                self._asking, self._asked_at = True, time.monotonic()
                self._ask(self)

    def demand(self) -> Demand:
        with self._changed:
            spare = len(self._items) - self._waiting
            now, self._urgent = max(-spare, int(self._urgent)), False
            return Demand(0) if self.closed else Demand(now, max(self._ahead() - max(spare, 0), 0))

    def fill(self, items: Sequence[Item], demand: Demand) -> None:
        with self._changed:
            self._asking = False
            self._queued = 0 if len(items) < demand.now else max(self._queued - len(items), 0)
            self._next_is_large = len(items) < demand.most
            now = time.monotonic()
            self._fill_takes = now - self._asked_at
            both = [*self._items, *((now, item) for item in items)]
            self._items = deque(sorted(both, key=lambda each: self._priority(each[1])))
            if self.closed:
                self._empty()
            self._changed.notify_all()

    def return_stale(self, claimed_before: float) -> None:
        """The lanes have slowed down, so what they have not begun goes back to the queue."""
        with self._changed:
            if any(at < claimed_before for at, _ in self._items):
                self._pace, self._least_ahead = math.inf, 0
                self._empty()

    def close(self) -> None:
        """Its lanes finish the files that they have begun."""
        with self._changed:
            self.closed = True
            self._empty()
            self._changed.notify_all()

    def _empty(self) -> None:
        if self._items:
            self._put_back([item for _, item in self._items])
            self._items.clear()
