"""Keeping a process's threads on one core while it moves many small files.

Only one of them runs Python at a time. Handing that turn to a thread on another core costs more than a small file
does, so they move up to twice as many on one. Large files are hashed and encrypted in parallel, and want every core.
"""

import os
import sys
from contextlib import suppress

MANY_FILES, FEW_FILES = 150, 50  # a second


class Affinity:
    def __init__(self, number: int) -> None:
        """Engines with different numbers get different cores, as far as there are any."""
        self._all = os.sched_getaffinity(0) if sys.platform == "linux" else set[int]()
        self._own = {sorted(self._all)[number % len(self._all)]} if self._all else set[int]()
        self._pinned = False

    def follow(self, files_a_second: float, *, in_a_burst: bool) -> None:
        wanted = in_a_burst or files_a_second > (FEW_FILES if self._pinned else MANY_FILES)
        if wanted != self._pinned and len(self._all) > 1:
            self._pinned = wanted
            for thread in os.listdir("/proc/self/task"):  # noqa: PTH208 - a new thread inherits its starter's
                with suppress(OSError):  # it has ended, or the core has been taken from us
                    os.sched_setaffinity(int(thread), self._own if wanted else self._all)
