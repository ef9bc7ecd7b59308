"""What a Destination's retrieval and its dissemination have in common."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sqlalchemy import Connection

from deployments.names import deployment_name
from models.catalogue.destinations import Destination, Host
from models.cluster.fleet import fleet
from models.db.ledger import reading
from models.queue import recovery
from models.queue.deliveries import Assignment
from models.queue.tables import Transfer, transfers
from rules.errors import RemovedError
from rules.limits import Pool, destination_tag
from rules.statuses import Status
from tasks.engine.commits import Batch
from tasks.engine.due_work import DueWork, due_work
from tasks.engine.owner import Owner
from tasks.engine.window import Item
from tasks.engine.work import Work

if TYPE_CHECKING:
    from tasks.engine.process import Engine

Step = Callable[[Connection], object]


class DestinationWork(Work[Assignment, Item]):
    pool: ClassVar[Pool]
    running: ClassVar[Status]  # the status of what it has claimed

    def __init__(self, engine: "Engine", dest: Destination) -> None:
        super().__init__(engine, dest.id, deployment_name(self.flow, dest.name), {})
        self.dest = dest

    @classmethod
    def keys(cls, dests: Iterable[Destination]) -> list[int]:
        return [dest.id for dest in dests if (dest.origins if cls.pool is Pool.RETRIEVAL else dest.recipients)]

    @classmethod
    def look(cls, engine: "Engine", keys: Sequence[int]) -> dict[int, DueWork[Any]]:
        dests = [dest for key in keys if (dest := engine.dests.get(key))]
        with reading() as db:
            return due_work(db, cls.pool, dests, fleet(db).me)

    @classmethod
    def start(cls, engine: "Engine", key: int) -> Self:
        if (dest := engine.dests.get(key)) is None:
            raise RemovedError("the Destination has been removed")
        return cls(engine, dest)

    @classmethod
    def drop_lost_claims(cls, db: Connection, owner: Owner, batch: Batch) -> None:
        """Those of a commit that held, though its answer never came. No lane knows of them."""
        if batch.unsure_since:
            recovery.unclaim(db, cls._claimed(owner) & (transfers.c.started_at >= batch.unsure_since))

    @classmethod
    def _claimed(cls, owner: Owner) -> Any:
        return (transfers.c.run_id == owner.id) & (transfers.c.status == cls.running)

    def priority(self, item: Any) -> int:
        return int(item.transfer.priority)

    def tags(self, host: Host) -> list[str]:
        return [destination_tag(self.dest.name), *super().tags(host)]

    def consider(self, due: DueWork[Assignment]) -> DueWork[Assignment]:
        if (dest := self.engine.dests.get(self.dest.id, self.dest)) is not self.dest:
            self.dest = dest
            self.retire_lanes()
        return due

    def returning(self, claimed: Sequence[Transfer], *, begun: bool) -> Step:
        """A step that puts those claims back, unless they have been settled and claimed again."""
        latest = max((each.started_at or 0 for each in claimed), default=0)
        these = transfers.c.id.in_([each.id for each in claimed]) & (transfers.c.started_at <= latest)
        if begun:
            return partial(recovery.interrupt, where=self._claimed(self.owner) & these, reason="the ledger was away")
        return partial(recovery.unclaim, where=self._claimed(self.owner) & these)

    def releasing(self) -> Step:
        """A step that puts back whatever this job still has."""
        mine = self._claimed(self.owner) & (transfers.c.destination_id + 0 == self.dest.id)  # + 0: search by owner
        return partial(recovery.interrupt, where=mine, reason=self.interruption or "its run ended")

    def log_failure(self, host: Host, error: Exception) -> None:
        self.log(f"{host.name} failed: {error}", logging.WARNING)
