"""Finding the Prefect blocks that Destinations name in `notifications`."""

from collections.abc import Collection, Sequence

from deployments.client import api
from deployments.names import Body
from models.catalogue.destinations import Destination
from rules.errors import InputError

WEBHOOK = "webhook"  # a block type that takes a payload, and not a subject and body


def find_block(name: str) -> Body:
    """The block document, with its secrets. `name` may be `type/name`."""
    return _the_one(name, _candidates([name], include_secrets=True))


def missing_blocks(names: Collection[str]) -> dict[str, str]:
    """Those of the names that don't stand for one block, each with the cause."""
    candidates, missing = _candidates(names) if names else [], {}
    for name in names:
        try:
            _the_one(name, candidates)
        except InputError as error:
            missing[name] = str(error)
    return missing


def warnings(dests: Sequence[Destination]) -> list[str]:
    blocks = {dest.name: dest.spec.notifications.block for dest in dests if dest.spec.notifications}
    missing = missing_blocks(set(blocks.values()))
    return [f"{name} notifies nobody for now: {missing[block]}" for name, block in blocks.items() if block in missing]


def _candidates(names: Collection[str], *, include_secrets: bool = False) -> list[Body]:
    named = {"name": {"any_": [name.rpartition("/")[2] for name in names]}}
    return [
        block
        for block in api.every(
            "/block_documents/filter", {"block_documents": named, "include_secrets": include_secrets}
        )
        if block["block_type"]["slug"] == WEBHOOK or "notify" in block["block_schema"]["capabilities"]
    ]


def _the_one(name: str, candidates: Sequence[Body]) -> Body:
    found = [each for each in candidates if name in (each["name"], f"{each['block_type']['slug']}/{each['name']}")]
    if not found:
        raise InputError(f"there is no notification block {name} in Prefect")
    if len(found) > 1:
        raise InputError(f"several types have a block {name}, so it must be written as type/name")
    return found[0]
