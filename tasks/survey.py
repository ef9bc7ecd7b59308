"""One look at an Acquisition Host: what is there, and what discovery makes of it. Nothing is written."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from models import intake, records, retrievals
from models.feeds import Feed, FeedHost
from models.ledger import reading
from models.retrievals import Wanted
from rules import versions
from rules.entries import MOST_ENTRIES, Entry
from rules.errors import FileError, InputError, MissingError
from rules.listing import BrokenLine, Line, Selected, Skipped
from rules.scheduling import queue_terms
from rules.statuses import QUEUED, Status
from rules.units import format_duration, format_size
from rules.verdicts import Known, Stage, Verdict, handling_of, judge
from transports.connection import Connection
from transports.contract import Transport

DEEPEST = 64  # directories within directories: some servers show a link loop as real ones
MOST_CHARACTERS = 256 << 20  # of the names in one look
LONGEST_NAME = 4096  # with its sub-directories

_TOO_LONG = Skipped(f"its name is longer than {LONGEST_NAME:,} characters", problem=True)


class PassedOver(NamedTuple):
    entry: Entry
    why: Skipped


@dataclass
class Survey:
    """Files that a line selects go by their key; other entries by their path."""

    at: float  # when the listing began
    found: dict[str, Selected] = field(default_factory=dict)
    known: dict[str, Known] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    wanted: dict[str, Wanted] = field(default_factory=dict)  # to queue now
    clashes: dict[str, str] = field(default_factory=dict)  # for a wanted file whose target is another's, why not
    declined: dict[str, Skipped] = field(default_factory=dict)  # selected, and not queued this time
    shifted: set[str] = field(default_factory=set)  # their time moved with the server's clock
    passed_over: dict[str, PassedOver] = field(default_factory=dict)
    to_delete: dict[str, Selected] = field(default_factory=dict)
    cut_short: list[str] = field(default_factory=list)  # why not everything could be listed
    doubts: list[str] = field(default_factory=list)  # files may have been left out, though nothing failed
    notes: list[str] = field(default_factory=list)

    @property
    def problems(self) -> Iterator[str]:
        """What an operator should hear of."""
        yield from self.cut_short
        yield from (f"{self.found[key].path}: {why}" for key, why in self.clashes.items())
        yield from (f"{self.found[key].path}: {why.reason}" for key, why in self.declined.items() if why.problem)
        yield from (f"{path}: {why.reason}" for path, (_, why) in self.passed_over.items() if why.problem)

    def reason(self, key: str) -> str:
        return self.clashes.get(key) or (self.declined[key].reason if key in self.declined else self.verdicts[key])

    def would_take(self, key: str) -> bool:
        """Now, or once it has settled."""
        if key in self.clashes or key in self.declined:
            return False
        return key in self.wanted or self.verdicts[key] is Verdict.SETTLING


def survey(feed: Feed, host: FeedHost, connection: Connection, last_look: float) -> Survey:
    """List every line and judge each file."""
    result = Survey(time.time())
    whole = connection.transport().whole_files_only
    _list_lines(feed, host, connection, result)
    with reading() as db:
        result.known = records.recall(db, feed.id, host.id, result.found)
        pending = intake.count_pending(db, feed, (Status.SCHE, Status.FETC, *QUEUED))
    _judge(result, last_look, whole=whole)
    _choose(feed, result, pending, whole=whole)
    _settle_deletions(feed, result)
    return result


class _CutShortError(Exception):
    pass


class _Allowance:
    """The time and memory that one look may take, however much a server lists."""

    def __init__(self, connection: Connection, time_limit: float | None) -> None:
        self._connection, self._time_limit = connection, time_limit
        self._deadline = time.monotonic() + (time_limit or math.inf)
        self._entries = self._characters = 0

    def check(self) -> None:
        self._connection.check()
        if time.monotonic() > self._deadline:
            raise _CutShortError(f"its acquisition.maximumDuration of {format_duration(self._time_limit or 0)}")

    def spend(self, line: Line, entry: Entry) -> None:
        if self._entries % 16 == 0:
            self.check()
        self._entries += 1
        self._characters += len(line.path) + len(entry.name) + len(entry.link or "") + len(entry.etag or "")
        if self._entries > MOST_ENTRIES:
            raise _CutShortError(f"{MOST_ENTRIES:,} entries; list less, or divide the Directory among several Hosts")
        if self._characters > MOST_CHARACTERS:
            raise _CutShortError(f"{format_size(MOST_CHARACTERS)} of names")


def _list_lines(feed: Feed, host: FeedHost, connection: Connection, result: Survey) -> None:
    allowance = _Allowance(connection, host.spec.listing.time_limit)
    try:
        for line in host.spec.listing.lines(feed.facts(host), result.at):
            if isinstance(line, BrokenLine):
                result.cut_short.append(f"{line.text}: {line.reason}")
                continue
            for entry in _entries(host, connection, line, allowance, result):
                _sort(result, line, entry)
                if line.given_up:
                    result.cut_short.append(f"{line.text}: {line.given_up.reason}")
                    break
    except _CutShortError as limit:
        result.cut_short.append(f"the listing was cut short after {limit}")
    for file in (*result.found.values(), *result.to_delete.values()):
        result.passed_over.pop(file.path, None)  # another line wanted it


def _entries(
    host: FeedHost, connection: Connection, line: Line, allowance: _Allowance, result: Survey
) -> Iterator[Entry]:
    """A line's entries, named from its directory. One directory that can't be listed doesn't stop the others."""
    below = deque([""])
    while below:
        allowance.check()
        within, count = below.popleft(), 0
        directory = line.listed + within
        if within.count("/") > DEEPEST:
            result.doubts.append(f"{directory} is not listed: it is over {DEEPEST} directories deep")
            continue
        try:
            for entry in _listing(connection, host.spec.address.locate(directory)):
                if within:
                    entry = entry._replace(name=within + entry.name)
                allowance.spend(line, entry)
                count += 1
                if len(entry.name) > LONGEST_NAME:
                    result.passed_over[f"{line.path}{entry.name[:100]}..."] = PassedOver(entry, _TOO_LONG)
                    continue
                if line.recursive and line.descends(entry):
                    below.append(entry.name + "/")
                yield entry
        except MissingError:
            # A dated directory doesn't, until its day. In an object store, neither does an empty one.
            result.notes.append(f"{directory} does not exist")
        except FileError as error:
            result.cut_short.append(str(error))
        else:
            if _looks_capped(count) and host.spec.address.scheme != "file":
                doubt = "the server may be leaving out the rest, so ask its owner if that number stays"
                result.doubts.append(f"{directory or './'} lists exactly {count:,} entries: {doubt}")


