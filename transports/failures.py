"""How every method words what befell one file."""

from rules.errors import ChangedError, FileError, MissingError
from rules.names import printable
from transports.contract import Upload

TEMPORARY_GONE = "the temporary file is gone"


def cant(action: str, path: str, cause: object, *, missing: bool = False) -> FileError:
    return (MissingError if missing else FileError)(f"can't {action} {printable(path)}: {cause}")


def impossible(path: str) -> FileError:
    return FileError(f"{printable(path)} is not a possible file name")


def changed(path: str) -> ChangedError:
    return ChangedError(f"{printable(path)} changed while it was being read")


def check_source(upload: Upload, ended_at: int) -> None:
    if upload.size not in (None, ended_at):
        raise cant("write", upload.path, f"it should have {upload.size} bytes, but has {ended_at}")


def check_resumable(upload: Upload, held: int) -> None:
    """Writing beyond the end would leave a hole that no size check sees."""
    if held < upload.offset:
        raise cant("resume", upload.path, f"only {held} of its first {upload.offset} bytes are there")
