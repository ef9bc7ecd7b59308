"""What commands take from a file or from standard input."""

import getpass
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rules.errors import InputError

File = Annotated[Path, Parameter(allow_leading_hyphen=True)]  # `-` is standard input

_LONGEST_SECRET = 1 << 16


@contextmanager
def content_of(file: Path, largest: int) -> Iterator[bytes]:
    """At most one byte more than `largest`, to show that it is too large. An `InputError` gets the file's name."""
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as source:
        content = source.read(largest + 1)
    try:
        yield content
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def secret_from_stdin(what: str) -> str:
    """Unseen, if it is typed."""
    try:
        text = getpass.getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.read(_LONGEST_SECRET + 1)
        text.encode()
    except UnicodeError:
        raise InputError(f"the {what} is not UTF-8 text") from None
    if len(text) > _LONGEST_SECRET:
        raise InputError(f"standard input is too long to be a {what}")
    if not (secret := text.removeprefix("\ufeff").rstrip("\r\n")):
        raise InputError(f"standard input held no {what}")
    return secret
