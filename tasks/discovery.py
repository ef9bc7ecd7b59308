"""Discovery: queue what a survey finds ready, and look again at what may still be being written."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from sqlalchemy import Connection

from models import health, records, retrievals
from models.feeds import Feed, FeedHost, destination_row, line_is, lines, update_line
from models.ledger import batches, reading, writing
from models.retrievals import Wanted
from models.runs import check_owner
from models.tables import associations, transfers
from rules import versions
from rules.errors import HostError, InterruptError, TradewindError
from rules.limits import Pool
from rules.units import format_size
from rules.verdicts import Known, Stage, Verdict
from tasks.agenda import arrange_run_for
from tasks.owner import Owner
from tasks.survey import Survey, survey

MOST_LOOKS = 4  # in one cycle; a file that is still growing after them waits for the next


@dataclass
class Report:
    """How a cycle went."""

    at: float
    listed: int = 0
    queued: int = 0
    bytes: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # how many, by reason
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        skipped = "".join(f"; {count:,} {reason}" for reason, count in Counter(self.skipped).most_common(5))
        return f"listed {self.listed:,}, queued {self.queued:,} ({format_size(self.bytes)}){skipped}"


def run_cycles(feed: Feed, host: FeedHost, owner: Owner, asked_at: float) -> list[Report]:
    """Discover on one Host, and again for as long as requests come in meanwhile.

    Nothing is done if a cycle has begun since `asked_at`, so that missed polls collapse into one.
    """
    reports = []
    while (last_look := _begin(feed, host, owner, asked_at)) is not None:
        report, failure = Report(time.time()), None
        try:
            _cycle(feed, host, owner, last_look, report)
        except HostError as error:
            report.problems.append(failure := str(error))
        except InterruptError as error:
            report.notes.append(f"interrupted: {error}")
        _end(feed, host, owner, report, failure)
        reports.append(report)
        asked_at = 0.0
    return reports


def _begin(feed: Feed, host: FeedHost, owner: Owner, asked_at: float) -> float | None:
    """Take the line's turn, and return when it was last looked at. None if there is nothing to do."""
    with writing() as db:
        row = destination_row(db, feed.id, lock=True)
        line = lines(db, feed.id).get(host.id)
        if line is None or owner.stop_reason or not feed.may_start(Pool.RETRIEVAL, row.state):
            return None
        if line.discovery_requested_at is None and line.discovery_started_at >= asked_at:
            return None
        if line.discovery_run_id is not None or row.revision != feed.revision:
            # The run that is at it goes round again, or else housekeeping starts another.
            update_line(db, feed.id, host.id, discovery_requested_at=line.discovery_requested_at or time.time())
            return None
        turn = {
            "discovery_run_id": owner.id,
            "discovery_started_at": time.time(),
            "discovery_requested_at": None,
        }
        update_line(db, feed.id, host.id, **turn)
        return line.discovery_started_at


def _end(feed: Feed, host: FeedHost, owner: Owner, report: Report, failure: str | None) -> None:
    with writing() as db:
        destination_row(db, feed.id, lock=True)
        mine = line_is(feed.id, host.id) & (associations.c.discovery_run_id == owner.id)
        ended = associations.update().where(mine).values(discovery_run_id=None, discovery_report=asdict(report))
        if db.execute(ended).rowcount and failure:
            health.note_failure_with_retries(db, feed, lines(db, feed.id)[host.id], failure)


def _cycle(feed: Feed, host: FeedHost, owner: Owner, last_look: float, report: Report) -> None:
    check = _interrupter(feed, owner)
    settling: set[str] | None = None
    taken: set[str] = set()
    for look in range(MOST_LOOKS):
        found = survey(feed, host, last_look, check)
        looked_at = time.time()
        queued = _record(feed, host, owner, found, looked_at)
        taken.update(each.path for each in queued)
        _report(report, found, queued, taken)
        if queued:
            with suppress(TradewindError):  # housekeeping makes up for it
                arrange_run_for(Pool.RETRIEVAL, feed)
        unready = {path for path, verdict in found.verdicts.items() if verdict is Verdict.SETTLING}
        settling = unready if settling is None else settling & unready
        if not settling or look == MOST_LOOKS - 1:
            return
        last_look = found.at
        while time.time() < looked_at + host.spec.options.acquisition.settle:
            check()
            time.sleep(0.05)


