"""One look at an Acquisition Host: what is there, and what discovery makes of it. Nothing is written."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from models.catalogue.destinations import Destination, Host
from models.db.ledger import reading
from models.queue import intake, records, retrievals
from models.queue.retrievals import Wanted
from rules import versions
from rules.entries import MOST_ENTRIES, Entry
from rules.errors import FileError, InputError, MissingError
from rules.listing import BrokenLine, Line, Selected, Skipped
from rules.listing.line import PROBLEMS_IF_NONE_SELECTED
from rules.ordering import directory_of, product_of
from rules.properties.cloud import StoreOptions
from rules.properties.http import WebOptions
from rules.scheduling import queue_terms
from rules.statuses import QUEUED, Status
from rules.units import format_duration, format_size
from rules.verdicts import (
    DELETE_AFTER,
    RETRIEVED,
    Known,
    Look,
    Stage,
    Verdict,
    first_seen,
    handling_of,
    judge,
    may_delete,
)
from transports.connection import Connection
from transports.contract import Transport

DEEPEST = 64  # directories within directories: some servers show a link loop as real ones
MOST_CHARACTERS = 256 << 20  # of the names in one look
LONGEST_NAME = 4096  # with its sub-directories

_TOO_LONG = Skipped(f"its name is longer than {LONGEST_NAME:,} characters", problem=True)
_DELETED_LATER = Skipped(f"is deleted once it has been unchanged for {format_duration(DELETE_AFTER)}")


class PassedOver(NamedTuple):
    entry: Entry
    why: Skipped


@dataclass
class ListingResult:
    """Files that a line selects go by their key; other entries by their path."""

    look: Look
    found: dict[str, Selected] = field(default_factory=dict)
    known: dict[str, Known] = field(default_factory=dict)  # the records as they were
    news: dict[str, Known] = field(default_factory=dict)  # those that this look changes, before anything is taken
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    wanted: dict[str, Wanted] = field(default_factory=dict)  # to queue now
    clashes: dict[str, str] = field(default_factory=dict)  # for a wanted file whose target is another's, why not
    declined: dict[str, Skipped] = field(default_factory=dict)  # selected, and not queued this time
    passed_over: dict[str, PassedOver] = field(default_factory=dict)
    unwanted: dict[str, Selected] = field(default_factory=dict)  # selected by a line with `action=delete`
    to_delete: dict[str, Selected] = field(default_factory=dict)  # now, by key
    cut_short: list[str] = field(default_factory=list)  # why not everything could be listed
    cut_lines: set[Line] = field(default_factory=set)  # the lines that this befell
    absent: list[str] = field(default_factory=list)  # says so if no directory at all exists, though none is dated
    doubts: list[str] = field(default_factory=list)  # files may have been left out, though nothing failed
    notes: list[str] = field(default_factory=list)

    @property
    def problems(self) -> Iterator[str]:
        """What an operator should hear of."""
        yield from self.cut_short
        yield from (f"{self.found[key].path}: {why}" for key, why in self.clashes.items())
        yield from (f"{self.found[key].path}: {why.reason}" for key, why in self.declined.items() if why.problem)
        yield from (f"{path}: {why.reason}" for path, (_, why) in self.passed_over.items() if why.problem)

    def cut(self, line: Line, cause: str) -> None:
        self.cut_short.append(cause)
        self.cut_lines.add(line)

    def record(self, key: str) -> Known:
        return self.news.get(key) or self.known[key]

    def reason(self, key: str) -> str:
        return self.clashes.get(key) or (self.declined[key].reason if key in self.declined else self.verdicts[key])

    def would_take(self, key: str) -> bool:
        """Now, or once it has settled."""
        return self.verdicts[key].waits or (key in self.wanted and key not in self.clashes)


def list_and_judge(dest: Destination, host: Host, connection: Connection, last_look: float) -> ListingResult:
    """List every line and judge each file."""
    result = ListingResult(Look(began := time.time(), began))
    _list_lines(dest, host, connection, result)
    with reading() as db:
        result.known = records.recall(db, dest.id, host.id, chain(result.found, result.unwanted))
        pending = intake.count_pending(db, dest, (Status.SCHE, Status.FETC, *QUEUED))
    first = not last_look and not result.known
    result.look = Look(began, time.time(), first, mirrored=isinstance(host.spec.method, WebOptions))
    _judge(result)
    _excuse_zone_shifts(result, last_look)
    _choose(dest, result, pending)
    _choose_deletions(dest, result)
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


def _list_lines(dest: Destination, host: Host, connection: Connection, result: ListingResult) -> None:
    allowance = _Allowance(connection, host.spec.listing.time_limit)
    lines = list(host.spec.listing.lines(dest.facts(host), result.look.began))
    for line in lines:
        if isinstance(line, BrokenLine):
            result.cut_short.append(f"{line.text}: {line.reason}")
            continue
        try:
            _list_line(host, connection, line, allowance, result)
        except _CutShortError as limit:
            result.cut(line, f"the listing was cut short after {limit}")
            break
    for file in (*result.found.values(), *result.unwanted.values()):
        result.passed_over.pop(file.path, None)  # another line wanted it
    fixed = not (
        host.spec.listing.runs_script or "$" in host.spec.directory or isinstance(host.spec.method, StoreOptions)
    )
    if fixed and lines and all(isinstance(line, Line) and _no_such(line.listed) in result.notes for line in lines):
        result.absent = result.notes[:1]


def _no_such(directory: str) -> str:
    return f"{directory} does not exist"


def _list_line(host: Host, connection: Connection, line: Line, allowance: _Allowance, result: ListingResult) -> None:
    suspect, selected = None, False
    for entry in _entries(host, connection, line, allowance, result):
        verdict = _sort(result, line, entry)
        selected = selected or isinstance(verdict, Selected)
        if not (selected or suspect) and isinstance(verdict, Skipped) and verdict in PROBLEMS_IF_NONE_SELECTED:
            suspect = PassedOver(entry, Skipped(f"{verdict.reason}; its line selects no file", problem=True))
        if line.given_up:
            result.cut(line, f"{line.text}: {line.given_up.reason}")
            return
    if suspect and not selected:
        result.passed_over[line.path + suspect.entry.name] = suspect


def _entries(
    host: Host, connection: Connection, line: Line, allowance: _Allowance, result: ListingResult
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
            result.notes.append(_no_such(directory))
        except FileError as error:
            result.cut(line, str(error))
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


def _sort(result: ListingResult, line: Line, entry: Entry) -> Selected | Skipped:
    verdict = line.judge(entry, result.look.began)
    if isinstance(verdict, Skipped):
        result.passed_over.setdefault(line.path + entry.name, PassedOver(entry, verdict))
    elif line.options.action == "delete":
        result.unwanted.setdefault(verdict.path, verdict)
    elif (first := result.found.setdefault(verdict.key, verdict)).path != verdict.path:
        result.passed_over[verdict.path] = PassedOver(entry, Skipped(f"counts as the same file as {first.path}"))
    return verdict


def _judge(result: ListingResult) -> None:
    for key, file in result.found.items():
        known = result.known.get(key)
        try:
            result.verdicts[key], record = judge(known, file, result.look)
        except FileError as error:
            result.verdicts[key] = Verdict.IGNORED_CHANGE
            result.declined[key] = Skipped(f"acquisition.requeueon failed: {error}", problem=True)
        else:
            if record is not known:
                result.news[key] = record


def _excuse_zone_shifts(result: ListingResult, last_look: float) -> None:
    """When every time in a directory moves by a zone's step, only files that may just have been written are fetched."""
    taken: defaultdict[str, list[str]] = defaultdict(list)
    for key, file in result.found.items() if result.news else ():
        known = result.known.get(key)
        if known and known.stage == Stage.TAKEN and not _deletes(result, file):  # that can't rest on a guess
            taken[file.line.path].append(key)
    for directory, keys in taken.items():
        if result.verdicts[keys[0]] is Verdict.KNOWN:
            continue
        if versions.zone_shift([(result.known[key].entry, result.found[key].entry) for key in keys]):
            result.notes.append(f"every time in {directory} has shifted by a time zone")
            for key in keys:
                entry = result.found[key].entry
                if result.verdicts[key] is Verdict.HELD_BACK or not versions.may_be_written_since(entry, last_look):
                    result.verdicts[key] = Verdict.KNOWN
                    result.news[key] = result.known[key]._replace(entry=entry).taken(result.look.began)


