"""A lane: one Prefect task that moves one file after another over one connection, while it has a slot."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from models.catalogue.destinations import Destination, Host
from rules.errors import CrowdedError, InterruptError, UnavailableError
from rules.limits import destination_tag, host_tag
from rules.units import counted, format_size
from tasks.engine import slots
from tasks.engine.connection_cap import ConnectionCap
from tasks.engine.flow_run import as_is
from tasks.engine.owner import Owner
from tasks.engine.slots import Slot
from tasks.hosts.connections import connection_to
from tasks.hosts.origins import OriginReader

IDLE = 1.0  # seconds that a lane with no file keeps its slot, so that a steady feed doesn't churn them

T = TypeVar("T")


@dataclass
class Tally:
    files: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.files += 1
        self.bytes += size

    def __str__(self) -> str:
        return f"{counted(self.files, 'file')} ({format_size(self.bytes)})"


class Lane:
    def __init__(
        self, dest: Destination, host: Host, owner: Owner, cap: ConnectionCap, serve: Callable[["Lane", Slot], None]
    ) -> None:
        """`serve` moves files for as long as there are any and the slot stands."""
        self.dest, self.host, self._owner, self._serve = dest, host, owner, serve
        self.slot: Slot | None = None
        self.idle = False  # it has a slot and no file
        self.claimed_any = False  # since it got its slot
        self.pace = math.inf  # seconds that its last file took, unless it has been idle since
        self.ending = False
        self._slots: queue.SimpleQueue[Slot | None] = queue.SimpleQueue()
        self._nudged = threading.Event()
        self.check_interrupt = owner.check
        self.origin_reader = OriginReader(owner.check)
        self.connection = connection_to(host, self.check_interrupt, cap.enter)
        self._future: PrefectFuture[None] | None = None
        self.finished = threading.Event()

    # What the run's main thread calls.

    def assign(self, slot: Slot) -> None:
        self.slot, self.claimed_any, self.pace = slot, False, math.inf
        self._slots.put(slot)
        if self._future is None:
            # A task with tags can't start while the Prefect server is away.
            tags = [destination_tag(self.dest.name), host_tag(self.host.name)] if slot.lease_id else []
            self._future = _lane.with_options(task_run_name=self.host.name, tags=tags).submit(as_is(self))
            self._future.add_done_callback(lambda _: self.finished.set())

    def nudge(self) -> None:
        """There may be a file for an idle lane, or a reason to give up its slot."""
        self._nudged.set()

    def end(self) -> None:
        """Finish the current file, and go."""
        self.ending = True
        self._slots.put(None)
        self.nudge()

    # What runs in the lane's own thread.

    def work(self) -> None:
        try:
            while slot := self._slots.get():
                try:
                    with suppress(InterruptError, CrowdedError):
                        self._serve(self, slot)
                finally:
                    self.connection.rest()
                    slots.give_up(slot)
                    self.slot = None
        except UnavailableError:  # other lanes finish their files, and what this one held goes back as the run ends
            self._owner.unsure = self.ending = True
        except Exception as error:
            self._owner.fail(error)
            raise
        finally:
            self.connection.close()
            self.origin_reader.close()

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.pace = time.monotonic() - started

    def may_go_on(self, slot: Slot) -> bool:
        return not (slot.wanted_back or self.ending or self._owner.stop_reason)

    def await_file(self, slot: Slot, claim: Callable[[], T | None]) -> T | None:
        """Claim a file, waiting a little for one. None means that the slot should be given up."""
        deadline = time.monotonic() + IDLE
        while self.may_go_on(slot):
            self._nudged.clear()
            if (claimed := claim()) is not None:
                self.claimed_any = True
                return claimed
            self.connection.rest()
            self.idle, self.pace = True, math.inf
            nudged = self.may_go_on(slot) and self._nudged.wait(deadline - time.monotonic())
            self.idle = False
            if not nudged or time.monotonic() > deadline:
                break
        return None


@task(name="lane", cache_policy=NO_CACHE, persist_result=False)
def _lane(lane: Lane) -> None:
    """Moves files to or from one Host, one after another."""
    lane.work()
