"""Making flow runs, and ending those that Prefect can't put right by itself."""

import json
import os
import time
from collections.abc import Collection, Container
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from deployments.client import api
from deployments.names import TAG, Body, mover_queue
from models.catalogue.tables import synced
from models.db.ledger import reading
from models.settings import settings
from rules.errors import UnavailableError
from rules.units import MINUTE

UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]
WORKER = "prefect.worker.name"  # the label that Prefect's workers put on their runs


def deployment_id(name: str) -> str | None:
    with reading() as db:
        found: str | None = db.scalar(sa.select(synced.c.prefect_id).where(synced.c.key == f"deployment {name}"))
    return found


def start_run(deployment: str, parameters: Body | None = None, **more: Any) -> Body:
    """Create a flow run, by default for any worker of its pool to take."""
    body = {"parameters": parameters or {}, "enforce_parameter_schema": False, **more}
    id = deployment_id(deployment)
    response = id and api.call("POST", f"/deployments/{id}/create_flow_run", body, allow=[404], timeout=10)
    if not response or not response.is_success:
        raise UnavailableError(f"Prefect has no deployment {deployment} yet; `tradewind up` makes it")
    return dict(response.json())


def create_here(deployment: str, parameters: Body, owner_id: str) -> Body:
    """Create a flow run that this process will execute, and that no worker takes."""
    mover = settings().mover_name
    flow_run = start_run(
        deployment, parameters, state={"type": "PENDING"}, work_queue_name=mover_queue(mover), labels={WORKER: mover}
    )
    if flow_run["state_type"] != "PENDING":  # an operator's limit on the deployment
        api.call("DELETE", f"/flow_runs/{flow_run['id']}", allow=[404])
        raise UnavailableError(f"Prefect lets no run of {deployment} start now")
    api.call("PATCH", f"/flow_runs/{flow_run['id']}", {"infrastructure_pid": process_name(owner_id)})
    return flow_run


def process_name(owner_id: str) -> str:
    """As a run's `infrastructure_pid`."""
    return f"{settings().mover_name}:{owner_id}:{os.getpid()}"


def our_runs(states: list[str], **filters: Any) -> list[Body]:
    flow_runs = {"state": {"type": {"any_": states}}, **filters}
    body = {"flow_runs": flow_runs, "deployments": {"tags": {"all_": [TAG]}}, "sort": "EXPECTED_START_TIME_DESC"}
    return list(api.every("/flow_runs/filter", body))


def cancelled_among(ids: Collection[str]) -> list[str]:
    these = {"state": {"type": {"any_": ["CANCELLING", "CANCELLED"]}}, "id": {"any_": list(ids)}}
    return [run["id"] for run in api.every("/flow_runs/filter", {"flow_runs": these})]


def end_abandoned(flow_run_id: str) -> None:
    """End a run that its own process could not, if it has not ended."""
    for run in our_runs(UNDER_WAY, id={"any_": [flow_run_id]}):
        _end(run, "It lost touch with the Prefect server. Its work went on.")


def end_zombies(movers: Container[str], live_owners: Container[str], under_way: list[Body]) -> int:
    """End those of the Movers' runs whose process is gone. Read `live_owners` after `under_way`."""

    def is_zombie(run: Body) -> bool:
        if (worker := run["labels"].get(WORKER)) and worker not in movers:  # Prefect's own workers look after theirs
            return False
        age = time.time() - datetime.fromisoformat(run["state"]["timestamp"]).timestamp()
        if run["state_type"] == "PENDING" and age > MINUTE:  # whoever was starting it died, or lost the answer
            return True
        match (run["infrastructure_pid"] or "").split(":"):
            case [_, owner, _]:
                return owner not in live_owners
        return bool(worker) and age > MINUTE

    zombies = list(filter(is_zombie, under_way))
    for run in zombies:
        _end(run, "Its process is gone. Its files have been requeued.")
    return len(zombies)


def _end(run: Body, message: str) -> None:
    """With the lanes that it left running."""
    state = "CANCELLED" if run["state_type"] == "CANCELLING" else "CRASHED"
    body = {"state": {"type": state, "message": message}, "force": True}
    api.call("POST", f"/flow_runs/{run['id']}/set_state", body, allow=[404])
    unfinished = {"flow_run_id": {"any_": [run["id"]]}, "state": {"type": {"any_": UNDER_WAY}}}
    for task_run in list(api.every("/task_runs/filter", {"task_runs": unfinished})):
        api.call("POST", f"/task_runs/{task_run['id']}/set_state", body, allow=[404])


def collapse_missed_polls() -> int:
    """Of each schedule's overdue runs, keep the latest."""
    overdue = our_runs(["SCHEDULED"], expected_start_time={"before_": datetime.now(UTC).isoformat()})
    kept, dropped = set(), 0
    for run in overdue:
        schedule = (run["deployment_id"], json.dumps(run["parameters"], sort_keys=True))
        if run["auto_scheduled"] and schedule in kept:
            api.call("DELETE", f"/flow_runs/{run['id']}", allow=[404])
            dropped += 1
        elif run["auto_scheduled"]:
            kept.add(schedule)
    return dropped
