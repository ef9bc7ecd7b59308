"""Index pages and WebDAV listings."""

import html
import json
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.entries import Entry, Kind
from rules.errors import FileError
from rules.units import parse_time
from rules.web.facts import RowReader
from rules.web.multistatus import Multistatus
from rules.web.pages import read_index
from rules.web.urls import encode_path, segments

ICON = "icon-d2_germany_regular-lat-lon_single-level_2027010200_001_2d_t_2m.grib2.bz2"
STYLES = {
    "nginx": ("<pre>", '<a href="{href}">{label:.20}..&gt;</a>   {time:%d-%b-%Y %H:%M}   {size}\r\n'),
    "apache text": (
        "<pre>",
        '<a href="./{href}"><img src="/i.gif"></a> <a href="./{href}">{label}</a> {time:%Y-%m-%d %H:%M}  {size}  \n',
    ),
    "apache table": (
        "<table>",
        '<tr><td><img></td><td><a href="{href}">{label}</a></td><td>{time:%Y-%m-%d %H:%M} </td><td>{size}</td></tr>\n',
    ),
    "iis": ("<pre>", ' {time:%m/%d/%Y %I:%M %p}   {size} <A HREF="/obs/{href}">{label}</A><br>'),
    "portal": (
        "<table>",
        '<tr><td><a href="https://example.org/obs/{href}"><i></i>{label}</a></td><td>{time:%d-%m-%Y %H:%M}</td>'
        '<td data-order="{size}">1.2 Mbytes</td><td>77</td></tr>',
    ),
}
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0\r\n"), min_size=1, max_size=30).filter(
    lambda name: name not in (".", "..")
)
MINUTES = st.integers(0, 60_000_000).map(lambda minutes: minutes * 60)
FILES = st.dictionaries(NAMES, st.tuples(st.integers(0, 10**13), MINUTES), max_size=6)


def read(page, url="https://example.org/obs/", selector=None, **reading):
    return list(read_index(page.encode(errors="surrogateescape"), url, RowReader(**reading), selector))


def page_of(style, files):
    opening, row = STYLES[style]
    rows = (
        row.format(href=quote(name), label=html.escape(name), size=size, time=datetime.fromtimestamp(time, UTC))
        for name, (size, time) in files.items()
    )
    return f"<html><title>Index of /obs/</title>{opening}{''.join(rows)}"


def entry(name, size, time, precision=60, **more):
    return Entry(name, size, parse_time(time), precision, zoned=False, **more)


def multistatus(*members, own="/obs/", end="</d:multistatus>"):
    def response(href, properties):
        return f"<d:response><d:href>{href}</d:href><d:propstat><d:prop>{properties}</d:prop></d:propstat></d:response>"

    collection = [(own, "<d:resourcetype><d:collection/></d:resourcetype>")] if own else []
    reader = Multistatus()
    text = f'<d:multistatus xmlns:d="DAV:">{"".join(response(*each) for each in [*members, *collection])}{end}'
    for start in range(0, len(text), 50):
        reader.feed(text[start : start + 50].encode())
    return reader.members("https://example.org/obs/")


def test_the_name_comes_from_the_link_and_not_its_shortened_text():
    page = f'<a href="{ICON}">icon-d2_germany_regular-lat-lon_single-level_20..&gt;</a> 02-Jan-2027 00:47:57   1050001'
    assert read(page) == [entry(ICON, 1050001, "2027-01-02T00:47:57", 1)]


def test_a_name_is_decoded_once_and_a_rounded_size_is_marked():
    page = (
        '<table><td><a href="rain%20100%25+.csv">rain 100%+.csv</a></td><td align="right">2027-01-01 11:41 </td>'
        '<td align="right">1.5M</td>'
    )
    assert read(page) == [entry("rain 100%+.csv", 1_572_864, "2027-01-01T11:41", exact_size=False)]


def test_iis_puts_the_facts_before_each_link():
    page = (
        '<br> 1/2/2027  1:05 AM   1234 <A HREF="/obs/a.zip">a.zip</A><br> Friday, January 1, 2027 12:15 PM  &lt;dir&gt;'
        ' <A HREF="/obs/old/">old</A><br>'
    )
    old = entry("old", None, "2027-01-01T12:15", kind=Kind.DIRECTORY)
    assert read(page) == [entry("a.zip", 1234, "2027-01-02T01:05"), old]
    assert read(page, date_order="dmy") == [entry("a.zip", 1234, "2027-02-01T01:05"), old]


