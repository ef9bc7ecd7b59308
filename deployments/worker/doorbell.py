"""Telling this home's Movers that a run awaits them, sooner than their next poll would find it."""

import os
from contextlib import suppress

from models.settings import settings


def ring() -> None:
    for bell in settings().directory("doorbells").iterdir():
        with suppress(OSError):  # its Mover is away, or has yet to answer earlier rings
            descriptor = os.open(bell, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)


class Doorbell:
    """This Mover's. It is readable from a ring until `answer`."""

    def __init__(self) -> None:
        path = settings().directory("doorbells") / settings().mover_name
        with suppress(FileExistsError):
            os.mkfifo(path)
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # as a writer too, or it would read as ended

    def fileno(self) -> int:
        return self._descriptor

    def answer(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._descriptor, 1 << 16)
