"""The columns of a list of transfers: choosing them, sorting by them, and writing them as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from rules.errors import InputError
from rules.language.source import suggestion
from rules.names import printable


class Column(NamedTuple):
    name: str  # in a record, `--columns` and `--sort`
    heading: str
    numeric: bool = False
    custom: bool = False  # in no mode: shown only when named


COLUMNS = {
    column.name: column
    for column in [
        Column("id", "ID", numeric=True),
        Column("target", "Target"),
        Column("delivered", "Delivered", custom=True),
        Column("status", "Status"),
        Column("host", "Host"),
        Column("size", "Size", numeric=True),
        Column("priority", "Priority", numeric=True),
        Column("tries", "Tries", numeric=True, custom=True),
        Column("label", "Label"),
        Column("queued", "Queued"),
        Column("scheduled", "Scheduled"),
        Column("started", "Started"),
        Column("finished", "Finished"),
        Column("next_try", "Next try"),
        Column("expires", "Expires"),
        Column("source", "Source"),
        Column("checksum", "Checksum"),
        Column("metadata", "Metadata"),
        Column("error", "Error"),
    ]
}
MODES = {
    "auto": ("id", "target", "status", "host", "size", "priority", "scheduled", "error"),
    "all": tuple(name for name, column in COLUMNS.items() if not column.custom),
    "compact": ("id", "target", "status", "host", "size"),
    "small": ("target", "status"),
}
TIMELINE = ("id", "target", "label", "status", "host", "tries", "scheduled", "started", "finished", "size")

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their full-width forms


class Order(NamedTuple):
    column: str
    descending: bool = False


def choose_columns(text: str) -> list[str]:
    """Read names and modes, as in `compact,tries`. They keep their order, but Delivered follows Target."""
    chosen = (MODES.get(word) or [_known(word, [*COLUMNS, *MODES])] for word in _words(text))
    names = list(dict.fromkeys(chain.from_iterable(chosen)))
    if "delivered" in names and "target" in names:
        names.remove("delivered")
        names.insert(names.index("target") + 1, "delivered")
    return names


def parse_sort(text: str) -> list[Order]:
    """Read columns, as in `status,-size`. `-size` and `size:desc` both put the largest first."""
    orders: dict[str, Order] = {}
    for word in _words(text):
        name = _known(word.removeprefix("-").removesuffix(":desc").removesuffix(":asc"), list(COLUMNS))
        orders.setdefault(name, Order(name, word.startswith("-") or word.endswith(":desc")))
    return list(orders.values())


def _words(text: str) -> list[str]:
    if not (words := text.lower().replace(",", " ").split()):
        raise InputError("name at least one column")
    return words


def _known(name: str, known: list[str]) -> str:
    if name not in known:
        raise InputError(f"there is no column {name}{suggestion(name, known) or '; choose from ' + ', '.join(known)}")
    return name


def cell(value: object) -> object:
    """A record's value as one cell: metadata is written as it is submitted."""
    return ",".join(f"{key}={text}" for key, text in value.items()) if isinstance(value, dict) else value


def csv_lines(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """The names, then a line for each record. Text is printable, and never a formula to a spreadsheet."""
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="\n")
    for row in chain([columns], ([_inert(cell(record[name])) for name in columns] for record in records)):
        writer.writerow(row)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
