"""Submitting local files: copy them into the store, then queue them."""

import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from models.catalogue.destinations import Destination, destination_row, find_destination
from models.catalogue.network import Network, load_network
from models.cluster.fleet import fleet
from models.cluster.runs import check_owner
from models.db.ledger import BATCH, batches, reading, writing
from models.queue import intake, retention, retrievals, unrouted
from models.queue.intake import Arrival, Outcome, Receipt
from models.queue.retrievals import Wanted
from models.settings import settings
from models.storage import store
from rules.entries import Entry
from rules.errors import ChangedError, InputError, StoreFullError
from rules.names import clean_target
from rules.ordering import directory_of
from rules.scheduling import Request, Terms, queue_terms
from rules.statuses import QUEUED, Status
from rules.units import counted, format_time
from rules.verdicts import Handling
from tasks.acquisition.ingest import Expected, ingest, keep_used
from tasks.engine.owner import Owner
from tasks.operations.actions import Result, destination_named
from transports.writers import is_open_for_writing

CHUNK = 1 << 20
COPIERS = 4  # for large files, whose hashing and fsync leave the interpreter free


class Source(NamedTuple):
    path: str
    target: str
    size: int
    modified_at: float


class _Stored(NamedTuple):
    copy: store.Copy
    cut_short: str | None  # how its last GRIB or BUFR message is, if it is


@dataclass
class Submitted(Result):
    receipts: list[Receipt] = field(default_factory=list)
    timed: bool = False  # a time was asked for, and is echoed back
    refused: list[str] = field(default_factory=list)  # why, for each file that was not queued
    incomplete: dict[str, str] = field(default_factory=dict)  # by target directory, one such file

    def refuse(self, path: str, target: str, reason: str) -> None:
        self.refused.append(f"{path}: {reason}")
        self.incomplete.setdefault(directory_of(target), path)

    def summary(self) -> Iterator[str]:
        outcomes = Counter(receipt.outcome for receipt in self.receipts)
        latest = max((receipt.scheduled_at or 0 for receipt in self.receipts), default=0)
        when = f", scheduled for {format_time(latest)}" if self.timed or latest > time.time() else ""
        if count := outcomes[Outcome.QUEUED]:
            yield f"Queued {counted(count, 'file')}{when}."
        if count := outcomes[Outcome.UPDATED]:
            yield f"Already queued: {counted(count, 'file')}, now updated with the new time or priority{when}."
        if count := outcomes[Outcome.UNCHANGED]:
            yield f"Already queued or delivered: {counted(count, 'file')}, unchanged; --force sends them again."

    def raise_for_refused(self) -> None:
        if self.refused:
            raise InputError(f"{counted(len(self.refused), 'file')} could not be queued: {'; '.join(self.refused[:5])}")


def find_sources(paths: Sequence[Path], target: str | None) -> list[Source]:
    """The files to submit, each with its target. Raises before anything is queued if one is unfit.

    A file's target is its name, or its path within a directory. `target` replaces a lone file's name;
    for several, or if it ends in `/`, it is the directory that they go in.
    """
    renames = target is not None and not target.endswith("/") and len(paths) == 1 and not paths[0].is_dir()
    sources: dict[str, Source] = {}
    try:
        for given in paths:
            for path, name, status in _walk(str(given.absolute()), "" if given.is_dir() else given.name, ()):
                wanted = clean_target(str(target) if renames else f"{target or ''}/{name}")
                if (
                    other := sources.setdefault(wanted, Source(path, wanted, status.st_size, status.st_mtime))
                ).path != path:
                    raise InputError(f"{other.path} and {path} would both be delivered as {wanted}")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    if not sources:
        raise InputError(f"there are no files in {', '.join(map(str, paths))}")
    return list(sources.values())


def confine(paths: Sequence[str]) -> None:
    """For a submission from afar: raise unless every file, links followed, is under the `submit_roots`."""
    config = settings()
    roots = [root.resolve() for root in config.submit_roots]
    for given in paths:
        path = Path(given).resolve()
        if path.is_relative_to(config.home) or not any(map(path.is_relative_to, roots)):
            allowed = ", ".join(map(str, roots)) or "none is set"
            raise InputError(f"{given} is not under the directories in TRADEWIND_SUBMIT_ROOTS ({allowed})")


