"""What every method gets from above the contract, seen through SFTP and HTTP."""

import bz2
import gzip
import hashlib
import io
import os
import posixpath
import threading
import time
from contextlib import closing
from dataclasses import replace

import lz4.frame
import pytest
import zstandard

from rules.catalogue.hosts import Filter, HostSpec
from rules.entries import Entry
from rules.errors import BusyError, ChangedError, HostError, MissingError, TooSlowError
from tests.servers.relay import Relay
from tests.servers.scripted_http import Answer, ScriptedHttpServer
from tests.transports.sites import endpoint
from transports import connect
from transports.connection import Connection, Retries
from transports.download import download, remove_unchanged
from transports.upload import Outgoing, Sender

LARGE = os.urandom(40 << 20)


class Notebook:
    """A budget that only notes what it is asked."""

    def __init__(self):
        self.paced, self.back_offs = 0, []

    def pace(self):
        self.paced += 1

    def back_off(self, seconds):
        self.back_offs.append(seconds)


def reach(where, budget=None, **properties):
    host = HostSpec(type="dissemination", url=f"{where.scheme}://u@127.0.0.1", properties=properties)
    where = replace(where, properties=host.options)
    return Connection(lambda: connect(where), budget or Notebook(), lambda: None, Retries(2, 0.01)), host


def send(site, name, content, *, port=None, filter=None, **properties):
    connection, host = reach(replace(site.endpoint, port=port or site.endpoint.port), **properties)
    path = site.path(name)
    temporary = posixpath.join(posixpath.dirname(path), host.method.temporary_name("1"))
    file = Outgoing(path, temporary, len(content), lambda: io.BytesIO(content).read, filter)
    with closing(connection):
        sender = Sender(connection, host)
        sender.stage(file)
        sender.publish(file, None)


def fetch(where, path, budget=None, **properties):
    connection, host = reach(where, budget, **properties)
    received = io.BytesIO()
    with closing(connection):
        download(connection, path, received.write, None, host.options.retrieval)
    return received.getvalue()


def test_directories_are_made_unless_that_is_turned_off(scripted_site):
    send(scripted_site, "a/b/c", b"data")
    with pytest.raises(MissingError):
        send(scripted_site, "x/y", b"data", sftp={"mkdirs": "no"})
    assert scripted_site.names() == {"a/b/c"}


def test_prefix_and_suffix_shape_the_temporary_name(scripted, scripted_site):
    send(scripted_site, "a", b"data", sftp={"prefix": "tmp_"})
    send(scripted_site, "a", b"data", sftp={"suffix": ".part"})
    assert scripted.opened == ["/tmp_tradewind-1", "/tradewind-1.part"]


@pytest.mark.parametrize(
    ("filter", "expand"),
    [
        (Filter.GZIP, gzip.decompress),
        (Filter.BZIP2, bz2.decompress),
        (Filter.ZSTD, lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data)),
        (Filter.LZ4, lz4.frame.decompress),
    ],
)
@pytest.mark.parametrize("content", [b"", b"GRIB" * 600_000], ids=["empty", "large"])
def test_a_file_is_compressed_on_the_way_and_its_md5_is_of_what_was_sent(
    scripted, scripted_site, filter, expand, content
):
    send(scripted_site, "a.z", content, filter=filter, sftp={"md5Ext": ".md5"})
    sent = scripted_site.get("a.z")
    assert expand(sent) == content
    assert scripted_site.get("a.z.md5").decode() == f"{hashlib.md5(sent).hexdigest()}  a.z\n"
    assert scripted.published == ["/a.z", "/a.z.md5"]


def test_a_large_upload_that_is_cut_goes_on_where_it_was(openssh_site):
    with Relay(openssh_site.endpoint.port) as relay:
        relay.cut_after(36 << 20)
        send(openssh_site, "a", LARGE, port=relay.port, sftp={"md5Ext": ".md5"})
    assert openssh_site.get("a") == LARGE
    assert openssh_site.get("a.md5").startswith(hashlib.md5(LARGE).hexdigest().encode())
    assert relay.forwarded < 66 << 20


def test_a_large_download_that_is_cut_goes_on_only_if_it_is_provably_the_same_file(openssh_site):
    openssh_site.put("a", LARGE)
    path = openssh_site.root / "a"
    with Relay(openssh_site.endpoint.port) as relay:
        where = replace(openssh_site.endpoint, port=relay.port)
        os.utime(path, (0, 1e9))
        relay.cut_after(30 << 20)
        assert fetch(where, str(path)) == LARGE
        assert relay.forwarded < 60 << 20

        def rewrite_and_cut():
            os.utime(path, (0, 2e9))
            relay.cut()

        relay.after(30 << 20, rewrite_and_cut)
        with pytest.raises(ChangedError):
            fetch(where, str(path))


def test_a_download_with_nothing_to_prove_its_version_is_not_resumed():
    with ScriptedHttpServer() as server:
        server.answers["/a"] = Answer(200, LARGE[: 8 << 20], {"Content-Length": len(LARGE)}, hang_up=True)
        with pytest.raises(HostError):
            fetch(endpoint("http", server.port), "/a")
        assert server.methods == ["GET"]


def test_a_throttle_holds_both_directions_down(scripted_site):
    started = time.monotonic()
    send(scripted_site, "a", b"x" * 30_000, upload={"rateThrottling": "100KB"})
    assert len(fetch(scripted_site.endpoint, "/a", retrieval={"rateThrottling": "100KB"})) == 30_000
    assert time.monotonic() - started >= 2 * 30_000 / 102_400


def test_a_server_that_trickles_is_given_up_on(scripted_site):
    scripted_site.put("a", LARGE[: 1 << 20])
    with Relay(scripted_site.endpoint.port) as relay:
        slow = {"minimumRate": "1MB", "minimumDuration": "200ms"}
        connection, host = reach(replace(scripted_site.endpoint, port=relay.port), retrieval=slow)
        connection.transport()
        relay.rate = 20_000
        threading.Timer(0.5, connection.watch).start()
        with pytest.raises(TooSlowError, match="minimumRate"):
            download(connection, "/a", len, None, host.options.retrieval)


def test_a_busy_server_is_waited_for_as_long_as_it_asks_within_reason():
    with ScriptedHttpServer() as server:
        budget = Notebook()
        server.answers["/a"] = [Answer(429, headers={"Retry-After": "7"}), Answer(200, b"data")]
        assert fetch(endpoint("http", server.port), "/a", budget) == b"data"
        server.answers["/a"] = Answer(503, headers={"Retry-After": "3600"})
        with pytest.raises(BusyError):
            fetch(endpoint("http", server.port), "/a", budget)
    assert (budget.back_offs, budget.paced) == ([7, 3600], 3)


def test_only_the_version_that_was_stored_is_deleted(scripted_site):
    scripted_site.put("a", b"data")
    os.utime(scripted_site.root / "a", (0, 1e9))
    with closing(reach(scripted_site.endpoint)[0]) as connection:
        assert not remove_unchanged(connection, "/a", Entry("a", 4, 1e9 - 5))
        assert remove_unchanged(connection, "/a", Entry("a", 4, 1e9))
    assert scripted_site.names() == set()