def test_the_ecmwf_portal_has_day_first_dates_and_the_size_in_an_attribute():
    directory, name = "/forecasts/20270101/12z/ifs/0p25/oper/", "20270101120000-6h-oper-fc.grib2"
    page = (
        f'<table><td><a href="{directory}{name}"><i class="bi"></i>{name}</a></td><td>01-01-2027 19:34</td>'
        '<td data-order="140000000">133.51 Mbytes</td><td>250000001</td>'
    )
    url = f"https://example.org{directory}"
    assert read(page, url) == [entry(name, 140_000_000, "2027-01-01T19:34")]
    assert read(page.replace("01-01-2027", "03-12-2026"), url)[0].time == parse_time("2026-12-03T19:34")


@pytest.mark.parametrize(
    ("written", "time", "size"),
    [
        ("29-Nov-2005 16:27  44K  2 notes", "2005-11-29T15:27", 45056),
        ("2027-Jul-02 00:47:57 512", "2027-07-01T22:47:57", 512),
        ("1,234 bytes  25/12/2026 12:05 AM", "2026-12-24T23:05", 1234),
        ("Sat, 02 Jan 2027 00:47:57 GMT 1,5 MiB", "2027-01-02T00:47:57", 1_572_864),
        ("2027-01-02T00:47:57-05:00 -", "2027-01-02T05:47:57", None),
        ("02-déc.-2026 10:00 7", None, 7),
        ("31-Feb-2027 10:00 7", None, 7),
        ("version 12", None, None),
    ],
)
def test_times_are_in_the_servers_zone_unless_they_name_one(written, time, size):
    [found] = read(f'<pre><a href="a.txt">a.txt</a> {written}\n', zone=ZoneInfo("Europe/Berlin"))
    assert (found.time, found.size) == (time and parse_time(time), size)


def test_only_links_to_what_is_in_the_directory_are_entries():
    outside = ["?C=N;O=D", "#top", "../", ".", "", "/", "/obs/", "/other/x", "sub/x", "%2E%2E", "a%2Fb", "http://[x"]
    elsewhere = ["//example.com/obs/x", "https://example.org:8/obs/x", "mailto:a@example.org", "javascript:go()"]
    links = [*outside, *elsewhere, "a", "./a", "/obs/a", "b?download=1", "http://example.org/obs/c", "caf\udce9"]
    page = "<h1>Index of /obs</h1>" + "".join(f'<a href="{link}">link</a>' for link in links)
    assert read(page) == [Entry("a"), Entry("b"), Entry("c"), Entry("caf\udce9")]


@pytest.mark.parametrize(
    "page", ["", "Back soon", '<title>Sign in</title><a href="help.html">Help</a>', '{"error": 1}', "[1]", '[{"name"']
)
def test_a_page_that_is_not_an_index_is_not_an_empty_directory(page):
    with pytest.raises(FileError, match="not an index"):
        read(page)


@pytest.mark.parametrize("page", ["<h1>Index of /obs</h1>", '<a href="/">[To Parent Directory]</a>', "[\r\n]"])
def test_an_empty_index_is_an_empty_directory(page):
    assert read(page) == []


def test_a_selector_picks_the_files_out_of_any_page():
    page = '<a href="help.html">Help</a><p id="files"><a href="a.nc">Temperature</a></p>'
    assert read(page, selector="#files a") == [Entry("a.nc")]


@pytest.mark.parametrize("style", STYLES)
@given(FILES)
@settings(max_examples=25, deadline=None)
def test_whatever_a_server_lists_is_read_back(style, files):
    assert read(page_of(style, files)) == [Entry(name, *facts, 60, zoned=False) for name, facts in files.items()]


