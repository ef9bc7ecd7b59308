"""Flow runs that Prefect can't put right by itself: zombies, and polls that piled up."""

import json
import time
from collections.abc import Container
from datetime import UTC, datetime
from typing import Any

from deployments.client import api
from deployments.sync.objects import TAG

UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]


def our_runs(states: list[str], **filters: Any) -> list[dict[str, Any]]:
    flow_runs = {"state": {"type": {"any_": states}}, **filters}
    body = {"flow_runs": flow_runs, "deployments": {"tags": {"all_": [TAG]}}, "sort": "EXPECTED_START_TIME_DESC"}
    return list(api.every("/flow_runs/filter", body))


def seconds_in_state(flow_run: dict[str, Any]) -> float:
    return time.time() - datetime.fromisoformat(flow_run["state"]["timestamp"]).timestamp()


def end(flow_run_id: str, state: str, message: str) -> None:
    """Force a run whose process is gone into a final state, with the lanes that it left running."""
    body = {"state": {"type": state, "message": message}, "force": True}
    api.call("POST", f"/flow_runs/{flow_run_id}/set_state", body, allow=[404])
    unfinished = {"flow_run_id": {"any_": [flow_run_id]}, "state": {"type": {"any_": UNDER_WAY}}}
    for task_run in list(api.every("/task_runs/filter", {"task_runs": unfinished})):
        api.call("POST", f"/task_runs/{task_run['id']}/set_state", body, allow=[404])


def end_zombies(candidates: list[dict[str, Any]], alive: Container[str | None]) -> int:
    zombies = [run for run in candidates if run["id"] not in alive]
    for run in zombies:
        state = "CANCELLED" if run["state_type"] == "CANCELLING" else "CRASHED"
        end(run["id"], state, "Its process is gone. Its files have been requeued.")
    return len(zombies)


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
