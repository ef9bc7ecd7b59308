"""A Host's URL, taken apart."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from rules.errors import InputError

# Each scheme, and the prefix of its method's Properties.
METHODS = {
    "file": "file",
    "sftp": "sftp",
    "ssh": "ssh",
    "ftp": "ftp",
    "ftps": "ftps",
    "http": "http",
    "https": "http",
    "webdav": "webdav",
    "webdavs": "webdav",
    "s3": "s3",
    "gs": "gcs",
    "az": "azure",
}
_USUAL_PORTS = {"sftp": 22, "ssh": 22, "ftp": 21, "ftps": 21, "http": 80, "webdav": 80, "https": 443, "webdavs": 443}


class Address(NamedTuple):
    """A Host's URL, taken apart."""

    scheme: str
    hostname: str
    port: int | None
    user: str | None
    base: str  # the URL's path, with no trailing slash
    cwd: str = ""  # where relative paths start, if not in the login directory

    @property
    def server(self) -> str:
        """The same for every Host that reaches it, however its URL is written."""
        port = self.port or _USUAL_PORTS.get(self.scheme)
        return f"{self.hostname}:{port}" if port else f"{self.scheme}://{self.hostname}"

    def locate(self, path: str) -> str:
        """Where a path that the Directory gave is on the server."""
        if self.cwd and not path.startswith("/"):
            path = f"{self.cwd.rstrip('/')}/{path}"
        from_root = self.base or self.scheme not in ("sftp", "ssh", "ftp", "ftps")  # only these log in somewhere
        return f"{self.base}/{path.lstrip('/')}" if from_root else path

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
    if parts.scheme in ("sftp", "ssh") and not parts.username:
        raise InputError(f"an {parts.scheme} URL names a user, as in {parts.scheme}://feeds@sftp.example.org")
    if parts.scheme in _USUAL_PORTS and not parts.hostname:
        raise InputError("the URL names no server")
    if parts.scheme not in _USUAL_PORTS and (port or parts.username):
        raise InputError(f"a bucket has no user or port; {METHODS[parts.scheme]}.url names another endpoint")
    user = unquote(parts.username) if parts.username else None
    hostname = "" if parts.scheme == "file" else parts.hostname or ""
    return Address(parts.scheme, hostname, port, user, unquote(parts.path).rstrip("/"))
