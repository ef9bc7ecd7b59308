"""Bytes from one thread to another, a few blocks at a time: what a download writes, an upload reads."""

import queue
from collections.abc import Callable
from contextlib import suppress

BLOCKS = 16
LOOK = 0.1  # seconds between looks at whether the other end is still there


class PipeClosedError(Exception):
    """The reader has gone."""


class Pipe:
    def __init__(self, check: Callable[[], None]) -> None:
        """`check` raises to interrupt either end."""
        self._check = check
        self._blocks: queue.Queue[bytes | BaseException | None] = queue.Queue(BLOCKS)
        self._rest = memoryview(b"")
        self._ended = self._closed = False

    def write(self, data: bytes) -> None:
        if data:
            self._put(bytes(data))

    def end(self, error: BaseException | None = None) -> None:
        """There is no more. With an error, the reader gets that."""
        with suppress(Exception):
            self._put(error)

    def read(self, size: int) -> bytes:
        while not self._rest and not self._ended:
            self._check()
            with suppress(queue.Empty):
                block = self._blocks.get(timeout=LOOK)
                if isinstance(block, BaseException):
                    raise block
                self._rest, self._ended = memoryview(block or b""), block is None
        taken, self._rest = self._rest[:size], self._rest[size:]
        return bytes(taken)

    def close(self) -> None:
        self._closed = True

    def _put(self, block: bytes | BaseException | None) -> None:
        while True:
            if self._closed:
                raise PipeClosedError
            self._check()
            with suppress(queue.Full):
                self._blocks.put(block, timeout=LOOK)
                return