@given(FILES)
@settings(max_examples=25, deadline=None)
def test_json_and_webdav_listings_are_read_back(files):
    facts = [(n, size, f"{datetime.fromtimestamp(t, UTC):%a, %d %b %Y %X} GMT") for n, (size, t) in files.items()]
    rows = [{"name": name, "type": "file", "mtime": time, "size": size} for name, size, time in facts]
    properties = "<d:getcontentlength>{}</d:getcontentlength><d:getlastmodified>{}</d:getlastmodified>"
    members = [(f"/obs/{quote(name)}", properties.format(size, time)) for name, size, time in facts]
    assert read(json.dumps(rows)) == multistatus(*members) == [Entry(name, *each) for name, each in files.items()]


@given(NAMES)
def test_any_name_survives_its_url(name):
    assert segments("https://example.org" + encode_path(f"/obs/{name}")) == ("obs", name)


@given(
    st.lists(
        st.sampled_from(
            [
                *["<h1>Index of /</h1>", '<a href="', '">', "</a>", "<table>", "<td>", "<br>", "<!--", "\n", " "],
                *[
                    "..",
                    "/",
                    "?",
                    "a=",
                    "%2f",
                    "[",
                    "9999-99-99 99:99",
                    "0001-01-01 00:00",
                    "+99:99",
                    "1.2.3K",
                    "²",
                    "\udcff",
                ],
            ]
        )
        | st.text(max_size=3)
    )
)
@settings(deadline=None)
def test_no_page_gives_a_name_that_leaves_the_directory(parts):
    with suppress(FileError):
        names = [each.name for each in read("".join(parts)) if not each.fault]
        assert not [name for name in names if "/" in name or name in ("", ".", "..")]


@pytest.mark.parametrize("style", STYLES)
def test_a_page_that_is_read_in_slices_loses_no_row(style):
    files = {f"{number:0100}": (number, number * 60) for number in range(3_000)}
    assert read(page_of(style, files)) == [Entry(name, *facts, 60, zoned=False) for name, facts in files.items()]


def test_a_webdav_listing_is_found_behind_a_gateway_or_without_its_own_entry():
    etag = '<d:getetag>W/"1"</d:getetag><d:getcontentlength/>'
    assert multistatus(("http://inner/dav/x/a#1", etag), own="http://inner/dav/x") == [Entry("a#1", etag="1")]
    assert multistatus(("/obs/sub/", ""), own=None) == [Entry("sub", kind=Kind.DIRECTORY)]


@pytest.mark.parametrize(
    "end", ["", "<d:response><d:href>/obs/</d:href><d:status>HTTP/1.1 507 Full</d:status></d:response></d:multistatus>"]
)
def test_a_webdav_listing_that_is_cut_short_is_an_error(end):
    with pytest.raises(FileError, match=r"not a whole|cut the listing short"):
        multistatus(("/obs/a", ""), end=end)


INDEX = "<h1>Index of /obs</h1><pre>"
ROW = " 02-Jan-2027 00:47 900\n"


def links(*hrefs, label="data", row="\n"):
    page = INDEX + "".join(f'<a href="{href}">{label}</a>{row}' for href in hrefs)
    return {each.name: each.fault or each.fetch_as for each in read(page)}


@pytest.mark.parametrize("path", ["get.html", "get", "a.nc", "", "get/"])
def test_links_that_differ_only_in_their_query_are_separate_files(path):
    name = path.replace("/", "%2F")
    assert links(f"{path}?file=a/b", f"{path}?file=c d#top", row=ROW) == {
        f"{name}?file=a%2Fb": f"{path}?&file=a/b",
        f"{name}?file=c%20d": f"{path}?&file=c%20d",
    }


def test_a_lone_query_names_a_file_unless_the_page_names_it_without():
    assert links("get?id=1") == {"get?id=1": "get?&id=1"}
    assert links("a.nc?v=17", label="a.nc") == {"a.nc": "a.nc?&v=17"}
    assert links("a.nc", "a.nc?v=17", label="a.nc") == {"a.nc": None, "a.nc?v=17": "a.nc?&v=17"}


def test_the_index_itself_is_never_a_file():
    sorting = ["?C=N;O=D", "./?N=A", "index.html?C=M&O=A", "index.php?sort=name&order=asc", "?page=1", "i.php?lang=de"]
    assert links(*sorting, "sub/?C=N;O=D", "a.nc", "a.nc?download") == {"sub": None, "a.nc": None}
    assert list(links("get.html", "get.html?file=a", "report.html")) == ["get.html?file=a", "report.html"]
    assert read(INDEX + '<a href="list.html">list.html</a>', "https://example.org/obs/list.html") == []


