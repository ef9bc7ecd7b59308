"""A lane: one connection, over which one file after another is moved while it has a slot.

`Lane._serve` is the one loop of retrieval, delivery and replication. What differs between them is their `Work`.
"""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Generic

from models.catalogue.destinations import Host
from rules.errors import CrowdedError, HostError, InterruptError, UnavailableError
from tasks.engine.connection_cap import ConnectionCap
from tasks.engine.job import Worker
from tasks.engine.slots import Slot
from tasks.engine.window import A, Item, Window
from tasks.hosts import logins
from tasks.hosts.connections import connection_to
from tasks.hosts.origins import OriginReader
from transports.upload import Sender

if TYPE_CHECKING:
    from tasks.engine.work import Work

LEDGER_AWAY = 0.5  # seconds that a lane rests when it can't read the ledger


class Lane(Worker, Generic[A, Item]):
    kind = "lane"
    window: Window[A, Item]  # while it has a slot

    def __init__(self, work: "Work[A, Item]", host: Host, cap: ConnectionCap, changed: threading.Condition) -> None:
        super().__init__(work, host.name, work.tags(host))
        self._job, self.host, self._changed = work, host, changed
        self.slot: Slot | None = None
        self.busy = False  # it has a file
        self.idle_since: float | None = None  # it waits for a file or a slot
        self.ending = False
        self.connection = connection_to(host, work.check, cap.enter)
        self.sender = Sender(self.connection, host.spec)
        self.origin_reader = OriginReader(work.check)
        self._in_hand: list[Item] = []

    # What the engine's thread calls.

    def assign(self, slot: Slot, window: Window[A, Item]) -> None:
        self.window, self.idle_since = window, None
        self.slot, slot.holder = slot, self
        self.nudge()

    def nudge(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def end(self) -> None:
        """Finish the current file, and go."""
        self.ending = True
        self.nudge()

    # What runs in the lane's own thread.

    def step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self.slot or self._must_end() or self.is_wanted_elsewhere)
        if slot := self.slot:
            try:
                with suppress(InterruptError, CrowdedError):
                    self._serve(slot)
                    if self.is_wanted_elsewhere:
                        return True
            except UnavailableError:
                self._job.put_back(self._in_hand, begun=True)
                self.connection.close()
                time.sleep(LEDGER_AWAY)
            self._give_up_slot()
        return not self._must_end()

    def _serve(self, slot: Slot) -> None:
        self._in_hand, self.idle_since = [], None
        if not self._may_go_on():
            return
        try:
            self._job.log_in(self)  # before anything is claimed, so that a dead Host costs no file an attempt
        except CrowdedError:
            raise
        except HostError as error:
            self._job.check()
            self.drop_connection(error)
            self._job.host_failed(self, error)
            return
        item = None
        while item := item or self.take() or self._await_file():
            self._in_hand, self.busy, started = [item], True, time.monotonic()
            self._job.owner.confirm(self._job.check)
            item = self._job.move(self, item)
            self.window.note_pace(time.monotonic() - started)
            self._job.engine.load.note_file()
            self._in_hand, self.busy = [], False

    def take(self) -> Item | None:
        """The next file, if one is due. A `move` that calls this must return it, or put it back."""
        if item := self.window.take(self._may_go_on, until_one_comes=False):
            self._in_hand.append(item)
        return item

    def _await_file(self) -> Item | None:
        self.connection.rest()
        self.idle_since = time.monotonic()
        self._job.lane_is_idle()
        item = self.window.take(self._may_go_on, until_one_comes=True)
        self.idle_since = None
        return item

    def drop_connection(self, error: Exception) -> None:
        """After an error that the lane can't go on from. It gives up its slot before its next file."""
        self.connection.close()
        if self.slot:
            self.slot.wanted_back = True
        if isinstance(error, HostError):
            logins.doubt(self.host)
        if isinstance(error, HostError) and not isinstance(error, CrowdedError):
            self.window.close()  # no lane starts another file before the Host's pause is over

    def _may_go_on(self) -> bool:
        return not (self.slot is None or self.slot.wanted_back or self._must_end() or self.is_wanted_elsewhere)

    def _must_end(self) -> bool:
        return self.ending or bool(self._job.interruption)

    def _give_up_slot(self) -> None:
        self.connection.rest()
        self.busy, self.idle_since = False, time.monotonic()
        slot, self.slot = self.slot, None
        if slot:
            slot.given_up = True
        self._job.poke()

    def close(self) -> None:
        self.connection.close()
        self.origin_reader.close()
        self._give_up_slot()
