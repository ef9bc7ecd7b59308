"""Connection limits: which apply to a lane, whose turn it is, and when to make way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.hosts import HostSpec
from rules.names import slug

TURN = 3.0  # seconds that a lane keeps a contested slot while another line has none
ALL_RETRIEVALS = "retrieval"


class Pool(StrEnum):
    """A Destination's two independent sets of slots."""

    RETRIEVAL = "retrieval"
    DISSEMINATION = "dissemination"


def destination_tag(destination: str) -> str:
    return f"destination:{slug(destination)}"


def pool_tag(destination: str, pool: Pool) -> str:
    return f"{destination_tag(destination)}:{pool}"


def host_tag(host: str) -> str:
    return f"host:{slug(host)}"


def line_tag(destination: str, host: str) -> str:
    """A line is one Destination's use of one Host."""
    return f"{host_tag(host)}:{slug(destination)}"


def lane_limits(
    pool: Pool, name: str, destination: DestinationSpec, host_name: str, host: HostSpec, max_retrievals: int
) -> dict[str, int]:
    """Every tag that a lane counts against, with its limit. A negative limit is none.

    Unlimited tags are counted too, so that a limit which is set later starts from the true number.
    """
    shared = host.options.ectrans.shared_connection_limit
    limits = {
        pool_tag(name, pool): destination.max_connections,
        f"shared-{host_tag(host_name)}": host.max_connections if shared else -1,
        line_tag(name, host_name): -1 if shared else host.max_connections,
    }
    return limits | {ALL_RETRIEVALS: max_retrievals} if pool is Pool.RETRIEVAL else limits


def trial_limit(line: str) -> dict[str, int]:
    """A failing Host is tried by one lane at a time, beside any that were working before it failed."""
    return {f"trial-{line}": 1}


def upper_bound(limits: Mapping[str, int]) -> int | None:
    """The most lanes that these limits allow, or None for any number."""
    return min((limit for limit in limits.values() if limit >= 0), default=None)


class SlotRequest(NamedTuple):
    """A slot that a lane holds, or a place in the wait for one."""

    id: int  # in order of asking
    line: str
    limits: Mapping[str, int]
    granted_at: float | None


def next_grants(requests: Sequence[SlotRequest]) -> set[int]:
    """The waiting requests that may start now. The line that holds fewest goes first, then the longest wait."""
    used = Counter(tag for each in requests if each.granted_at is not None for tag in each.limits)
    earlier, turns, granted = Counter[str](), [], set()
    for each in sorted(each for each in requests if each.granted_at is None):
        turns.append((used[each.line] + earlier[each.line], each))
        earlier[each.line] += 1
    for _, each in sorted(turns):
        if all(limit < 0 or used[tag] < limit for tag, limit in each.limits.items()):
            granted.add(each.id)
            used.update(each.limits.keys())
    return granted


def contested_tags(requests: Sequence[SlotRequest]) -> set[str]:
    """The limits that are full, and that someone waits for."""
    used = Counter(tag for each in requests if each.granted_at is not None for tag in each.limits)
    waiting = (each for each in requests if each.granted_at is None)
    return {tag for each in waiting for tag, limit in each.limits.items() if 0 <= limit <= used[tag]}


def should_make_way(mine: SlotRequest, slot_requests: Sequence[SlotRequest], now: float) -> bool:
    """Whether giving up this slot lets in a line that is short of its share.

    Shares are even to within one slot. With fewer slots than lines, lines take turns.
    """
    held = Counter(request.line for request in slot_requests if request.granted_at is not None)
    others = [request for request in slot_requests if request.id != mine.id]
    let_in = next_grants(others) - next_grants(slot_requests)
    turn_is_over = mine.granted_at is not None and now - mine.granted_at >= TURN
    return any(
        held[request.line] + 1 < held[mine.line] or (held[request.line] == 0 and turn_is_over)
        for request in others
        if request.id in let_in
    )
