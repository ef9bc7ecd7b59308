"""Importing an OpenECPDS backup."""

from dataclasses import asdict, dataclass
from typing import Any

from deployments.client import credentials
from rules.catalogue.specs import Catalogue
from rules.errors import UnavailableError
from rules.importer import ReportEntry, read_backup, translate
from tasks.operations import actions

GOING_LIVE = (
    "See to each `fix` and `check`: `tradewind export > catalogue.yaml`, edit it, `tradewind apply catalogue.yaml`.",
    "Test each Host with `tradewind probe HOST`, and its paths with `tradewind preview DEST TARGET`"
    " or `tradewind discover DEST --dry-run`.",
    "Let the Destination's queue drain in OpenECPDS, and stop it there: no file or history is imported.",
    "If it acquires, run `tradewind discover DEST --mark-seen` at once, or all that is listed is delivered again.",
    "Start it with `tradewind release DEST`.",
    "Last, turn remote deletion back on where it is wanted.",
)


@dataclass
class Imported:
    """It holds no secret."""

    catalogue: Catalogue  # only what is new
    blocks: list[str]  # the names of the new ones
    report: list[ReportEntry]
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        entries = [asdict(entry) | {"notes": [note._asdict() for note in entry.notes]} for entry in self.report]
        return {
            "destinations": [entry for entry in entries if entry["kind"] == "Destination"],
            "hosts": [entry for entry in entries if entry["kind"] == "Host"],
            "blocks": self.blocks,
            "going_live": list(GOING_LIVE) if self.catalogue.destinations else [],
            "warnings": self.warnings,
        }


def import_backup(content: bytes, *, actor: str, dry_run: bool = False) -> Imported:
    """Add a backup's Destinations, stopped, and change nothing that exists.

    Blocks are saved first and the catalogue all at once, so after any failure a second run finishes the job.
    """
    backup = read_backup(content)
    warnings: list[str] = []

    def saved_block(scheme: str, name: str) -> dict[str, Any] | None:
        try:
            by_type = {} if warnings else credentials.read_blocks([name], timeout=5)[name]
            return next((by_type[kind] for kind in credentials.block_types(scheme) if kind in by_type), None)
        except UnavailableError as error:
            if not dry_run:
                raise UnavailableError(f"nothing is imported, because secrets can't be saved: {error}") from error
            warnings.append(f"blocks may get other names, because those that exist can't be read: {error}")
            return None

    translation = translate(backup, actions.export(), saved_block)
    catalogue = translation.catalogue
    if not dry_run:
        for block in translation.blocks:
            credentials.save_block(credentials.KINDS.get(block.scheme, "login"), block.name, block.fields)
    result = actions.apply(catalogue, dry_run=dry_run, actor=actor, stopped=catalogue.destinations.keys())
    blocks = [block.name for block in translation.blocks]
    return Imported(catalogue, blocks, translation.report, warnings + result.warnings)
