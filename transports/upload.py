"""Delivering, for every method: directories, compression, throttling, resuming and the MD5 file."""

import hashlib
import io
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from rules.catalogue.hosts import Filter, HostSpec
from rules.errors import FileError, HostError, MissingError
from rules.properties.methods import RenamingOptions
from transports.compression import Read, compressed
from transports.connection import Connection
from transports.contract import Transport, Upload, Verified
from transports.directories import make_directories
from transports.download import WORTH_RESUMING
from transports.meter import Meter


@dataclass
class Outgoing:
    """One attempt at delivering a file."""

    path: str
    temporary: str | None
    size: int | None
    open: Callable[[], Read]  # reads it from the start
    filter: Filter | None = None
    rewinds: bool = True  # False if `open` gives the rest, and not the start again
    # Called just before the recipient can see the file, where no rename is to follow. Raises to stop that.
    before_last_bytes: Callable[[], object] = lambda: None
    # What the sender keeps between its steps.
    announced: Upload | None = None
    sent: int = 0
    md5: "hashlib._Hash | None" = field(default=None, repr=False)


class Sender:
    def __init__(self, connection: Connection, host: HostSpec) -> None:
        self._connection, self._options = connection, host.options.upload
        self._announced_to: Transport | None = None
        self._md5_extension = host.method.md5_extension
        self._makes_directories = isinstance(host.method, RenamingOptions) and host.method.make_directories

    def stage(self, file: Outgoing) -> Verified:
        """Write a file under its temporary name. After a `FileError`, the caller calls `discard`."""
        connection = self._connection
        connection.meter = Meter(self._options, connection.check)
        try:
            if not file.rewinds and self._makes_directories:  # some servers say that it is missing only after the bytes
                self._make_directory(file)
            try:
                return self._stage_resuming(file)
            except MissingError:
                if not self._makes_directories or (file.sent and not file.rewinds):
                    raise
            unmade = self._make_directory(file)
            try:
                return self._stage_resuming(file)
            except MissingError as error:
                raise unmade or error from None
        finally:
            connection.meter = None

    def _make_directory(self, file: Outgoing) -> FileError | None:
        return self._connection.attempt(lambda transport: make_directories(transport, posixpath.dirname(file.path)))

    def _stage_resuming(self, file: Outgoing) -> Verified:
        """The temporary name is this attempt's alone, so what is under it is the start of this very file."""
        offset = 0
        while True:
            try:
                stage = partial(self._stage, file=file, offset=offset)
                return self._connection.attempt(stage, repeatable=lambda: file.rewinds or not file.sent)
            except HostError as error:
                if file.temporary is None or file.filter or file.size is None or file.sent - offset < WORTH_RESUMING:
                    raise
                held = self._connection.reconnect(error).staged_size(file.temporary)
                if not offset < held <= file.size:
                    raise
                offset = held

    def _stage(self, transport: Transport, file: Outgoing, offset: int) -> Verified:
        # One that `publish` announced is taken up, once: that transport may have begun it already.
        announced, file.announced = file.announced if transport is self._announced_to else None, None
        upload = announced or self._prepare(file, offset)
        if file.temporary is None and upload.size == 0:
            file.before_last_bytes()
        return transport.stage(upload)

    def _prepare(self, file: Outgoing, offset: int = 0) -> Upload:
        source = compressed(file.open(), file.filter) if file.filter else file.open()
        size = None if file.filter else file.size
        md5 = file.md5 = hashlib.md5(usedforsecurity=False) if self._md5_extension else None
        file.sent = 0

        def take(wanted: int) -> bytes:
            data = source(wanted)
            file.sent += len(data)
            if md5:
                md5.update(data)
            return data

        def read(wanted: int) -> bytes:
            meter = self._connection.meter
            assert meter  # nothing is read outside `stage` and `publish`
            data = take(meter.block(wanted))
            meter.count(len(data))
            if file.temporary is None and (file.sent == size if data else size is None):
                file.before_last_bytes()
            return data

        while file.sent < offset:  # read all the same, so that the checksums are of the whole
            self._connection.check()
            take(min(offset - file.sent, 1 << 20))
        return Upload(file.path, file.temporary, size, read, offset)

    def publish(self, file: Outgoing, upcoming: Outgoing | None) -> None:
        """Give a staged file its final name. `upcoming` is what the caller stages next."""
        transport = self._connection.transport()
        staged = Upload(file.path, file.temporary, file.sent, io.BytesIO().read)
        if upcoming and not file.md5 and not self._options.throttle:  # a throttle's wait would hold up the rename
            upcoming.announced, self._announced_to = self._prepare(upcoming), transport
        self._connection.meter = Meter(self._options, self._connection.check)
        try:
            transport.publish(staged, upcoming.announced if upcoming else None)
        finally:
            self._connection.meter = None
        if file.md5:
            self._send_md5(file, f"{file.md5.hexdigest()}  {posixpath.basename(file.path)}\n")

    def _send_md5(self, file: Outgoing, line: str) -> None:
        """As `md5sum -c` reads it. It takes the temporary name that the file has just left."""
        content = line.encode(errors="surrogateescape")

        def send(transport: Transport) -> None:
            upload = Upload(f"{file.path}{self._md5_extension}", file.temporary, len(content), io.BytesIO(content).read)
            transport.stage(upload)
            transport.publish(upload)

        self._connection.attempt(send)

    def discard(self, file: Outgoing) -> None:
        if temporary := file.temporary:
            with suppress(FileError):
                self._connection.attempt(lambda transport: transport.remove(temporary))
