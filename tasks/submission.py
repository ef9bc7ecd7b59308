"""Submitting local files: copy them into the store, then queue them."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from models import intake, retention, store
from models.feeds import Feed, current, destination_row
from models.intake import Outcome, Receipt, Submission, Terms
from models.ledger import batches, writing
from models.runs import check_owner
from rules.errors import InputError, StoreFullError
from rules.limits import Pool
from rules.names import clean_target
from tasks.actions import Result, feed_named
from tasks.agenda import arrange_run_for
from tasks.owner import Owner

CHUNK = 1 << 20
COPIERS = 4  # fsync is mostly waiting


class Source(NamedTuple):
    path: str
    target: str
    size: int


@dataclass
class Submitted(Result):
    receipts: list[Receipt] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # why, for each file that could not be read


def find_sources(paths: Sequence[Path], target: str | None) -> list[Source]:
    """The files to submit, each with its target. Raises before anything is queued if one is unfit.

    A file's target is its name, or its path within a directory. `target` replaces a lone file's name;
    for several, or if it ends in `/`, it is the directory that they go in.
    """
    renames = target is not None and not target.endswith("/") and len(paths) == 1 and not paths[0].is_dir()
    sources: dict[str, Source] = {}
    try:
        for given in paths:
            for path, name, size in _walk(str(given.absolute()), "" if given.is_dir() else given.name, ()):
                wanted = clean_target(str(target) if renames else f"{target or ''}/{name}")
                if (other := sources.setdefault(wanted, Source(path, wanted, size))).path != path:
                    raise InputError(f"{other.path} and {path} would both be delivered as {wanted}")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    if not sources:
        raise InputError(f"there are no files in {', '.join(map(str, paths))}")
    return list(sources.values())


def _walk(path: str, name: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, str, int]]:
    status = os.stat(path)  # noqa: PTH116 - making a Path for each file would double the time
    if stat.S_ISREG(status.st_mode):
        yield path, name, status.st_size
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
    terms: Terms,
    progress: Callable[[int], object] = lambda _: None,
) -> Submitted:
    """Queue files. Each one that gets a receipt is on stable storage. `progress` is given the bytes copied."""
    feed, result = feed_named(destination), Submitted()
    with Owner("submit") as owner, ThreadPoolExecutor(COPIERS) as copiers:
        retention.make_room(feed, sum(source.size for source in sources))
        try:
            for batch in batches(sources):
                copied = list(copiers.map(partial(_copy, owner.id, progress), batch))
                result.refused += [each for each in copied if isinstance(each, str)]
                if stored := [each for each in copied if isinstance(each, Submission)]:
                    result.receipts += _queue(feed, owner, stored, terms)
                if not result.warnings:
                    with result.telling_prefect():
                        arrange_run_for(Pool.DISSEMINATION, feed)
        except StoreFullError as error:
            retention.note_full(feed, error)
            raise StoreFullError(f"{error}; {len(result.receipts):,} of {len(sources):,} files were queued") from error
    return result


def _copy(run_id: str, progress: Callable[[int], object], source: Source) -> Submission | str:
    try:
        with open(source.path, "rb", buffering=0) as file, store.Writer(run_id) as writer:  # noqa: PTH123
            before = os.fstat(file.fileno())
            while data := file.read(min(CHUNK, before.st_size + 1)):
                writer.write(data)
                progress(len(data))
            after = os.fstat(file.fileno())
            if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
                return f"{source.path}: it changed while it was being read"
            return Submission(source.target, source.path, before.st_mtime, writer.finish())
    except OSError as error:
        return f"{source.path}: {error.strerror}"


def _queue(feed: Feed, owner: Owner, stored: list[Submission], terms: Terms) -> list[Receipt]:
    store.sync(owner.id)
    with writing() as db:
        feed = current(db, feed, destination_row(db, feed.id, lock=True))
        check_owner(db, owner.id)
        receipts = intake.submit(db, feed, stored, terms)
    for submission, receipt in zip(stored, receipts, strict=True):
        if receipt.outcome is not Outcome.QUEUED:
            store.remove(submission.copy.key)
    return receipts
