"""The body of a request."""

from collections.abc import Callable

from transports.curl import BLOCK
from transports.failures import cant


class Body:
    """Reads one block ahead of what it gives.

    A server completes a file at its last byte. So that byte is given only once the source has ended, without
    an error and at the promised size.
    """

    def __init__(self, read: Callable[[int], bytes], size: int | None, path: str) -> None:
        self._read, self._path = read, path
        self.size = size  # also known, whatever was promised, if the whole fits in a block
        self.taken = 0
        self._ended = self._moved_on = False
        self._block = self._take()
        self._ahead = self._take()
        self._position = 0
        if not self._ahead:
            self.size = self.taken

    @property
    def given_whole(self) -> bool:
        return self._position == len(self._block) and not self._ahead

    def give(self, most: int) -> bytes:
        if self._position == len(self._block) and self._ahead:
            self._block, self._ahead, self._position = self._ahead, self._take(), 0
            self._moved_on = True
        given = self._block[self._position : self._position + most]
        self._position += len(given)
        return given

    def rewind(self) -> bool:
        """Start again, for a redirect or a new connection. Possible until the first block is let go."""
        if self._moved_on:
            return False
        self._position = 0
        return True

    def _take(self) -> bytes:
        block = b"" if self._ended else self._read(BLOCK)
        self.taken += len(block)
        self._ended = not block
        if self.size is not None and (self.taken > self.size or (self._ended and self.taken < self.size)):
            has = self.taken if self._ended else "more"
            raise cant("write", self._path, f"it should have {self.size} bytes, but has {has}")
        return block
