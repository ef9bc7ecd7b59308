"""What applying a catalogue file would change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from rules.catalogue.fields import Spec
from rules.catalogue.group_checks import check_relations
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.language.source import suggestion
from rules.names import slug

Kind = Literal["Host", "Destination", "group"]


@dataclass(frozen=True)
class Change:
    action: Literal["add", "change", "remove"]
    kind: Kind
    name: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.action} {self.kind} {self.name}" + (f": {', '.join(self.fields)}" if self.fields else "")


def combine(current: Catalogue, written: Catalogue, *, prune: bool = False) -> Catalogue:
    """What the file names, and unless pruning, all the rest as it is."""
    kept = Catalogue() if prune else current
    return Catalogue.model_construct(
        groups=kept.groups | written.groups,
        hosts=kept.hosts | written.hosts,
        destinations=kept.destinations | written.destinations,
    )


def check_whole(result: Catalogue) -> None:
    """Check what no Host or Destination can by itself."""
    _check_slugs("Hosts", result.hosts)
    _check_slugs("Destinations", result.destinations)
    for name, destination in result.destinations.items():
        for host in destination.hosts:
            if host not in result.hosts:
                raise InputError(f"Destination {name}: there is no Host {host}{suggestion(host, result.hosts)}")
        for receiver in destination.aliases:
            if receiver not in result.destinations:
                hint = suggestion(receiver, result.destinations)
                raise InputError(f"Destination {name}: there is no Destination {receiver} to alias to{hint}")
    check_relations(result)


def compare(before: Catalogue, after: Catalogue) -> list[Change]:
    return [
        *_compare("group", before.groups, after.groups),
        *_compare("Host", before.hosts, after.hosts),
        *_compare("Destination", before.destinations, after.destinations),
    ]


def _check_slugs(kinds: str, named: Mapping[str, Spec]) -> None:
    names: dict[str, str] = {}
    for name in named:
        if (other := names.setdefault(slug(name), name)) != name:
            raise InputError(f"{kinds} {other} and {name} would both be {slug(name)} in Prefect; rename one")


def _compare(kind: Kind, before: Mapping[str, Spec], after: Mapping[str, Spec]) -> Iterator[Change]:
    for name, spec in after.items():
        if name not in before:
            yield Change("add", kind, name)
            continue
        old, new = before[name].model_dump(), spec.model_dump()
        if fields := tuple(field for field in new if old[field] != new[field]):
            yield Change("change", kind, name, fields)
    yield from (Change("remove", kind, name) for name in before if name not in after)