def _looks_capped(count: int) -> bool:
    """Servers that cut a listing without a word do so at a round number, which may include `.` and `..`."""
    return count > 0 and count % 1000 in (0, 998)


def _listing(connection: Connection, directory: str) -> Iterator[Entry]:
    """Up to its first entry, a listing can be asked for again."""

    def begin(transport: Transport) -> Iterator[Entry]:
        entries = transport.list(directory)
        return chain(list(islice(entries, 1)), entries)

    return connection.attempt(begin)


def _sort(result: Survey, line: Line, entry: Entry) -> None:
    verdict = line.judge(entry, result.at)
    if isinstance(verdict, Skipped):
        result.passed_over.setdefault(line.path + entry.name, PassedOver(entry, verdict))
    elif line.options.action == "delete":
        result.to_delete.setdefault(verdict.path, verdict)
    elif (first := result.found.setdefault(verdict.key, verdict)).path != verdict.path:
        result.passed_over[verdict.path] = PassedOver(entry, Skipped(f"counts as the same file as {first.path}"))


def _judge(result: Survey, last_look: float, *, whole: bool) -> None:
    taken: defaultdict[str, list[str]] = defaultdict(list)
    for key, file in result.found.items():
        known = result.known.get(key)
        try:
            result.verdicts[key] = judge(known, file, result.at, whole=whole)
        except FileError as error:
            result.verdicts[key] = Verdict.IGNORED_CHANGE
            result.declined[key] = Skipped(f"acquisition.requeueon failed: {error}", problem=True)
        if known and known.stage == Stage.TAKEN and not _may_delete(result, file):  # that can't rest on a guess
            taken[file.line.path].append(key)
    for directory, keys in taken.items():
        if result.verdicts[keys[0]] is not Verdict.KNOWN:
            pairs = [(result.known[key].entry, result.found[key].entry) for key in keys]
            if versions.zone_shift(pairs, last_look, result.at):
                result.shifted.update(keys)
                result.verdicts.update(dict.fromkeys(keys, Verdict.KNOWN))
                result.notes.append(f"every time in {directory} has shifted by a time zone, which is no change")


def _choose(feed: Feed, result: Survey, pending: int, *, whole: bool) -> None:
    """Work out the terms of each file that is ready. Of those with one target, the first taken keeps it."""
    if not (ready := [key for key, verdict in result.verdicts.items() if verdict.takes]):
        return
    holders = {
        file.target: file.path
        for key, file in result.found.items()
        if (known := result.known.get(key)) and known.stage in (Stage.TAKEN, Stage.UNSURE)
    }
    for key in ready:
        file, verdict = result.found[key], result.verdicts[key]
        if reason := intake.over_limit(feed, file.entry.size, pending):
            result.declined[key] = Skipped(reason, problem=True)
            continue
        try:
            terms = queue_terms(file.request(), feed.name, feed.spec.options, result.at)
        except (FileError, InputError) as error:
            result.declined[key] = Skipped(str(error), problem=True)
            continue
        failed_as = result.known[key].transfer_id if verdict is Verdict.AGAIN else None
        result.wanted[key] = Wanted(file.path, terms, handling_of(file, verdict, whole=whole), failed_as)
        if (holder := holders.setdefault(file.target, file.path)) != file.path:
            result.clashes[key] = f"its target {file.target} is also that of {holder}"
        else:
            pending += 1


def _may_delete(result: Survey, file: Selected) -> bool:
    return file.line.options.delete_original or file.path in result.to_delete


def _settle_deletions(feed: Feed, result: Survey) -> None:
    """A file that a line wants is deleted only once this very version is safely stored."""
    concerned = {key: file for key, file in result.found.items() if _may_delete(result, file)}
    done = {
        key: known.transfer_id
        for key in concerned
        if result.verdicts[key] is Verdict.KNOWN
        and (known := result.known[key]).stage == Stage.TAKEN
        and known.transfer_id
    }
    with reading() as db:
        safe = retrievals.safely_stored(db, feed, list(done.values()))
    for key, file in concerned.items():
        if done.get(key) in safe:
            result.to_delete[file.path] = file
        else:
            result.to_delete.pop(file.path, None)
