"""The Destinations that one is linked to by aliases, laid out for a diagram."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

MOST_EACH_WAY = 40

Links = Mapping[str, Mapping[str, str]]  # rules, by sender and receiver


class AliasMap(NamedTuple):
    places: dict[str, tuple[int, float]]  # column and row; senders are left of their receivers, but for cycles
    arrows: list[tuple[str, str, str]]  # sender, receiver and rule
    left_out: int


def senders_to(name: str, links: Links) -> dict[str, str]:
    return {sender: rules[name] for sender, rules in links.items() if name in rules}


def alias_map(name: str, links: Links) -> AliasMap:
    """All that its files can reach, and all whose files can reach it, the nearest first."""
    backwards: dict[str, dict[str, str]] = {}
    for sender, rules in links.items():
        for receiver, rule in rules.items():
            backwards.setdefault(receiver, {})[sender] = rule
    after, before = _distances(name, links), _distances(name, backwards)
    upstream = [(each, -steps) for each, steps in before.items() if each not in after]
    columns = dict(list(after.items())[: MOST_EACH_WAY + 1] + upstream[:MOST_EACH_WAY])
    heights, used, first = Counter(columns.values()), Counter[int](), min(columns.values())
    places = {}
    for each, column in columns.items():
        places[each] = (column - first, used[column] + (max(heights.values()) - heights[column]) / 2)
        used[column] += 1
    arrows = [(s, r, rule) for s in places for r, rule in links.get(s, {}).items() if r in places and r != s]
    return AliasMap(places, arrows, len(after) + len(upstream) - len(places))


def _distances(start: str, links: Links) -> dict[str, int]:
    steps, waiting = {start: 0}, deque([start])
    while waiting:
        for other in sorted(links.get(name := waiting.popleft(), ())):
            if other not in steps:
                steps[other] = steps[name] + 1
                waiting.append(other)
    return steps
