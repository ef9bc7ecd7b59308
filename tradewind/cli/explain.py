"""Commands that explain: why something is waiting, and who changed what."""

import json as jsonlib
from typing import Any

from models.catalogue import change_log
from models.db.ledger import reading
from tasks.operations import why as reasons
from tasks.operations.actions import destination_named
from tradewind.cli.output import Destination, Json, print_json_list, print_table, say, spinner


def why(destination: Destination, name: str | None = None, /, *, json: Json = False) -> None:
    """Say what a queue or a file is waiting for, and what to do about it.

    Parameters
    ----------
    name
        A target, or a file's name or path on an Acquisition Host, even if it was never queued.
    """
    dest = destination_named(destination)
    with spinner("Looking"):
        findings = reasons.about_file(dest, name) if name else reasons.about_queue(dest)
    if json:
        print_json_list(finding._asdict() for finding in findings)
    for finding in [] if json else findings:
        say(str(finding))


def changes(destination: Destination, /, *, vs_current: bool = False, limit: int = 100, json: Json = False) -> None:
    """Show a Destination's change log, newest first.

    Parameters
    ----------
    vs_current
        Compare each change of settings with today's settings, instead of with those before it.
    limit
        Show only the latest so many; 0 shows all. 100 by default.
    """
    dest = destination_named(destination)
    with reading() as db:
        entries = change_log.read(db, dest, max(limit, 0))
    if json:
        print_json_list(entries)
        return
    comparison = "vs_current" if vs_current else "vs_previous"
    rows = ([e["at"], e["actor"], e["kind"], _host(e["host"]), _differences(e[comparison])] for e in entries)
    print_table(["at", "actor", "change", "host", comparison.replace("_", " ")], rows)


def _host(host: dict[str, Any] | None) -> str | None:
    return (host and f"{host['name']} (#{host['id']}, {host['address']}, priority {host['priority']})") or None


def _differences(differences: list[dict[str, Any]] | None) -> str | None:
    if differences is None:
        return None
    return "; ".join(
        f"{each['field']}: {jsonlib.dumps(each['from'])} -> {jsonlib.dumps(each['to'])}" for each in differences
    )
