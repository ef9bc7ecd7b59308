"""A server's reply, and whose fault a refusal is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import responses

from rules.errors import BusyError, FileError, HostError, MissingError
from rules.web.facts import retry_after, whole_number
from transports.failures import cant

GONE = (404, 410)
_UNWELL = (408, 421, 502, 504, 505, 511)


@dataclass(frozen=True)
class HttpReply:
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


def host_fault(method: str, reply: HttpReply, server: str) -> HostError | None:
    """The refusals that no other file would escape, other than of the login."""
    answered = f"{server} answered {reply}"
    if reply.status in (429, 503, 509) or (reply.status == 403 and "retry-after" in reply.headers):
        return BusyError(answered, retry_after(reply.headers))
    if reply.redirects(method) and not reply.headers.get("location"):
        # This is how NOAA's servers turn away a client that is over its rate.
        return BusyError(f"{answered} with nowhere to go, which may mean too many requests", retry_after(reply.headers))
    if reply.status == 407:
        return HostError(f"the proxy wants a login to reach {server}")
    return HostError(answered) if reply.status in _UNWELL else None


def refusal(action: str, path: str, reply: HttpReply, missing: tuple[int, ...] = GONE, hint: str = "") -> FileError:
    return cant(action, path, _answered(reply, hint), missing=reply.status in missing)


def listing_refusal(reply: HttpReply, hint: str = "") -> HostError | FileError:
    """A server that fails to make a listing is unwell, whereas one file's 500 may be about that file."""
    kind = HostError if reply.status >= 500 else MissingError if reply.status in GONE else FileError
    return kind(_answered(reply, hint))


@contextmanager
def listing(directory: str) -> Iterator[None]:
    """Name the directory in what goes wrong with its listing."""
    try:
        yield
    except FileError as error:
        raise cant("list", directory, error, missing=isinstance(error, MissingError)) from None


def _answered(reply: HttpReply, hint: str) -> str:
    return f"the server answered {reply}" + (f" ({hint})" if hint else "")
