"""Raw names to URLs and back. A name is encoded once, here, and decoded once."""

from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from rules.errors import FileError
from rules.names import climbs, printable

WEB_PORTS = {"http": 80, "https": 443}


def encode_path(path: str) -> str:
    """The absolute path of a URL. `FileError` for a name that a server could take for another."""
    if not climbs(path) and not any(char in path for char in "\0\r\n"):
        with suppress(UnicodeError):
            return "/" + quote(path.removeprefix("./").lstrip("/"), errors="surrogateescape")
    raise FileError(f"{printable(path)} is not a possible file name")


def decode(segment: str) -> str:
    return unquote(segment, errors="surrogateescape")


def segments(url: str) -> tuple[str, ...]:
    """The raw names on a URL's path."""
    return tuple(decode(segment) for segment in urlsplit(url).path.split("/") if segment not in ("", "."))


def origin(url: str) -> str:
    """Scheme, host and port, in one spelling and with no secret. `ValueError` if the URL is malformed."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    port = "" if parts.port in (None, WEB_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def is_name(name: str) -> bool:
    """Whether a listed name can be that of something in the directory."""
    return name not in ("", ".", "..") and "/" not in name
