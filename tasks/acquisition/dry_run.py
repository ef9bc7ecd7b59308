"""Trying a catalogue out without moving a file: a dry run of discovery, marking as seen, and a preview of paths."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from models.catalogue.destinations import Destination, Host, lines
from models.catalogue.network import load_network
from models.db.ledger import batches, reading, writing
from models.queue import records
from models.queue.hostless import NO_HOST
from rules.aliases import Route
from rules.catalogue.hosts import HostType
from rules.entries import Entry
from rules.errors import FileError, HostError, InputError
from rules.facts import TransferFacts, delivery_date
from rules.limits import Pool
from rules.scheduling import Request, queue_terms
from rules.units import format_time
from tasks.acquisition.listing import ListingResult, list_and_judge
from tasks.hosts.connections import connection_to


def try_discovery(dest: Destination, host: str | None) -> tuple[list[dict[str, Any]], list[str]]:
    """Each listed entry with its verdict, and what else the operator should know. Nothing is recorded."""
    entries, warnings = [], []
    for source, found in _listings(dest, host):
        judged = {path: _record(path, entry, why.reason) for path, (entry, why) in found.passed_over.items()}
        for key, file in found.found.items():
            judged[file.path] = _record(file.path, file.entry, found.reason(key), file.target, found.would_take(key))
        for file in found.to_delete.values():
            judged[file.path] = _record(file.path, file.entry, "would be deleted from the Host")
        entries += [{"host": source.name} | judged[path] for path in sorted(judged)]
        warnings += [f"{source.name}: {text}" for text in (*found.cut_short, *found.doubts, *found.notes)]
    return entries, warnings


def _record(path: str, entry: Entry, reason: str, target: str | None = None, selected: bool = False) -> dict[str, Any]:
    when = None if entry.time is None else format_time(entry.time)
    return {"path": path, "selected": selected, "reason": reason, "target": target, "size": entry.size, "time": when}


def mark_as_seen(dest: Destination, host: str | None) -> int:
    """Record the files that discovery would take as done, without fetching them. Returns how many."""
    count = 0
    for source, found in _listings(dest, host):
        if found.cut_short:
            raise HostError(f"{source.name}: {found.cut_short[0]}")
        fresh = (key for key, verdict in found.verdicts.items() if verdict.takes or verdict.waits)
        for batch in batches(fresh):
            with writing() as db:
                seen = ((key, found.record(key).taken(found.look.began)._replace(transfer_id=None)) for key in batch)
                records.remember(db, dest.id, source.id, seen)
            count += len(batch)
    return count


def _listings(dest: Destination, host: str | None) -> Iterator[tuple[Host, ListingResult]]:
    """Of Acquisition Hosts in use or not, since a look is how an operator prepares one."""
    sources = [each for each in dest.hosts.values() if each.spec.type is HostType.ACQUISITION]
    if not (sources := [each for each in sources if host is None or each.name.lower() == host.lower()]):
        raise InputError(f"{dest.name} has no Acquisition Host{f' {host}' if host else ''}")
    for source in sources:
        with reading() as db:
            last_look = lines(db, dest.id)[source.id].listed_at
        try:
            with closing(connection_to(source)) as connection:
                found = list_and_judge(dest, source, connection, last_look)
        except HostError as error:
            raise HostError(f"{source.name}: {error}") from error
        yield source, found


def preview_paths(dest: Destination, request: Request, size: int) -> Iterator[dict[str, Any]]:
    """Where a file would go: a record for each Dissemination Host of the Destination and of its aliases."""
    now = time.time()
    with reading() as db:
        network = load_network(db, dest.id)
    terms = queue_terms(request._replace(file_time=now), dest.name, dest.spec.options, now)
    routing = network.route(terms)
    for name, sender, its in [Route(dest.name, "", terms), *routing.routes]:
        receiver = network.dests[name]
        record = {"destination": name, "via": sender or None, "target": its.target, "priority": its.priority}
        metadata = {**receiver.spec.metadata, **its.metadata}
        record |= {"scheduled": format_time(its.scheduled), "standby": its.standby}
        record |= {"host": None, "path": None, "error": None}
        if not receiver.disseminates:
            yield record | {"error": NO_HOST}
        for host in (host for host in receiver.hosts.values() if host.pool is Pool.DISSEMINATION):
            facts = TransferFacts(
                receiver.facts(host),
                its.target,
                delivery_date(metadata, its.scheduled),
                size=size,
                original=request.original,
                priority=its.priority,
                scheduled=its.scheduled,
                arrived=now,
                metadata=metadata,
                asap=its.asap,
            )
            try:
                yield record | {"host": host.name, "path": host.spec.address.locate(host.spec.name_for(facts).name)}
            except FileError as error:
                yield record | {"host": host.name, "error": str(error)}
    blank = dict.fromkeys(["via", "target", "priority", "scheduled", "standby", "host", "path"])
    yield from (blank | {"destination": name, "error": problem} for name, problem in routing.problems.items())
