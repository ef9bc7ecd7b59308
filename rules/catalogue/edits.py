"""Changes that an operator makes to one Host or Destination, each giving the new catalogue."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.fields import check_name
from rules.catalogue.hosts import HostSpec
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.language.source import suggestion

Edit = Callable[[Catalogue], Catalogue]
S = TypeVar("S", HostSpec, DestinationSpec)


def switch_host(catalogue: Catalogue, name: str, enabled: bool) -> Catalogue:
    name, host = _find(catalogue.hosts, "Host", name)
    return _made_of(catalogue, catalogue.hosts | {name: host.edited(enabled=enabled)}, catalogue.destinations)


def copy_host(catalogue: Catalogue, source: str, name: str, into: str | None) -> Catalogue:
    """In the Destination `into`, the copy comes after the other Hosts."""
    hosts = catalogue.hosts | {_new(catalogue.hosts, "Host", name): _find(catalogue.hosts, "Host", source)[1]}
    if into is None:
        return _made_of(catalogue, hosts, catalogue.destinations)
    into, spec = _find(catalogue.destinations, "Destination", into)
    allocated = spec.edited(hosts=spec.hosts | {name: max(spec.hosts.values(), default=0) + 1})
    return _made_of(catalogue, hosts, catalogue.destinations | {into: allocated})


def copy_destination(catalogue: Catalogue, source: str, name: str) -> Catalogue:
    copy = {_new(catalogue.destinations, "Destination", name): _find(catalogue.destinations, "Destination", source)[1]}
    return _made_of(catalogue, catalogue.hosts, catalogue.destinations | copy)


def delete_host(catalogue: Catalogue, name: str) -> Catalogue:
    """It leaves every Destination that uses it."""
    name = _find(catalogue.hosts, "Host", name)[0]
    destinations = {
        each: spec.edited(hosts=_without(spec.hosts, name)) if name in spec.hosts else spec
        for each, spec in catalogue.destinations.items()
    }
    return _made_of(catalogue, _without(catalogue.hosts, name), destinations)


def delete_destination(catalogue: Catalogue, name: str) -> Catalogue:
    name = _find(catalogue.destinations, "Destination", name)[0]
    if senders := [each for each, spec in catalogue.destinations.items() if name in spec.aliases and each != name]:
        raise InputError(f"Destination {name} can't be removed: it is an alias of {', '.join(senders)}")
    return _made_of(catalogue, catalogue.hosts, _without(catalogue.destinations, name))


def _made_of(old: Catalogue, hosts: dict[str, HostSpec], destinations: dict[str, DestinationSpec]) -> Catalogue:
    return Catalogue.model_construct(groups=old.groups, hosts=hosts, destinations=destinations)


def _find(named: Mapping[str, S], kind: str, name: str) -> tuple[str, S]:
    for each, spec in named.items():
        if each.lower() == name.lower():
            return each, spec
    raise InputError(f"there is no {kind} {name}{suggestion(name, named)}")


def _new(named: Mapping[str, object], kind: str, name: str) -> str:
    if name in named:
        raise InputError(f"there is a {kind} {name} already")
    return check_name(name)


V = TypeVar("V")


def _without(named: Mapping[str, V], name: str) -> dict[str, V]:
    return {each: value for each, value in named.items() if each != name}
