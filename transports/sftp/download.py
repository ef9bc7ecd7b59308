"""Reading one open SFTP file, with many requests in flight."""

from collections import deque
from collections.abc import Iterator

from transports.sftp import wire
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.wire import Attributes, Packet, StatusCode

# Bytes asked for and not yet passed on. It bounds both the memory of a connection and, per round trip,
# its speed: 240 MB/s at 50 ms.
_IN_FLIGHT = 12 << 20
_MOST_REQUESTS = 256
_SMALLEST_BLOCK = 4 << 10


class SftpDownload:
    """The reads of one file, between two looks at its size and time.

    When the size is guessed right, the first look, the reads, the read that finds the end and the
    second look all travel together.
    """

    def __init__(self, pipeline: Pipeline, handle: bytes, path: bytes, expected_size: int | None) -> None:
        self._pipeline = pipeline
        self._handle = handle
        self._path = path
        self._look = (Packet.FSTAT, handle)
        self._block = pipeline.read_block
        self._reads: deque[tuple[int, int]] = deque()  # request and length, in the file's order
        self._asked = 0  # the offset of the next read to send
        self._end = expected_size or 0  # where the file is thought to end
        self._last_look: int | None = None  # sent right after the read at `_end`
        self.received = 0  # counted from the start of the file
        self._first_look = pipeline.send(*self._look)
        if expected_size is not None:
            self._ask()

    def first_look(self) -> Attributes:
        seen = self._pipeline.seen(self._first_look)
        if seen is None:  # some servers describe names, but not open files
            self._look = (Packet.STAT, self._path)
            self._forget_last_look()
            seen = self._pipeline.seen(self._pipeline.send(*self._look))
        return seen or Attributes()

    def skip_to(self, offset: int) -> None:
        """Start there. Only if no size was guessed, since the reads are then already on their way."""
        self._asked = self._end = self.received = offset

    def blocks(self, size: int | None) -> Iterator[bytes]:
        """The bytes in order, until the server says that there are no more. A short read is not the end."""
        if size is not None and self._asked <= self._end:
            self._end = max(size, self._asked)
        while True:
            if not self._reads and self._asked > self._end:  # the file is longer than was thought
                self._end = max(size or 2 * self.received, self.received)
                self._forget_last_look()
            self._ask()
            request, length = self._reads.popleft()
            try:
                data = self._pipeline.data(request)
            except StatusError as refusal:
                if refusal.code == StatusCode.END_OF_FILE:
                    return
                raise
            if not data:  # how a few servers say it
                return
            if len(data) > length:
                raise StatusError(StatusCode.FAILURE, "the server sent more than was asked for")
            self.received += len(data)
            if len(data) < length:
                if self.received < self._end:  # the server caps its replies: ask for no more than that
                    self._block = min(self._block, max(len(data), _SMALLEST_BLOCK))
                self._reads.appendleft(self._read(self.received, length - len(data)))
                self._forget_last_look()
            yield data

    def last_look(self) -> Attributes:
        request = self._pipeline.send(*self._look) if self._last_look is None else self._last_look
        return self._pipeline.seen(request) or Attributes()

    def forget(self) -> None:
        self._forget_last_look()
        self._pipeline.forget(self._first_look, *(request for request, _ in self._reads))

    def close(self) -> None:
        """Nothing depends on the reply, so it isn't awaited."""
        self.forget()
        self._pipeline.forget(self._pipeline.send(Packet.CLOSE, self._handle))
        self._pipeline.flush()

    def _ask(self) -> None:
        if self._asked - self.received > _IN_FLIGHT * 7 // 8:
            return  # topping up in batches saves packets
        while self._asked <= self._end:
            if self._asked - self.received >= _IN_FLIGHT or len(self._reads) >= _MOST_REQUESTS:
                break
            length = min(self._block, self._end - self._asked) or self._block
            self._reads.append(self._read(self._asked, length))
            self._asked += length
            if self._asked > self._end:
                self._last_look = self._pipeline.send(*self._look)
        self._pipeline.flush()

    def _read(self, offset: int, length: int) -> tuple[int, int]:
        return self._pipeline.send(Packet.READ, self._handle, wire.uint64(offset), wire.uint32(length)), length

    def _forget_last_look(self) -> None:
        """It counts only if no read was sent after it."""
        if self._last_look is not None:
            self._pipeline.forget(self._last_look)
            self._last_look = None
