"""What the `file`, `sftp` and `ssh` methods have in common: names as bytes, modes, and how they word a refusal."""

import logging
import stat
from contextlib import suppress

from rules.entries import Kind
from rules.errors import ChangedError, FileError
from rules.names import printable
from transports.contract import Upload

TEMPORARY_GONE = "the temporary file is gone"

_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY}
_log = logging.getLogger(__name__)


class Chmod:
    """The mode that delivered files should have, if any."""

    def __init__(self, mode: int | None) -> None:
        self.mode = mode
        self._warned = False

    def refused(self, upload: Upload, cause: object) -> None:
        """Warn once a connection: a server that refuses one file refuses them all."""
        if not self._warned:
            self._warned = True
            _log.warning("Can't set the mode of %s to %03o: %s", printable(upload.path), self.mode, cause)


def kind_of(mode: int) -> Kind:
    return _KINDS.get(stat.S_IFMT(mode), Kind.OTHER)


def raw_path(path: str) -> bytes:
    # OpenSSH ends the session at a NUL, and other servers and shells cut the name there.
    if "\0" not in path:
        with suppress(UnicodeError):
            return path.encode(errors="surrogateescape")
    raise impossible(path)


def cant(action: str, path: str, cause: object, kind: type[FileError] = FileError) -> FileError:
    return kind(f"can't {action} {printable(path)}: {cause}")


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
