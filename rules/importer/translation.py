"""Puts a backup's Hosts and Destinations together, beside those that an installation already has."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.group_checks import proxy_hosts
from rules.catalogue.groups import GroupSpec
from rules.catalogue.hosts import HostSpec, HostType
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.importer.backup import Backup, BackupFile, OldDestination, OldHost
from rules.importer.destinations import translate_destination
from rules.importer.groups import continental_mover, group_of
from rules.importer.hosts import TranslatedHost, translate_host
from rules.importer.names import candidates, destination_names, valid_name
from rules.importer.report import Notes, Outcome, ReportEntry
from rules.names import slug

# From a URL's scheme and a block's name to the fields of the block that such a Host would read, if there is one.
SavedBlock = Callable[[str, str], Mapping[str, Any] | None]


@dataclass
class Block:
    name: str
    scheme: str  # of its Host's URL, which decides its kind
    fields: dict[str, Any] = field(repr=False)


@dataclass
class Translation:
    """Only what is new: applying it changes nothing that the installation has."""

    catalogue: Catalogue
    blocks: list[Block]
    report: list[ReportEntry]


def translate(
    backup: Backup, existing: Catalogue | None = None, saved_block: SavedBlock = lambda scheme, name: None
) -> Translation:
    existing = existing or Catalogue()
    hosts = _Hosts(backup, existing, saved_block)
    originals = [str(feed.destination.get("name", "")).strip() for feed in backup.destinations]
    readable, entries = _read_destinations(backup, originals)
    names = {name: name for name in existing.destinations} | destination_names(readable, existing.destinations)
    receivers: dict[str, list[str]] = defaultdict(list)
    senders: dict[str, list[str]] = defaultdict(list)
    for alias in backup.aliases:
        receivers[alias.alias_from.strip()].append(alias.alias_to.strip())
        senders[alias.alias_to.strip()].append(alias.alias_from.strip())

    specs: dict[str, DestinationSpec] = {}
    for original, (destination, feed) in readable.items():
        name, notes = names[original], Notes()
        if name in existing.destinations:
            notes.add("ignored", "name", "there is already a Destination of that name, and it is left as it is")
            entries.append(ReportEntry("Destination", original, name, "skipped", notes.listed()))
            continue
        if name != original:
            notes.add("check", "name", "it is not valid or not unique here; $destination gives the new name in paths")
        for other in receivers[original]:
            if other not in names:
                notes.add("fix", f"alias to {other}", "left out, since there is no such Destination")
        for other in senders[original]:
            if other not in readable or names[other] in existing.destinations:
                notes.add("fix", f"alias from {other}", "left out, since its sender is not imported now; add it there")
        links = {other: names[other] for other in receivers[original] if other in names and other != original}
        group = existing.groups.get(group_of(destination, existing.groups), GroupSpec())
        associated = hosts.of(feed, name, group, notes)
        specs[name] = spec = translate_destination(
            destination, associated, links, existing.groups, notes, is_receiver=bool(senders[original])
        )
        entries.append(
            ReportEntry("Destination", original, name, "imported" if spec.enabled else "disabled", notes.listed())
        )
    catalogue = Catalogue.model_construct(hosts=hosts.specs, destinations=specs)
    return Translation(catalogue, hosts.blocks, entries + hosts.entries)


def _read_destinations(
    backup: Backup, originals: list[str]
) -> tuple[dict[str, tuple[OldDestination, BackupFile]], list[ReportEntry]]:
    """Those that can be read, by name, and an entry for each of the others."""
    readable: dict[str, tuple[OldDestination, BackupFile]] = {}
    left_out = []
    for original, feed in zip(originals, backup.destinations, strict=True):
        try:
            if original in readable:
                raise InputError("an earlier Destination in the backup has the same name")
            readable[original] = OldDestination.read(feed.destination), feed
        except InputError as error:
            notes = Notes()
            notes.add("fix", "Destination", str(error))
            left_out.append(ReportEntry("Destination", original, None, "left out", notes.listed()))
    return readable, left_out


class _Hosts:
    """A backup repeats a Host in full for each Destination, with no id: those that come out the same are one."""

    def __init__(self, backup: Backup, existing: Catalogue, saved_block: SavedBlock) -> None:
        self.specs: dict[str, HostSpec] = {}
        self.blocks: list[Block] = []
        self.entries: list[ReportEntry] = []
        self._methods = {method.name.strip().lower(): method for method in backup.methods}
        self._existing, self._saved_block = existing.hosts, saved_block
        self._existing_slugs = {slug(name): name for name in existing.hosts}
        self._wanted_blocks = {spec.credentials for spec in existing.hosts.values()}
        self._proxies: dict[str, str | None] = {**proxy_hosts(existing)}  # by Mover
        self._slugs: set[str] = set()
        self._block_names: set[str] = set()
        self._by_record: dict[str, ReportEntry] = {}
        self._by_result: dict[str, ReportEntry] = {}

    def of(self, feed: BackupFile, destination: str, group: GroupSpec, notes: Notes) -> dict[str, tuple[int, HostSpec]]:
        """One Destination's Hosts, by name, with their priorities."""
        hosts: dict[str, tuple[int, HostSpec]] = {}
        for association in sorted(feed.associations, key=lambda association: association.priority):
            if (record := repr((association.host, list(group.movers)))) not in self._by_record:
                self._by_record[record] = self._add(association.host, group)
            entry = self._by_record[record]
            if destination not in entry.destinations[-1:]:
                entry.destinations.append(destination)
            if entry.name:
                hosts.setdefault(
                    entry.name, (association.priority, self.specs.get(entry.name) or self._existing[entry.name])
                )
            if any(note.level == "fix" for note in entry.notes):
                notes.add("fix", f"Host {entry.name or entry.original}", "it is disabled or left out; see its notes")
        if feed.associations and not any(spec.type is HostType.DISSEMINATION for _, spec in hosts.values()):
            notes.add("check", "associations", "with no Dissemination Host, its own copies of files rest in HOLD")
        return hosts

    def _add(self, written: dict[str, Any], group: GroupSpec) -> ReportEntry:
        nickname, notes = str(written.get("nickname", "")), Notes()
        try:
            record = OldHost.read(written)
            mover = continental_mover(record, group) if record.kind == "proxy" else None
            if mover and mover in self._proxies:
                return self._proxy_again(nickname, mover)
            host = translate_host(record, self._methods, mover, notes)
        except (InputError, ValidationError) as error:
            cause = (
                error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
            )
            reason = Notes()
            reason.add("fix", "Host", notes.hide(str(cause)))
            self.entries.append(ReportEntry("Host", nickname, None, "left out", reason.listed()))
            return self.entries[-1]
        if (result := repr((nickname, host.spec.written(), host.secrets))) not in self._by_result:
            self._by_result[result] = self._name(nickname, host, notes)
            self.entries.append(self._by_result[result])
        if mover:
            self._proxies[mover] = self._by_result[result].name
        return self._by_result[result]

    def _proxy_again(self, nickname: str, mover: str) -> ReportEntry:
        """A Mover has only one Proxy Host."""
        name = self._proxies[mover]
        if not (entry := next((entry for entry in self.entries if entry.name == name), None)):
            self.entries.append(entry := ReportEntry("Host", nickname, name, "reused"))
        return entry

    def _name(self, nickname: str, host: TranslatedHost, notes: Notes) -> ReportEntry:
        wanted, spec = valid_name(nickname, "host"), host.spec
        if host.secrets:
            block = self._block(wanted, spec.address.scheme, host.secrets)
            spec = spec.model_copy(update={"credentials": block})
            notes.add("changed", "credentials", f"its secrets are in the block {block}")
        name = next(name for name in candidates(wanted) if self._is_free(name, spec))
        self._slugs.add(slug(name))
        if name != nickname:
            notes.add("changed", "nickname", "it is not a valid name, or a different Host has it or one like it")
        outcome: Outcome = "reused"
        if name not in self._existing:
            self.specs[name], outcome = spec, "imported" if spec.enabled else "disabled"
        return ReportEntry("Host", nickname, name, outcome, notes.listed())

    def _is_free(self, name: str, spec: HostSpec) -> bool:
        if slug(name) in self._slugs or self._existing_slugs.get(slug(name), name) != name:
            return False
        return name not in self._existing or self._existing[name].model_dump() == spec.model_dump()

    def _block(self, host: str, scheme: str, fields: dict[str, Any]) -> str:
        for name in candidates(re.sub("-+", "-", f"{slug(host)}-login")):
            if name in self._block_names:
                continue
            saved = self._saved_block(scheme, name)
            # A missing block that a Host names is not free: that Host would send these secrets to its own server.
            if saved is None and name not in self._wanted_blocks:
                self.blocks.append(Block(name, scheme, fields))
                break
            if saved is not None and _same(saved, fields):
                break
        self._block_names.add(name)
        return name


def _same(saved: Mapping[str, Any], fields: dict[str, Any]) -> bool:
    """A saved block also has blanks and defaults for the fields that it was not given."""
    given = {name: value for name, value in saved.items() if name in fields or (value and isinstance(value, str))}
    return given == fields and not (saved.get("aws_client_parameters") or {}).get("endpoint_url")
