"""What operators read under Artifacts in the Prefect UI. No work waits or fails for one of these."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from prefect import runtime

from deployments.client import artifacts
from models.catalogue import change_log
from models.catalogue.destinations import Destination, Host, destination_row
from models.db.ledger import reading
from models.reports import summaries
from models.reports.listing import TransferList
from rules import markdown
from rules.errors import TradewindError
from rules.limits import Pool
from rules.names import slug
from rules.search import parse_query
from rules.statuses import QUEUED, UNDELIVERED, Status
from rules.units import MINUTE, format_size, format_time
from tasks.acquisition.discovery import Report
from tasks.acquisition.polling import Discovery
from tasks.engine.destination_work import DestinationWork
from tasks.operations import why

PROGRESS_EVERY = 2.0  # seconds; a drain that is over sooner has no artifact
MOST_PAGES = 20  # Destinations' pages that one housekeeping run refreshes


def _publish(key: str, description: str, *parts: str) -> None:
    with suppress(TradewindError):
        stamp = f"As of {format_time(time.time())}."
        artifacts.publish(key, "markdown", markdown.page(*parts, stamp), description, runtime.flow_run.id)


def publish_list(dests: Sequence[Destination]) -> None:
    """Those with a problem come first, so that the cap on rows never hides one."""
    with reading() as db:
        records = sorted(summaries.summaries(db, dests, UNDELIVERED), key=lambda record: not record["problems"])
    table = markdown.table(summaries.SUMMARY_HEADINGS, map(summaries.summary_row, records), len(records))
    _publish("destinations", "Every Destination", table)


def publish_destination(
    dest: Destination, query: str = "", findings: Sequence[why.Finding] = (), key: str = "destination"
) -> None:
    """Its Hosts, limits, changes and queue: the transfers that match `query`, or else those not yet delivered."""
    with reading() as db:
        detail = summaries.detail(db, dest)
        changes = change_log.read(db, dest, 10)
        listing = TransferList.matching(db, dest, parse_query(query or f"status={','.join(UNDELIVERED)}"))
        shown, total = listing.page(limit=markdown.MOST_ROWS), listing.count()
    columns = ["id", "target", "status", "host", "size", "priority", "tries", "scheduled", "error"]
    _publish(
        f"{key}-{slug(dest.name)}",
        f"The Hosts, limits and queue of {dest.name}",
        f"# {markdown.text(dest.name)} is {detail['status']}",
        markdown.bullets(str(finding) for finding in findings or why.about_queue(dest)),
        "## Hosts",
        markdown.table(summaries.HOST_HEADINGS, map(summaries.host_row, detail["hosts"])),
        "## Transfers",
        markdown.table(["Status", "Files"], sorted(detail["transfers"].items())),
        f"## Matching {markdown.text(query)}" if query else "## Not yet delivered",
        markdown.table([name.capitalize() for name in columns], ([r[name] for name in columns] for r in shown), total),
        "## Latest changes",
        markdown.table(
            ["At", "Actor", "Change", "Host"],
            ([c["at"], c["actor"], c["kind"], c["host"] and c["host"]["name"]] for c in changes),
        ),
    )


def refresh(dests: Sequence[Destination]) -> None:
    """The list, and the pages of Destinations that have lately been busy."""
    publish_list(dests)
    with reading() as db:
        lately = [
            dest for dest in dests if (destination_row(db, dest.id).last_transfer_at or 0) > time.time() - 1.1 * MINUTE
        ]
    for dest in random.sample(lately, min(len(lately), MOST_PAGES)):
        publish_destination(dest)


def publish_discoveries(job: Discovery) -> None:
    while job.unpublished:
        with job.engine.load.turn_with_prefect():
            _publish_discovery(job.dest, *job.unpublished.popleft())


def _publish_discovery(dest: Destination, host: Host, report: Report) -> None:
    counts: list[list[object]] = [
        ["Listed", report.listed],
        ["Queued", report.queued],
        ["Queued bytes", format_size(report.bytes)],
    ]
    counts += [["Deleted", report.deleted]] if report.deleted else []
    _publish(
        f"discovery-{slug(dest.name)}--{slug(host.name)}",
        f"The last discovery on {host.name} for {dest.name}",
        markdown.bullets([*report.problems, *report.doubts, *report.notes]),
        markdown.table(["Files", "Count"], counts),
        "## Skipped",
        markdown.table(["Reason", "Files"], report.skipped.items()),
        "## Entries",
        markdown.table(["Path", "Verdict"], report.sample, report.listed),
    )


def progress(work: DestinationWork[Any]) -> Callable[[], None]:
    """A function for its run to call now and again, which shows how far a long queue has got."""
    statuses = (Status.SCHE, Status.FETC) if work.pool is Pool.RETRIEVAL else (*QUEUED, Status.EXEC)
    id, shown, next_at, flow_run_id = None, 0, time.monotonic() + PROGRESS_EVERY, runtime.flow_run.id

    def show() -> None:
        nonlocal id, shown, next_at
        tally, started = work.tally, time.monotonic()
        if tally.files == shown or not (id or work.has_due) or (started < next_at and not (id and work.done.is_set())):
            return
        with suppress(TradewindError), work.engine.load.turn_with_prefect():
            with reading() as db:
                shown, left = tally.files, summaries.count_by_status(db, work.dest.id, statuses).total()
            percent, text = round(100 * shown / (shown + left), 1), f"{tally} done, {left:,} to go"
            if id:
                artifacts.update(id, percent, text)
            else:
                id = artifacts.publish(f"{work.pool}-{slug(work.dest.name)}", "progress", percent, text, flow_run_id)
        # A long queue is slow to count, and the more runs take turns, the longer each waits.
        next_at = time.monotonic() + min(max(PROGRESS_EVERY, 50 * (time.monotonic() - started)), 5 * MINUTE)

    return show
