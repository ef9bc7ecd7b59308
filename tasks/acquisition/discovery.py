"""Discovery: queue what a listing finds ready, and look again at what may still be being written."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain, count, islice
from typing import TypeVar

from sqlalchemy import Connection

import transports.connection
from models.catalogue.destinations import Destination, Host, destination_row, line_is, lines, update_line
from models.catalogue.network import Network, load_network
from models.catalogue.tables import associations
from models.cluster.runs import check_owner
from models.cluster.wake import wake
from models.db.ledger import batches, reading, writing
from models.hosts import health
from models.queue import intake, records, retrievals
from models.queue.intake import Arrival
from models.queue.tables import transfers
from rules.errors import FileError, HostError, InterruptError, UnavailableError
from rules.limits import Pool
from rules.units import MINUTE, format_size
from rules.verdicts import WAIT_FOR_END, Verdict
from tasks.acquisition import discovery_problems
from tasks.acquisition.listing import ListingResult, list_and_judge
from tasks.engine.job import Job
from tasks.engine.owner import Owner
from tasks.hosts import logins
from tasks.hosts.connections import Check, connection_to
from transports.download import remove_unchanged

MOST_LOOKS = 4  # in one cycle; a file that is still growing after them waits for the next
LONGEST_CYCLE = WAIT_FOR_END + MINUTE  # the same, for a long `settle` or a file whose last message is cut short
SAMPLE = 50  # entries named in a report
MOST_PROBLEMS = 20  # in a report

T = TypeVar("T")

_cycles: dict[tuple[int, int], object] = {}  # the Destinations and Hosts that this process is listing


@dataclass
class Report:
    """How a cycle went."""

    at: float
    listed: int = 0
    queued: int = 0
    bytes: int = 0
    deleted: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # how many, by reason
    problems: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sample: list[tuple[str, str]] = field(default_factory=list)  # paths and verdicts, the queued first

    @property
    def complaints(self) -> list[str]:
        return [*self.problems, *self.doubts]

    def __str__(self) -> str:
        skipped = "".join(f"; {files:,} skipped: {reason}" for reason, files in Counter(self.skipped).most_common(5))
        deleted = f", deleted {self.deleted:,}" if self.deleted else ""
        return f"listed {self.listed:,}, queued {self.queued:,} ({format_size(self.bytes)}){deleted}{skipped}"


def run_cycles(dest: Destination, host: Host, job: Job, asked_at: float, next_poll: float) -> list[Report]:
    """Discover on one Host, and again for as long as requests come in meanwhile.

    Nothing is done if a cycle has begun since `asked_at`, so that missed polls collapse into one. A cycle waits for
    files to settle only until the `next_poll`, which looks at them anyway.
    """
    reports, line = list[Report](), (dest.id, host.id)
    alone = _cycles.setdefault(line, reports) is reports
    try:
        while (last_look := _insist(partial(_begin, dest, host, job, asked_at, alone=alone), job)) is not None:
            reports.append(report := Report(time.time()))
            failure, asked_at = None, 0.0
            try:
                _cycle(dest, host, job, last_look, next_poll, report)
            except HostError as error:
                report.problems.append(failure := str(error))
                logins.doubt(host)
            except (InterruptError, UnavailableError) as error:
                report.notes.append(f"interrupted: {error}")
            finally:
                _insist(partial(_end, dest, host, job.owner, report, failure), job)
    finally:
        if alone:
            del _cycles[line]
    return reports


def _insist(write: Callable[[], T], job: Job) -> T:
    """While this process lives, nobody else frees a turn that the ledger says it has."""
    while True:
        try:
            return write()
        except UnavailableError:
            if job.owner.stop_reason:
                raise
            time.sleep(0.5)


def _begin(dest: Destination, host: Host, job: Job, asked_at: float, *, alone: bool) -> float | None:
    """Take the line's turn, and return when it was last listed. None if there is nothing to do."""
    with writing() as db:
        row = destination_row(db, dest.id, lock=True)
        line = lines(db, dest.id).get(host.id)
        if line and alone and line.discovery_run_id == job.owner.id:  # an earlier try held, though it seemed not to
            return line.listed_at
        if line is None or job.interruption or not dest.may_start(Pool.RETRIEVAL, row.state):
            return None
        if (
            line.discovery_requested_at is None
            and max(line.discovery_started_at, line.discovery_stopped_at) >= asked_at
        ):
            return None
        if line.discovery_run_id is not None or row.revision != dest.revision or not alone:
            # The job that is at it goes round again, or else a Mover starts another.
            update_line(db, dest.id, host.id, discovery_requested_at=line.discovery_requested_at or time.time())
            return None
        turn = {
            "discovery_run_id": job.owner.id,
            "discovery_started_at": time.time(),
            "discovery_requested_at": None,
        }
        update_line(db, dest.id, host.id, **turn)
        return line.listed_at


