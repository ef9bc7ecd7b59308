"""Compressing a file on its way out."""

import bz2
import zlib
from collections.abc import Callable
from typing import Protocol

from rules.catalogue.hosts import Filter

BLOCK = 1 << 20

Read = Callable[[int], bytes]


class _Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...
    def flush(self) -> bytes: ...


def _start(method: Filter) -> tuple[_Compressor, bytes]:
    """A compressor, and the header that it leaves to us."""
    match method:
        case Filter.GZIP:
            return zlib.compressobj(wbits=31), b""
        case Filter.BZIP2:
            return bz2.BZ2Compressor(), b""
        case Filter.ZSTD:
            import zstandard

            return zstandard.ZstdCompressor(write_checksum=True).compressobj(), b""
        case Filter.LZ4:
            import lz4.frame  # type: ignore[import-untyped]

            frame = lz4.frame.LZ4FrameCompressor(content_checksum=True)
            return frame, frame.begin()


def compressed(read: Read, method: Filter) -> Read:
    compressor, header = _start(method)
    ready, ended = bytearray(header), False

    def read_compressed(size: int) -> bytes:
        nonlocal ended
        while len(ready) < size and not ended:
            ended = not (block := read(BLOCK))
            ready.extend(compressor.flush() if ended else compressor.compress(block))
        taken = bytes(ready[:size])
        del ready[:size]
        return taken

    return read_compressed