def test_a_language_or_a_version_chooses_a_file():
    assert list(links("a.nc?lang=de", "a.nc?lang=fr", "b?v=1", "b?v=2")) == [
        "a.nc?lang=de",
        "a.nc?lang=fr",
        "b?v=1",
        "b?v=2",
    ]


@pytest.mark.parametrize("link", ["?page=2", "?sort=name&offset=100"])
def test_further_pages_are_not_passed_over_in_silence(link):
    assert links("a.nc", link) == {"a.nc": None, "(further pages)": "only the first page of an index is read"}


def test_a_key_in_a_link_is_never_kept():
    assert links("a.nc?X-Amz-Date=1&X-Amz-Signature=hunter2") == {"a.nc": None}
    [(name, fault)] = links("get?file=a&token=hunter2").items()
    assert (name, "key or a signature" in fault) == ("get?...", True)


@pytest.mark.parametrize(
    "body",
    [
        '<a href="https://cdn.example.org/obs/a.nc">Temperature</a>',
        '<a href="javascript:get(1)">a.nc</a>',
        '<a href="#" onclick="get(1)">a.nc</a>',
        '<a href="../">../</a>\na.nc' + ROW,
        "</pre><table><tr><td>a.nc</td><td>2027-01-02 00:47</td><td>900</td></tr>",
    ],
)
def test_an_index_of_files_with_no_usable_link_is_not_an_empty_directory(body):
    with pytest.raises(FileError, match="links to no file in this directory"):
        read(INDEX + body)


def test_the_ways_round_a_site_do_not_make_an_empty_index_a_problem():
    around = {"/": "example.org", "mailto:a@b.org": "a@b.org", "https://nginx.org": "nginx.org", "/terms.pdf": "Terms"}
    footer = "".join(f'<a href="{href}">{label}</a> 2027-01-02 00:47\n' for href, label in around.items())
    assert read(f'{INDEX}<a href="../">../</a>{ROW}{footer}') == []


def test_a_listed_file_that_is_not_in_the_directory_is_given_with_its_fault():
    page = f'{INDEX}<a href="a.nc">a.nc</a>{ROW}<a href="//cdn.example.org/1">b.nc</a>{ROW}<a href="c%3F%26">c</a>'
    rows = [{"name": "a.nc", "type": "file"}, {"name": "x/b.nc", "type": "file"}, {"name": "c", "type": "blob"}]
    members = multistatus(("/obs/a.nc", ""), ("/inner/b.nc", ""), ("/obs/c%2Fd", ""))
    for entries in read(page), read(json.dumps(rows)), members:
        assert sorted(bool(each.fault) for each in entries) == [False, True, True]


def test_webdav_members_that_cannot_be_used_are_not_an_empty_directory():
    assert multistatus() == multistatus(own=None) == []
    assert [each.kind for each in multistatus(("", ""), ("/obs/a", ""))] == [Kind.UNREAD, Kind.FILE]
    with pytest.raises(FileError, match="another directory"):
        multistatus(("", ""))
    gone = "<d:response><d:href>/obs/a</d:href><d:status>HTTP/1.1 404 Gone</d:status></d:response>"
    for own, rows in ("/obs/", gone), (None, "<response><href>/obs/a</href></response>"):
        with pytest.raises(FileError, match=r"missing|no entry that can be read"):
            multistatus(own=own, end=f"{rows}</d:multistatus>")


def test_a_time_is_zoned_only_if_its_text_names_a_zone():
    for written, zoned in ("02-Jan-2027 00:47", False), ("2027-01-02T00:47:57Z", True):
        assert read(f'<a href="a">a</a> {written}', zone=ZoneInfo("Europe/Berlin"))[0].zoned == zoned
    for zone, zoned in ("GMT", True), ("CET", False):
        [found] = multistatus(("/obs/a", f"<d:getlastmodified>Sat, 02 Jan 2027 00:47:57 {zone}</d:getlastmodified>"))
        assert found.zoned == zoned
