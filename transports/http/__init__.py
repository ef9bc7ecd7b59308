"""The `http`, `https`, `webdav` and `webdavs` methods, on libcurl."""

from transports.http.plain import HttpTransport
from transports.http.webdav import WebdavTransport

__all__ = ["HttpTransport", "WebdavTransport"]
