"""A Host's URL, taken apart."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rules.errors import InputError

# Each scheme, and the prefix of its method's Properties.
METHODS = {"file": "file", "sftp": "sftp"}


class Address(NamedTuple):
    """A Host's URL, taken apart."""

    scheme: str
    hostname: str
    port: int | None
    user: str | None
    base: str  # the URL's path, with no trailing slash

    @property
    def server(self) -> str:
        return self.hostname if self.port is None else f"{self.hostname}:{self.port}"

    def locate(self, path: str) -> str:
        """Where a path that the Directory gave is on the server."""
        return f"{self.base}/{path.lstrip('/')}" if self.base or self.scheme == "file" else path

    def place(self, path: str) -> str:
        """A located path that means the same file whichever Host names it."""
        return f"{self.server}{path}" if path.startswith("/") else f"{self.server}/~{self.user}/{path}"


def parse_url(url: str) -> Address:
    """Messages never quote the URL, since a wrong one may hold a password."""
    if re.match(r"[^/]*//[^/@]*:.*@", url):
        raise InputError("a password can't go in a URL; save it with `tradewind credentials set`")
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise InputError("the server's name or port is not valid") from None
    if parts.scheme not in METHODS:
        raise InputError(f"a URL must start with one of {', '.join(f'{scheme}://' for scheme in METHODS)}")
    if parts.query or parts.fragment:
        raise InputError("a Host's URL can't have a ? or # part; write them as %3F and %23 in a path")
    if parts.scheme == "file" and parts.netloc not in ("", "localhost"):
        raise InputError("a file URL has three slashes, as in file:///data/feeds")
    if parts.scheme == "sftp" and not (parts.hostname and parts.username):
        raise InputError("an sftp URL names a user and a server, as in sftp://feeds@sftp.example.org")
    user = unquote(parts.username) if parts.username else None
    return Address(parts.scheme, parts.hostname or "", port, user, unquote(parts.path).rstrip("/"))
