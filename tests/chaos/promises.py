"""Judging the six promises, from the witness's story and the output of public commands. Each yields its breaches."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tests.chaos.content import Version
from tests.chaos.witness import Arrival, Exposed, Mark, Partial

MOST_LANES = 6  # that the campaign ever allows a Destination
IN_HAND = 2  # files that a lane may have claimed when an operator's command returns


@dataclass
class Evidence:
    story: list
    owed: dict[tuple[str, str], Version]
    embargoes: dict[str, float]
    limits: dict[str, int]  # at the start, by Destination or shared Host
    transfers: dict[str, list[dict]]  # `tradewind transfers --json`, by Destination
    histories: dict[int, list[str]]  # `tradewind history`, of some delivered ones
    failures_told: Counter  # how many files the events of failure and expiry count, by Destination
    secrets: list[str]
    texts: dict[str, str]  # all that was shown or stored, by where

    @cached_property
    def arrivals(self) -> list[Arrival]:
        return [each for each in self.story if isinstance(each, Arrival)]


def nothing_is_lost(evidence: Evidence) -> Iterator[str]:
    """1. What was acknowledged is delivered, or ends visibly"""
    seen = {(each.place.destination, each.version) for each in evidence.arrivals}
    last = {(name, row["target"]): row for name, rows in evidence.transfers.items() for row in sorted(rows, key=_id)}
    for (destination, name), version in evidence.owed.items():
        row = last.get((destination, name))
        ended = row and row["status"] == "FAIL" and row["error"]
        # A later submission that was never acknowledged may have been queued all the same.
        if not ended and not any((destination, v) in seen for v in (version, _successor(version))):
            yield f"{destination} never got {version}; its last transfer is {row}"
    for destination, rows in evidence.transfers.items():
        if (untold := sum(row["status"] == "FAIL" for row in rows) - evidence.failures_told[destination]) > 0:
            yield f"{destination} has {untold} failures with no event"


def _id(row):
    return row["id"]


def _successor(version):
    return version._replace(number=version.number + 1, size=version.size + 1)


def files_are_whole_and_in_order(evidence: Evidence) -> Iterator[str]:
    """2. No partial file under its final name, and no older version over a newer"""
    yield from (f"{e.name} was written in place at {e.place}" for e in evidence.story if isinstance(e, Exposed))
    newest = {}
    for each in evidence.arrivals:
        if each.checksum and (each.version is None or each.version.name != each.name):
            yield f"{each.name} was not whole at {each.place}"
        elif each.version:
            if each.version.number < (before := newest.get((each.place, each.name), 0)):
                yield f"{each.version} replaced version {before} at {each.place}"
            newest[each.place, each.name] = each.version.number


def done_means_delivered(evidence: Evidence) -> Iterator[str]:
    """3. DONE means that the server has had the whole file"""
    seen = {(*each.place, each.name, each.checksum) for each in evidence.arrivals}
    for destination, rows in evidence.transfers.items():
        for row in rows:
            had = ((row["host"], destination, row["target"], checksum) in seen for checksum in (row["checksum"], None))
            if row["status"] == "DONE" and not any(had):
                yield f"{destination}: its server never had {row}"
    for id, notes in evidence.histories.items():
        if "verified: " not in notes[-1]:
            yield f"the history of {id} doesn't say what was verified: {notes}"


def repeats(evidence: Evidence) -> Iterator[tuple[Arrival, object]]:
    """Each second delivery of a version, with the disruption that explains it, or None.

    A disruption explains one repeat for each lane of a Destination, and only of a file that was delivered while it
    lasted, or among the last few before or the first few after.
    """
    near, counts = IN_HAND * MOST_LANES, Counter()
    spans, deliveries, twice = {}, {}, []
    for each in evidence.story:
        if isinstance(each, Mark) and each.what in ("disruption", "calm"):
            spans.setdefault(each.value, []).append(counts.copy())
        elif isinstance(each, Arrival) and each.version:
            destination = each.place.destination
            counts[destination] += 1
            if (key := (destination, each.version)) in deliveries:
                twice.append((each, (deliveries[key], counts[destination])))
            deliveries[key] = counts[destination]
    explained = Counter()
    for each, places in twice:
        name = each.place.destination
        causes = (
            fault
            for fault, (start, end) in spans.items()
            if explained[fault, name] < MOST_LANES and any(start[name] - near < n <= end[name] + near for n in places)
        )
        cause = next(causes, None)
        explained[cause, name] += 1
        yield each, cause


def only_files_in_flight_repeat(evidence: Evidence) -> Iterator[str]:
    """4. A crash repeats at most the files that were in flight"""
    yield from (f"{each.version} came again to {each.place}" for each, cause in repeats(evidence) if cause is None)


def limits_and_times_are_kept(evidence: Evidence) -> Iterator[str]:
    """5. No limit is exceeded, and no file leaves early or while its Destination is held"""
    yield from _too_many_at_once(evidence)
    held = {}
    for each in evidence.story:
        match each:
            case Mark("held", name):
                held[name] = IN_HAND * MOST_LANES
            case Mark("released", name):
                del held[name]
            case Arrival(place, name, at):
                if (early := evidence.embargoes.get(name, 0) - at) > 0:
                    yield f"{name} reached {place} {early:.1f} s early"
                if place.destination in held:
                    held[place.destination] -= 1
                    if held[place.destination] < 0:
                        yield f"{name} reached {place} while it was held"


def _too_many_at_once(evidence: Evidence) -> Iterator[str]:
    """Counts the partial files on each server. A lowered limit holds once the files already claimed are opened."""
    limits, partial = dict(evidence.limits), defaultdict(set)
    grace = {}  # the old limit, and how many more files may be opened under it
    for each in evidence.story:
        if isinstance(each, Mark) and each.what == "limit":
            old = max(limits[each.subject], grace.get(each.subject, (0, 0))[0])
            grace[each.subject], limits[each.subject] = (old, IN_HAND * old), each.value
        elif isinstance(each, Partial):
            host, destination = each.place
            for name in {host, destination} & limits.keys():
                if each.change in ("renamed", "deleted"):
                    partial[host, name].discard(each.name)
                elif each.change == "opened":
                    partial[host, name].add(each.name)
                    old, left = grace.pop(name, (0, 0))
                    if left > 1:
                        grace[name] = old, left - 1
                    if len(there := partial[host, name]) > max(limits[name], old):
                        yield f"{host} had {len(there)} partial files, over {name}'s {limits[name]}: {sorted(there)}"


def secrets_stay_secret(evidence: Evidence) -> Iterator[str]:
    """6. No secret is stored or shown"""
    for where, text in evidence.texts.items():
        if any(secret in text for secret in evidence.secrets):
            yield f"a secret is in {where}"


PROMISES = [
    nothing_is_lost,
    files_are_whole_and_in_order,
    done_means_delivered,
    only_files_in_flight_repeat,
    limits_and_times_are_kept,
    secrets_stay_secret,
]
