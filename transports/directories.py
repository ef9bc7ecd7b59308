"""Making the directories that a delivery needs, for every method."""

import posixpath

from rules.errors import FileError, MissingError
from transports.contract import Transport


def make_directories(transport: Transport, directory: str) -> FileError | None:
    """Make a directory and its parents, and return the refusal if there was one.

    A refusal may only mean that another lane was first, so the upload that follows decides.
    """
    parent = posixpath.dirname(directory)
    if directory == parent:
        return None
    refusal = _try(transport, directory)
    if isinstance(refusal, MissingError):
        above = make_directories(transport, parent)
        refusal = _try(transport, directory)
        if isinstance(refusal, MissingError):
            return above or refusal
    return refusal


def _try(transport: Transport, directory: str) -> FileError | None:
    try:
        transport.make_directory(directory)
    except FileError as refusal:
        return refusal
    return None
