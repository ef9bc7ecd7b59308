"""One look at an Acquisition Host: what is there, and what discovery makes of it. Nothing is written."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from models import records
from models.feeds import Feed, FeedHost
from models.ledger import reading
from rules import versions
from rules.directories import Line
from rules.entries import Entry, Kind
from rules.errors import FileError, InputError, MissingError
from rules.names import clean_target
from rules.verdicts import Known, Stage, Verdict, judge
from tasks.connections import connect
from transports.contract import Transport


class Finding(NamedTuple):
    """A file that a line of the Directory selects."""

    path: str
    entry: Entry
    target: str
    line: Line


class Skipped(NamedTuple):
    path: str
    entry: Entry
    reason: str


@dataclass
class Survey:
    at: float  # when the listing began
    found: dict[str, Finding] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    known: dict[str, Known] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    clashes: dict[str, str] = field(default_factory=dict)  # for a file whose target is another's, that other
    shifted: set[str] = field(default_factory=set)  # files whose time moved with the server's clock
    problems: list[str] = field(default_factory=list)  # lines that could not be listed
    notes: list[str] = field(default_factory=list)

    def reason(self, path: str) -> str:
        if other := self.clashes.get(path):
            return f"its target {self.found[path].target} is also that of {other}"
        return self.verdicts[path]


def survey(feed: Feed, host: FeedHost, last_look: float, check: Callable[[], None] = lambda: None) -> Survey:
    """List every line and judge each file. `check` is called as the listing goes on, to interrupt it."""
    result = Survey(time.time())
    with closing(connect(host)) as transport:
        for line in host.spec.listing:
            try:
                _list(transport, host, line, result, check)
            except MissingError:
                result.notes.append(f"{line.path} does not exist")  # as a dated directory doesn't, until its day comes
            except FileError as error:
                result.problems.append(str(error))
    with reading() as db:
        result.known = records.recall(db, feed.id, host.id, result.found)
    _judge(result, host, last_look, whole=transport.whole_files_only)
    _find_clashes(result)
    return result


def _list(transport: Transport, host: FeedHost, line: Line, result: Survey, check: Callable[[], None]) -> None:
    for entry in transport.list(host.spec.address.locate(line.path) or "."):
        check()
        path = line.path + entry.name
        if entry.kind is not Kind.FILE or entry.link is not None:
            reason: str | None = "not a plain file"
        else:
            reason = line.reason_to_skip(entry.name)
        if reason is None:
            try:
                result.found.setdefault(path, Finding(path, entry, clean_target(entry.name), line))
                continue
            except InputError as error:
                reason = str(error)
        result.skipped.append(Skipped(path, entry, reason))


def _judge(result: Survey, host: FeedHost, last_look: float, *, whole: bool) -> None:
    options = host.spec.options.acquisition
    taken: defaultdict[str, list[str]] = defaultdict(list)
    for path, finding in result.found.items():
        known = result.known.get(path)
        result.verdicts[path] = judge(known, finding.entry, options, result.at, whole=whole)
        if known and known.stage == Stage.TAKEN:
            taken[finding.line.path].append(path)
    for directory, paths in taken.items():
        if result.verdicts[paths[0]] is not Verdict.KNOWN:
            pairs = [(result.known[path].entry, result.found[path].entry) for path in paths]
            if versions.zone_shift(pairs, last_look, result.at):
                result.shifted.update(paths)
                result.notes.append(f"every time in {directory} has shifted by a time zone, which is no change")
                result.verdicts.update(dict.fromkeys(paths, Verdict.KNOWN))


def _find_clashes(result: Survey) -> None:
    """Of files with one target, the one that was taken before keeps it, or else the first listed."""

    def newcomer(finding: Finding) -> bool:
        known = result.known.get(finding.path)
        return known is None or known.stage == Stage.FAILED

    holders: dict[str, str] = {}
    for finding in sorted(result.found.values(), key=newcomer):
        holder = holders.setdefault(finding.target, finding.path)
        if holder != finding.path and result.verdicts[finding.path].takes:
            result.clashes[finding.path] = holder
