"""The FTP and FTPS sites."""

from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import pytest

from tests.servers.scripted_ftp import ScriptedFtpServer
from tests.servers.vsftpd import Vsftpd, vsftpd
from tests.transports.sites import Site, endpoint


@dataclass
class FtpSite(Site):
    server: Vsftpd | ScriptedFtpServer | None = None

    def connect(self, properties=None, **changes):
        trust = {"ftps.caFile": str(self.server.ca_file)} if self.endpoint.scheme == "ftps" else {}
        return super().connect(trust | (properties or {}), **changes)

    @contextmanager
    def relayed(self, properties=None):
        with self.server.relay() as relay:
            yield self.connect(properties, hostname=relay.host, port=relay.port), relay


def site_on(server, root):
    reach = endpoint(server.scheme, server.port, server.user, password=server.password)
    return closing(FtpSite(reach, str(root), root, server=server))


@pytest.fixture(scope="package")
def vsftpd_server(tmp_path_factory):
    """Gives the shared server for each kind of TLS."""
    servers = {}
    with ExitStack() as running:

        def shared(tls=None):
            if tls not in servers:
                servers[tls] = running.enter_context(vsftpd(tmp_path_factory.mktemp("vsftpd"), tls=tls))
            return servers[tls]

        yield shared


@pytest.fixture
def vsftpd_site(vsftpd_server, root):
    with site_on(vsftpd_server(), root) as site:
        yield site


@pytest.fixture
def ftps_site(vsftpd_server, root):
    with site_on(vsftpd_server("explicit"), root) as site:
        yield site


@pytest.fixture
def mlsd_site(root):
    with ScriptedFtpServer(root) as server:
        reach = endpoint("ftp", server.port, server.user, password=server.password)
        with closing(FtpSite(reach, "/", root, server=server)) as site:
            yield site
