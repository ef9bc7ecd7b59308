"""The `ssh` method on different userlands, and on accounts that get in its way."""

import os
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from rules.errors import FileError, HostError
from tests.servers.openssh import shell_only
from tests.transports.sites import deliver, download, ssh_site
from transports.contract import Verified

EVERY_BYTE = os.fsdecode(bytes(byte for byte in range(1, 256) if byte != ord("/")))
NAMES = [EVERY_BYTE, "\n", "a\n", "81a4 1 1\n.", ">x", "...", "\\", "%s", "~", "!!", "a: No such file or directory"]


@pytest.fixture
def serving(root, tmp_path):
    @contextmanager
    def serve(userland="system", *, before=None, programs=None):
        """`before` is shell code that runs at each login; `programs` are scripts that replace the system's."""
        options = {"ForceCommand": f'{before}; eval "$SSH_ORIGINAL_COMMAND"'} if before else {}
        with shell_only(tmp_path / "sshd", userland, **options) as server, closing(ssh_site(server, root)) as site:
            for name, script in (programs or {}).items():
                (tmp_path / "sshd/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
                (tmp_path / "sshd/bin" / name).chmod(0o755)
            yield site

    return serve


@pytest.mark.parametrize("userland", ["system", "bash", "busybox"])
def test_any_name_is_exact_behind_a_login_banner(serving, userland):
    with serving(userland, before="echo Welcome; printf 'No mail.' >&2; export LC_ALL=C.UTF-8") as site:
        transport = site.connect()
        for name in NAMES:
            deliver(transport, site.upload(f"{name}/{name}", os.fsencode(name)))
            (site.root / name / "link").symlink_to(f"../{name}/{name}")
            listed = {entry.name: (entry.size, entry.link) for entry in transport.list(site.path(name))}
            size = len(os.fsencode(name))
            assert listed == {name: (size, None), "link": (size, f"../{name}/{name}")}
            assert download(transport, site.path(f"{name}/link")) == os.fsencode(name)
        assert {entry.name for entry in transport.list(site.base)} == set(NAMES)


def test_a_relative_path_starts_at_the_login_directory(serving, root):
    with serving(before=f"cd {root}") as site:
        site.base = ""
        transport = site.connect()
        deliver(transport, site.upload("-la/-", b"data"))
        assert [entry.name for entry in transport.list("")] == ["-la"]
        assert download(transport, "-la/-") == site.get("-la/-") == b"data"


def test_a_small_file_takes_two_round_trips_up_and_one_down(shell_site):
    uploads = [shell_site.upload(str(number), bytes(16_384)) for number in range(4)]
    with shell_site.relayed() as (transport, relay):
        relay.round_trip, relay.round_trips = 0.03, 0
        for upload in uploads:
            deliver(transport, upload)
            download(transport, upload.path)
        assert relay.round_trips <= 3 * len(uploads) + 2


@pytest.mark.parametrize("userland", ["system", "busybox"])
def test_a_write_that_fails_half_way_runs_none_of_the_file_and_keeps_the_connection(serving, root, userland):
    with serving(userland, before="trap '' XFSZ; ulimit -f 64") as site:
        transport = site.connect()
        upload = site.upload("a", f"\ntouch {root}/made\n'".encode() * 3_000)
        with pytest.raises(FileError, match=r"can't write .*/a: (File too large|I/O error)"):
            transport.stage(upload)
        transport.remove(upload.temporary)
        assert deliver(transport, site.upload("b", b"data")) == Verified.SIZE
        assert site.names() == {"b"}


def test_a_pipe_is_neither_read_nor_written(shell_site):
    os.mkfifo(shell_site.root / "pipe")
    transport = shell_site.connect()
    with pytest.raises(FileError, match="not a regular file"):
        download(transport, shell_site.path("pipe"))
    with pytest.raises(FileError, match="not a regular file"):
        transport.stage(shell_site.upload("pipe", b"data", in_place=True))


def test_a_file_deleted_while_it_is_written_is_not_made_again(shell_site):
    upload = shell_site.upload("a", bytes(17_000_000))
    source = upload.read.__self__

    def read(most):
        if source.tell() > 16_000_000:
            (shell_site.root / upload.temporary).unlink(missing_ok=True)
        return source.read(most)

    with pytest.raises(FileError, match="temporary file is gone"):
        deliver(shell_site.connect(), replace(upload, read=read))
    assert shell_site.names() == set()


def test_bytes_that_were_not_kept_fail_the_file_unless_the_check_is_off(serving):
    with serving(programs={"head": 'command -p head "$@" >/dev/null'}) as site:
        with pytest.raises(FileError, match="holds 0 bytes of the 4 sent"):
            site.connect().stage(site.upload("a", b"data"))
        assert site.connect({"ssh.ignoreCheck": "yes"}).stage(site.upload("a", b"data")) == Verified.NOTHING


def test_a_refused_mode_is_a_warning(serving, caplog):
    with serving(programs={"chmod": "echo 'chmod: Operation not permitted' >&2; exit 1"}) as site:
        assert deliver(site.connect({"ssh.chmod": "600"}), site.upload("a", b"data")) == Verified.SIZE
    assert caplog.messages == [f"Can't set the mode of {site.path('a')} to 600: Operation not permitted"]


@pytest.mark.parametrize("cause", ["No such file or directory", "Input/output error"])
def test_a_listing_outlives_a_file_that_goes_but_no_other_failure(serving, cause):
    with serving(programs={"find": f'command -p find "$@"; echo "find: ./b: {cause}" >&2; exit 1'}) as site:
        site.put("a", b"")
        listing = site.connect().list(site.base)
        if cause.startswith("No such"):
            assert [entry.name for entry in listing] == ["a"]
        else:
            with pytest.raises(FileError, match=cause):
                list(listing)


def test_a_read_that_fails_gives_the_cause_and_keeps_it_out_of_the_data(serving):
    with serving(programs={"dd": "printf da; echo 'dd: error reading: Input/output error' >&2; exit 1"}) as site:
        site.put("a", b"data")
        received = bytearray()
        with pytest.raises(FileError, match="a: Input/output error"):
            site.connect().fetch(site.path("a"), received.extend)
        assert received == b"da"


@pytest.mark.parametrize(
    ("account", "cause"),
    [
        ({"before": "echo This account is not available.; exit 1"}, "did not start: This account is not available"),
        ({"programs": {"stat": "exit 1"}}, "its stat does not take -c"),
    ],
)
def test_an_account_that_cannot_do_the_work_shows_at_login(serving, account, cause):
    with serving(**account) as site, pytest.raises(HostError, match=cause):
        site.connect()
