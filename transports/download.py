"""Downloading, for every method: throttled, and resumed when it is provably the same file."""

import time
from collections.abc import Callable

from rules import versions
from rules.entries import Entry
from rules.errors import ChangedError, FileError, HostError, MissingError
from rules.properties.methods import RateOptions
from transports.connection import Connection
from transports.contract import Transport
from transports.meter import Meter

WORTH_RESUMING = 4 << 20  # bytes of progress since the last cut


def download(
    connection: Connection, path: str, write: Callable[[bytes], object], size: int | None, options: RateOptions
) -> Entry:
    """Pass a whole file to `write`, each byte once, and describe the version that was read."""
    meter = connection.meter = Meter(options, connection.check)
    progress = _Progress(path, write, meter)

    def fetch(transport: Transport) -> Entry:
        return transport.fetch(path, progress.write, size, offset=progress.received, begin=progress.begin)

    try:
        while True:
            before = progress.received
            try:
                return connection.attempt(fetch, repeatable=lambda: not progress.received or progress.provable)
            except HostError as error:
                if not progress.provable or progress.received - before < WORTH_RESUMING:
                    raise
                connection.reconnect(error)
    except _AnotherVersionError:
        connection.close()
        raise ChangedError(f"{path} changed while it was being read") from None
    finally:
        connection.meter = None


class _AnotherVersionError(Exception):
    """Not a `FileError`, which would say that the connection is still good."""


class _Progress:
    def __init__(self, path: str, write: Callable[[bytes], object], meter: Meter) -> None:
        self._path, self._write, self._meter = path, write, meter
        self._version: Entry | None = None
        self._to_skip = 0
        self.received = 0
        self.provable = False  # whether another version would surely look different

    def begin(self, version: Entry, offset: int) -> None:
        now = time.time() if version.time is None or version.age is None else version.time + version.age
        distinctive = versions.is_distinctive(version, now)
        if not self.received:
            self._version, self.provable = version, distinctive
        elif not (self._version and distinctive and versions.same_version(self._version, version)):
            raise _AnotherVersionError
        self._to_skip = self.received - offset  # a server that can't seek starts again

    def write(self, data: bytes) -> None:
        self._meter.count(len(data))
        if self._to_skip:
            skipped = min(self._to_skip, len(data))
            data, self._to_skip = data[skipped:], self._to_skip - skipped
        self._write(data)
        self.received += len(data)


def remove_unchanged(connection: Connection, path: str, version: Entry, *, blind: bool = False) -> bool:
    """Delete a remote file, unless a last look finds that it is no longer that version.

    `blind` deletes one that we may not read.
    """
    last_byte = max((version.size or 0) - 1, 0) if version.exact_size else 0
    try:
        now = connection.attempt(lambda transport: transport.fetch(path, len, version.size, offset=last_byte))
    except (MissingError, ChangedError):
        return False
    except FileError:
        if not blind:
            raise
        now = version
    if unchanged := _is_still(version, now):
        connection.attempt(lambda transport: transport.remove(path))
    return unchanged


def _is_still(version: Entry, now: Entry) -> bool:
    """A deletion can't be undone, so a zone's offset is allowed for only where it can't hide a rewrite.

    Two times from one server's listings share their zone; and a file just written may be an hour's successor.
    """
    if not (version.zoned or now.zoned) or (now.age is not None and 0 <= now.age < versions.SURELY_FINISHED):
        version, now = version._replace(zoned=True), now._replace(zoned=True)
    return versions.agrees(version, now)
