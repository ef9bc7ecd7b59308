"""Which version a web server lists and serves, and whether all of it came."""

from dataclasses import replace
from email.utils import formatdate

import pytest

from rules.entries import Entry
from rules.errors import ChangedError, FileError
from rules.facts import HostFacts
from rules.listing import parse_listing
from rules.properties import HostProperties, parse_properties
from rules.units import DAY, HOUR
from rules.versions import agrees
from tests.servers.scripted_http import Answer
from tests.transports.sites import download
from tests.transports.test_common import reach
from transports.contract import Secrets
from transports.download import remove_unchanged

NOW = 1_700_000_040  # by the server's clock, which is years behind


def served(age, etag=None, body=b"data", at=NOW, **headers):
    dates = {
        "Date": formatdate(at, usegmt=True),
        "Last-Modified": age is not None and formatdate(at - age, usegmt=True),
    }
    return Answer(200, body, {name: value for name, value in dates.items() if value} | {"ETag": etag} | headers)


def unframed(body):
    return replace(served(DAY, body=body, **{"Content-Length": None}), hang_up=True)


def test_a_files_age_is_by_the_servers_own_clock(web, web_quirks):
    row = f'[{{"name": "a", "type": "file", "mtime": "{formatdate(NOW - 90, usegmt=True)}"}}]'
    web.answers = {"/": served(0, body=row.encode()), "/a": served(90), "/cached": served(90, Age=80)}
    assert [entry.age for entry in web_quirks.open().list("/")] == [90]
    single = web_quirks.open({"http.dodir": "no"})
    assert [next(single.list(path)).age for path in ("/a", "/cached")] == [90, 10]


def test_a_download_of_another_version_than_the_index_lists_shows_it(web, web_quirks):
    web.answers = {"/": Answer(200, b'<a href="a">a</a> 14-Nov-2023 22:14 4'), "/a": [served(HOUR), served(DAY + 99)]}
    transport = web_quirks.open()
    [listed] = transport.list("/")
    assert [agrees(listed, transport.fetch("/a", len)) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "answers",
    [
        [served(20), served(0)],
        [served(20, "1"), served(20, "1", b"longer")],
        [served(0, "1"), served(0, "2")],
        [served(20, "1"), served(20, "2"), served(20, "2")],
        [served(None, "1"), served(None, "2"), served(None, "2")],
        [served(20), Answer(405), served(0)],
    ],
)
def test_a_small_fresh_file_that_changes_while_it_is_read_is_discarded(web, web_quirks, answers):
    web.answers["/a"] = list(answers)
    with pytest.raises(ChangedError):
        download(web_quirks.open(), "/a")


def test_a_small_old_file_costs_one_request(web, web_quirks):
    web.answers["/a"] = served(HOUR, "1")
    assert (download(web_quirks.open(), "/a"), web.methods) == (b"data", ["GET"])


@pytest.mark.parametrize(("age", "size"), [(20, 900), (DAY, 900), (DAY, 9 << 20)])
def test_an_etag_that_is_new_in_every_answer_stops_neither_a_download_nor_a_deletion(web, web_quirks, age, size):
    body = bytes(size)
    web.answers = {"/a": [served(age, str(number), body) for number in range(6)], "DELETE /a": Answer(204)}
    fetched = web_quirks.open().fetch("/a", len)
    assert fetched[1:6] == (size, NOW - age, 1, True, "0")
    assert remove_unchanged(reach(web_quirks.endpoint)[0], "/a", fetched._replace(etag=None))


def test_a_script_that_dates_each_answer_now_is_not_a_changing_file(web, web_quirks):
    web.answers["/a"] = [served(0), served(0, body=b"", at=NOW + 1)]
    assert download(web_quirks.open(), "/a") == b"data"


@pytest.mark.parametrize(("age", "removed"), [(HOUR, True), (4 * HOUR, True), (HOUR + 200, False), (0, False)])
def test_a_zones_offset_never_hides_a_rewrite_from_a_deletion(web, web_quirks, age, removed):
    web.answers = {"/a": served(age), "DELETE /a": Answer(204)}
    listed = Entry("a", 4, NOW - HOUR, 60, zoned=False)
    assert remove_unchanged(reach(web_quirks.endpoint)[0], "/a", listed) == removed == ("DELETE" in web.methods)


@pytest.mark.parametrize(("listed", "head"), [(None, served(DAY, body=bytes(5001))), (9000, Answer(405))])
def test_a_cut_body_of_unknown_length_is_noticed_by_head_or_by_the_listing(web, web_quirks, listed, head):
    web.answers = {"/a": unframed(bytes(5000)), "HEAD /a": head}
    with pytest.raises(FileError, match="hung up after 5000 bytes"):
        download(web_quirks.open(), "/a", listed)


def test_a_whole_body_of_unknown_length_is_taken_whether_its_listed_size_is_exact_or_rounded(web, web_quirks):
    web.answers["/a"] = unframed(bytes(5000))
    assert [len(download(web_quirks.open(), "/a", listed)) for listed in (5000, 5120)] == [5000, 5000]
    assert web.methods == ["GET", "GET", "HEAD"]


def taken(transport, directory="/"):
    [line] = parse_listing(directory, parse_properties(HostProperties, {})).lines(HostFacts("h", "D", "http"), NOW)
    return [line.judge(entry, NOW) for entry in transport.list("/")]


@pytest.mark.parametrize("use_head", ["no", "yes"])
def test_links_that_differ_in_their_query_are_fetched_with_it(web, web_quirks, use_head):
    page = b'<a href="get.html?f=t.nc&amp;k=hunter2">t.nc</a> <a href="get.html?f=x/w.nc">w</a><h1>Index of /</h1>'
    web.answers = {"/": Answer(200, page), "/get.html": served(DAY)}
    transport = web_quirks.open({"http.tokenParameter": "k", "http.useHead": use_head}, login=Secrets(token="hunter2"))
    files = taken(transport)
    assert [file.target for file in files] == ["get.html?f=t.nc", "get.html?f=x%2Fw.nc"]
    assert [download(transport, file.path) for file in files] == [b"data"] * 2
    assert [each.target for each in web.asked[-2:]] == ["/get.html?f=t.nc&k=hunter2", "/get.html?f=x/w.nc&k=hunter2"]
    web.answers["/get.html"] = Answer(200, b"<html>" + page, {"Content-Type": "text/html"})
    with pytest.raises(FileError, match="a web page in its place"):
        download(transport, files[0].path)
    with pytest.raises(FileError, match="can't remove"):
        transport.remove(files[0].path)


def test_a_query_can_be_left_out_of_the_target_and_is_still_sent(web, web_quirks):
    web.answers["/"] = Answer(200, b'<a href="a.nc?v=1">a.nc</a> <a href="b.nc?v=2">Wind</a>')
    assert [(file.key, file.path, file.target) for file in taken(web_quirks.open(), "[removeParameters=yes]/")] == [
        ("/a.nc", "/a.nc?&v=1", "a.nc"),
        ("/b.nc?v=2", "/b.nc?&v=2", "b.nc"),
    ]
