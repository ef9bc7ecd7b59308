"""Values as OpenECPDS read them, written so that they mean the same here."""

import re

from rules.catalogue.fields import LARGEST_NUMBER
from rules.importer.report import Notes
from rules.units import LONGEST_DURATION, format_duration

_BARE_HOURS = re.compile(r"\b(datedelta|lifetime|fileage)([=<>!]+[+-]?0*[1-9][0-9]*)(?=[;,\]]|$)", re.MULTILINE)


def is_yes(value: str) -> bool:
    return value.strip().lower() in ("yes", "true")


def flag(setting: str, value: str, notes: Notes) -> str:
    if value.strip().lower() not in ("yes", "true", "no", "false"):
        notes.add("changed", setting, "written as no, which is how OpenECPDS read anything but yes or true")
    return "yes" if is_yes(value) else "no"


def with_unit(setting: str, value: str, unit: str, notes: Notes) -> str:
    """A duration, or a test of one, with the unit that OpenECPDS assumed for a bare number."""
    if not re.fullmatch(r"[=<>!]*\s*[+-]?0*[1-9][0-9]*", value.strip()):
        return value
    notes.add("changed", setting, f"the unit {unit} is added, as OpenECPDS assumed it")
    return value.strip() + unit


def with_hours(setting: str, text: str, notes: Notes) -> str:
    """Text that has options within it, such as `$date[datedelta=-1]`."""
    text, count = _BARE_HOURS.subn(r"\1\2h", text)
    if count:
        notes.add("changed", setting, "the unit h is added, as OpenECPDS assumed it")
    return text


def duration(milliseconds: int) -> str:
    return format_duration(min(max(milliseconds, 0), int(LONGEST_DURATION) * 1000) / 1000)


def number(value: int) -> int:
    """Within what a catalogue takes, which no real limit or count exceeds."""
    return min(max(value, -LARGEST_NUMBER), LARGEST_NUMBER)


def quoted(value: str) -> str:
    """An option's value, in quotes if our parser would otherwise split it."""
    if re.fullmatch(r"[\w.*/$+:-]*", value):
        return value
    return f"'{value}'" if '"' in value else f'"{value}"'
