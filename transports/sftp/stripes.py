"""Spreading a large upload over several channels of one connection.

A server lets each channel send one window a round trip, and OpenSSH's is fixed at 2 MB. More channels can write
one file only if they all reach the same file, and it takes writes in any order. An object store behind a gateway
may do neither and yet acknowledge everything, so that is tried out first, while falling back costs nothing.
"""

import posixpath
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from rules.errors import HostError
from transports.contract import Upload
from transports.sftp import wire
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.requests import send_open
from transports.sftp.wire import Packet
from transports.sftp.writes import MOST_AHEAD, OpenFile, Writes
from transports.ssh.session import SSH_ERRORS, SshSession

_FAST_ENOUGH = 250e6  # bytes a second; where one channel's window allows this, the CPU is the limit
# In windows. Opening the channels and the trial take seven round trips, and each file then takes two more.
_WORTH_OPENING, _WORTH_SPREADING = 10, 4

# Servers on which a trial broke the connection. Trying again would fail every large file for ever.
_upset: set[str] = set()


class Stripes:
    """The further channels of one connection, opened once enough large files have come to repay it."""

    def __init__(self, session: SshSession, first: Pipeline, most: int) -> None:
        self._session = session
        self._window = max(first.window, 1)
        distant = first.round_trip * _FAST_ENOUGH > self._window
        self._wanted = min(most, MOST_AHEAD // self._window) - 1 if distant else 0
        self._channels: list[Pipeline] = []
        self._large_bytes = 0
        self._tried_in: str | None = None  # another directory may be on another kind of file system

    def spread(self, file: OpenFile, path: str, upload: Upload) -> list[OpenFile]:
        """The open temporary file on each channel that should write it. Raises `RefusedError`, with it closed."""
        remaining = (upload.size or 0) - upload.offset
        if self._wanted < 1 or remaining < _WORTH_SPREADING * self._window or self._session.server in _upset:
            return [file]
        self._large_bytes += remaining
        if self._large_bytes < _WORTH_OPENING * self._window:
            return [file]
        if self._tried_in == (directory := posixpath.dirname(upload.path)):
            return [file, *self._open_on_each(path)]
        try:
            files = self._try(file, path, upload)
        except HostError:
            _upset.add(self._session.server)
            raise
        if len(files) > 1:
            self._tried_in = directory
        return files

    def _try(self, file: OpenFile, path: str, upload: Upload) -> list[OpenFile]:
        """One byte goes beyond the end through another channel, and the first must see the file grow to there."""
        look = file.pipeline.send(Packet.FSTAT, file.handle)
        file.pipeline.flush()
        self._channels = self._channels or self._open_channels()
        seen = file.pipeline.seen(look)
        if not self._channels or seen is None or seen.size is None:
            self._give_up()
            return [file]
        if seen.size + 2 > (upload.size or 0):  # a resumed file, with no room left for a byte that is overwritten
            return [file]
        if others := self._open_on_each(path):
            refused = others[0].pipeline.outcome(others[0].write(seen.size + 1, b"\0"))
            if not refused and file.size() == seen.size + 2:
                return [file, *others]
            Writes(others, 0).close()
        self._give_up()
        if upload.offset or file.size() == 0:
            return [file]
        file.pipeline.ask(Packet.CLOSE, file.handle)  # the byte landed somewhere else
        emptied = _send_open(file.pipeline, path, wire.OPEN_TRUNCATE)
        return [OpenFile(file.pipeline, file.pipeline.handle(emptied))]

    def _open_channels(self) -> list[Pipeline]:
        """As many as the server allows, side by side because paramiko waits at each step."""
        with ThreadPoolExecutor(self._wanted) as threads:
            channels = list(filter(None, threads.map(self._open_channel, range(self._wanted))))
        for channel in channels:
            channel.start()
        return channels

    def _open_channel(self, _: int) -> Pipeline | None:
        with suppress(HostError, *SSH_ERRORS):  # if the connection is lost, the first channel finds that out
            return Pipeline(self._session)
        return None

    def _open_on_each(self, path: str) -> list[OpenFile]:
        self._channels = [channel for channel in self._channels if not channel.closed]  # a server may end idle ones
        files = []
        for channel, request in [(channel, _send_open(channel, path)) for channel in self._channels]:
            with suppress(StatusError):
                files.append(OpenFile(channel, channel.handle(request)))
        return files

    def _give_up(self) -> None:
        for channel in self._channels:
            channel.close()
        self._channels, self._wanted = [], 0


def _send_open(channel: Pipeline, path: str, flags: int = 0) -> int:
    """Never creates the file: if it was deleted, this attempt has been fenced off."""
    request = send_open(channel, path, wire.OPEN_WRITE | flags)
    channel.flush()
    return request
