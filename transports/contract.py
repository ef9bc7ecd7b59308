"""What Tradewind asks of a transfer method.

A transport translates its library's errors into two of ours, by what the caller should do next:
`HostError` (drop the connection) and `FileError` (keep it). What the caller's own `read` or `write`
raises passes through unchanged, and the caller then drops the connection.

Paths are raw names joined by `/`: never quoted or trimmed. A relative one starts at the login directory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

from rules.entries import Entry
from rules.errors import FileError
from rules.properties import HostProperties

LARGEST_LISTING = 1 << 30  # bytes, where one is taken in whole before it is read


@dataclass(frozen=True)
class Secrets:
    """The secrets of one account."""

    password: str | None = field(default=None, repr=False)  # also unlocks an encrypted private key
    private_key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)  # for HTTP's bearer login
    # The fields of the prefect-aws, prefect-gcp or prefect-azure block that goes with the scheme.
    cloud: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to reach one Host."""

    scheme: str
    hostname: str = ""  # for an object store, the bucket or container
    port: int | None = None
    user: str | None = None
    login: Secrets = field(default_factory=Secrets)
    properties: HostProperties = field(default_factory=HostProperties)
    # Given the server's key as `SHA256:...` before any secret is sent, unless the Properties name the key.
    # Raises `HostError` to refuse it.
    check_host_key: Callable[[str], None] = field(kw_only=True)
    # Local directories that a Host must never list, read or write, by whatever link.
    off_limits: tuple[Path, ...] = ()
    # Keeps to the server's request budget by sleeping. An operation is paced by the caller; a transport calls
    # this before each further HTTP request that it makes for it (a page, a redirect, a part, a retry).
    pace: Callable[[], None] = lambda: None


@dataclass(frozen=True, eq=False)
class Upload:
    """One attempt at delivering one file."""

    path: str
    temporary: str | None  # a name beside `path` that only this attempt uses; None writes in place
    size: int | None  # None if it is compressed on the way, and so not known until its end
    read: Callable[[int], bytes]  # the next bytes, up to that many; empty at the end
    offset: int = 0  # resuming: `read` starts here, and the bytes before it are on the server


# Told, before the first byte of a download: the version being read, and the offset at which its bytes start.
Begin = Callable[[Entry, int], None]


class Verified(StrEnum):
    """What the server confirmed of an upload."""

    NOTHING = "nothing"
    SIZE = "size"
    CHECKSUM = "checksum"


class Transport(ABC):
    """One logged-in connection, used by one thread. Every operation has a stall time-out."""

    connects_lazily: ClassVar[bool] = False
    """True if nothing reaches the server until the first request, so that only `check` shows it to be well."""

    @abstractmethod
    def __init__(self, endpoint: Endpoint) -> None:
        """Connect and log in."""

    def check(self, directory: str) -> None:  # noqa: B027
        """Prove with one request that the server is there and takes the login, or raise `HostError`.

        `FileError` if it does, but won't show this directory, as a drop box won't.
        """

    @abstractmethod
    def list(self, directory: str) -> Iterator[Entry]:
        """Stream a directory's entries, without `.` and `..`.

        A listing that is cut short raises; it never just ends. `MissingError` if there is no such directory.
        `Entry.age` is given only where it costs no round trip.
        """

    @abstractmethod
    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        """Pass all of a file's bytes to `write`, in order, and describe the version that was read.

        The facts are the server's own for these bytes; `versions.agrees` compares them with a listing's.
        `expected_size` is the listed size, which may be rounded or stale: it saves round trips, and counts only
        where nothing else can show a cut. `ChangedError` if the file changed meanwhile.
        With an `offset` it starts there if the server can, and else at 0; `begin` is told which, and decides
        whether the version is provably the one that the earlier bytes came from. Sizes are of the whole file.
        """

    @abstractmethod
    def stage(self, upload: Upload) -> Verified:
        """Write the whole file under its temporary name.

        Returns once the server has acknowledged every byte. After a `FileError`, the temporary
        file may exist: the caller removes it. `MissingError` if the refusal may mean that the
        directory does not exist: the caller then makes it, and stages a fresh `Upload`.
        """

    def staged_size(self, path: str) -> int:
        """How many leading bytes of a cut upload are surely whole on the server. 0 if it can't resume."""
        return 0

    def make_directory(self, path: str) -> None:
        """Make one level. `MissingError` if the refusal may mean that its parent does not exist.

        One that is there already may or may not raise `FileError`: the upload that follows decides.
        """
        raise FileError(f"can't make the directory {path}: this method has no way to")

    @abstractmethod
    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        """Give a staged file its final name, replacing any file of that name.

        `upcoming` is what the caller stages next, even if this raises `FileError`. To save a round trip,
        a transport may open and even write its temporary file once the rename is sent; `stage` reports how that went.
        """

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file. One that is already gone is no error."""

    @abstractmethod
    def close(self) -> None:
        """Drop the connection without waiting for the server. Never raises.

        Any thread may call it, at any time and more than once; an operation under way then raises `HostError`.
        """
