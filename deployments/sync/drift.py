"""Whether an object in Prefect still does what we wrote it to do.

What operators may change is not compared: pauses, descriptions, job variables, and schedules and tags that they add.
"""

from typing import Any

from deployments.names import Body


def drift(kind: str, written: Body, found: Body | None) -> str | None:
    """What has happened to it, as the rest of a sentence; None if nothing has."""
    if found is None:
        return "is missing"
    if not _includes(found, _essentials(kind, written)):
        return "is not as Tradewind wrote it"
    if "parameters" in written and _parameters(found) != _parameters(written):
        return "has edited parameters"
    schedules = [_timing(each) for each in found.get("schedules", [])]
    if any(_timing(each) not in schedules for each in written.get("schedules", [])):
        return "has a deleted or edited schedule"
    return None


def _essentials(kind: str, written: Body) -> Body:
    match kind:
        case "automation":
            actions = [_only(action, "type", "deployment_id") for action in written["actions"]]
            return _only(written, "name", "trigger") | {"actions": actions}
        case "deployment":
            return _only(written, "entrypoint", "work_pool_name", "work_queue_name", "tags")
    return _only(written, "name", "limit", "active")


def _timing(schedule: Body) -> tuple[object, ...]:
    return schedule.get("slug"), schedule["schedule"].get("interval"), _parameters(schedule)


def _parameters(body: Body) -> Body:
    """Saving a form in the UI adds those that were left empty."""
    return {name: value for name, value in (body.get("parameters") or {}).items() if value}


def _only(body: Body, *keys: str) -> Body:
    return {key: body[key] for key in keys if key in body}


def _includes(found: Any, written: Any) -> bool:
    """Prefect adds fields of its own, and keeps no order in lists."""
    if isinstance(written, dict):
        return isinstance(found, dict) and all(_includes(found.get(key), value) for key, value in written.items())
    if isinstance(written, list):
        return isinstance(found, list) and all(any(_includes(each, item) for each in found) for item in written)
    return bool(found == written)
