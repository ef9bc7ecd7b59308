"""A server's reply, and whose fault a refusal is."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import responses

from rules.errors import BusyError, FileError, HostError, MissingError
from rules.names import printable
from rules.web.facts import http_time, whole_number

GONE = (404, 410)
_UNWELL = (408, 421, 502, 504, 505, 511)


@dataclass(frozen=True)
class Reply:
    url: str  # may hold a secret, so it is never shown
    status: int
    headers: dict[str, str]  # by names in lower case

    def __repr__(self) -> str:
        return f"{self.status} {responses.get(self.status, '')}".strip()

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def encoding(self) -> str | None:
        encoding = self.headers.get("content-encoding", "").lower().removeprefix("x-")
        return None if encoding in ("", "identity", "none", "utf-8") else encoding

    @property
    def framed(self) -> bool:
        """False if only the end of the connection ends the body, so that a cut looks the same."""
        return "content-length" in self.headers or "transfer-encoding" in self.headers

    @property
    def whole_size(self) -> int | None:
        """The length of the whole file, even if the reply holds a part of it."""
        if self.status in (206, 416):
            return whole_number(self.headers.get("content-range", "").partition("/")[2])
        return whole_number(self.headers.get("content-length"))

    def redirects(self, method: str) -> bool:
        """In answer to a change, all but two of these lead to a page about it: a login form, say."""
        return self.status in ((301, 302, 303, 307, 308) if method in ("GET", "HEAD", "PROPFIND") else (307, 308))

    def is_tail(self, offset: int) -> bool:
        """Whether it holds all from `offset` to the end of the file."""
        found = re.match(r"bytes[ =](\d{1,18})-(\d{1,18})/", self.headers.get("content-range", ""))
        return found is not None and (int(found[1]), int(found[2]) + 1) == (offset, self.whole_size)

    @property
    def retry_after(self) -> float | None:
        written = self.headers.get("retry-after")
        if (until := http_time(written)) is not None:
            return max(until - (http_time(self.headers.get("date")) or time.time()), 0)
        return whole_number(written)


def host_fault(method: str, reply: Reply, server: str) -> HostError | None:
    """The refusals that no other file would escape, other than of the login."""
    answered = f"{server} answered {reply}"
    if reply.status in (429, 503, 509) or (reply.status == 403 and "retry-after" in reply.headers):
        return BusyError(answered, reply.retry_after)
    if reply.redirects(method) and not reply.headers.get("location"):
        # This is how NOAA's servers turn away a client that is over its rate.
        return BusyError(f"{answered} with nowhere to go, which may mean too many requests", reply.retry_after)
    if reply.status == 407:
        return HostError(f"the proxy wants a login to reach {server}")
    return HostError(answered) if reply.status in _UNWELL else None


def failure(action: str, path: str, cause: object, kind: type[FileError] = FileError) -> FileError:
    return kind(f"can't {action} {printable(path)}: {cause}")


def refusal(action: str, path: str, reply: Reply, missing: tuple[int, ...] = GONE, hint: str = "") -> FileError:
    return failure(action, path, _answered(reply, hint), MissingError if reply.status in missing else FileError)


def listing_refusal(reply: Reply, hint: str = "") -> HostError | FileError:
    """A server that fails to make a listing is unwell, whereas one file's 500 may be about that file."""
    kind = HostError if reply.status >= 500 else MissingError if reply.status in GONE else FileError
    return kind(_answered(reply, hint))


@contextmanager
def listing(directory: str) -> Iterator[None]:
    """Name the directory in what goes wrong with its listing."""
    try:
        yield
    except FileError as error:
        raise failure("list", directory, error, type(error)) from None


def _answered(reply: Reply, hint: str) -> str:
    return f"the server answered {reply}" + (f" ({hint})" if hint else "")
