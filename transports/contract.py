"""What Tradewind asks of a transfer method.

A transport translates its library's errors into two of ours, by what the caller should do next:
`HostError` (drop the connection) and `FileError` (keep it). What the caller's own `read` or `write`
raises passes through unchanged, and the caller then drops the connection.

Paths are raw names joined by `/`: never quoted or trimmed. A relative one starts at the login directory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import ClassVar

from rules.entries import Entry
from rules.properties import HostProperties


@dataclass(frozen=True)
class Login:
    """The secrets of one account."""

    password: str | None = field(default=None, repr=False)  # also unlocks an encrypted private key
    private_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Endpoint:
    """All that is needed to reach one Host."""

    scheme: str
    hostname: str = ""
    port: int | None = None
    user: str | None = None
    login: Login = field(default_factory=Login)
    properties: HostProperties = field(default_factory=HostProperties)
    # Given the server's key as `SHA256:...` before any secret is sent, unless the Properties name the key.
    # Raises `HostError` to refuse it.
    check_host_key: Callable[[str], None] = field(kw_only=True)
    # Local directories that a Host must never list, read or write, by whatever link.
    off_limits: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False)
class Upload:
    """One attempt at delivering one file."""

    path: str
    temporary: str | None  # a name beside `path` that only this attempt uses; None writes in place
    size: int
    read: Callable[[int], bytes]  # the next bytes, up to that many; empty at the end


class Verified(StrEnum):
    """What the server confirmed of an upload."""

    NOTHING = "nothing"
    SIZE = "size"
    CHECKSUM = "checksum"


class Transport(ABC):
    """One logged-in connection, used by one thread. Every operation has a stall time-out."""

    whole_files_only: ClassVar[bool] = False
    """True if the server never shows a half-written file, as in an object store."""

    @abstractmethod
    def __init__(self, endpoint: Endpoint) -> None:
        """Connect and log in."""

    @abstractmethod
    def list(self, directory: str) -> Iterator[Entry]:
        """Stream a directory's entries, without `.` and `..`.

        A listing that is cut short raises; it never just ends. `MissingError` if there is no such directory.
        """

    @abstractmethod
    def fetch(self, path: str, write: Callable[[bytes], object], expected_size: int | None = None) -> Entry:
        """Pass all of a file's bytes to `write`, in order, and describe the version that was read.

        `expected_size` is only a hint, to save round trips. `ChangedError` if the file changed meanwhile.
        """

    @abstractmethod
    def stage(self, upload: Upload) -> Verified:
        """Write the whole file under its temporary name, making directories as needed.

        Returns once the server has acknowledged every byte. After a `FileError`, the temporary
        file may exist: the caller removes it.
        """

    @abstractmethod
    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        """Give a staged file its final name, replacing any file of that name.

        `upcoming` is what the caller stages next, even if this raises `FileError`. To save a round trip,
        a transport may open its temporary file once the rename is sent; `stage` reports how that went.
        """

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file. One that is already gone is no error."""

    @abstractmethod
    def close(self) -> None:
        """Drop the connection without waiting for the server. Never raises.

        Any thread may call it, at any time and more than once; an operation under way then raises `HostError`.
        """
