"""Commands that list and search transfers."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

from cyclopts import Parameter

from models.catalogue.destinations import find_destination
from models.db.ledger import reading
from models.reports import listing
from models.reports.listing import NEWEST_FIRST, TransferList
from models.reports.summaries import Record
from rules.columns import COLUMNS, MODES, TIMELINE, Order, cell, choose_columns, csv_lines, parse_sort
from rules.errors import InputError
from rules.search import parse_query
from tradewind.cli.output import Destination, Json, print_json, print_json_list, print_table, warn

PAGE = 100

Csv = Annotated[bool, Parameter(name="--csv", help="Print CSV, for a spreadsheet.")]
Signed = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def transfers(
    destination: Destination,
    /,
    *query: str,
    columns: str | None = None,
    sort: Signed = None,
    limit: int | None = None,
    count: bool = False,
    csv: Csv = False,
    json: Json = False,
) -> None:
    """Show a Destination's transfers, in order of arrival.

    Parameters
    ----------
    query
        Conditions that must all hold, such as `'*.grib' status=FAIL,STOP 'size>1MB' 'finished>-24h' case=i`.
    columns
        Names, and the modes auto, all, compact and small, as in `compact,tries,delivered`.
    sort
        Columns to sort by, as in `status,-size`; a minus puts the largest first.
    limit
        Show only the latest so many, or the first with `--sort`; 0 shows all. By default 100, or all as JSON or CSV.
    count
        Print only how many match.
    """
    _one_format(csv, json)
    if count and (csv or (columns, sort, limit) != (None, None, None)):
        raise InputError("--count prints one number, so it takes no --columns, --sort, --limit or --csv")
    if limit is not None and limit < 0:
        raise InputError("--limit can't be negative")
    search = parse_query(" ".join(query))
    usual = list(COLUMNS) if json else MODES["all" if csv else "auto"]
    names = usual if columns is None else choose_columns(columns)
    orders = NEWEST_FIRST if sort is None else parse_sort(sort)
    paged = limit is None and not (csv or json)
    with reading() as db:
        dest = find_destination(db, destination)
        found = TransferList.matching(db, dest, search)
        if count:
            print_json({"count": found.count()}) if json else print(found.count())
            return
        ids = found.ids(orders, PAGE + 1 if paged else limit)
    shown = ids[:PAGE] if paged else ids
    _print(listing.stream(dest, shown if sort else shown[::-1]), names, csv, json)
    if len(shown) < len(ids):
        warn([f"these are the {'first' if sort else 'latest'} {PAGE}; --limit 0 shows all"])


def timeline(
    destination: Destination,
    /,
    *text: str,
    since: Annotated[str, Parameter(allow_leading_hyphen=True)] = "24h",
    until: Signed = None,
    csv: Csv = False,
    json: Json = False,
) -> None:
    """Show when a Destination's transfers were scheduled, started and finished.

    Parameters
    ----------
    text
        A word or phrase to find in the target, label, status or Host. It is literal, in any letter case.
    since
        Leave out what finished before this: a time, or how long ago. 24h by default.
    until
        Leave out what starts after this.
    """
    _one_format(csv, json)
    start, end = listing.window(since, until)
    with reading() as db:
        dest = find_destination(db, destination)
        ids = TransferList.timeline(db, dest, " ".join(text), start, end).ids([Order("scheduled")])
    _print(listing.stream(dest, ids), TIMELINE, csv, json)
    if not (csv or json):
        print(f"{len(ids):,} matching")


def history(transfer: int, /, *, attempts: bool = False, json: Json = False) -> None:
    """Show everything that has happened to one transfer.

    Parameters
    ----------
    transfer
        Its id, as `transfers` shows it.
    attempts
        Show each try at retrieving or delivering it instead: its Host, path, bytes, outcome and what was verified.
    """
    with reading() as db:
        records = listing.transfer(db, transfer)["attempts" if attempts else "history"]
    if json:
        print_json_list(records)
    elif records:
        print_table(list(records[0]), (list(record.values()) for record in records), ["bytes"])
    else:
        print("There has been no attempt.")


def _one_format(csv: bool, json: bool) -> None:
    if csv and json:
        raise InputError("choose --csv or --json, not both")


def _print(records: Iterable[Record], names: Sequence[str], csv: bool, json: bool) -> None:
    if csv:
        sys.stdout.writelines(csv_lines(names, records))
    elif json:
        print_json_list({name: record[name] for name in names} for record in records)
    else:
        rows = ([r[n] or "" if n in ("error", "delivered") else cell(r[n]) for n in names] for r in records)
        print_table(names, rows, [name for name in names if COLUMNS[name].numeric])
