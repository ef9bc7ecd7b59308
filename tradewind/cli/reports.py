"""Commands that show Destinations and their queues."""

from models.catalogue.destinations import find_destination, find_host, load_destinations
from models.db.ledger import reading
from models.reports import summaries
from models.reports.summaries import Record
from rules.errors import HostError
from rules.statuses import UNDELIVERED
from rules.units import format_size
from tradewind.cli.output import Json, print_json, print_json_list, print_table, say


def status(destination: str | None = None, /, *, monitored: bool = False, json: Json = False) -> None:
    """Show all Destinations, or one with its Hosts, limits and activity.

    Parameters
    ----------
    destination
        The Destination's name.
    monitored
        Leave out Destinations that have `show_in_monitor: false`.
    """
    with reading() as db:
        if destination:
            detail = summaries.detail(db, find_destination(db, destination))
            print_json(detail) if json else _print_detail(detail)
            return
        dests = [dest for dest in load_destinations(db) if dest.spec.show_in_monitor or not monitored]
        records = summaries.summaries(db, dests) if json else summaries.summaries(db, dests, UNDELIVERED)
    if json:
        print_json_list(records)
    elif not records:
        say("There are no Destinations. `tradewind apply FILE` adds them.")
    else:
        print_table(summaries.SUMMARY_HEADINGS, map(summaries.summary_row, records), ["Queued"])


def _print_detail(detail: Record) -> None:
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(detail["transfers"].items())) or "none"
    most = detail["max_connections"]
    say(f"{detail['name']} ({detail['type']}) is {detail['status']}")
    say(f"  Transfers:     {counts}")
    say(f"  Last transfer: {detail['last_transfer'] or 'never'}")
    say(f"  Stored:        {format_size(detail['stored'])}")
    say(f"  At once:       {'no limit' if most < 0 else f'{most} retrieving and {most} delivering'}")
    if detail["paused_until"]:
        say(f"  Next try:      {detail['paused_until']}")
    for problem in detail["problems"]:
        say(f"  Problem:       {problem}")
    if detail["hosts"]:
        print()
        print_table(summaries.HOST_HEADINGS, map(summaries.host_row, detail["hosts"]), ["Priority"])


def probe(host: str, /, *, write: bool = False, json: Json = False) -> None:
    """Log in to a Host and time it, outside all connection limits.

    Parameters
    ----------
    host
        The Host's name.
    write
        Also find out whether the server can rename, overwrite and confirm a file, and suggest settings.
    """
    from tasks.hosts import probing

    with reading() as db:
        probed = find_host(db, host)
    found = probing.probe(probed, write=write)
    if json:
        print_json(found.record())
    if found.error:
        raise HostError(str(found))
    for line in [] if json else [str(found), *(f"Suggestion: {text}" for text in found.suggestions)]:
        say(line)


def movers(*, retire: str | None = None, json: Json = False) -> None:
    """Show the Movers, and the copies that are still to be sent to each.

    Parameters
    ----------
    retire
        Forget a Mover that is gone for good. Files that only it held are then fetched from their origin, or fail.
    """
    from tasks.operations import movers as fleet

    if retire:
        fleet.retire(retire)
    records = fleet.records()
    if json:
        print_json_list(records)
    else:
        columns = ["name", "group", "status", "store", "awaited", "error"]
        print_table(columns, ([record[name] for name in columns] for record in records), ["awaited"])
