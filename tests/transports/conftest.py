"""A method joins the conformance suite with a fixture that yields its `Site`, and a line in `SITES`."""

from contextlib import closing

import pytest

from tests.servers.openssh import openssh
from tests.servers.scripted import ScriptedSftpServer
from tests.transports.cloud_sites import azure, azure_site, gcs, gcs_site, s3, s3_site  # noqa: F401
from tests.transports.sites import Site, endpoint

# "network": it has a port and a login. "posix": its store is a directory, with links and names of any bytes.
SITES = {
    "s3_site": {"network"},
    "gcs_site": {"network"},
    "azure_site": {"network"},
    "file_site": {"posix"},
    "openssh_site": {"network", "posix"},
    "scripted_site": {"network", "posix"},
}


def _sites_with(*abilities):
    @pytest.fixture(params=[name for name, has in SITES.items() if has.issuperset(abilities)])
    def chosen(request):
        return request.getfixturevalue(request.param)

    return chosen


site = _sites_with()
network_site = _sites_with("network")
posix_site = _sites_with("posix")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def file_site(root):
    with closing(Site(endpoint("file"), str(root), root)) as site:
        yield site


@pytest.fixture(scope="package")
def sshd(tmp_path_factory):
    with openssh(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def openssh_site(sshd, root):
    reach = endpoint("sftp", sshd.port, sshd.user, private_key=sshd.private_key.read_text())
    with closing(Site(reach, str(root), root)) as site:
        yield site


@pytest.fixture
def scripted(root):
    with ScriptedSftpServer(root) as server:
        yield server


@pytest.fixture
def scripted_site(scripted, root):
    reach = endpoint("sftp", scripted.port, scripted.user, password=scripted.password)
    with closing(Site(reach, "/", root)) as site:
        yield site
