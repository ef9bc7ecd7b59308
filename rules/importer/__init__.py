"""Translates an OpenECPDS backup into a catalogue, the secrets for its blocks, and a report."""

from rules.importer.backup import LARGEST_BACKUP, read_backup
from rules.importer.report import ReportEntry
from rules.importer.translation import Translation, translate

__all__ = ["LARGEST_BACKUP", "ReportEntry", "Translation", "read_backup", "translate"]
