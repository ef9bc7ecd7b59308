"""What a remote listing says of one name."""

from enum import Enum
from typing import NamedTuple

MOST_ENTRIES = 1_000_000  # in one look at a Host

# Faults that any method may find.
NOT_WITHIN = "is listed, but not as a name in this directory"
UNKNOWN_TYPE = "is listed with a type that is not known"


class Kind(Enum):
    FILE = "file"
    DIRECTORY = "directory"
    OTHER = "other"  # a device, a socket, a link that leads nowhere
    UNREAD = "unread"  # a row that we can't read, and so may be a file; the name is the row's text


class Entry(NamedTuple):
    """One listed name, and how exactly the server describes it."""

    name: str  # as listed, never trimmed; bytes that aren't UTF-8 are kept as surrogate escapes
    size: int | None = None
    time: float | None = None  # last modified
    precision: float = 1.0  # the true time is within this many seconds after `time`
    exact_size: bool = True  # False for a rounded size such as 1.5M
    etag: str | None = None
    kind: Kind = Kind.FILE  # of a link: the kind, size and time are those of what it leads to
    link: str | None = None  # where it leads, if it is a symbolic link
    # The rest is not remembered from one look to the next.
    zoned: bool = True  # False if the server's text names no zone, so that `time` rests on a setting or a guess
    age: float | None = None  # seconds since `time` by the server's own clock, if it tells that and both have a zone
    atomic: bool = False  # this version appeared whole, as in an object store, and so is known to be finished
    fault: str | None = None  # why it can't be fetched or listed, though its name is known
    fetch_as: str | None = None  # what stands for the name's last segment in its path: a link with its query

    def aged(self, clock: float | None) -> "Entry":
        """With its age, given what the server's own clock said when it was listed."""
        return self if clock is None or self.time is None or not self.zoned else self._replace(age=clock - self.time)