def _choose(dest: Destination, result: ListingResult, pending: int) -> None:
    """Work out the terms of each file that is ready, with marks last."""
    if not (ready := [key for key, verdict in result.verdicts.items() if verdict.takes]):
        return
    holders = defaultdict[str, list[Selected]](list)
    for key, file in result.found.items():
        if (known := result.known.get(key)) and known.stage in RETRIEVED:
            holders[file.target].append(file)
    marks = dict.fromkeys(key for key in ready if dest.spec.options.scheduler.is_mark(result.found[key].target))
    for key in (key for key in ready if key not in marks):
        pending += _want(dest, result, key, holders, pending)
    untaken = _earliest_untaken(dest, result) if marks else {}
    for key in marks:
        mark = result.found[key]
        noticed_at, path = untaken.get(directory_of(mark.target), (math.inf, ""))
        if noticed_at <= result.record(key).noticed_at or mark.line in result.cut_lines:
            result.verdicts[key] = Verdict.SETTLING
            result.declined[key] = Skipped(f"is a mark, and waits for {path or 'a whole listing'}")
        else:
            pending += _want(dest, result, key, holders, pending)


def _earliest_untaken(dest: Destination, result: ListingResult) -> dict[str, tuple[float, str]]:
    """For each target directory, when the first of its files that can't be queued yet was noticed, and its path."""
    earliest: dict[str, tuple[float, str]] = {}
    for key, verdict in result.verdicts.items():
        file = result.found[key]
        if (verdict.waits or (verdict.takes and key in result.declined)) and not dest.spec.options.scheduler.is_mark(
            file.target
        ):
            its = result.record(key).noticed_at, file.path
            earliest[directory_of(file.target)] = min(earliest.get(directory_of(file.target), its), its)
    return earliest


