"""Pacing what is not a file's own work: chores, further lanes, and calls to Prefect."""

import math
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from rules.errors import TradewindError
from rules.units import MINUTE

LONGEST_PAUSE = 5 * MINUTE  # that a slow chore earns

MANY = 8  # Destinations with files due, in one process
BUSY = 0.3  # of a core
SAMPLE = 0.2  # seconds over which the CPU is measured
LANE_EVERY = 5.0  # seconds between further lanes, while the process is overloaded
LONGEST_WAIT = 2.0  # seconds that a call to Prefect gives way to files

T = TypeVar("T")


def attempt(chore: Callable[[], T]) -> T | None:
    """For a chore that will be done again, whatever goes wrong. None if it fails."""
    try:
        with suppress(TradewindError, OSError):
            return chore()
    except Exception:
        traceback.print_exc()
    return None


def repeat(chore: Callable[[], object], every: float, until: threading.Event, share: float = 1.0) -> None:
    """Do a chore now and again, in a thread of its own. A slow one is done less often, to take only that `share`."""

    def loop() -> None:
        pause = 0.0
        while not until.wait(pause):
            started = time.monotonic()
            attempt(chore)
            pause = max(every, min((time.monotonic() - started) * (1 / share - 1), LONGEST_PAUSE))

    threading.Thread(target=loop, name="chore", daemon=True).start()


class Load:
    """Whether a process is short of CPU because many Destinations have files at once.

    Further lanes would then only add logins, and Prefect can be told later.
    """

    def __init__(self, cpu_time: Callable[[], float] = time.process_time) -> None:
        self._cpu_time = cpu_time
        self._due_at: dict[Hashable, float] = {}
        self._sampled_at, self._cpu_then, self._share = -math.inf, 0.0, 0.0
        self._next_lane_at = self._crowded_at = 0.0
        self._files = 0
        self.files_a_second = 0.0
        self._turn = threading.Lock()

    def note_due(self, job: Hashable, now: float) -> None:
        was_calm = not self.many_are_due
        self._due_at[job] = now
        if was_calm and self.many_are_due:  # taken to be busy until that has been measured
            self._sampled_at, self._cpu_then, self._share = now, self._cpu_time(), 1.0
            self._crowded_at = now

    def note_file(self) -> None:
        self._files += 1

    def is_in_a_burst(self, now: float) -> bool:
        """Many Destinations have only just got files, so there is no rate to go by yet."""
        return now - self._crowded_at < 1

    def update(self, now: float) -> None:
        if now - self._sampled_at >= SAMPLE:
            self._due_at = {job: at for job, at in self._due_at.items() if now - at < 1}
            cpu = self._cpu_time()
            self._share = (cpu - self._cpu_then) / (now - self._sampled_at)
            self.files_a_second, self._files = self._files / (now - self._sampled_at), 0
            self._sampled_at, self._cpu_then = now, cpu

    @property
    def many_are_due(self) -> bool:
        return len(self._due_at) > MANY

    @property
    def is_overloaded(self) -> bool:
        return self.many_are_due and self._share > BUSY

    def further_lanes(self, wanted: int, now: float) -> int:
        """How many may start, for a Destination that has a lane already."""
        if not self.is_overloaded:
            return wanted
        if now < self._next_lane_at:
            return 0
        self._next_lane_at = now + LANE_EVERY
        return 1

    @contextmanager
    def turn_with_prefect(self) -> Iterator[None]:
        """One thread at a time, so that hundreds of runs start at a pace that the server can take."""
        with self._turn:
            deadline = time.monotonic() + LONGEST_WAIT
            while self.is_overloaded and time.monotonic() < deadline:
                time.sleep(0.05)
            yield
