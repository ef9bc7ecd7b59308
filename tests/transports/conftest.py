"""A method joins the conformance suite with a fixture that yields its `Site`, and a line in `SITES`."""

from contextlib import closing

import pytest

from tests.servers.openssh import openssh, shell_only
from tests.servers.scripted import ScriptedSftpServer
from tests.transports.cloud_sites import INAPPLICABLE, azure, azure_site, gcs, gcs_site, s3, s3_site  # noqa: F401
from tests.transports.ftp_sites import ftps_site, mlsd_site, vsftpd_server, vsftpd_site  # noqa: F401
from tests.transports.sites import Site, endpoint, ssh_site
from tests.transports.web_sites import *  # noqa: F403

# "network": it has a port and a login. "posix": its store is a directory, with links and names of any bytes.
# "directories": they must be made. "resumes_uploads", "resumes_downloads": from an offset. "modes": it has `chmod`.
_UNIX = {"posix", "directories", "resumes_uploads", "resumes_downloads", "modes"}
_FTP = {"directories", "resumes_uploads", "resumes_downloads"}
SITES = {
    "file_site": _UNIX,
    "shell_site": {"network", *_UNIX},
    "busybox_site": _UNIX,
    "openssh_site": {"network", *_UNIX},
    "scripted_site": {"network", *_UNIX},
    "vsftpd_site": {"network", "posix", *_FTP},
    "ftps_site": {"network", *_FTP},
    "mlsd_site": {"modes", *_FTP},
    "webdav_site": {"network", "directories", "resumes_downloads"},
    "s3_site": {"network"},
    "gcs_site": {"network"},
    "azure_site": {"network"},
}


# Cases that can't arise at a site, with the reason.
_APPENDS = {"test_an_upload_resumes_before_the_end_of_what_is_there": "FTP resumes only at the very end"}
_INAPPLICABLE = INAPPLICABLE | dict.fromkeys(["vsftpd_site", "ftps_site", "mlsd_site"], _APPENDS)


def pytest_collection_modifyitems(items):
    def applies(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return not any(item.originalname in _INAPPLICABLE.get(value, ()) for value in values if isinstance(value, str))

    items[:] = filter(applies, items)


def _sites_with(*abilities):
    @pytest.fixture(params=[name for name, has in SITES.items() if has.issuperset(abilities)])
    def chosen(request):
        return request.getfixturevalue(request.param)

    return chosen


site = _sites_with()
network_site = _sites_with("network")
posix_site = _sites_with("posix")
directories_site = _sites_with("directories")
upload_resuming_site = _sites_with("resumes_uploads")
cut_and_resuming_site = _sites_with("resumes_uploads", "network")
download_resuming_site = _sites_with("resumes_downloads")
modes_site = _sites_with("modes")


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
    with closing(ssh_site(sshd, root)) as site:
        yield site


@pytest.fixture(scope="package")
def shell_server(tmp_path_factory):
    with shell_only(tmp_path_factory.mktemp("shell"), MaxSessions=1) as server:
        yield server


@pytest.fixture
def shell_site(shell_server, root):
    with closing(ssh_site(shell_server, root)) as site:
        yield site


@pytest.fixture(scope="package")
def busybox_server(tmp_path_factory):
    with shell_only(tmp_path_factory.mktemp("busybox"), "busybox") as server:
        yield server


@pytest.fixture
def busybox_site(busybox_server, root):
    with closing(ssh_site(busybox_server, root)) as site:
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
