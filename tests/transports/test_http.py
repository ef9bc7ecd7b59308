"""HTTP and WebDAV against real nginx and Apache servers."""

import io
import os
import random
from dataclasses import replace

import pytest

from rules.entries import Kind
from rules.errors import ChangedError, DamagedCopyError, FileError, HostError, MissingError
from rules.versions import agrees
from tests.servers import free_port
from tests.transports.sites import deliver, download
from tests.transports.web_sites import web_site
from transports.contract import Secrets, Verified
from transports.directories import make_directories

LARGE = random.Random(2).randbytes(9_000_001)
NAMES = ["a b.csv", "a%20b.csv", "a+b", "a#1", "a?x", "100%", " x", "x ", "-foo", "a:b", "a&amp;<b>", "caf\udce9.txt"]
THEN = 1_700_000_017


@pytest.fixture(params=["http_site", "webdav_site"])
def either(request):
    return request.getfixturevalue(request.param)


def dated(site, name, content):
    site.put(name, content)
    os.utime(site.root / name, (0, THEN))


@pytest.mark.parametrize(
    ("server", "view", "facts"),
    [
        ("nginx", "", (50_000, THEN // 60 * 60, 60, True)),
        ("nginx", "rounded", (49 << 10, THEN // 60 * 60, 60, False)),
        ("nginx", "json", (50_000, THEN, 1, True)),
        ("apache", "", (49 << 10, THEN // 60 * 60, 60, False)),
        ("apache", "pre", (49 << 10, THEN // 60 * 60, 60, False)),
        ("apache", "bare", (None, None, 1, True)),
    ],
)
def test_each_style_of_index_gives_names_that_can_be_fetched(request, server, view, facts):
    with web_site(request.getfixturevalue(f"{server}_server"), "http", view) as site:
        transport, directory = site.open(), site.view(view)
        assert list(transport.list(directory)) == []
        for name in [*NAMES, "n" * 120, "-la/inner"]:
            dated(site, name, LARGE[:50_000])
        listed = {entry.name: entry for entry in transport.list(directory)}
        assert listed.pop("-la").kind is Kind.DIRECTORY
        assert {name: entry[1:5] for name, entry in listed.items()} == dict.fromkeys([*NAMES, "n" * 120], facts)
        for name, entry in listed.items():
            fetched = transport.fetch(f"{directory}/{name}", len, entry.size)
            assert fetched.size == 50_000
            assert agrees(entry, fetched)


def test_a_directory_of_2000_files_costs_one_request(http_site):
    for number in range(2_000):
        (http_site.root / str(number)).touch()
    transport = http_site.open()
    assert len(list(transport.list(http_site.base))) == 2_000
    transport.remove("/last")  # by its answer, all before it is in the log
    log = (http_site.server.workdir / "requests").read_text().splitlines()
    assert [line for line in log if http_site.base in line] == [f"GET {http_site.base}/ 200"]


def test_an_index_in_another_zone_never_looks_like_another_version(http_site):
    dated(http_site, "a", b"data")
    for zone, error in ("Asia/Tokyo", 0), ("UTC", 9 * 3600):
        transport = http_site.open({"acquisition.serverTimeZoneId": zone})
        [listed] = transport.list(http_site.view("local"))
        assert listed.time == THEN // 60 * 60 + error
        fetched = transport.fetch(http_site.path("a"), len)
        assert (listed.zoned, listed.age, fetched.time) == (False, None, THEN)
        assert agrees(listed, fetched)


def test_a_single_url_is_listed_as_its_one_file(http_site):
    dated(http_site, "a b", b"data")
    transport = http_site.open({"http.dodir": "no"})
    transport.check(http_site.path("a b"))
    [listed] = transport.list(http_site.path("a b"))
    assert listed[:3] == ("a b", 4, THEN)
    assert transport.fetch(http_site.path("a b"), len)[:6] == listed[:6]
    with pytest.raises(MissingError):
        list(transport.list(http_site.path("nothing")))


def test_an_index_without_facts_is_completed_only_on_request(apache_server):
    with web_site(apache_server, "http", "bare") as site:
        dated(site, "a", b"data")
        [listed] = site.open({"http.useHead": "yes"}).list(site.base)
        assert listed[:3] == ("a", 4, THEN)


def test_a_listing_over_the_limit_is_an_error(either):
    transport = either.open({"http.maxSize": 100, "webdav.maxSize": 100})
    with pytest.raises(FileError, match="longer than maxSize"):
        list(transport.list(either.base))


def test_an_unreadable_file_gives_no_bytes_and_is_fetched_once_readable(http_site):
    http_site.put("a", b"data")
    (http_site.root / "a").chmod(0)
    transport, received = http_site.open(), []
    with pytest.raises(FileError, match="403 Forbidden"):
        transport.fetch(http_site.path("a"), received.append)
    (http_site.root / "a").chmod(0o644)
    transport.fetch(http_site.path("a"), received.append)
    assert received == [b"data"]


def test_a_directory_is_not_fetched_or_removed(either):
    either.put("directory/file", b"kept")
    transport = either.open()
    with pytest.raises(FileError, match="is a directory"):
        download(transport, either.path("directory"))
    with pytest.raises(FileError, match="can't remove"):
        transport.remove(either.path("directory"))
    assert either.get("directory/file") == b"kept"


def test_a_delivery_never_replaces_a_directory(webdav_site):
    webdav_site.put("taken/inside", b"kept")
    transport = webdav_site.open()
    for content in b"1", b"2", b"3":
        with pytest.raises(FileError, match="taken: it is a directory"):
            deliver(transport, webdav_site.upload("taken", b"data"))
        deliver(transport, webdav_site.upload("a", content))
    assert (webdav_site.get("taken/inside"), webdav_site.get("a")) == (b"kept", b"3")


@pytest.mark.parametrize(("offset", "start"), [(0, 0), (3, 3), (10, 0), (99, 0)])
def test_a_download_resumes_where_it_can_and_names_its_version_first(either, offset, start):
    dated(either, "a", b"0123456789")
    seen = []
    fetched = either.open().fetch(either.path("a"), seen.append, offset=offset, begin=lambda *told: seen.append(told))
    assert seen == [(fetched, start), b"0123456789"[start:]]
    assert fetched.size == 10
    assert fetched.etag


def test_a_large_file_that_is_rewritten_while_it_is_read_is_discarded(either):
    dated(either, "a", LARGE)
    with pytest.raises(ChangedError):
        either.open().fetch(either.path("a"), lambda _: (either.root / "a").touch())


def test_a_fresh_webdav_file_has_one_etag_in_the_listing_and_the_fetch(webdav_site):
    webdav_site.put("a", b"data")
    transport = webdav_site.open()
    [listed] = transport.list(webdav_site.base)
    assert listed.etag
    assert transport.fetch(webdav_site.path("a"), len)[:6] == listed[:6]
    assert next(webdav_site.open({"webdav.ignoreEtag": "yes"}).list(webdav_site.base)).etag is None


@pytest.mark.parametrize("size", [0, 5, 3_000_000])
def test_an_upload_of_unknown_size_is_verified(either, size):
    assert deliver(either.open(), replace(either.upload("a", LARGE[:size]), size=None)) == Verified.SIZE
    assert either.get("a") == LARGE[:size]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("size", [0, 5, 3_000_000])
def test_a_source_that_fails_at_its_very_end_is_never_completed(either, size, known):
    source = io.BytesIO(LARGE[:size])

    def read(most):
        if block := source.read(most):
            return block
        raise DamagedCopyError

    upload = replace(either.upload("a", b"", in_place=True), size=size if known else None, read=read)
    with pytest.raises(DamagedCopyError):
        either.open().stage(upload)
    assert "a" not in either.names()


def test_webdav_directories_are_made_once_an_upload_misses_them(webdav_site):
    transport = webdav_site.open()
    with pytest.raises(MissingError):
        transport.stage(webdav_site.upload("x/y z/a", LARGE))
    for _ in range(2):
        assert make_directories(transport, webdav_site.path("x/y z")) is None
    deliver(transport, webdav_site.upload("x/y z/a", LARGE))
    assert webdav_site.names() == {"x/y z/a"}


def test_webdav_on_a_plain_server_is_said_to_be_missing(http_site):
    with pytest.raises(FileError, match="may not speak WebDAV"):
        http_site.connect(scheme="webdav")


def test_a_bearer_token_logs_in(http_site):
    http_site.open(login=Secrets(token=http_site.server.token + "\n")).check(http_site.view("bearer"))
    with pytest.raises(HostError, match=r"refused the token$"):
        http_site.open(login=Secrets(token="stale")).check(http_site.view("bearer"))


def test_a_certificate_is_verified_unless_that_is_turned_off(either):
    prefix, server = either.endpoint.scheme, either.server
    tls = {"scheme": f"{prefix}s", "port": server.tls_port}
    trusting = {f"{prefix}.caFile": server.ca_file}
    with pytest.raises(HostError, match=r"certificate .* is not trusted"):
        either.connect(**tls)
    with pytest.raises(HostError, match=r"certificate .* is not trusted"):
        either.connect(trusting, hostname="localhost", **tls)
    with pytest.raises(HostError, match="can't read the certificate authorities in /no/ca"):
        either.connect({f"{prefix}.caFile": "/no/ca"}, **tls)
    for properties in trusting, {f"{prefix}.sslValidation": "no"}:
        transport = either.connect(properties, **tls)
        deliver(transport, either.upload("a", LARGE[:600_000]))
        assert download(transport, either.path("a")) == LARGE[:600_000]


def test_a_scheme_property_that_contradicts_the_url_is_refused(http_site):
    with pytest.raises(HostError, match="scheme = https"):
        http_site.open({"http.scheme": "https"})


def test_the_environments_proxy_is_not_used(http_site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert list(http_site.open().list(http_site.base)) == []


def test_a_connection_that_died_while_idle_is_replaced_unnoticed(either):
    with either.relayed() as (transport, relay):
        relay.cut()
        deliver(transport, either.upload("a", b"data"))
        relay.cut()
        assert download(transport, either.path("a")) == b"data"


def test_a_small_file_takes_few_round_trips(either):
    with either.relayed() as (transport, relay):
        relay.round_trip, before = 0.02, relay.round_trips
        deliver(transport, either.upload("a", b"data"))
        os.utime(either.root / "a", (0, THEN))
        download(transport, either.path("a"))
        assert relay.round_trips - before == {"http": 2 + 1, "webdav": 3 + 1}[either.endpoint.scheme]
