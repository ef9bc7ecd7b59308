"""Leases on Prefect's tag limits. See `models.cluster.slots` for who may take and release one."""

import time
from collections import Counter
from collections.abc import Mapping

import httpx

from deployments.client import api
from models.cluster import slots
from models.db.ledger import reading, writing
from rules.errors import UnavailableError
from rules.units import HOUR

TERM = 6 * HOUR  # outlasts a server outage; a dead owner's lease is released by its stored id
LIMITS = "/v2/concurrency_limits"
PATIENCE = 3.0  # seconds: lanes go on without a lease rather than wait for a server that hangs


def limit_name(tag: str) -> str:
    return f"tag:{tag}"


def take(limits: Mapping[str, int]) -> str | None:
    """Lease one slot of each limit, all or none. None if Prefect counts one of them as full."""
    body = {"names": [limit_name(tag) for tag in limits], "slots": 1, "lease_duration": TERM}
    full = (httpx.codes.LOCKED, httpx.codes.UNPROCESSABLE_ENTITY)  # the second is for a limit of zero
    response = api.call("POST", f"{LIMITS}/increment-with-lease", body, allow=full, timeout=PATIENCE)
    return str(response.json()["lease_id"]) if response.is_success else None


def renew(lease_id: str) -> bool:
    """False if the lease is gone."""
    path, gone = f"{LIMITS}/leases/{lease_id}/renew", [httpx.codes.GONE]
    return api.call("POST", path, {"lease_duration": TERM}, allow=gone, timeout=PATIENCE).is_success


def give_up(request_id: int) -> None:
    """Free a slot. If the server is away, its lease is released later."""
    with writing() as db:
        lease_id = slots.leave(db, request_id)
    if lease_id is None:
        return
    try:
        api.call("POST", f"{LIMITS}/decrement-with-lease", {"lease_id": lease_id}, timeout=PATIENCE)
    except UnavailableError:
        with writing() as db:
            slots.owe_release(db, lease_id)


def release_owed() -> None:
    """Release the leases of runs that died, or that ended while the server was away."""
    with reading() as db:
        owed = slots.owed(db)
    for request_id in owed:
        give_up(request_id)


def free_leaked(tags: set[str], refused_request: int | None = None) -> int:
    """Free what Prefect counts on those tags and no lane holds: a crash came between lease and ledger."""
    release_owed()
    if not (leaked := _unexplained(tags, refused_request)):
        return 0
    time.sleep(0.5)  # a slot that is being given up looks the same for a moment
    leaked &= _unexplained(tags, refused_request)
    for tag, count in leaked.items():
        api.call("POST", f"{LIMITS}/decrement", {"names": [limit_name(tag)], "slots": count})
    return leaked.total()


def _unexplained(tags: set[str], refused_request: int | None) -> Counter[str]:
    counted = {limit["name"]: limit["active_slots"] for limit in api.every(f"{LIMITS}/filter", {})}
    with reading() as db:
        granted = [
            request
            for request in slots.slot_requests(db)
            if request.granted_at is not None and request.id != refused_request
        ]
    held = Counter(tag for request in granted for tag in request.limits)
    return Counter({tag: counted.get(limit_name(tag), 0) for tag in tags}) - held
