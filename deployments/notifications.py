"""A Destination's notification settings, as a Prefect automation on its block."""

from collections.abc import Sequence

from deployments import api
from deployments.objects import TAG, Body
from models.events import resource_id
from models.feeds import Feed

WEBHOOK = "webhook"  # a block type that takes a payload, and not a subject and body


def automations(feeds: Sequence[Feed]) -> tuple[list[Body], list[str]]:
    """The automations, and a warning for each block that isn't there yet."""
    wanted = [(feed, feed.spec.notifications) for feed in feeds if feed.spec.notifications]
    blocks = _notifying_blocks() if wanted else {}
    bodies, warnings = [], []
    for feed, settings in wanted:
        found = blocks.get(settings.block, [])
        if len(found) != 1:
            cause = (
                "several types have a block of that name; write it as type/name" if found else "create it in Prefect"
            )
            warnings.append(
                f"{feed.name} notifies nobody until there is one notification block {settings.block}: {cause}"
            )
            continue
        trigger = {
            "type": "event",
            "posture": "Reactive",
            "expect": sorted(settings.events),
            "match": {"prefect.resource.id": resource_id(feed.name)},
            "threshold": 1,
            "within": 0,
        }
        bodies.append(
            {"name": f"notify about {feed.name}", "tags": [TAG], "trigger": trigger, "actions": [_action(found[0])]}
        )
    return bodies, warnings


def _notifying_blocks() -> dict[str, list[Body]]:
    """By `name` and by `type/name`."""
    blocks: dict[str, list[Body]] = {}
    for block in api.every("/block_documents/filter", {}):
        kind = block["block_type"]["slug"]
        if kind == WEBHOOK or "notify" in block["block_schema"]["capabilities"]:
            blocks.setdefault(block["name"], []).append(block)
            blocks[f"{kind}/{block['name']}"] = [block]
    return blocks


def _action(block: Body) -> Body:
    if block["block_type"]["slug"] == WEBHOOK:
        payload = "{{ dict(event.payload, event=event.event) | tojson }}"
        return {"type": "call-webhook", "block_document_id": block["id"], "payload": payload}
    return {
        "type": "send-notification",
        "block_document_id": block["id"],
        "subject": "{{ event.payload.destination }}: {{ event.event }}",
        "body": "{{ event.payload.message }}",
    }
