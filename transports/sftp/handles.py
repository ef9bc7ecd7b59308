"""Foreseeing a file's handle, so that its reads or writes can travel with the request that opens it.

OpenSSH carries out requests in order, and gives the next file the handle that was last closed. A wrong guess
can name no other file, since it was just closed: those requests fail, and are sent again with the right handle.
"""


class Handles:
    def __init__(self, *, foreseeable: bool) -> None:
        self._foreseeable = foreseeable
        self._free: bytes | None = None

    def closed(self, handle: bytes) -> None:
        self._free = handle if self._foreseeable else None

    def next(self) -> bytes | None:
        """The handle of what is being opened, if it can be foreseen. To be called for every open."""
        handle, self._free = self._free, None
        return handle

    def mistaken(self) -> None:
        self._foreseeable = False
