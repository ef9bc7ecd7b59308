"""Markdown for artifacts. Whatever came from a server or a user is shown as code, which nothing reinterprets."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from rules.names import printable

MOST_ROWS = 200

_HARMLESS = re.compile(r"(?!.*www\.)[A-Za-z0-9][A-Za-z0-9 ,.:;()'%+=-]*", re.IGNORECASE)


def text(value: object) -> str:
    plain = printable("" if value is None else f"{value:,}" if type(value) is int else str(value))
    if not plain or _HARMLESS.fullmatch(plain):
        return plain
    fence = "`" * (max(map(len, re.findall("`+", plain)), default=0) + 1)
    return f"{fence} {plain} {fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], total: int | None = None) -> str:
    """At most `MOST_ROWS` of them, with a line that says so when `total` is more."""
    # A backslash before a bar would cancel the bar's own, so it gives way to a look-alike.
    shown = [
        [text(value).replace("\\|", "\N{REVERSE SOLIDUS OPERATOR}|").replace("|", "\\|") for value in row]
        for row in islice(rows, MOST_ROWS)
    ]
    if not shown:
        return "None."
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *shown)]
    more = f"\n\nThe first {len(shown):,} of {total:,}." if total and total > len(shown) else ""
    return "\n".join(lines) + more


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def page(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part) + "\n"
