"""What every transfer method must do with part of a file, a file of unknown size, a huge one, and directories."""

import io
import random
import stat
import zlib
from dataclasses import replace

import psutil
import pytest

from rules.errors import FileError, HostError, MissingError
from rules.versions import same_version
from tests.transports.sites import deliver
from transports.contract import Verified

CONTENT = random.Random(3).randbytes(700_001)
LONG = CONTENT * 36  # more than any transport distrusts at the end of a cut upload


def fetch_from(site, offset, hint=None):
    """The version and the start that were announced, the bytes, and the version that was returned."""
    received, told = io.BytesIO(), []

    def begin(entry, start):
        assert received.tell() == 0
        told.append((entry, start))

    entry = site.connect().fetch(site.path("a"), received.write, hint, offset=offset, begin=begin)
    [(announced, start)] = told
    return announced, start, received.getvalue(), entry


def rest_of(upload, content, offset):
    return replace(upload, size=len(content), offset=offset, read=io.BytesIO(content[offset:]).read)


@pytest.mark.parametrize(("size", "offset"), [(0, 0), (len(CONTENT), 0), (len(CONTENT), 300_001)])
def test_a_download_says_first_which_version_it_reads_and_from_where(site, size, offset):
    site.put("a", CONTENT[:size])
    announced, start, received, entry = fetch_from(site, offset)
    assert start in (0, offset)
    assert received == CONTENT[start:size]
    assert entry.size == size
    assert same_version(announced, entry)


def test_a_download_resumes_at_any_offset_within_the_file(download_resuming_site):
    download_resuming_site.put("a", CONTENT)
    for offset in 1, 262_144, len(CONTENT) - 1:
        announced, start, received, _ = fetch_from(download_resuming_site, offset, len(CONTENT))
        assert (announced.size, start, received) == (len(CONTENT), offset, CONTENT[offset:])


def test_a_download_from_the_end_brings_nothing_and_from_beyond_it_starts_again(download_resuming_site):
    download_resuming_site.put("a", b"data")
    assert fetch_from(download_resuming_site, 4)[1:3] in [(4, b""), (0, b"data")]
    assert fetch_from(download_resuming_site, 5)[1:3] == (0, b"data")


def test_a_download_whose_version_is_turned_down_passes_nothing_on(site):
    def turn_down(entry, start):
        raise LookupError

    site.put("a", CONTENT)
    received = []
    with pytest.raises(LookupError):
        site.connect().fetch(site.path("a"), received.append, offset=5, begin=turn_down)
    assert received == []


def test_an_upload_of_unknown_size_arrives_whole_however_its_source_is_cut_up(site):
    transport = site.connect()
    for content in b"", CONTENT, LONG[:9_000_000]:
        source = io.BytesIO(content)
        upload = replace(site.upload("a", b""), size=None, read=lambda most, it=source: it.read(min(most, 50_001)))
        assert deliver(transport, upload) != Verified.NOTHING
        assert (site.names(), site.get("a")) == ({"a"}, content)


def test_nothing_is_staged_under_a_name_that_was_never_written(site):
    assert site.connect().staged_size(site.path("nothing")) == 0


def test_an_upload_resumes_before_the_end_of_what_is_there(upload_resuming_site):
    site = upload_resuming_site
    transport = site.connect()
    upload = site.upload("a", CONTENT[:400_000] + b"not to be trusted")
    transport.stage(upload)
    first = site.upload("b", b"data")
    transport.stage(first)
    resumed = rest_of(upload, CONTENT, 400_000)
    transport.publish(first, resumed)
    assert deliver(transport, resumed) != Verified.NOTHING
    assert (site.names(), site.get("a")) == ({"a", "b"}, CONTENT)


def test_an_upload_does_not_resume_after_bytes_that_are_not_there(upload_resuming_site):
    site = upload_resuming_site
    transport = site.connect()
    upload = site.upload("a", CONTENT[:100])
    with pytest.raises(FileError):
        transport.stage(rest_of(upload, CONTENT, 101))
    assert site.names() == set()
    transport.stage(upload)
    with pytest.raises(FileError):
        transport.stage(rest_of(upload, CONTENT, 101))


def test_a_cut_upload_resumes_on_a_new_connection(cut_and_resuming_site):
    site = cut_and_resuming_site
    upload = site.upload("a", LONG)
    with site.relayed() as (transport, relay):
        relay.cut_after(22_000_000)
        with pytest.raises(HostError):
            transport.stage(upload)
    transport = site.connect()
    offset = transport.staged_size(upload.temporary or upload.path)
    assert 0 < offset < len(LONG)
    deliver(transport, rest_of(upload, LONG, offset))
    assert site.get("a") == LONG


def test_directories_are_made_only_when_asked_and_one_level_at_a_time(directories_site):
    site = directories_site
    transport = site.connect()
    with pytest.raises(MissingError):
        transport.stage(site.upload("x/-y z/a", CONTENT))
    with pytest.raises(MissingError):
        transport.make_directory(site.path("x/-y z"))
    assert list(transport.list(site.base)) == []
    transport.make_directory(site.path("x"))
    transport.make_directory(site.path("x/-y z"))
    upload = site.upload("x/-y z/a", b"data")
    transport.stage(upload)
    transport.publish(upload)
    assert site.get("x/-y z/a") == b"data"


@pytest.mark.parametrize(("written", "mode"), [("640", 0o640), ("0604", 0o604)])
def test_a_file_has_its_mode_before_it_has_its_name(modes_site, written, mode):
    transport = modes_site.connect({f"{modes_site.endpoint.scheme}.chmod": written})
    transport.stage(modes_site.upload("a", b"data"))
    [staged] = modes_site.root.iterdir()
    assert stat.S_IMODE(staged.stat().st_mode) == mode


class Gauge:
    """Sums up the bytes that pass, and watches this process's memory."""

    def __init__(self):
        self.size = self.checksum = 0
        self._process = psutil.Process()
        self._before = self._peak = self._process.memory_info().rss

    def take(self, block):
        self.checksum = zlib.crc32(block, self.checksum)
        if (self.size + len(block)) >> 22 != self.size >> 22:
            self._peak = max(self._peak, self._process.memory_info().rss)
        self.size += len(block)
        return block

    @property
    def growth(self):
        return self._peak - self._before


@pytest.mark.huge
@pytest.mark.timeout(1800)
def test_a_file_of_several_gigabytes_is_streamed_both_ways(site, record_property):
    size = (4 << 30) + 1  # beyond every 32-bit count
    sent = Gauge()

    def read(most):
        at = sent.size % len(CONTENT)
        return sent.take(CONTENT[at : at + min(most, size - sent.size)])

    transport = site.connect()
    upload = replace(site.upload("a", b""), size=size, read=read)
    try:
        assert deliver(transport, upload) != Verified.NOTHING
        assert [entry.size for entry in transport.list(site.base) if entry.exact_size] in ([size], [])
        received = Gauge()
        assert transport.fetch(upload.path, received.take, size).size == size
    finally:
        for path in filter(None, (upload.temporary, upload.path)):
            site.connect().remove(path)
    assert (received.size, received.checksum) == (size, sent.checksum)
    record_property("memory_growth", (sent.growth, received.growth))
    assert max(sent.growth, received.growth) < 100 << 20
