"""Starting runs. A run is only a hint to look at the ledger, so one too many does no harm."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from deployments.client import api
from deployments.sync.objects import Job, deployment_name, mover_queue
from deployments.sync.reconcile import deployment_id
from deployments.worker import doorbell
from models.catalogue.destinations import Destination, destination_row
from models.catalogue.tables import destinations
from models.cluster.runs import working_runs
from models.cluster.tables import wake_ups
from models.db.ledger import reading, upsert, writing
from models.db.portable import among
from rules.errors import TradewindError, UnavailableError

LOST_AFTER = 30.0  # seconds after which a run that was asked for and hasn't started is asked for again
OWED = "owed"  # as a wake-up's job: any, and it has still to be asked for

Movers = Sequence[str | None]  # None is any


def start_run(
    job: Job,
    destination: str,
    parameters: dict[str, Any] | None = None,
    at: float | None = None,
    mover: str | None = None,
) -> None:
    """Create a flow run, now or for later, on one Mover or any. Asking twice for the same later second makes one."""
    name = deployment_name(job, destination)
    body: dict[str, Any] = {"parameters": parameters or {}, "enforce_parameter_schema": False}
    if at is not None:
        second = int(at) + 1
        details = {"scheduled_time": datetime.fromtimestamp(second, UTC).isoformat()}
        body |= {"state": {"type": "SCHEDULED", "state_details": details}, "idempotency_key": f"{name}@{second}"}
    _create(name, body, mover)


def start_replication(group: str, mover: str) -> None:
    _create(f"replicate/{group}", {}, mover)


def _create(deployment: str, body: dict[str, Any], mover: str | None) -> None:
    id = deployment_id(deployment)
    body |= {"work_queue_name": mover_queue(mover)} if mover else {}
    if (
        id is None
        or not api.call("POST", f"/deployments/{id}/create_flow_run", body, allow=[404], timeout=5).is_success
    ):
        raise UnavailableError(f"Prefect has no deployment {deployment} yet; `tradewind up` makes it")
    doorbell.ring()


def wake(job: Job, dest: Destination, movers: Movers) -> None:
    """See that a run on one of those Movers will look at the queue, by choice the first. Commit the work before."""
    with reading() as db:
        if _attended(db, job, dest, movers):
            return
    with writing() as db:
        destination_row(db, dest.id, lock=True)
        if _attended(db, job, dest, movers):
            return
        upsert(
            db, wake_ups, [{"destination_id": dest.id, "job": job, "mover": movers[0] or "", "asked_at": time.time()}]
        )
    try:
        start_run(job, dest.name, mover=movers[0])
    except TradewindError:
        with writing() as db:
            forget_wake_up(db, job, dest.id, movers[:1])
        raise


def _attended(db: Connection, job: Job, dest: Destination, movers: Movers) -> bool:
    # In this order: a starting run registers and forgets its wake-up in one transaction.
    asked = sa.select(wake_ups).where(_wake_up(job, dest.id, movers), wake_ups.c.asked_at > time.time() - LOST_AFTER)
    if db.execute(asked).first():
        return True
    return any(None in movers or run.mover in movers for run in working_runs(db, dest.id, job))


def forget_wake_up(db: Connection, job: str, destination_id: int, movers: Movers) -> None:
    db.execute(wake_ups.delete().where(_wake_up(job, destination_id, movers)))


def owe(destination_ids: Sequence[int]) -> None:
    """The server didn't answer in time, so a Mover is to wake those Destinations once it does."""
    with writing() as db:
        there = db.scalars(sa.select(destinations.c.id).where(among(destinations.c.id, destination_ids)))
        upsert(
            db, wake_ups, [{"destination_id": id, "job": OWED, "mover": "", "asked_at": time.time()} for id in there]
        )


def take_owed() -> Sequence[int]:
    with reading() as db:
        if not db.execute(sa.select(wake_ups).where(wake_ups.c.job == OWED).limit(1)).first():
            return []
    with writing() as db:
        return db.scalars(wake_ups.delete().where(wake_ups.c.job == OWED).returning(wake_ups.c.destination_id)).all()


def forget_wake_ups(db: Connection) -> None:
    db.execute(wake_ups.delete())


def _wake_up(job: str, destination_id: int, movers: Movers) -> sa.ColumnElement[bool]:
    its = (wake_ups.c.destination_id == destination_id) & (wake_ups.c.job == job)
    return its & wake_ups.c.mover.in_([mover or "" for mover in movers])