def _interrupter(feed: Feed, owner: Owner) -> Callable[[], None]:
    next_look = 0.0

    def check() -> None:
        nonlocal next_look
        if time.monotonic() > next_look:
            next_look = time.monotonic() + 0.5
            with reading() as db:
                if not feed.may_start(Pool.RETRIEVAL, destination_row(db, feed.id).state):
                    raise InterruptError("the Destination was stopped")
        if owner.stop_reason:
            raise InterruptError(owner.stop_reason)

    return check


def _record(feed: Feed, host: FeedHost, owner: Owner, found: Survey, looked_at: float) -> list[Wanted]:
    """Write what a survey changes. An unchanged file costs no write."""
    queued = []
    for batch in batches(path for path in found.found if _is_news(found, path)):
        with writing() as db:
            destination_row(db, feed.id, lock=True)
            check_owner(db, owner.id)
            queued += _record_batch(db, feed, host, found, batch, looked_at)
    gone = [] if found.problems else [p for p, known in found.known.items() if p not in found.found]
    for batch in batches(gone):
        with writing() as db:
            records.note_missing(db, feed.id, host.id, batch)
    with writing() as db:
        destination_row(db, feed.id, lock=True)
        if not found.problems:
            records.forget_missing(db, feed.id, host.id)
        if line := lines(db, feed.id).get(host.id):
            health.note_success(db, feed, line)
    return queued


def _is_news(found: Survey, path: str) -> bool:
    known, verdict = found.known.get(path), found.verdicts[path]
    if known is None or known.missing or path in found.shifted:
        return True
    if verdict is Verdict.SETTLING:
        return not versions.same_version(known.entry, found.found[path].entry)
    return verdict.takes and not (path in found.clashes and verdict is Verdict.AGAIN)


def _record_batch(
    db: Connection, feed: Feed, host: FeedHost, found: Survey, paths: list[str], looked_at: float
) -> list[Wanted]:
    notes: dict[str, Known] = {}
    wanted, outdated = [], []
    for path in paths:
        known, verdict, finding = found.known.get(path), found.verdicts[path], found.found[path]
        earlier = known.transfer_id if known else None
        if verdict.takes:
            wanted.append(Wanted(path, finding.target, finding.entry, earlier if verdict is Verdict.AGAIN else None))
        elif verdict is Verdict.SETTLING:
            notes[path] = Known(finding.entry, Stage.SETTLING, looked_at)
        elif known:
            notes[path] = known._replace(entry=finding.entry) if path in found.shifted else known
            continue
        if earlier and verdict is not Verdict.AGAIN:
            outdated.append(earlier)
    retrievals.unschedule(db, outdated)
    ids = retrievals.schedule(db, feed, host, wanted)
    notes |= {each.path: Known(each.entry, Stage.TAKEN, looked_at, id) for each, id in zip(wanted, ids, strict=True)}
    records.remember(db, feed.id, host.id, notes.items())
    for each, id in zip(wanted, ids, strict=True):
        if each.path in found.clashes:
            retrievals.fail(db, feed, host.id, transfers.c.id == id, f"{each.path}: {found.reason(each.path)}")
    return [each for each in wanted if each.path not in found.clashes]


def _report(report: Report, found: Survey, queued: list[Wanted], taken: set[str]) -> None:
    """Add a look to the cycle's report. What is listed and skipped is as the last look saw it."""
    report.queued += len(queued)
    report.bytes += sum(each.entry.size or 0 for each in queued)
    passed_over = {each.path: each.reason for each in found.skipped if each.path not in found.found}
    report.listed = len(found.found) + len(passed_over)
    left = (verdict for path, verdict in found.verdicts.items() if path not in taken and path not in found.clashes)
    report.skipped = dict((Counter(passed_over.values()) + Counter(map(str, left))).most_common(20))
    report.problems = found.problems + [f"{path}: {found.reason(path)}" for path in list(found.clashes)[:10]]
    report.notes = found.notes
