"""Printing. File names and servers' words are shown as text, never as markup or terminal codes."""

import getpass
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from rules.names import printable

if TYPE_CHECKING:
    from tasks.operations.actions import Result

Json = Annotated[bool, Parameter(name="--json", help="Print JSON, for programs.")]
Destination = Annotated[str, Parameter(help="The Destination's name.")]


def say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def report(result: "Result", done: str) -> None:
    say(done)
    warn(result.warnings)


def system_user() -> str:
    """The actor of whatever a command changes."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_list(records: Iterable[object]) -> None:
    """A record a line, streamed."""
    opening = "["
    for record in records:
        sys.stdout.write(f"{opening}\n  {json.dumps(record)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    """Plain columns, a row a line whatever the terminal's width, so that `grep` works. `numbers` align right."""
    cells = [[heading.upper() for heading in headings]]
    cells += [["-" if value is None else printable(str(value)) for value in row] for row in rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(headings))]
    aligners = [str.rjust if heading in numbers else str.ljust for heading in headings]
    for row in cells:
        print("  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)).rstrip())


@contextmanager
def bytes_progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn(binary_units=True))
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=total)
        yield lambda size: progress.advance(task, size)


@contextmanager
def spinner(title: str) -> Iterator[Callable[[str], object]]:
    """Yields a function that changes the text."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(title)) as status:
        yield lambda text: status.update(Text(printable(text)))
