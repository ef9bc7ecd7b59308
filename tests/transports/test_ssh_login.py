"""Reaching an SSH server, trusting it and logging in."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rules.errors import HostError, InputError
from rules.properties import HostProperties, parse_properties
from tests.servers import require
from tests.servers.openssh import make_key, openssh
from tests.servers.relay import Relay
from transports.contract import Secrets


def works(site, properties=None, **changes):
    return list(site.connect(properties, **changes).list(site.base)) == []


def fingerprint_line(key, digest="sha256"):
    command = [require("ssh-keygen"), "-l", "-E", digest, "-f", f"{key}.pub"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def refuse(key):
    raise HostError(f"{key} is not the pinned key")


@pytest.mark.parametrize(
    ("kind", "form", "passphrase"),
    [
        ("ed25519", "RFC4716", ""),
        ("ed25519", "RFC4716", "open sesame"),
        ("ecdsa", "RFC4716", ""),
        ("ecdsa", "PEM", ""),
        ("ecdsa", "PKCS8", "open sesame"),
        ("rsa", "RFC4716", ""),
        ("rsa", "PEM", "open sesame"),
    ],
)
def test_a_pasted_key_logs_in(sshd, openssh_site, tmp_path, kind, form, passphrase):
    bits = ["-b", "2048"] if kind == "rsa" else []
    key = make_key(tmp_path / "key", kind, "-m", form, "-a", "1", *bits, passphrase=passphrase)
    with sshd.authorized_keys.open("a") as authorized:
        authorized.write((tmp_path / "key.pub").read_text())
    pasted = "\n  " + key.read_text().replace("\n", " \r\n  ")
    assert works(openssh_site, login=Secrets(passphrase or None, pasted))


def test_a_key_that_cannot_be_used_is_explained_and_not_shown(openssh_site, tmp_path):
    locked = make_key(tmp_path / "locked", "ed25519", "-a", "1", passphrase="open sesame").read_text()
    stranger = make_key(tmp_path / "stranger").read_text()
    for login, message in {
        Secrets(None, locked): "give its passphrase as the password",
        Secrets("hunter2", locked): "the password doesn't unlock it",
        Secrets(None, stranger[:200]): "can't be read",
        Secrets(None, (tmp_path / "stranger.pub").read_text()): "can't be read",
        Secrets(None, stranger): "refused the private key of the user",
        Secrets(): "no password or private key",
    }.items():
        with pytest.raises(HostError, match=message) as raised:
            openssh_site.connect(login=login)
        assert not any(secret in repr(raised.value) for secret in ("hunter2", stranger[40:70], "\\n"))


def test_a_password_answers_a_keyboard_interactive_prompt(scripted, scripted_site):
    scripted.login_steps = ["keyboard-interactive"]
    assert works(scripted_site)
    with pytest.raises(HostError, match="refused the password of the user 'feeds'"):
        scripted_site.connect(login=Secrets("wrong"))


@pytest.mark.parametrize("steps", [["publickey", "password"], ["password", "publickey"]])
def test_a_server_may_demand_both_key_and_password(scripted, scripted_site, tmp_path, steps):
    key = make_key(tmp_path / "key").read_text()
    scripted.login_steps = steps
    scripted.authorized_key = (tmp_path / "key.pub").read_text().split()[1]
    assert works(scripted_site, login=Secrets("secret", key))
    with pytest.raises(HostError, match=f"also wants {steps[1]}"):
        scripted_site.connect(login=Secrets("secret") if steps[0] == "password" else Secrets(None, key))


def test_the_password_is_tried_when_the_key_is_of_no_use(scripted_site, tmp_path):
    assert works(scripted_site, login=Secrets("secret", make_key(tmp_path / "key").read_text()))


def test_a_passphrase_is_not_sent_to_a_server_that_refuses_the_key(scripted, scripted_site, tmp_path):
    key = make_key(tmp_path / "key", "ed25519", "-a", "1", passphrase="open sesame").read_text()
    with pytest.raises(HostError, match="takes no private key"):
        scripted_site.connect(login=Secrets("open sesame", key))
    assert scripted.passwords_seen == []


def test_the_host_key_is_shown_as_ssh_keygen_prints_it(sshd, openssh_site):
    seen = []
    openssh_site.connect(check_host_key=seen.append)
    assert seen == [fingerprint_line(sshd.host_key).split()[1]]


def test_no_secret_goes_to_a_server_whose_key_is_refused(scripted, scripted_site):
    with pytest.raises(HostError, match="not the pinned key"):
        scripted_site.connect(check_host_key=refuse)
    with pytest.raises(HostError, match="not the expected SHA256:AAA") as raised:
        scripted_site.connect({"sftp.fingerPrint": "SHA256:" + "A" * 43})
    assert scripted.host_key.fingerprint in str(raised.value)
    assert scripted.passwords_seen == []


def test_a_fingerprint_may_name_any_of_the_servers_keys_in_any_form(openssh_site, tmp_path):
    keys = [make_key(tmp_path / "ed25519"), make_key(tmp_path / "rsa", "rsa", "-b", "2048")]
    md5 = fingerprint_line(keys[1], "md5").split()[1]
    with openssh(tmp_path / "sshd", HostKey=keys) as server:
        reach = {"port": server.port, "login": Secrets(None, server.private_key.read_text())}
        for written in fingerprint_line(keys[0]), md5, md5.removeprefix("MD5:").upper():
            assert works(openssh_site, {"sftp.fingerPrint": written}, check_host_key=refuse, **reach)


def test_a_malformed_fingerprint_is_refused_in_the_properties():
    with pytest.raises(InputError, match=r"sftp.fingerPrint: expected SHA256"):
        parse_properties(HostProperties, {"sftp.fingerPrint": "SHA256:short"})


@pytest.mark.parametrize(
    ("subsystem", "message"),
    [
        (None, "has no SFTP subsystem"),
        ("sftp /bin/false", "SFTP did not start|has no SFTP subsystem"),
        ("sftp /bin/echo Welcome to this server; cat", "isn't SFTP"),
    ],
)
def test_a_server_without_working_sftp_is_explained(openssh_site, tmp_path, subsystem, message):
    with openssh(tmp_path / "sshd", Subsystem=subsystem) as server, pytest.raises(HostError, match=message):
        openssh_site.connect(port=server.port, login=Secrets(None, server.private_key.read_text()))


@pytest.mark.parametrize("bytes_passed", [0, 1_000, 3_500])
def test_a_server_that_goes_silent_meets_the_connect_time_out(openssh_site, sshd, bytes_passed):
    with Relay(sshd.port) as relay:
        relay.stall_after(bytes_passed)
        with pytest.raises(HostError, match=r"took more than 0.3 s \(ectrans.connectTimeOut\)"):
            openssh_site.connect({"ectrans.connectTimeOut": "300ms"}, port=relay.port)


def test_a_name_that_does_not_resolve_is_explained(scripted_site, monkeypatch):
    with pytest.raises(HostError, match="not a valid host name"):
        scripted_site.connect(hostname="a..b")

    def unknown(*_):  # a real look-up would leave the machine
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(HostError, match=r"feeds.invalid:\d+: its name can't be resolved"):
        scripted_site.connect(hostname="feeds.invalid")


def test_a_broken_handshake_is_one_line_with_no_traceback(scripted):
    program = """
import logging, sys
from rules.errors import HostError
from transports import connect
from transports.contract import Endpoint, Secrets
logging.basicConfig()
try:
    connect(Endpoint("sftp", "127.0.0.1", int(sys.argv[1]), "feeds", Secrets("secret"), check_host_key=print))
except HostError as error:
    print(error)
"""
    with Relay(scripted.port) as relay:
        relay.cut_after(0)
        command = [sys.executable, "-c", program, str(relay.port)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.stdout.startswith("can't connect to 127.0.0.1")
    assert (result.stdout.count("\n"), result.stderr) == (1, "")