def _end(dest: Destination, host: Host, owner: Owner, report: Report, failure: str | None) -> None:
    with writing() as db:
        destination_row(db, dest.id, lock=True)
        mine = line_is(dest.id, host.id) & (associations.c.discovery_run_id == owner.id)
        ended = associations.update().where(mine).values(discovery_run_id=None, discovery_report=asdict(report))
        if db.execute(ended).rowcount and failure:
            health.note_failure_with_retries(db, dest, lines(db, dest.id)[host.id], failure)


def _cycle(dest: Destination, host: Host, job: Job, last_look: float, next_poll: float, report: Report) -> None:
    check = _interrupter(dest, host, job)
    settling: set[str] | None = None
    taken: set[str] = set()
    incomplete: set[str] = set()  # in any look so far: their writers have paused, and may go on at any moment
    for look in count(1):
        with closing(connection_to(host, check)) as connection:
            found = list_and_judge(dest, host, connection, last_look)
            queued = _record(dest, host, job.owner, found)
            taken.update(queued)
            _report(report, found, queued, taken)
            _delete(dest, host, connection, found, report)
        unready = {key for key, verdict in found.verdicts.items() if verdict.waits}
        incomplete |= {key for key in unready if found.verdicts[key] is Verdict.INCOMPLETE}
        settling = unready if settling is None else settling & unready
        if look >= MOST_LOOKS:
            settling = unready & incomplete
        last_look, ended = found.look.began, found.look.ended
        pause = max((found.found[key].line.options.settle for key in settling), default=0)
        if not pause or ended + pause > min(report.at + LONGEST_CYCLE, next_poll):
            break
        if look >= MOST_LOOKS:  # ever less often
            pause = max(pause, min((ended - report.at) / 4, MINUTE))
        if not _wait(dest, host, check, ended + pause, yields=look >= MOST_LOOKS):
            break
    discovery_problems.update(dest, host, found, report.problems)


def _wait(dest: Destination, host: Host, check: Check, until: float, *, yields: bool) -> bool:
    """False if it `yields` to another poll, which looks at the same files."""
    while time.time() < until:
        check()
        if yields:
            with reading() as db:
                if (line := lines(db, dest.id).get(host.id)) and line.discovery_requested_at:
                    return False
        time.sleep(0.5 if yields else 0.05)
    return True


def _delete(
    dest: Destination,
    host: Host,
    connection: transports.connection.Connection,
    found: ListingResult,
    report: Report,
) -> None:
    for key, file in found.to_delete.items():
        try:
            unwanted = file.line.options.action == "delete"
            if remove_unchanged(connection, host.spec.address.locate(file.path), file.entry, blind=unwanted):
                report.deleted += 1
                with writing() as db:
                    records.forget(db, dest.id, host.id, [key])
        except FileError as error:
            report.problems = [*report.problems, str(error)][:MOST_PROBLEMS]


def _interrupter(dest: Destination, host: Host, job: Job) -> Check:
    next_look = 0.0

    def check() -> None:
        nonlocal next_look
        if time.monotonic() > next_look:
            next_look = time.monotonic() + 0.5
            with reading() as db:
                if not dest.may_start(Pool.RETRIEVAL, destination_row(db, dest.id).state):
                    raise InterruptError("the Destination was stopped")
                line = lines(db, dest.id).get(host.id)
                if line is None or line.discovery_stopped_at >= line.discovery_started_at:
                    raise InterruptError("discovery was stopped")
        job.check()

    return check