def _want(
    dest: Destination, result: ListingResult, key: str, holders: defaultdict[str, list[Selected]], pending: int
) -> bool:
    """Whether it will be queued. Of the files with one target and one product, the first to be taken keeps it."""
    file, verdict, record = result.found[key], result.verdicts[key], result.record(key)
    if reason := intake.over_limit(dest, file.entry.size, pending):
        result.declined[key] = Skipped(reason, problem=True)
        return False
    try:
        terms = queue_terms(file.request(), dest.name, dest.spec.options, result.look.began)
        rivals = (
            each for each in holders[file.target] if product_of(each.request().metadata) == product_of(terms.metadata)
        )
        holder = next(rivals, None)
    except (FileError, InputError) as error:
        result.declined[key] = Skipped(str(error), problem=True)
        return False
    handling = handling_of(file, verdict, record, result.look)
    failed_as = record.transfer_id if verdict is Verdict.AGAIN else None
    result.wanted[key] = Wanted(file.path, terms, handling, result.look.began, failed_as)
    if holder is None:
        holders[file.target].append(file)
    elif holder.path != file.path:
        result.clashes[key] = f"its target {file.target} is also that of {holder.path}"
    return key not in result.clashes


def _deletes(result: ListingResult, file: Selected) -> bool:
    return file.line.options.delete_original or file.path in result.unwanted


def _choose_deletions(dest: Destination, result: ListingResult) -> None:
    """A file is deleted only once it is surely finished and, if a line wants it, this very version is safely stored."""
    concerned = {key: file for key, file in result.found.items() if _deletes(result, file)}
    done = {
        key: known.transfer_id
        for key in concerned
        if result.verdicts[key] is Verdict.KNOWN
        and (known := result.record(key)).stage == Stage.TAKEN
        and may_delete(known, result.look)
        and known.transfer_id
    }
    with reading() as db:
        safe = retrievals.safely_stored(db, dest, list(done.values()))
    for key, file in concerned.items():
        result.unwanted.pop(file.path, None)
        if done.get(key) in safe:
            result.to_delete[key] = file._replace(entry=file.entry._replace(etag=result.record(key).entry.etag))
    for path, file in result.unwanted.items():
        if path not in result.known or not versions.at_rest(result.known[path].entry, file.entry):
            result.news[path] = first_seen(file.entry, result.look)
        elif result.known[path].missing:
            result.news[path] = result.known[path]._replace(missing=False)
        if may_delete(result.record(path), result.look):
            result.to_delete[path] = file
        else:
            result.passed_over[path] = PassedOver(file.entry, _DELETED_LATER)
