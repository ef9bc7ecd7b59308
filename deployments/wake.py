"""Starting runs. A run is only a hint to look at the ledger, so one too many does no harm."""

import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from deployments import api
from deployments.objects import Job, deployment_name
from deployments.sync import deployment_id
from models.feeds import Feed, destination_row
from models.ledger import reading, upsert, writing
from models.runs import working_runs
from models.tables import wake_ups
from rules.errors import TradewindError, UnavailableError

LOST_AFTER = 30.0  # seconds after which a run that was asked for and hasn't started is asked for again


def start_run(job: Job, destination: str, parameters: dict[str, Any] | None = None, at: float | None = None) -> None:
    """Create a flow run, now or for later. Asking twice for the same later second makes one run."""
    name = deployment_name(job, destination)
    body: dict[str, Any] = {"parameters": parameters or {}, "enforce_parameter_schema": False}
    if at is not None:
        second = int(at) + 1
        details = {"scheduled_time": datetime.fromtimestamp(second, UTC).isoformat()}
        body |= {
            "state": {"type": "SCHEDULED", "state_details": details},
            "idempotency_key": f"{name}@{second}",
        }
    id = deployment_id(name)
    if (
        id is None
        or not api.call("POST", f"/deployments/{id}/create_flow_run", body, allow=[404], timeout=5).is_success
    ):
        raise UnavailableError(f"Prefect has no deployment {name} yet; `tradewind up` makes it")


def wake(job: Job, feed: Feed) -> None:
    """See that a run will look at the queue. Call it after committing the work."""
    with reading() as db:
        if _attended(db, job, feed):
            return
    with writing() as db:
        destination_row(db, feed.id, lock=True)
        if _attended(db, job, feed):
            return
        upsert(db, wake_ups, [{"destination_id": feed.id, "job": job, "asked_at": time.time()}])
    try:
        start_run(job, feed.name)
    except TradewindError:
        with writing() as db:
            forget_wake_up(db, job, feed.id)
        raise


def _attended(db: Connection, job: Job, feed: Feed) -> bool:
    # In this order: a starting run registers and forgets its wake-up in one transaction.
    asked = sa.select(wake_ups).where(_wake_up(job, feed.id), wake_ups.c.asked_at > time.time() - LOST_AFTER)
    return db.execute(asked).first() is not None or bool(working_runs(db, feed.id, job))


def forget_wake_up(db: Connection, job: str, destination_id: int) -> None:
    db.execute(wake_ups.delete().where(_wake_up(job, destination_id)))


def forget_wake_ups(db: Connection) -> None:
    db.execute(wake_ups.delete())


def _wake_up(job: str, destination_id: int) -> sa.ColumnElement[bool]:
    return (wake_ups.c.destination_id == destination_id) & (wake_ups.c.job == job)