def _record(dest: Destination, host: Host, owner: Owner, found: ListingResult) -> list[str]:
    """Write what a listing changes, and return the keys that it queued. An unchanged file costs no write."""
    queued = list[str]()
    wanted = [key for key in found.wanted if not (key in found.clashes and found.verdicts[key] is Verdict.AGAIN)]
    # What is wanted comes last, and in its own order, which has a mark after its files.
    for batch in batches(chain((key for key in found.news if key not in found.wanted), wanted)):
        with reading() as db:
            network = load_network(db, dest.id)
        left = {key: _left_at_origin(network, host, found, key) for key in batch}
        with writing() as db:
            intake.lock_network(db, network)
            check_owner(db, owner.id)
            queued += _record_batch(db, network, host, found, left)
    for batch in batches(() if found.cut_short else found.known.keys() - found.found.keys() - found.unwanted.keys()):
        with writing() as db:
            records.note_missing(db, dest.id, host.id, batch)
    with writing() as db:
        destination_row(db, dest.id, lock=True)
        if not found.cut_short:
            records.forget_missing(db, dest.id, host.id)
            update_line(db, dest.id, host.id, listed_at=found.look.began)
        if retrievals.head(db, dest, host.id, 1):  # a Host may list and yet not send, so those will show how it is
            update_line(db, dest.id, host.id, retry_at=0)
            wake(db, [dest.id])
        else:
            health.note_success(db, dest, host.id)
    return queued


def _left_at_origin(network: Network, host: Host, found: ListingResult, key: str) -> Arrival | None:
    """With `noretrieval`, a file goes straight into the delivery queue."""
    wanted = found.wanted.get(key)
    if wanted and key not in found.clashes and found.found[key].line.options.no_retrieval:
        return Arrival(wanted.file(host), wanted.terms, network.route(wanted.terms), seen_at=wanted.seen_at)
    return None


def _record_batch(
    db: Connection, network: Network, host: Host, found: ListingResult, batch: dict[str, Arrival | None]
) -> list[str]:
    dest = network.origin
    notes = {key: found.record(key) for key in batch}
    replaced = {  # the transfers of earlier versions
        key: id
        for key, note in notes.items()
        if (known := found.known.get(key)) and (id := known.transfer_id) and note.transfer_id is None
    }
    unretrieved = retrievals.unschedule(
        db, replaced.values(), for_now=[id for key, id in replaced.items() if key not in found.wanted]
    )
    for key in (key for key, id in replaced.items() if id in unretrieved):  # a mark that waited for that waits for this
        notes[key] = notes[key]._replace(noticed_at=found.known[key].noticed_at)
    left = {key: arrival for key, arrival in batch.items() if arrival}
    to_fetch = [key for key in batch if key in found.wanted and key not in left]
    fetching = [found.wanted[key]._replace(first_seen_at=notes[key].noticed_at) for key in to_fetch]
    ids = dict(zip(to_fetch, retrievals.schedule(db, dest, host, fetching), strict=True))
    receipts = intake.take_in(db, network, list(left.values()), f"discovered on {host.name}, and left there")
    # One has no id if the queue has filled up meanwhile.
    ids |= {key: receipt.id for key, receipt in zip(left, receipts, strict=True) if receipt.id}
    notes |= {key: notes[key].taken(found.look.began)._replace(transfer_id=id) for key, id in ids.items()}
    records.remember(db, dest.id, host.id, notes.items())
    for key in ids.keys() & found.clashes.keys():
        retrievals.fail(db, dest, transfers.c.id == ids[key], f"{found.found[key].path}: {found.clashes[key]}")
    return [key for key in ids if key not in found.clashes]


def _report(report: Report, found: ListingResult, queued: list[str], taken: set[str]) -> None:
    """Add a look to the cycle's report. What is listed and skipped is as the last look saw it."""
    report.queued += len(queued)
    report.bytes += sum(found.found[key].entry.size or 0 for key in queued)
    report.listed = len(found.passed_over) + len(
        {file.path for file in chain(found.found.values(), found.to_delete.values())}
    )
    reasons = Counter(each.why.reason for each in found.passed_over.values())
    reasons.update(str(found.reason(key)) for key in found.found if key not in taken)
    report.skipped = dict(reasons.most_common(MOST_PROBLEMS))
    report.problems = list(islice(found.problems, MOST_PROBLEMS))
    report.doubts, report.notes = found.doubts[:MOST_PROBLEMS], found.notes[:MOST_PROBLEMS]
    judged = chain(
        ((found.found[key].path, "queued") for key in sorted(taken & found.found.keys())),
        ((path, each.why.reason) for path, each in found.passed_over.items()),
        ((file.path, found.reason(key)) for key, file in found.found.items() if key not in taken),
    )
    report.sample = list(islice(judged, SAMPLE))
