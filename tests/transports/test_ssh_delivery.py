"""What `sftp` and `ssh` share: the command after a delivery, modes, a lost rename and the connection's keys."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from rules.errors import FileError, HostError, InputError
from rules.properties import HostProperties, parse_properties
from tests.servers.openssh import openssh
from tests.servers.relay import Relay
from tests.transports.sites import deliver, ssh_site
from transports.sftp.wire import Packet

ODD_NAME = "-a  b'\"$(touch made)`touch made`;*\\\n$filename é"


@pytest.fixture(params=["openssh_site", "shell_site", "busybox_site"])
def site(request):
    return request.getfixturevalue(request.param)


def connect(site, **properties):
    return site.connect({site.endpoint.scheme: properties})


def test_the_command_gets_the_name_as_data_wherever_its_token_stands(site):
    forms = {
        "$filename": "{}",
        "{filename}": "{}",
        "${filename}": "{}",
        '"<$filename>"': "<{}>",
        "'<$filename>'": "<{}>",
        '"it\'s $filename"': "it's {}",
        "\\'$filename": "'{}",
        "\"$(printf %s '<$filename>')\"": "<{}>",
        '"$(printf %s $filename)"': "{}",
        "$dirname/$basename.done": "{}.done",
        "\\$filename": "$filename",
    }
    command = f"cd $dirname # don't stay\ntest -f $filename && printf '%s\\0' {' '.join(forms)} > seen"
    deliver(connect(site, execCmd=command), site.upload(ODD_NAME, b"data"))
    assert site.get("seen").decode().split("\0")[:-1] == [form.format(site.path(ODD_NAME)) for form in forms.values()]
    assert site.names() == {ODD_NAME, "seen"}


def test_another_exit_status_fails_the_file_and_keeps_the_connection(site):
    command = "cat; seq 100000; echo no room for $basename >&2; exit $(cat $filename)"
    transport = connect(site, execCmd=command, execCode=3)
    with pytest.raises(FileError, match=r"/a is in place, but execCmd ended with status 0, not 3: .* no room for a$"):
        deliver(transport, site.upload("a", b"0"))
    deliver(transport, site.upload("b", b"3", in_place=True))
    assert site.names() == {"a", "b"}


def test_a_command_that_hangs_meets_the_stall_time_out(shell_site):
    transport = shell_site.connect({"ssh.execCmd": "sleep 2", "ectrans.streamTimeout": "400ms"})
    with pytest.raises(HostError, match="no progress"):
        deliver(transport, shell_site.upload("a", b"data"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"ForceCommand": "internal-sftp"}, "sftp connections only"), ({"MaxSessions": 1}, "refuses to start a shell")],
)
def test_a_server_that_cannot_run_the_command_is_refused_before_any_delivery(root, tmp_path, options, cause):
    with openssh(tmp_path / "sshd", **options) as server, pytest.raises(HostError, match=f"execCmd.*{cause}"):
        connect(ssh_site(server, root), execCmd="true")


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("chmod", "888", "octal"),
        ("chmod", "u+x", "octal"),
        ("execCmd", "(== {.*.grib}) /bin/ingest $filename", "selectors"),
        ("execCmd", "bash -lc 'ingest $filename'", "second shell"),
        ("execCmd", "eval ingest $filename", "second shell"),
        ("compression", "lz4", "zlib"),
        ("postMkdirsCmd", "chgrp feeds $dirname", "unknown property"),
    ],
)
def test_a_value_that_cannot_work_is_refused(key, value, problem):
    with pytest.raises(InputError, match=problem):
        parse_properties(HostProperties, {f"sftp.{key}": value})


def test_pasted_properties_are_taken_and_those_without_meaning_are_reported():
    pasted = {"chmod": "644", "cipher": "none", "bulkRequestNumber": "64", "execCmd": "sh -c 'a \"$1\"' sh $filename"}
    properties = parse_properties(HostProperties, {"sftp": pasted})
    assert [notice.split()[0] for notice in properties.notices] == ["sftp.bulkRequestNumber"]
    assert parse_properties(HostProperties, properties.model_dump(mode="json", by_alias=True)).sftp == properties.sftp


def test_a_refused_mode_is_one_warning_and_no_failure(scripted, scripted_site, caplog):
    scripted.denied = {Packet.FSETSTAT}
    transport = connect(scripted_site, chmod="600")
    for name in "ab":
        deliver(transport, scripted_site.upload(name, b"data"))
    assert scripted_site.names() == {"a", "b"}
    assert caplog.messages == ["Can't set the mode of /a to 600: Permission denied"]


def test_only_the_named_algorithms_are_offered(root, tmp_path):
    with openssh(tmp_path / "sshd", LogLevel="DEBUG1") as server, closing(ssh_site(server, root)) as site:
        chosen = {"cipher": "unheard-of,aes256-ctr", "mac": "hmac-sha2-512", "kex": "ecdh-sha2-nistp384"}
        transport = connect(site, **chosen, compression="zlib,none", listenAddress="127.0.0.2")
        deliver(transport, site.upload("a", bytes(300_000)))
        for expected in "aes256-ctr MAC: hmac-sha2-512 compression: zlib", "algorithm: ecdh-sha2-nistp384", "127.0.0.2":
            assert expected in server.log.read_text()
        with pytest.raises(HostError, match="no acceptable host key"):
            connect(site, serverHostKey="rsa-sha2-512")
        with pytest.raises(HostError, match=r"cipher property names none of .*aes128-ctr"):
            connect(site, cipher="blowfish-cbc")
    assert site.get("a") == bytes(300_000)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_rename_that_the_link_fails_under_is_settled_without_sending_the_file_again(site, lost):
    site.put("a", b"old")
    upload, upcoming = site.upload("a", b"new"), site.upload("b", b"next")
    with Relay(site.endpoint.port) as relay:
        transport = site.connect({site.endpoint.scheme: {"execCmd": "echo $basename >> $dirname/ran"}}, port=relay.port)
        transport.stage(upload)
        if lost == "reply":
            Path(upload.temporary).replace(upload.path)  # as the server had, when the link went
        relay.cut_after(1)
        transport.publish(upload, upcoming)
        deliver(transport, upcoming)
    assert {name: site.get(name) for name in site.names()} == {"a": b"new", "b": b"next", "ran": b"a\nb\n"}


def test_an_older_file_of_the_same_size_does_not_pass_for_a_rename_whose_reply_was_lost(site):
    site.put("a", b"old")
    os.utime(site.root / "a", (0, 1_700_000_000))
    upload = site.upload("a", b"new")
    with site.relayed() as (transport, relay):
        transport.stage(upload)
        site.connect().remove(upload.temporary)
        relay.cut_after(1)
        with pytest.raises(HostError, match="was lost"):
            transport.publish(upload)
    assert site.get("a") == b"old"


@pytest.mark.parametrize("cut_at_request", range(6))
def test_replacing_in_steps_is_finished_wherever_the_link_fails(scripted, scripted_site, cut_at_request):
    scripted.posix_rename = "absent"
    scripted_site.put("a", b"old")
    upload = scripted_site.upload("a", b"new")
    with scripted_site.relayed() as (transport, relay):
        transport.stage(upload)
        cut_at = len(scripted.requests) + 1 + cut_at_request
        scripted.before = lambda _: len(scripted.requests) == cut_at and relay.cut()
        transport.publish(upload)
    assert (scripted_site.names(), scripted_site.get("a")) == ({"a"}, b"new")


def test_a_closed_connection_does_not_come_back_to_rename(site):
    transport, upload = site.connect(), site.upload("a", b"data")
    transport.stage(upload)
    transport.close()
    with pytest.raises(HostError):
        transport.publish(upload)
    assert "a" not in site.names()
