"""Files that say which version of what they are, so that anyone can tell a whole one from a part or a mixture."""

import hashlib
from typing import NamedTuple


class Version(NamedTuple):
    name: str
    number: int
    size: int

    def content(self) -> bytes:
        head = f"{self.name} {self.number} {self.size}\n".encode()
        return head + hashlib.shake_128(head).digest(self.size - len(head))


def recognise(content: bytes) -> Version | None:
    """None unless it is whole."""
    try:
        name, number, size = content[:200].partition(b"\n")[0].decode().split()
        version = Version(name, int(number), int(size))
    except ValueError:
        return None
    return version if version.size == len(content) and version.content() == content else None
