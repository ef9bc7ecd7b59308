"""Looking at Acquisition Hosts without fetching anything: a dry run, and marking what is there as seen."""

from collections.abc import Iterator
from typing import Any

from models import records
from models.feeds import Feed, FeedHost, lines
from models.ledger import batches, reading, writing
from rules.entries import Entry
from rules.errors import HostError, InputError
from rules.limits import Pool
from rules.units import format_time
from rules.verdicts import Known, Stage, Verdict
from tasks.survey import Survey, survey


def dry_run(feed: Feed, host: str | None) -> tuple[list[dict[str, Any]], list[str]]:
    """Each listed entry with its verdict, and what else the operator should know. Nothing is recorded."""
    entries, warnings = [], []
    for source, found in _surveys(feed, host):
        judged: list[tuple[str, Entry, str | None, bool, str]] = [
            (f.path, f.entry, f.target, _would_take(found, f.path), found.reason(f.path)) for f in found.found.values()
        ]
        judged += [(s.path, s.entry, None, False, s.reason) for s in found.skipped if s.path not in found.found]
        entries += [
            {
                "host": source.name,
                "path": path,
                "selected": selected,
                "reason": reason,
                "target": target,
                "size": entry.size,
                "time": None if entry.time is None else format_time(entry.time),
            }
            for path, entry, target, selected, reason in sorted(judged, key=lambda each: each[0])
        ]
        warnings += [f"{source.name}: {text}" for text in (*found.problems, *found.notes)]
    return entries, warnings


def mark_seen(feed: Feed, host: str | None) -> int:
    """Record the files that discovery would take as done, without fetching them. Returns how many."""
    count = 0
    for source, found in _surveys(feed, host):
        if found.problems:
            raise HostError(f"{source.name}: {found.problems[0]}")
        for batch in batches(each for each in found.found.values() if _would_take(found, each.path)):
            with writing() as db:
                seen = ((each.path, Known(each.entry, Stage.TAKEN, found.at)) for each in batch)
                records.remember(db, feed.id, source.id, seen)
            count += len(batch)
    return count


def _would_take(found: Survey, path: str) -> bool:
    """Now, or once it has settled."""
    return path not in found.clashes and (found.verdicts[path].takes or found.verdicts[path] is Verdict.SETTLING)


def _surveys(feed: Feed, host: str | None) -> Iterator[tuple[FeedHost, Survey]]:
    """Of Acquisition Hosts in use or not, since a look is how an operator prepares one."""
    sources = [each for each in feed.hosts.values() if each.pool is Pool.RETRIEVAL]
    if not (sources := [each for each in sources if host is None or each.name.lower() == host.lower()]):
        raise InputError(f"{feed.name} has no Acquisition Host{f' {host}' if host else ''}")
    for source in sources:
        with reading() as db:
            last_look = lines(db, feed.id)[source.id].discovery_started_at
        try:
            yield source, survey(feed, source, last_look)
        except HostError as error:
            raise HostError(f"{source.name}: {error}") from error
