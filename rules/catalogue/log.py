"""What a change to the catalogue puts in each Destination's change log."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.hosts import HostSpec
from rules.catalogue.specs import Catalogue

Values = dict[str, Any]


class ChangeKind(StrEnum):
    CREATED = "created"
    SETTINGS = "settings changed"
    STATUS = "status changed"
    ALLOCATED = "Host allocated"
    REMOVED = "Host removed"
    PRIORITY = "Host priority changed"
    ENABLED = "Host enabled"
    DISABLED = "Host disabled"
    EDITED = "Host settings changed"
    DELETED = "Host deleted"

    @property
    def holds_settings(self) -> bool:
        """Only these can be compared with the Destination's current settings."""
        return self in (ChangeKind.CREATED, ChangeKind.SETTINGS)


class LogEntry(NamedTuple):
    destination: str
    kind: ChangeKind
    before: Values
    after: Values
    host: Values | None = None


def settings_of(destination: DestinationSpec) -> Values:
    """Its Hosts have entries of their own."""
    return destination.model_dump(mode="json", exclude={"hosts"})


def differences(before: Values, after: Values) -> list[Values]:
    changed = (name for name in before | after if before.get(name) != after.get(name))
    return [{"field": name, "from": before.get(name), "to": after.get(name)} for name in changed]


def entries(before: Catalogue, after: Catalogue, host_ids: Mapping[str, int]) -> Iterator[LogEntry]:
    """A change to a shared Host goes in the log of every Destination that has it."""
    for name, new in after.destinations.items():
        old = before.destinations.get(name)
        if old is None:
            yield LogEntry(name, ChangeKind.CREATED, settings_of(DestinationSpec()), settings_of(new))
        elif old is not new and settings_of(old) != settings_of(new):
            yield LogEntry(name, ChangeKind.SETTINGS, settings_of(old), settings_of(new))
        had, has = old.associations if old else {}, new.associations
        for host, priority in (had | has).items():
            spec = after.hosts.get(host) or before.hosts[host]
            snapshot = {"id": host_ids[host], "name": host, "address": spec.address.server, "priority": priority}
            for kind, was, now in _host_changes(
                had.get(host), has.get(host), before.hosts.get(host), after.hosts.get(host)
            ):
                yield LogEntry(name, kind, was, now, snapshot)


def _host_changes(
    had: int | None, has: int | None, old: HostSpec | None, new: HostSpec | None
) -> Iterator[tuple[ChangeKind, Values, Values]]:
    if had != has:
        gone = ChangeKind.DELETED if new is None else ChangeKind.REMOVED
        kind = ChangeKind.ALLOCATED if had is None else gone if has is None else ChangeKind.PRIORITY
        yield kind, {"priority": had}, {"priority": has}
    if had is None or old is None or new is None or old is new:
        return
    if old.enabled != new.enabled:
        yield (
            ChangeKind.ENABLED if new.enabled else ChangeKind.DISABLED,
            {"enabled": old.enabled},
            {"enabled": new.enabled},
        )
    was, now = (spec.model_dump(mode="json", exclude={"enabled"}) for spec in (old, new))
    if changed := [name for name in now if was[name] != now[name]]:
        yield ChangeKind.EDITED, {name: was[name] for name in changed}, {name: now[name] for name in changed}