def _walk(path: str, name: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, str, os.stat_result]]:
    status = os.stat(path)  # noqa: PTH116 - making a Path for each file would double the time
    if stat.S_ISREG(status.st_mode):
        yield path, name, status
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is neither a file nor a directory")
    elif (identity := (status.st_dev, status.st_ino)) in ancestors:
        raise InputError(f"{path} is a link back to a directory that holds it")
    else:
        for child in sorted(os.listdir(path)):  # noqa: PTH208
            yield from _walk(f"{path}/{child}", f"{name}/{child}", (*ancestors, identity))


def submit(
    destination: str,
    sources: Sequence[Source],
    request: Request,
    *,
    force: bool = False,
    progress: Callable[[int], object] = lambda _: None,
) -> Submitted:
    """Queue files, each on the terms of `request`. `progress` is given the bytes copied.

    Each file that gets a receipt is on stable storage.
    """
    result, now = Submitted(timed=request.at is not None), time.time()
    with reading() as db:
        network = load_network(db, find_destination(db, destination).id)
    dest = network.origin
    _check_store()
    marking = {each.spec.options.scheduler.marks: each for each in network.dests.values()}.values()
    files: list[tuple[Source, Terms]] = []
    marks: list[tuple[Source, Terms]] = []
    for source in sources:
        asked = request._replace(target=source.target, original=source.path, file_time=source.modified_at)
        if reason := intake.over_limit(dest, source.size, pending=0):
            result.refuse(source.path, source.target, reason)
        else:
            is_mark = any(each.spec.options.scheduler.is_mark(source.target) for each in marking)
            (marks if is_mark else files).append((source, queue_terms(asked, dest.name, dest.spec.options, now)))
    with Owner("submit") as owner, ThreadPoolExecutor(COPIERS) as copiers:
        retention.make_room(dest, sum(source.size for source, _ in files + marks))
        size = max(BATCH // len(network.dests), 20)
        try:
            for batch in chain(batches(files, size), batches(_with_all_their_files(marks, result), size)):
                arrivals = []
                each = map if max(source.size for source, _ in batch) < store.SMALL else copiers.map
                copies = each(partial(_copy, dest, owner, progress), [source for source, _ in batch])
                for (source, terms), stored in zip(batch, copies, strict=True):
                    if isinstance(stored, str):
                        result.refuse(source.path, source.target, stored)
                        continue
                    file, routing = _file(source, terms, stored.copy), network.route(terms)
                    arrivals.append(
                        Arrival(file, terms, routing, force, request, seen_at=now, cut_short=stored.cut_short)
                    )
                _queue(network, owner, arrivals, result)
        except StoreFullError as error:
            retention.note_full(dest, error)
            raise StoreFullError(f"{error}; {len(result.receipts):,} of {len(sources):,} files were queued") from error
    result.see_attended(list(network.dests.values()))
    if dest.spec.aliases and not dest.disseminates:
        unrouted.review(dest.id)
    if count := sum(receipt.unrouted for receipt in result.receipts):
        result.warnings.append(f"no alias rule takes {counted(count, 'file')}, and there is no Dissemination Host")
    unreached = Counter((name, why) for receipt in result.receipts for name, why in receipt.unreached.items())
    result.warnings += [
        f"{name} did not get {counted(count, 'file')}: {why}" for (name, why), count in unreached.most_common(10)
    ]
    return result


def _with_all_their_files(marks: list[tuple[Source, Terms]], result: Submitted) -> Iterator[tuple[Source, Terms]]:
    """Lazily, so that the other files have been queued or refused by then."""
    for source, terms in marks:
        if missing := result.incomplete.get(directory_of(source.target)):
            result.refuse(source.path, source.target, f"it is a mark, and {missing} was not queued")
        else:
            yield source, terms


def submit_by_reference(
    destination: str,
    paths: Sequence[str],
    target: str | None,
    request: Request,
    *,
    index: bool = False,
    force: bool = False,
) -> Submitted:
    """Queue retrievals from the Destination's Source Host. With `index`, each path lists the parts of one file."""
    result, now, dest = Submitted(timed=request.at is not None), time.time(), destination_named(destination)
    if (source := dest.source) is None:
        raise InputError(f"{dest.name} has no enabled source_host to fetch from")
    wanted: dict[str, Wanted] = {}
    for path in dict.fromkeys(paths):
        name = path.rpartition("/")[2] if path.startswith("/") else path
        renames = target is not None and not target.endswith("/") and len(paths) == 1
        asked = request._replace(target=str(target) if renames else f"{target or ''}/{name}", original=path)
        terms = queue_terms(asked, dest.name, dest.spec.options, now)
        remote = path if path.startswith("/") else source.spec.under_base(clean_target(path))
        handling = Handling(Entry(name), repeats=force, indexed=index)
        if wanted.setdefault(terms.target, Wanted(remote, terms, handling, now, forced=force)).path != remote:
            raise InputError(f"{wanted[terms.target].path} and {remote} would both be delivered as {terms.target}")
    with writing() as db:
        destination_row(db, dest.id, lock=True)
        pending = intake.count_pending(db, dest, (Status.SCHE, Status.FETC, *QUEUED))
        if reason := intake.over_limit(dest, None, pending + len(wanted) - 1):
            raise InputError(reason)
        ids = retrievals.schedule(db, dest, source, list(wanted.values()))
    result.receipts = [
        Receipt(t, id=id, scheduled_at=w.terms.scheduled) for (t, w), id in zip(wanted.items(), ids, strict=True)
    ]
    return result.see_attended([dest])


def _check_store() -> None:
    stores = {mover.store for mover in fleet().movers.values()}
    if stores and store.identity() not in stores:
        raise InputError(
            f"no Mover uses the store {store.root()}, so nothing in it would be sent; start one here first"
        )


def _copy(dest: Destination, owner: Owner, progress: Callable[[int], object], source: Source) -> _Stored | str:
    """The copy, or why there is none."""

    def copy(*, store_failed: bool) -> _Stored | str:
        with open(source.path, "rb", buffering=0) as file:  # noqa: PTH123
            before = os.fstat(file.fileno())
            if is_open_for_writing(file.fileno()):
                return "a program still has it open for writing"
            expected = Expected(before.st_size, exact=True)
            with ingest(dest, owner, expected, owner.check, store_failed=store_failed) as incoming:
                while data := file.read(min(CHUNK, before.st_size + 1)):
                    incoming.write(data)
                    progress(len(data))
                if before.st_mtime_ns != os.fstat(file.fileno()).st_mtime_ns:
                    raise ChangedError
                return _Stored(incoming.finish(), incoming.cut_short)

    try:
        try:
            return copy(store_failed=False)
        except StoreFullError:
            if not retention.overflows(dest):
                raise
            return copy(store_failed=True)
    except ChangedError:
        return "it changed while it was being read"
    except OSError as error:
        return str(error.strerror)


def _file(source: Source, terms: Terms, copy: store.Copy) -> dict[str, object]:
    origin = {"original": source.path, "modified_at": source.modified_at, "labels": dict(terms.metadata)}
    return origin | intake.copy_columns(copy)


def _queue(network: Network, owner: Owner, arrivals: list[Arrival], result: Submitted) -> None:
    if not arrivals:
        return
    intake.secure(arrivals)
    with writing() as db:
        receipts = intake.take_in(db, network, arrivals, "submitted")
        check_owner(db, owner.id)
    keep_used(arrivals, receipts)
    for arrival, receipt in zip(arrivals, receipts, strict=True):
        if receipt.outcome is Outcome.REFUSED:
            result.refuse(arrival.file["original"], receipt.target, str(receipt.reason))
            continue
        result.receipts.append(receipt)
        if arrival.cut_short and receipt.outcome is Outcome.QUEUED:
            result.warnings.append(f"{arrival.file['original']} is queued although {arrival.cut_short}")
