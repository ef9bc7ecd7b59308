"""The sites of the HTTP and WebDAV methods."""

import itertools
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

from tests.servers.scripted_http import ScriptedHttpServer
from tests.servers.web import WebServer, apache, nginx
from tests.transports.sites import Site, endpoint

_numbers = itertools.count()


@dataclass
class WebSite(Site):
    server: WebServer = None

    def put(self, name, content):
        self.server.put(f"{self.root.name}/{name}", content)

    def connect(self, properties=None, **changes):
        """These methods reach their server at the first request, which the probe makes with `check`."""
        transport = self.open(properties, **changes)
        transport.check(self.base)
        return transport

    def open(self, properties=None, **changes):
        return super().connect(properties, **changes)

    def upload(self, name, content, *, in_place=False):
        return super().upload(name, content, in_place=in_place or self.endpoint.scheme.startswith("http"))

    def view(self, name):
        """The same directory, as the server shows it under another first segment."""
        return f"/{name}/{self.root.name}".replace("//", "/")


@contextmanager
def web_site(server, scheme, view):
    root = server.directory(f"site{next(_numbers)}")
    reach = endpoint(scheme, server.port, server.user, password=server.password)
    with closing(WebSite(reach, f"/{view}/{root.name}", root, server=server)) as site:
        yield site


@pytest.fixture(scope="package")
def nginx_server():
    with nginx() as server:
        yield server


@pytest.fixture(scope="package")
def apache_server():
    with apache() as server:
        yield server


@pytest.fixture
def http_site(nginx_server):
    with web_site(nginx_server, "http", "basic") as site:
        yield site


@pytest.fixture
def webdav_site(apache_server):
    with web_site(apache_server, "webdav", "dav") as site:
        yield site


@pytest.fixture
def web():
    with ScriptedHttpServer() as server:
        yield server


@pytest.fixture
def web_quirks(web, root):
    """A site on the scripted server `web`."""
    with closing(WebSite(endpoint("http", web.port), "/", root)) as site:
        yield site
