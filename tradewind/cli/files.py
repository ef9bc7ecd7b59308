"""Commands that bring files in, and wait for them to go out."""

from pathlib import Path

from rules.errors import InputError, TradewindError
from rules.scheduling import make_request
from rules.units import counted, format_size, format_time, parse_period
from tasks.operations import actions, submission, waiting
from tradewind.cli.output import (
    Destination,
    Json,
    bytes_progress,
    print_json,
    print_json_list,
    print_table,
    say,
    spinner,
    warn,
)


def submit(
    destination: Destination,
    /,
    *paths: Path,
    target: str | None = None,
    priority: int | None = None,
    at: str | None = None,
    delay: str | None = None,
    lifetime: str | None = None,
    metadata: str = "",
    standby: bool = False,
    force: bool = False,
    from_source: bool = False,
    index: bool = False,
    wait: bool = False,
    json: Json = False,
) -> None:
    """Queue files or directory trees. When it returns, they are safe in the store.

    Parameters
    ----------
    paths
        Files, and directories whose files keep their paths within them.
    target
        The name to deliver one file under, or the directory to put several in.
    priority
        From 0, which goes first, to 99, the default.
    at
        Deliver no sooner than this time, such as 2027-01-31T06:00. UTC unless it carries a zone.
    delay
        Deliver this much later, such as 90s.
    lifetime
        Fail the file if it isn't delivered within this long of its time, such as 6h.
    metadata
        Labels, as k=v,k=v.
    standby
        Store the files, and hold them back from delivery.
    force
        Deliver even bytes that were already sent under that target.
    from_source
        The paths are on the Destination's Source Host, which they are retrieved from.
    index
        The same, and each is an index file that lists the parts of one file, a line each.
    wait
        Return only when the files have been delivered, or have failed.
    """
    if not paths:
        raise InputError("name the files or directories to submit")
    request = make_request(priority=priority, at=at, delay=delay, lifetime=lifetime, metadata=metadata, standby=standby)
    if from_source or index:
        result = submission.submit_by_reference(
            destination, list(map(str, paths)), target, request, index=index, force=force
        )
    else:
        sources = submission.find_sources(paths, target)
        with bytes_progress("Storing", sum(source.size for source in sources)) as advance:
            result = submission.submit(destination, sources, request, force=force, progress=advance)
    if json:
        print_json_list(
            {"id": r.id, "target": r.target, "outcome": r.outcome, "scheduled": format_time(r.scheduled_at or 0)}
            for r in result.receipts
        )
    else:
        for line in result.summary():
            say(line)
    warn(result.warnings)
    result.raise_for_refused()
    if wait:
        with spinner("Delivering") as show:
            causes = waiting.for_transfers([receipt.id for receipt in result.receipts if receipt.id], show)
        if causes:
            raise TradewindError(f"{counted(len(causes), 'file')} not delivered: {'; '.join(causes[:5])}")


def discover(
    destination: Destination,
    /,
    *,
    host: str | None = None,
    dry_run: bool = False,
    mark_seen: bool = False,
    stop: bool = False,
    take_older: bool = False,
    json: Json = False,
) -> None:
    """Ask for discovery now.

    Parameters
    ----------
    host
        One Acquisition Host, instead of all.
    dry_run
        List each entry with its verdict and reason, and queue nothing.
    mark_seen
        Record what is there now as done, without fetching it.
    stop
        Interrupt the discovery that is under way. What it has queued is still retrieved.
    take_older
        Take the versions that are held back for being dated before the one that was taken.
    """
    from tasks.acquisition.dry_run import mark_as_seen, try_discovery

    if dry_run + mark_seen + stop + take_older > 1:
        raise InputError("choose one of --dry-run, --mark-seen, --stop and --take-older")
    if dry_run:
        with spinner("Listing"):
            entries, warnings = try_discovery(actions.destination_named(destination), host)
        if json:
            print_json_list(entries)
        else:
            rows = (
                [e["path"], e["size"], e["time"], "yes" if e["selected"] else "no", e["target"], e["reason"]]
                for e in entries
            )
            print_table(["path", "size", "time", "selected", "target", "reason"], rows, numbers=["size"])
            sizes = [entry["size"] or 0 for entry in entries if entry["selected"]]
            say(f"Would take {counted(len(sizes), 'file')} ({format_size(sum(sizes))}) of {len(entries):,} listed.")
        warn(warnings)
    elif stop:
        actions.stop_discovery(destination, host)
        print_json({"stopped": True}) if json else say(f"Discovery is stopping for {destination}.")
    elif mark_seen:
        count = mark_as_seen(actions.destination_named(destination), host)
        print_json({"marked": count}) if json else say(f"Marked {counted(count, 'file')} as seen.")
    else:
        result = actions.discover(destination, host, take_older=take_older)
        print_json({"requested": True}) if json else say(f"Discovery requested for {destination}.")
        warn(result.warnings)


def wait(destination: Destination, /, *, timeout: str = "60s") -> None:
    """Return when nothing of a Destination is requested, being discovered, retrieved, due or running.

    Parameters
    ----------
    timeout
        Give up after this long, such as 10m. 60s by default.
    """
    with spinner("Waiting") as show:
        warn(waiting.for_destination(destination, parse_period(timeout), show))
