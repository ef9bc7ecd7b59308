"""What the `file`, `sftp` and `ssh` methods have in common: names as bytes, and modes."""

import logging
import stat
from contextlib import suppress

from rules.entries import Kind
from rules.names import printable
from transports.contract import Upload
from transports.failures import impossible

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
