"""Letting a crowd of runs start only as fast as the cores can take them."""

import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

import anyio
import psutil

NEW_FOR = 30.0  # seconds; a run that has lasted longer holds up no other
LONGEST_WAIT = 3.0  # seconds at the head of the line
LOOK = 0.15  # seconds over which the CPU is watched
SPARE, BUSY = 0.6, 0.05  # of a core


class Turnstile:
    """Runs that fight over the cores and the ledger spend twice the CPU on each file, so all of them end later.

    A run therefore waits while no core is spare and more new runs are busy than there are cores. Old runs and
    other programs never hold it up by themselves, however busy.
    """

    def __init__(self) -> None:
        self._cores = psutil.cpu_count() or 1
        self._line = anyio.Lock()
        self._new: dict[psutil.Process, float] = {}  # when each was admitted

    async def admit(self, process: BaseProcess) -> None:
        """Start it when its turn comes."""
        async with self._line:
            with anyio.move_on_after(LONGEST_WAIT):
                while await self._is_crowded():
                    pass
            process.start()
            with suppress(psutil.Error):
                self._new[psutil.Process(process.pid)] = time.monotonic()

    async def _is_crowded(self) -> bool:
        self._new = {run: at for run, at in self._new.items() if time.monotonic() - at < NEW_FOR}
        if len(self._new) <= self._cores:
            return False
        self._since_last_look()
        await anyio.sleep(LOOK)
        spare, busy = self._since_last_look()
        return spare < SPARE and busy > self._cores

    def _since_last_look(self) -> tuple[float, int]:
        """How many cores were spare, and how many new runs were busy."""
        busy = 0
        for run in self._new:
            with suppress(psutil.Error):  # it has ended
                busy += run.cpu_percent() > 100 * BUSY
        return sum(1 - percent / 100 for percent in psutil.cpu_percent(percpu=True)), busy
