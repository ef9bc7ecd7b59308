"""How Transfer Groups, Movers and the six types of Host may refer to one another."""

from collections.abc import Iterator

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.fields import DEFAULT_GROUP
from rules.catalogue.groups import GroupSpec
from rules.catalogue.hosts import HostType
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.language.source import suggestion

_ASSOCIATED = (HostType.DISSEMINATION, HostType.ACQUISITION, HostType.PROXY)
_NAMED_BY = {
    HostType.SOURCE: "a Destination's source_host",
    HostType.BACKUP: "a group's backup_host",
    HostType.REPLICATION: "a Mover's replication_host",
}


def check_relations(catalogue: Catalogue) -> None:
    if problem := next(_problems(catalogue), None):
        raise InputError(problem)


def proxy_hosts(catalogue: Catalogue) -> dict[str, str]:
    """The Proxy Host of each continental Mover."""
    return {host.movers[0]: name for name, host in catalogue.hosts.items() if host.type is HostType.PROXY}


def _problems(catalogue: Catalogue) -> Iterator[str]:
    group_of: dict[str, str] = {}
    for name, group in catalogue.groups.items():
        for mover in group.movers:
            if group_of.setdefault(mover, name) != name:
                yield f"the Mover {mover} is in two groups, {group_of[mover]} and {name}"
        yield from (f"group {name}: {problem}" for problem in _group_problems(catalogue, group))
    owners: dict[str, str] = {}
    for mover, spec in (each for group in catalogue.groups.values() for each in group.movers.items()):
        if spec.replication_host and owners.setdefault(spec.replication_host, mover) != mover:
            yield f"the Movers {owners[spec.replication_host]} and {mover} have the same Replication Host"
    for name, host in catalogue.hosts.items():
        for mover in host.movers:
            if mover not in group_of:
                yield f"Host {name}: no group has a Mover {mover}{suggestion(mover, group_of)}"
        if host.type is HostType.PROXY and proxy_hosts(catalogue)[host.movers[0]] != name:
            yield f"Host {name}: the Mover {host.movers[0]} has another Proxy Host"
    for name, destination in catalogue.destinations.items():
        yield from (f"Destination {name}: {problem}" for problem in _destination_problems(catalogue, destination))


def _group_problems(catalogue: Catalogue, group: GroupSpec) -> Iterator[str]:
    yield from _typed(catalogue, group.backup_host, HostType.BACKUP, "backup_host")
    for name, mover in group.movers.items():
        yield from _typed(catalogue, mover.replication_host, HostType.REPLICATION, f"the replication_host of {name}")
    able = sum(mover.replication_host is not None for mover in group.movers.values())
    if group.min_replication_count > max(able, 1):
        yield f"min_replication_count is {group.min_replication_count}, but {able} Movers have a Replication Host"


def _destination_problems(catalogue: Catalogue, destination: DestinationSpec) -> Iterator[str]:
    yield from _typed(catalogue, destination.source_host, HostType.SOURCE, "source_host")
    name = destination.transfer_group
    if name != DEFAULT_GROUP and name not in catalogue.groups:
        yield f"there is no group {name}{suggestion(name, catalogue.groups)}"
    group = catalogue.groups.get(name, GroupSpec())
    if destination.backup and not group.backup_host:
        yield f"it asks for `backup`, but its group {name} has no backup_host"
    for host_name in destination.hosts:
        host = catalogue.hosts[host_name]
        if host.type not in _ASSOCIATED:
            yield f"{host_name} is a {host.type} Host, which goes in {_NAMED_BY[host.type]} and not in `hosts`"
        elif host.movers and group.movers.keys().isdisjoint(host.movers):
            yield f"none of the Movers of {host_name} is in its group {name}"


def _typed(catalogue: Catalogue, name: str | None, kind: HostType, field: str) -> Iterator[str]:
    if name is not None and name not in catalogue.hosts:
        yield f"{field}: there is no Host {name}{suggestion(name, catalogue.hosts)}"
    elif name is not None and catalogue.hosts[name].type is not kind:
        yield f"{field} must be a {kind} Host, but {name} is of type {catalogue.hosts[name].type}"
