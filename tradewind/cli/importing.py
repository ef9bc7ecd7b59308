"""The command that imports from OpenECPDS."""

from collections import Counter
from pathlib import Path

from rules.catalogue.file import write_catalogue
from rules.errors import InputError
from rules.importer import LARGEST_BACKUP
from rules.units import counted
from tasks.operations.importing import GOING_LIVE, Imported, import_backup
from tradewind.cli.output import Json, print_json, say, spinner, system_user, warn
from tradewind.cli.reading import File, content_of

_HEADING = "# Made by import-ecpds. On its own, `apply` would start these Destinations at once, and saves no block.\n"


def import_ecpds(file: File, /, *, dry_run: bool = False, output: Path | None = None, json: Json = False) -> None:
    """Add the Destinations, Hosts and aliases of an OpenECPDS backup, stopped, and save its secrets in blocks.

    Parameters
    ----------
    file
        The JSON from OpenECPDS's `GET /v1/destination/backup`; `-` reads standard input.
    dry_run
        Show the report, and import nothing.
    output
        Also write what is new to this file, as a catalogue. The file must not exist yet.
    """
    if output and (output.exists() or not output.parent.is_dir()):
        raise InputError(f"{output}: --output takes a new file, in a directory that exists")
    with content_of(file, LARGEST_BACKUP) as content, spinner("Importing"):
        imported = import_backup(content, actor=system_user(), dry_run=dry_run)
    print_json(imported.as_json()) if json else _print_report(imported, dry_run)
    warn(imported.warnings)
    if output:  # after the report, which a second run can't give again
        output.write_text(_HEADING + write_catalogue(imported.catalogue), encoding="utf-8")


def _print_report(imported: Imported, dry_run: bool) -> None:
    for entry in imported.report:
        say(str(entry))
        for note in entry.notes:
            say(f"  {note}")
        say("")
    new = imported.catalogue
    counts = [counted(len(new.destinations), "Destination"), counted(len(new.hosts), "Host")]
    say(
        f"{'Would import' if dry_run else 'Imported'} {', '.join(counts)} and {counted(len(imported.blocks), 'block')}."
    )
    others = Counter((entry.outcome, entry.kind) for entry in imported.report if entry.outcome != "imported")
    if others:
        say("; ".join(f"{counted(count, kind)} {outcome}" for (outcome, kind), count in others.items()) + ".")
    if new.destinations:
        say("Imported Destinations are stopped, and delete nothing at their sources. To go live:")
        for number, step in enumerate(GOING_LIVE, 1):
            say(f"  {number}. {step}")
