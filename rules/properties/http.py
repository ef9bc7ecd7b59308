"""Host Properties for HTTP and WebDAV."""

from rules.properties.methods import MethodOptions, RenamingOptions, ServerOptions


class HttpOptions(MethodOptions, ServerOptions):
    """For `http:` and `https:` Hosts."""


class WebdavOptions(RenamingOptions, ServerOptions):
    """For `webdav:` and `webdavs:` Hosts."""
