"""Writing one SFTP file, open on one channel or several, with many requests in flight."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from transports.sftp import wire
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.wire import Packet

# No byte is ever written this far beyond one that is unacknowledged. So however an upload is cut, and in whatever
# order the server wrote, all but this much of what it holds is whole. Never lower it: older uploads get resumed.
MOST_AHEAD = 16 << 20
_IN_FLIGHT = MOST_AHEAD - (1 << 20)  # the rest is room for the block being sent, and for the trial of stripes
_TURN = 256 << 10  # bytes that a channel is given before the next one's turn


class OpenFile(NamedTuple):
    """A file as one channel holds it."""

    pipeline: Pipeline
    handle: bytes

    def write(self, offset: int, data: bytes) -> int:
        return self.pipeline.send(Packet.WRITE, self.handle, wire.uint64(offset), wire.uint32(len(data)), data)

    def size(self) -> int | None:
        seen = self.pipeline.seen(self.pipeline.send(Packet.FSTAT, self.handle))
        return seen.size if seen else None


class Writes:
    """The writes of one file. Their bytes are not kept once sent."""

    def __init__(self, files: Sequence[OpenFile], offset: int) -> None:
        self.files = files
        self.offset = offset  # of the next byte
        self._unanswered: deque[tuple[Pipeline, int, int]] = deque()  # with request and offset, in the file's order
        self.chmod: int | None = None  # the requests that `finish` made
        self.look: int | None = None

    def send_all(self, read: Callable[[int], bytes]) -> None:
        """Afterwards, a request on the first channel is carried out after every write. Raises `RefusedError`."""
        block_size = self.files[0].pipeline.write_block
        turns = itertools.cycle(self.files)
        file, turn_ends = next(turns), self.offset + _TURN
        while block := read(block_size):
            self._unanswered.append((file.pipeline, file.write(self.offset, block), self.offset))
            self.offset += len(block)
            if self.offset >= turn_ends:
                file.pipeline.flush()
                file, turn_ends = next(turns), self.offset + _TURN
                self._await_up_to(self.offset - _IN_FLIGHT)
        if len(self.files) > 1:
            file.pipeline.flush()
            self._await_up_to(self.offset)

    def close(self) -> StatusError | None:
        """Close the file on every channel, await every reply, and return the first refusal."""
        self._send_closes()
        return self.outcome()

    def finish(self, mode: int | None, *, look: bool) -> None:
        """Follow the writes with a change of mode, a look and the close, and await none of them.

        These are asked of the handle, because the recipient may take the file the moment it is closed.
        """
        pipeline, handle = self.files[0]
        self.chmod = None if mode is None else pipeline.send(Packet.FSETSTAT, handle, wire.mode(mode))
        self.look = pipeline.send(Packet.FSTAT, handle) if look else None
        self._send_closes()

    def forget(self) -> None:
        """They were sent to a handle that was never given."""
        others = [request for request in (self.chmod, self.look) if request is not None]
        self.files[0].pipeline.forget(*others, *(request for _, request, _ in self._unanswered))

    def _send_closes(self) -> None:
        self._unanswered.extend((pipeline, pipeline.send(Packet.CLOSE, handle), 0) for pipeline, handle in self.files)
        for file in self.files:
            file.pipeline.flush()

    def outcome(self) -> StatusError | None:
        outcomes = [pipeline.outcome(request) for pipeline, request, _ in self._unanswered]
        return next(filter(None, outcomes), None)

    def _await_up_to(self, offset: int) -> None:
        while self._unanswered and self._unanswered[0][2] < offset:
            pipeline, request, _ = self._unanswered.popleft()
            pipeline.done(request)
