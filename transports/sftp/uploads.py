"""A connection's uploads: opening each file, and sending a small one ahead of its turn."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rules.errors import FileError, TradewindError
from transports.contract import Upload
from transports.failures import check_resumable
from transports.sftp import wire
from transports.sftp.handles import Handles
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.requests import may_be_missing, refused, send_open, write_error
from transports.sftp.stripes import Stripes
from transports.sftp.wire import Packet
from transports.sftp.writes import OpenFile, Writes

_CREATE = wire.OPEN_WRITE | wire.OPEN_CREATE | wire.OPEN_TRUNCATE

_SENT_EARLY = 256 << 10  # bytes, at most: they hold up the rename's reply, and are kept until they are acknowledged


@dataclass
class Early:
    """An upload that was begun along with the last one's rename."""

    upload: Upload
    opening: int  # the request
    writes: "Writes | None" = None  # of the whole file, if it is small and its handle could be foreseen


class ReadAhead:
    """A small upload's bytes, or what went wrong in reading them. They outlive a lost connection."""

    def __init__(self, upload: Upload) -> None:
        self.upload, self._content = upload, b""
        self.failure: TradewindError | None = None
        try:
            self._content = b"".join(iter(lambda: upload.read(_SENT_EARLY), b""))
        except TradewindError as error:
            self.failure = error

    def reader(self) -> Callable[[int], bytes]:
        if self.failure:
            raise self.failure
        return io.BytesIO(self._content).read


class Uploads:
    """Opens and writes one file after another, each begun with the last one's rename where that is safe."""

    def __init__(self, mode: int | None, *, looks: bool) -> None:
        self._mode, self._looks = mode, looks
        self._read_ahead: ReadAhead | None = None

    def connect(self, pipeline: Pipeline, handles: Handles, stripes: Stripes) -> None:
        self._pipeline, self._handles, self._stripes = pipeline, handles, stripes
        self._early: Early | None = None

    def begin_early(self, upload: Upload | None) -> None:
        # Never in place: that would empty the recipient's file before its turn.
        if not (upload and upload.temporary) or upload.offset or self._early:
            return
        foreseen = self._handles.next()
        try:
            early = self._early = Early(upload, send_open(self._pipeline, upload.temporary, _CREATE))
        except FileError:  # `stage` meets the bad name again
            return
        if foreseen and upload.size is not None and upload.size <= _SENT_EARLY:
            ahead = self._read_ahead = ReadAhead(upload)
            if not ahead.failure:
                early.writes = self._send([OpenFile(self._pipeline, foreseen)], upload, ahead.reader())

    def abandon(self, temporary: str) -> None:
        """That file is about to be removed."""
        if self._early and self._early.upload.temporary == temporary:
            self._drop_early()

    def _drop_early(self) -> None:
        early, self._early = self._early, None
        if early:
            if early.writes:
                early.writes.forget()
            with suppress(StatusError):
                self._pipeline.ask(Packet.CLOSE, self._pipeline.handle(early.opening))

    def write(self, upload: Upload) -> Writes:
        """Send every request of an upload. The file is created only once: deleting it fences this attempt off."""
        ahead, self._read_ahead = self._read_ahead, None
        read = ahead.reader() if ahead and ahead.upload is upload else upload.read
        if not (self._early and self._early.upload is upload):
            self._drop_early()
            self._handles.next()
            opening = send_open(
                self._pipeline, upload.temporary or upload.path, wire.OPEN_WRITE if upload.offset else _CREATE
            )
            self._early = Early(upload, opening)
        early, self._early = self._early, None
        if early.writes is None:
            return self._send(self._spread(self._opened(upload, early.opening), upload), upload, read)
        try:
            file = self._opened(upload, early.opening)
        except FileError:
            early.writes.forget()
            raise
        if file == early.writes.files[0]:
            return early.writes
        early.writes.forget()
        self._handles.mistaken()
        return self._send([file], upload, read)

    def _send(self, files: Sequence[OpenFile], upload: Upload, read: Callable[[int], bytes]) -> Writes:
        writes = Writes(files, upload.offset)
        try:
            writes.send_all(read)
        except StatusError as refusal:
            writes.close()
            raise write_error(upload, refusal) from None
        writes.finish(self._mode, look=self._looks)
        return writes

    def _opened(self, upload: Upload, opening: int) -> OpenFile:
        try:
            file = OpenFile(self._pipeline, self._pipeline.handle(opening))
        except StatusError as refusal:
            raise refused(
                "write", upload.path, refusal, missing=not upload.offset and may_be_missing(refusal)
            ) from None
        if upload.offset:
            try:
                check_resumable(upload, file.size() or 0)  # some servers empty a file whenever it is opened
            except FileError:
                self._pipeline.ask(Packet.CLOSE, file.handle)
                raise
        return file

    def _spread(self, file: OpenFile, upload: Upload) -> Sequence[OpenFile]:
        if upload.temporary is None:  # the recipient would see the holes
            return [file]
        try:
            return self._stripes.spread(file, upload.temporary, upload)
        except StatusError as refusal:
            raise refused("write", upload.path, refusal) from None
