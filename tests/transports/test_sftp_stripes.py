"""Large SFTP uploads over several channels, and the servers that don't allow it."""

import io
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from rules.errors import FileError, HostError
from tests.servers.openssh import openssh
from tests.servers.relay import Relay
from tests.transports.sites import deliver, ssh_site
from transports.contract import Verified
from transports.sftp.wire import Packet

LARGE = random.Random(4).randbytes(1_000_003) * 22  # over ten of OpenSSH's windows
MODEST = LARGE[:2_700_000]  # over ten of the scripted server's


@contextmanager
def distant(site, properties=None):
    with Relay(site.endpoint.port, round_trip=0.012) as relay:
        yield site.connect(properties, port=relay.port), relay


@pytest.fixture
def narrow(scripted):
    scripted.window = 256 << 10
    return scripted


@pytest.mark.parametrize(("most_sessions", "channels"), [(10, 8), (3, 3), (1, 1)])
def test_large_files_take_as_many_channels_as_a_distant_server_allows(root, tmp_path, most_sessions, channels):
    with (
        openssh(tmp_path / "sshd", MaxSessions=most_sessions, LogLevel="VERBOSE") as server,
        closing(ssh_site(server, root)) as site,
        distant(site) as (transport, _),
    ):
        for name, content in ("a", LARGE), ("b", LARGE[:9_000_000]):
            assert deliver(transport, site.upload(name, content)) == Verified.SIZE
            assert site.get(name) == content
        assert server.log.read_text().count("Starting session") == channels


@pytest.mark.parametrize(
    ("properties", "changes"),
    [
        ({}, {"temporary": None}),
        ({}, {"size": None}),
        ({"sftp.stripes": 1}, {}),
        ({"sftp.ignoreCheck": "yes"}, {}),
    ],
)
def test_one_channel_is_used_where_more_are_unsafe_or_unwanted(narrow, scripted_site, properties, changes):
    with distant(scripted_site, properties) as (transport, _):
        deliver(transport, replace(scripted_site.upload("a", MODEST), **changes))
    assert (narrow.requests.count(Packet.INIT), scripted_site.get("a")) == (1, MODEST)


def test_one_channel_is_used_where_its_window_is_no_limit(scripted, scripted_site):
    scripted.window = 1 << 30
    with distant(scripted_site) as (transport, _):
        deliver(transport, scripted_site.upload("a", LARGE))
    assert scripted.requests.count(Packet.INIT) == 1


@pytest.mark.parametrize(
    "quirk",
    [{"out_of_order": "refused"}, {"out_of_order": "appended"}, {"shares_files": False}, {"size_while_open": 0}],
    ids=str,
)
def test_a_server_that_cannot_take_stripes_is_tried_once_and_gets_whole_files(narrow, scripted_site, quirk):
    vars(narrow).update(quirk)
    with distant(scripted_site) as (transport, _):
        assert deliver(transport, scripted_site.upload("a", MODEST)) == Verified.SIZE
        tried = len(narrow.opened)
        deliver(transport, scripted_site.upload("b", MODEST))
    assert 1 < tried == len(narrow.opened) - 1
    assert {name: scripted_site.get(name) for name in scripted_site.names()} == {"a": MODEST, "b": MODEST}


def test_a_server_that_hangs_up_at_the_trial_is_not_tried_again(narrow, scripted_site):
    narrow.out_of_order = "hangs up"
    with distant(scripted_site) as (transport, relay):
        with pytest.raises(HostError):
            transport.stage(scripted_site.upload("a", MODEST))
        deliver(scripted_site.connect(port=relay.port), scripted_site.upload("a", MODEST))
    assert scripted_site.get("a") == MODEST


def test_a_full_disk_under_stripes_fails_the_file_and_keeps_the_connection(narrow, scripted_site):
    narrow.capacity = 1_000_000
    with distant(scripted_site) as (transport, _):
        with pytest.raises(FileError, match="No space left"):
            transport.stage(scripted_site.upload("a", MODEST))
        narrow.capacity = None
        deliver(transport, scripted_site.upload("a", MODEST))
    assert scripted_site.get("a") == MODEST


def test_a_hole_left_by_one_stuck_channel_is_never_resumed_after(scripted, scripted_site):
    content = LARGE * 2
    upload = scripted_site.upload("a", content)
    scripted.stuck_at = 5_000_000
    partial = scripted.root / upload.temporary[1:]
    with distant(scripted_site) as (transport, relay), ThreadPoolExecutor(1) as lane:
        staging = lane.submit(transport.stage, upload)
        while not (staging.done() or (partial.exists() and partial.stat().st_size > 18_000_000)):
            time.sleep(0.02)
        time.sleep(0.3)  # for the other channels to get as far ahead as they may
        transport.close()
        assert isinstance(staging.exception(), HostError)
        scripted.stuck_at = None
        held = partial.read_bytes()
        assert held != content[: len(held)]
        transport = scripted_site.connect(port=relay.port)
        offset = transport.staged_size(upload.temporary)
        assert offset > 0
        assert held[:offset] == content[:offset]
        deliver(transport, replace(upload, offset=offset, read=io.BytesIO(content[offset:]).read))
    assert scripted.requests.count(Packet.INIT) == 16
    assert scripted_site.get("a") == content
