"""Prefect artifacts. Each key keeps only its latest version."""

from typing import Any

from deployments.client import api


def publish(key: str, kind: str, data: Any, description: str, flow_run_id: str | None) -> str:
    """Returns the artifact's id."""
    body = {"key": key, "type": kind, "data": data, "description": description, "flow_run_id": flow_run_id}
    id = str(api.call("POST", "/artifacts/", body, timeout=5).json()["id"])
    versions = {"artifacts": {"key": {"any_": [key]}}, "sort": "CREATED_DESC", "offset": 1}
    for older in api.call("POST", "/artifacts/filter", versions, timeout=5).json():
        api.call("DELETE", f"/artifacts/{older['id']}", allow=[404], timeout=5)
    return id


def update(id: str, data: Any, description: str) -> None:
    api.call("PATCH", f"/artifacts/{id}", {"data": data, "description": description}, allow=[404], timeout=5)
