"""Cutting an upload into parts, each of which is whole and has its checksum before it is sent."""

import hashlib
import io
import tempfile
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from rules.errors import FileError, StoreFullError
from rules.names import printable
from transports.contract import Upload

_BLOCK = 256 << 10
_MEMORY = 12 << 20  # of unsent bytes, for each upload; the rest wait in temporary files


class PartBody:
    """Bytes to send once. Each piece is let go as soon as it has been read."""

    def __init__(self, content: bytes = b"") -> None:
        self.size = 0
        self.unsent = 0
        self.in_memory = 0
        self._pieces: deque[IO[bytes]] = deque()
        self._file: IO[bytes] | None = None
        self.append(content)

    def append(self, block: bytes) -> None:
        self._pieces.append(io.BytesIO(block))
        self.size += len(block)
        self.unsent += len(block)
        self.in_memory += len(block)

    def prepend(self, block: bytes) -> None:
        self.append(block)
        self._pieces.rotate()

    def spill(self, block: bytes) -> None:
        """Append on disk. Once begun, this takes all of the file's bytes that follow."""
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._pieces.append(self._file)
            self._file.seek(0, io.SEEK_END)
            self._file.write(block)
            self._file.seek(0)
        except OSError as error:
            raise StoreFullError(f"a part can't wait in {tempfile.gettempdir()}: {error.strerror}") from error
        self.size += len(block)
        self.unsent += len(block)

    @property
    def spilled(self) -> bool:
        return self._file is not None

    def read(self, limit: int) -> bytes:
        while self._pieces:
            if block := self._pieces[0].read(limit):
                self.in_memory -= 0 if self._pieces[0] is self._file else len(block)
                self.unsent -= len(block)
                if not self.unsent:
                    self.close()  # libcurl never reads on to the end
                return block
            self._pieces.popleft()
        return b""

    def close(self) -> None:
        self._pieces.clear()
        self.in_memory = 0
        if self._file:
            with suppress(OSError):  # it may still hold what a full disk refused
                self._file.close()


class Part(NamedTuple):
    number: int  # from 1
    offset: int
    size: int
    last: bool
    body: PartBody
    md5: bytes | None

    @property
    def content_md5(self) -> str | None:
        return b64encode(self.md5).decode() if self.md5 else None


class Limits(NamedTuple):
    """What a store takes."""

    parts: int
    part_size: int

    def size_of_part(self, number: int, wanted: int, total: int | None) -> int:
        """Parts grow if the file needs it. With no known total, they double twenty times over the parts allowed."""
        needed = wanted << (number - 1) * 20 // self.parts if total is None else -(-total // self.parts)
        return min(max(wanted, needed), self.part_size)


class Cutter:
    """The parts of one upload. The last is given only once the source has ended, at the promised size."""

    def __init__(self, upload: Upload, wanted: int, limits: Limits, *, checked: bool) -> None:
        self._upload, self._wanted, self._limits, self._checked = upload, wanted, limits, checked
        self._bodies: list[PartBody] = []
        self._taken = 0

    def parts(self, meanwhile: Callable[[], None], *, running_md5: bool) -> Iterator[Part]:
        """`meanwhile` keeps earlier parts moving. A running MD5 is of the whole file up to the part's end."""
        limits, total = self._limits, self._upload.size
        md5 = hashlib.md5(usedforsecurity=False)
        offset, ahead = 0, self._read()
        for number in range(1, limits.parts + 1):
            if (total or 0) > limits.parts * limits.part_size:
                break
            size, body = limits.size_of_part(number, self._wanted, total), PartBody()
            self._bodies = [*(earlier for earlier in self._bodies if earlier.unsent), body]
            while ahead and body.size < size:
                block, ahead = ahead[: size - body.size], ahead[size - body.size :]
                if body.spilled or sum(held.in_memory for held in self._bodies) >= _MEMORY:
                    body.spill(block)
                else:
                    body.append(block)
                if self._checked:
                    md5.update(block)
                meanwhile()
                ahead = ahead or self._read()
            part = Part(number, offset, body.size, not ahead, body, md5.digest() if self._checked else None)
            yield part
            if part.last:
                return
            offset += part.size
            if not running_md5:
                md5 = hashlib.md5(usedforsecurity=False)
        raise self._error("it is larger than the store's largest object")

    def close(self) -> None:
        for body in self._bodies:
            body.close()

    def _read(self) -> bytes:
        block = self._upload.read(_BLOCK)
        self._taken += len(block)
        promised = self._upload.size
        if promised is not None and (self._taken > promised or (not block and self._taken < promised)):
            raise self._error(f"it should have {promised} bytes, but has {'more' if block else self._taken}")
        return block

    def _error(self, cause: str) -> FileError:
        return FileError(f"can't write {printable(self._upload.path)}: {cause}")
