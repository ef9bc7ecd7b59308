"""Leases on Prefect's tag limits. See `models.cluster.slots` for who may take and release one."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import httpx

from deployments.client import api
from deployments.names import limit_name
from models.cluster import slots
from models.db.ledger import reading, writing
from rules.errors import UnavailableError
from rules.units import HOUR

TERM = 6 * HOUR  # outlasts a server outage; a dead owner's lease is released by its stored id
FEW = 8  # limits, that are read one by one
LIMITS = "/v2/concurrency_limits"


def take(limits: Mapping[str, int]) -> str | None:
    """Lease one slot of each limit, all or none. None if Prefect counts one of them as full."""
    body = {"names": [limit_name(tag) for tag in limits], "slots": 1, "lease_duration": TERM}
    full = (httpx.codes.LOCKED, httpx.codes.UNPROCESSABLE_ENTITY)  # the second is for a limit of zero
    response = api.call("POST", f"{LIMITS}/increment-with-lease", body, allow=full)
    return str(response.json()["lease_id"]) if response.is_success else None


def renew(lease_id: str) -> bool:
    """False if the lease is gone."""
    path, gone = f"{LIMITS}/leases/{lease_id}/renew", [httpx.codes.GONE]
    return api.call("POST", path, {"lease_duration": TERM}, allow=gone).is_success


def release_owed(turn: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
    """Release the leases of slots that have been given up. Each call waits for its `turn`."""
    with reading() as db:
        owed = slots.owed(db)
    for slot_id in owed:
        with turn():
            _release(slot_id)


def _release(slot_id: int) -> None:
    with writing() as db:
        if (lease_id := slots.take_owed(db, slot_id)) is None:
            return
    try:
        api.call("POST", f"{LIMITS}/decrement-with-lease", {"lease_id": lease_id})
    except UnavailableError:
        with writing() as db:
            slots.owe_release(db, lease_id)
        raise


def free_leaked(tags: set[str]) -> int:
    """Free what Prefect counts on those tags and no slot has leased: a crash came between lease and ledger."""
    release_owed()
    if not (leaked := _unexplained(tags)):
        return 0
    time.sleep(1)  # a lease that is being taken or released looks the same for a moment
    leaked &= _unexplained(tags)
    for tag, count in leaked.items():
        api.call("POST", f"{LIMITS}/decrement", {"names": [limit_name(tag)], "slots": count})
    return leaked.total()


def _unexplained(tags: set[str]) -> Counter[str]:
    if len(tags) <= FEW:
        answers = (api.call("GET", f"{LIMITS}/{limit_name(tag)}", allow=[404]) for tag in tags)
        limits = [answer.json() for answer in answers if answer.is_success]
    else:
        limits = list(api.every(f"{LIMITS}/filter", {}))
    counted = {limit["name"]: limit["active_slots"] for limit in limits}
    with reading() as db:
        held = Counter(slots.leased_tags(db))
    return Counter({tag: counted.get(limit_name(tag), 0) for tag in tags}) - held
