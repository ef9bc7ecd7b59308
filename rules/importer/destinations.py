"""Translates one Destination."""

import re
from collections.abc import Mapping
from typing import Any

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.groups import GroupSpec
from rules.catalogue.hosts import HostSpec, HostType
from rules.importer.aliases import alias_rule, force_rule
from rules.importer.backup import OldDestination
from rules.importer.groups import group_fields
from rules.importer.hosts import NEEDS_A_BLOCK, note_absent
from rules.importer.properties import honoured, read_properties
from rules.importer.report import Notes
from rules.importer.values import duration, number
from rules.properties import DestinationProperties, parse_properties

_TYPES = {0: "Acquisition", 1: "Dissemination", 2: "Time Critical"}
_SCHEDULING = (
    *("active", "max_connections", "retry_count", "retry_frequency"),
    *("max_start", "start_frequency", "reset_frequency"),
)
_WITHOUT_COUNTERPART = {
    "if_target_exist": "a file that is already there is replaced, never continued",
    "stop_if_dirty": "edits always take effect at once",
    "group_by_date": "there is no data portal",
    "force_proxy": "no delivery waits for a copy on a Proxy Host",
}


def translate_destination(
    destination: OldDestination,
    hosts: Mapping[str, tuple[int, HostSpec]],
    receivers: Mapping[str, str],
    groups: Mapping[str, GroupSpec],
    notes: Notes,
    *,
    is_receiver: bool,
) -> DestinationSpec:
    """`hosts` have their priorities. `receivers` maps each alias's name in the backup to its name here."""
    written = read_properties(destination.data, notes)
    aliases = {
        new: alias_rule(f"alias.{old}", written.pop(f"alias.{old}", ""), notes) for old, new in receivers.items()
    }
    for key in [key for key in written if key.startswith("alias.")]:
        del written[key]
        notes.add("ignored", key, "OpenECPDS used a rule only for the alias that it names, and there is none such")
    if "scheduler.force" in written:
        written["scheduler.force"] = force_rule(written["scheduler.force"], notes)
    defaults = {} if "scheduler.lifetime" in written else {"incoming.lifetime": "2d"}
    properties = honoured(DestinationProperties, written, defaults, notes)
    if _holds_files(properties) and (is_receiver or any("asap=yes" in rule for rule in aliases.values())):
        properties["scheduler.bindAliases"] = "no"
        effect = "as in OpenECPDS, aliases can bypass its delay and standby; remove it to hold their files too"
        notes.add("check", "scheduler.bindAliases = no", effect)
    links = {
        "hosts": {name: number(priority) for name, (priority, _) in hosts.items()},
        "aliases": aliases,
        "properties": properties,
    }
    fields = _labels(destination, notes) | _scheduling(destination, [spec for _, spec in hosts.values()], notes)
    fields |= group_fields(destination, groups, notes)
    spec = DestinationSpec.model_validate(fields | {name: value for name, value in links.items() if value})
    spec.validate_fully()
    _note_the_rest(destination, notes)
    return spec


def _holds_files(properties: dict[str, str]) -> bool:
    scheduler = parse_properties(DestinationProperties, properties).scheduler
    return bool(scheduler.delay or scheduler.standby == "yes" or scheduler.force)


def _labels(destination: OldDestination, notes: Notes) -> dict[str, Any]:
    kind, country = _TYPES.get(destination.type), destination.country_iso.strip()
    if not kind:
        kind = f"Type {destination.type}"
        notes.add("check", "type", f"its name is in OpenECPDS's server configuration, so it is called {kind}")
    if not re.fullmatch(r"([A-Za-z]{2})?", country):
        country = ""
        notes.add("ignored", "countryIso", "it is not a code of two letters")
    labels = {"type": kind, "comment": notes.hidden("comment", destination.comment)}
    labels |= {"user_mail": destination.user_mail, "country": country}
    return {name: text for name, text in labels.items() if text}


def _scheduling(destination: OldDestination, hosts: list[HostSpec], notes: Notes) -> dict[str, Any]:
    note_absent(destination.absent(*_SCHEDULING), notes)
    fields: dict[str, Any] = {
        "enabled": destination.active,
        "show_in_monitor": destination.monitor,
        "acquisition": destination.acquisition,
        **{name: number(getattr(destination, name)) for name in ("max_connections", "retry_count", "max_start")},
        "max_requeue": number(destination.max_requeue),
        **{name: duration(getattr(destination, name)) for name in _SCHEDULING if name.endswith("frequency")},
        "on_host_failure": "return" if destination.on_host_failure == 1 else "stay",
        "delete_on_success": destination.keep_in_spool == 1,
    }
    if destination.max_pending > 0:
        fields["max_pending"] = min(destination.max_pending, 1 << 40)
    if destination.max_file_size > 0:
        fields["max_file_size"] = min(destination.max_file_size, 1 << 62)
    if destination.max_inactivity > 0:
        fields["expect"] = [{"silence": duration(destination.max_inactivity)}]
        notes.add("changed", "maxInactivity", "written as `expect`, which raises an alarm")
    for setting, value in {
        "onHostFailure": destination.on_host_failure,
        "keepInSpool": destination.keep_in_spool,
    }.items():
        if value not in (0, 1):
            notes.add("check", setting, "it is neither 0 nor 1, and is taken as 0")
    if not destination.max_connections:
        if {host.type for host in hosts} == {HostType.ACQUISITION}:
            fields["max_connections"] = 1
            notes.add("changed", "maxConnections", "0 is written as 1, which is what it meant for retrievals")
        else:
            notes.add(
                "check", "maxConnections", "it is 0, so as in OpenECPDS nothing is delivered; nor is it retrieved"
            )
    return fields


def _note_the_rest(destination: OldDestination, notes: Notes) -> None:
    for name, reason in _WITHOUT_COUNTERPART.items():
        notes.add("ignored", destination.switched_on(name), reason)
    mails = destination.switched_on("mail_on_start", "mail_on_end", "mail_on_error", "mail_on_update")
    notes.add("ignored", mails, NEEDS_A_BLOCK)
    if destination.compression:
        notes.add("ignored", "filterName", "files are compressed as they are sent, if the Host has a filter_name")
    if destination.host_for_source_name.strip():
        notes.add("ignored", "hostForSourceName", "a backup doesn't hold the Source Host, so it recovers no file here")
