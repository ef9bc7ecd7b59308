"""Transfer Groups and continental Movers. A backup only names them, so they are matched with those declared here."""

from collections.abc import Mapping
from typing import Any

from rules.catalogue.fields import DEFAULT_GROUP
from rules.catalogue.groups import GroupSpec
from rules.importer.backup import OldDestination, OldHost
from rules.importer.report import Notes
from rules.names import slug


def group_of(destination: OldDestination, declared: Mapping[str, GroupSpec]) -> str:
    name = slug(destination.transfer_group_name.strip())
    return name if name in declared else DEFAULT_GROUP


def group_fields(destination: OldDestination, declared: Mapping[str, GroupSpec], notes: Notes) -> dict[str, Any]:
    """The Destination's `transfer_group` and `backup`."""
    written, name = destination.transfer_group_name.strip(), group_of(destination, declared)
    fields: dict[str, Any] = {} if name == DEFAULT_GROUP else {"transfer_group": name}
    if written and slug(written) != name:
        advice = f"so the default group serves it; to keep it, declare the group {slug(written)} before importing"
        notes.add("ignored", "transferGroupName", f"a backup only names the Transfer Group {written}, {advice}")
    if destination.backup and declared.get(name, GroupSpec()).backup_host:
        fields["backup"] = True
    elif destination.backup:
        notes.add("ignored", "backup", f"a backup doesn't hold the Backup Host, and the group {name} has none")
    return fields


def continental_mover(host: OldHost, group: GroupSpec) -> str | None:
    """The Mover that is called as a Proxy Host is, or as its server is."""
    server = host.host.strip()
    wanted = [slug(name) for name in (host.nickname.strip(), server, server.partition(".")[0])]
    return next((mover for name in wanted for mover in group.movers if slug(mover) == name), None)
