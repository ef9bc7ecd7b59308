"""Which Host gets a Destination's deliveries, and what becomes of a file after a failure.

`hosts` is always the Destination's enabled Dissemination Hosts by id, the primary first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rules.catalogue.destinations import DestinationSpec, OnHostFailure
from rules.catalogue.hosts import HostSpec


@dataclass(frozen=True)
class Selection:
    """The selected Host, and what has been used of the retry budgets."""

    fallback: int | None = None  # None while the primary is selected
    failures: int = 0  # in a row, on the selected Host
    passes: int = 0  # over all Hosts, since the last success
    paused_until: float = 0.0
    probe_at: float | None = None  # when to see whether the primary is well again
    # Rises with each counted failure and change of Host. A lane reports the turn that it started in,
    # so that lanes which fail in one outage count once.
    turn: int = 0

    def host(self, hosts: Mapping[int, HostSpec]) -> int:
        return self.fallback if self.fallback is not None and self.fallback in hosts else next(iter(hosts))

    def reset(self) -> "Selection":
        """The primary, with fresh budgets."""
        return Selection(turn=self.turn + 1)


def after_host_failure(
    selection: Selection, destination: DestinationSpec, hosts: Mapping[int, HostSpec], now: float
) -> Selection:
    """Try the selected Host again, go on to the next, or start another pass."""
    host = selection.host(hosts)
    failures, turn = selection.failures + 1, selection.turn + 1
    if failures < hosts[host].retry_count:
        return replace(selection, failures=failures, paused_until=now + hosts[host].retry_frequency, turn=turn)
    if host != list(hosts)[-1]:
        return _fall_back(selection, destination, _after(host, hosts), now)
    return Selection(passes=selection.passes + 1, paused_until=now + destination.retry_frequency, turn=turn)


def passes_used_up(selection: Selection, destination: DestinationSpec) -> bool:
    return destination.retry_count >= 0 and selection.passes >= max(destination.retry_count, 1)


def after_success(
    selection: Selection, destination: DestinationSpec, hosts: Mapping[int, HostSpec], host: int, now: float
) -> Selection:
    """`host` took a file: as the selected Host, or as one that was offered it."""
    selected = selection.host(hosts)
    if host != selected:
        # It took what the selected Host had refused, which puts that one at fault.
        if selection.failures + 1 < hosts[selected].retry_count:
            return replace(selection, failures=selection.failures + 1)
        return selection.reset() if host == next(iter(hosts)) else _fall_back(selection, destination, host, now)
    if destination.on_host_failure is OnHostFailure.RETURN and host != next(iter(hosts)):
        # The primary's failures are still in a row, so it gets a single try.
        return replace(selection.reset(), failures=next(iter(hosts.values())).retry_count - 1)
    return replace(selection, failures=0, passes=0)


def next_probe(destination: DestinationSpec, now: float) -> float | None:
    return now + destination.reset_frequency if destination.reset_frequency else None


def _fall_back(selection: Selection, destination: DestinationSpec, host: int, now: float) -> Selection:
    return Selection(host, passes=selection.passes, probe_at=next_probe(destination, now), turn=selection.turn + 1)


def _after(host: int, hosts: Mapping[int, HostSpec]) -> int:
    order = list(hosts)
    return order[(order.index(host) + 1) % len(order)]


def next_offer(refused_by: int, selected: int, hosts: Mapping[int, HostSpec], down: set[int]) -> int | None:
    """The Host to offer a refused file to. Offers go round from the selected Host; None ends the round."""
    host = _after(refused_by, hosts) if refused_by in hosts else selected
    while host != selected and host in down:
        host = _after(host, hosts)
    return None if host == selected else host


@dataclass(frozen=True)
class Tries:
    """What a file has used of its own attempts."""

    starts: int  # rounds in which every Host refused it, since it was last put off
    put_offs: int


def after_refusal(budget: Tries, destination: DestinationSpec, host: HostSpec) -> tuple[Tries, float | None]:
    """Every Host refused the file. Gives its new budget and how long it waits, or None if it has failed."""
    starts = budget.starts + 1
    if destination.max_start <= 0 or starts < destination.max_start:
        return Tries(starts, budget.put_offs), host.retry_frequency
    put_offs = budget.put_offs + 1
    return Tries(0, put_offs), None if 0 < destination.max_requeue <= put_offs else destination.start_frequency
