"""The SFTP server that ships for the demo."""

import paramiko
import pytest

from rules.errors import FileError, HostError
from tests.transports.sites import deliver, download


def test_stopping_cuts_connections_and_starting_again_gives_the_same_server(scripted, scripted_site):
    keys = []
    transport = scripted_site.connect(check_host_key=keys.append)
    scripted.stop()
    with pytest.raises(HostError, match="was lost"):
        transport.stage(scripted_site.upload("a", b"data"))
    with pytest.raises(HostError, match="connection refused"):
        scripted_site.connect()
    scripted.start()
    deliver(scripted_site.connect(check_host_key=keys.append), scripted_site.upload("a", b"data"))
    assert keys[0] == keys[1]


def test_no_path_leads_out_of_the_root(scripted_site, tmp_path):
    (tmp_path / "secret").write_bytes(b"secret")
    (scripted_site.root / "out").symlink_to(tmp_path)
    transport = scripted_site.connect()
    for path in "/../secret", "../secret", "/out/secret", f"/{tmp_path}/secret":
        with pytest.raises(FileError):
            download(transport, path)
    with pytest.raises(FileError, match="Permission denied"):
        transport.stage(scripted_site.upload("out/new", b"data"))
    with pytest.raises(FileError, match="Permission denied"):
        transport.remove("/out/secret")
    assert [entry.name for entry in transport.list("/..")] == ["out"]
    assert {path.name for path in tmp_path.iterdir()} == {"secret", "site"}


def test_another_client_can_use_it(scripted):
    with paramiko.Transport(("127.0.0.1", scripted.port)) as ssh:
        ssh.connect(username=scripted.user, password=scripted.password)
        client = paramiko.SFTPClient.from_transport(ssh)
        client.chdir(".")
        with client.open("part", "w") as file:
            file.write(b"data")
        client.posix_rename("part", "whole")
        assert [(found.filename, found.st_size) for found in client.listdir_attr()] == [("whole", 4)]
