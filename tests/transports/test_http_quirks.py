"""What web servers do that nginx and Apache can't be made to."""

import base64
import gzip
import hashlib
import socket
from dataclasses import replace

import pytest

from rules.errors import BusyError, FileError, HostError, InputError, MissingError
from rules.properties import HostProperties, parse_properties
from tests.servers.scripted_http import Answer, ScriptedHttpServer
from tests.servers.web import nginx
from tests.transports.sites import deliver, download
from transports.contract import Secrets, Verified
from transports.http.session import LoginError

MODIFIED = {"Last-Modified": "Tue, 14 Nov 2023 22:13:20 GMT"}
PAGE = Answer(200, b"<!DOCTYPE html><html>Sorry</html>", {"Content-Type": "text/html"})
ZIPPED = gzip.compress(b"text" * 100)
INDEX = b"<html><h1>Index of /</h1><pre>" + b'<a href="a">a</a> 02-Jan-2027 00:47 4\n'


@pytest.fixture
def other():
    with ScriptedHttpServer() as server:
        yield server


def moved(to, status=302, **headers):
    return Answer(status, headers={"Location": to} | headers)


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (Answer(404, b"No such file"), MissingError, "404 Not Found"),
        (Answer(403, b"x" * 2_000_000), FileError, "403 Forbidden"),
        (Answer(500, b"Oops"), FileError, "500"),
        (Answer(502, b"Oops"), HostError, "502 Bad Gateway"),
        (Answer(401), LoginError, "wants a password or a token"),
        (Answer(204), FileError, "204"),
        (Answer(206, b"GR", {"Content-Range": "bytes 0-1/9"}), FileError, "206"),
        (PAGE, FileError, "a web page in its place"),
        (Answer(200), FileError, "sent nothing"),
        (Answer(302, b"Over Rate Limit"), BusyError, "too many requests"),
        (moved("/x.grib2"), FileError, "more than 10 times"),
        (moved("file:///x.grib2"), FileError, "not a web server"),
        (moved("http://[x"), FileError, "malformed"),
    ],
)
def test_what_is_not_the_file_is_never_passed_on(web, web_quirks, answer, error, message):
    web.answers["/x.grib2"] = answer
    received = []
    with pytest.raises(error, match=message) as raised:
        web_quirks.open().fetch("/x.grib2", received.append, 1_000_000)
    assert (type(raised.value), received) == (error, [])


def test_a_web_page_is_a_file_if_it_is_named_or_allowed_as_one(web, web_quirks):
    web.answers = {"/a.html": PAGE, "/a": PAGE, "/mislabelled": Answer(200, b"GRIB", PAGE.headers)}
    assert download(web_quirks.open(), "/a.html") == PAGE.body
    assert download(web_quirks.open({"http.allowHtml": "yes"}), "/a") == PAGE.body
    assert download(web_quirks.open(), "/mislabelled") == b"GRIB"


@pytest.mark.parametrize(
    ("header", "form", "kind"), [("Content-MD5", "{}", "md5"), ("Repr-Digest", "sha-256=:{}:", "sha256")]
)
def test_a_published_checksum_is_checked(web, web_quirks, header, form, kind):
    headers = {header: form.format(base64.b64encode(hashlib.new(kind, b"good").digest()).decode())}
    web.answers["/a"] = [Answer(200, b"good", headers), Answer(200, b"evil", headers)]
    assert download(web_quirks.open(), "/a") == b"good"
    with pytest.raises(FileError, match="checksum"):
        download(web_quirks.open(), "/a")


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, b"half", {"Content-Length": 8}, hang_up=True),
        Answer(200, b"4\r\nhalf\r\n", {"Content-Length": None, "Transfer-Encoding": "chunked"}, hang_up=True),
    ],
)
def test_a_short_body_is_not_the_end_of_the_file_but_is_kept_to_resume_from(web, web_quirks, answer):
    web.answers["/a"], received = answer, []
    with pytest.raises(HostError, match="was lost"):
        web_quirks.open().fetch("/a", received.append)
    assert received == [b"half"]


def test_an_index_that_only_the_connection_ends_must_be_finished(web, web_quirks):
    web.answers["/"] = [Answer(200, INDEX + end, {"Content-Length": None}, hang_up=True) for end in (b"</pre>", b"")]
    assert [entry.name for entry in web_quirks.open().list(".")] == ["a"]
    with pytest.raises(HostError, match="before the end of the index"):
        list(web_quirks.open().list("."))


def test_a_compressed_index_is_read(web, web_quirks):
    web.answers["/"] = Answer(200, gzip.compress(INDEX), {"Content-Encoding": "gzip"})
    assert [entry.name for entry in web_quirks.open().list("/")] == ["a"]


def test_the_stored_bytes_are_delivered_whatever_the_encoding(web, web_quirks):
    web.answers["/x.gz"] = web.answers["/y.txt"] = Answer(200, ZIPPED, {"Content-Encoding": "gzip"})
    web.answers["/expanded.gz"] = Answer(200, b"text", {"x-goog-stored-content-encoding": "gzip"})
    assert download(web_quirks.open(), "/x.gz") == ZIPPED
    assert download(web_quirks.open({"http.contentEncoding": "keep"}), "/y.txt") == ZIPPED
    assert download(web_quirks.open({"http.contentEncoding": "decode"}), "/y.txt") == b"text" * 100
    with pytest.raises(FileError, match="as gzip unasked"):
        download(web_quirks.open(), "/y.txt")
    with pytest.raises(FileError, match="expanded it"):
        download(web_quirks.open(), "/expanded.gz")
    assert {each.headers["accept-encoding"] for each in web.asked} == {"identity"}


def test_a_server_that_ignores_ranges_is_read_from_the_start_and_its_time_names_the_version(web, web_quirks):
    web.answers["/a"], seen = Answer(200, b"whole", MODIFIED), []
    fetched = web_quirks.open().fetch("/a", seen.append, offset=2, begin=lambda *told: seen.append(told))
    assert seen == [(fetched, 0), b"whole"]
    assert fetched[1:6] == (5, 1_700_000_000, 1, True, None)


@pytest.mark.parametrize(
    ("answer", "size"),
    [
        (Answer(206, b"x", MODIFIED | {"Content-Range": "bytes 0-0/77"}), 77),
        (Answer(200, b"x" * 2_000_000, MODIFIED), 2_000_000),
        (Answer(416, b"", MODIFIED | {"Content-Range": "bytes */0"}), 0),
    ],
)
def test_a_single_url_is_looked_at_by_a_range_where_head_is_refused(web, web_quirks, answer, size):
    web.answers = {"HEAD /a": Answer(405), "GET /a": answer}
    transport = web_quirks.open({"http.dodir": "no", "http.query": "area=50%2C0"})
    for _ in range(2):
        assert [entry[:3] for entry in transport.list("/a")] == [("a", size, 1_700_000_000)]
    assert web.methods == ["HEAD", "GET", "GET"]
    assert {each.target for each in web.asked} == {"/a?area=50%2C0"}


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"Retry-After": "120"}, 120),
        (403, {"Retry-After": "5"}, 5),
        (503, {"Retry-After": "Sat, 02 Jan 2027 00:01:30 GMT", "Date": "Sat, 02 Jan 2027 00:00:00 GMT"}, 90),
        (503, {"Retry-After": "soon"}, None),
        (429, {}, None),
    ],
)
def test_a_busy_server_is_left_alone_for_as_long_as_it_says(web, web_quirks, status, headers, wait):
    web.answers["/a"] = web.answers["/"] = Answer(status, b"Slow down", headers)
    transport = web_quirks.open()
    for operation in (
        lambda: transport.check("/"),
        lambda: list(transport.list("/")),
        lambda: download(transport, "/a"),
        lambda: transport.stage(web_quirks.upload("a", b"data")),
    ):
        with pytest.raises(BusyError) as raised:
            operation()
        assert raised.value.retry_after == wait
    assert len(web.asked) == 4


def test_every_request_but_an_operations_first_is_paced(web, web_quirks):
    web.answers = {"/a": moved("/b", 307), "PUT /b": Answer(201), "/b": Answer(200, b"data")}
    paced = []
    transport = web_quirks.open(pace=lambda: paced.append(len(web.asked)))
    download(transport, "/a")
    assert deliver(transport, web_quirks.upload("a", b"data")) == Verified.SIZE
    assert (web.methods, paced) == (["GET", "GET", "PUT", "PUT", "HEAD", "HEAD"], [1, 3, 4, 5])
    assert web.asked[3].body == b"data"


def test_requests_say_who_asks_and_leave_caches_alone(web, web_quirks):
    web.answers["/"] = Answer(200, INDEX)
    list(web_quirks.open().list("/"))
    web_quirks.open({"http.headers": "user-agent: Ours/1\n X-Feed: a: b"}).check("/")
    plain, custom = (each.headers for each in web.asked)
    assert plain["user-agent"].startswith("Tradewind/")
    assert plain.keys() == {"host", "user-agent", "accept", "accept-encoding"}
    assert (custom["user-agent"], custom["x-feed"]) == ("Ours/1", "a: b")


def test_credentials_headers_and_cookies_stay_with_their_origin(web, other, web_quirks):
    web.answers["/a"] = moved(f"{other.url}/signed?signature=s3cret", **{"Set-Cookie": "session=1"})
    other.answers["/signed"] = [Answer(200, b"data"), Answer(403), Answer(401)]
    transport = web_quirks.open({"http.headers": "X-Key: 1"}, user="me", login=Secrets(password="hunter2"))
    assert download(transport, "/a") == b"data"
    for error, message in (FileError, "403"), (HostError, f"trustedOrigins names {other.url}$"):
        with pytest.raises(error, match=message) as raised:
            download(transport, "/a")
        assert "s3cret" not in str(raised.value)
    private = {"authorization", "x-key", "cookie"}
    assert private <= web.asked[-1].headers.keys()
    assert not [each for each in other.asked if private & each.headers.keys()]


def test_a_trusted_login_server_gets_the_credentials_and_its_cookie_is_kept(web, other, web_quirks):
    web.answers["/a"] = [moved(f"{other.url}/login"), Answer(200, b"data")]
    other.answers["/login"] = moved(f"{web.url}/back")
    web.answers["/back"] = moved("/a", **{"Set-Cookie": "session=1"})
    transport = web_quirks.open({"http.trustedOrigins": f"{other.url}/"}, user="me", login=Secrets(password="pw"))
    assert download(transport, "/a") == b"data"
    assert other.asked[0].headers["authorization"] == "Basic bWU6cHc="
    assert web.asked[-1].headers["cookie"] == "session=1"


def test_a_redirect_never_drops_tls(web, web_quirks):
    with nginx(f"location /a {{ return 302 {web.url}/a; }}") as server:
        transport = web_quirks.open({"http.caFile": server.ca_file}, scheme="https", port=server.tls_port)
        with pytest.raises(FileError, match="would drop TLS"):
            download(transport, "/a")
    assert web.asked == []


def test_a_token_can_go_in_another_header_or_the_query(web, web_quirks):
    for properties in {"http.tokenHeader": "apikey"}, {"http.tokenParameter": "key", "http.query": "a=1"}:
        with pytest.raises(MissingError) as raised:
            download(web_quirks.open(properties, login=Secrets(token="s3&cret")), "/a")
        assert "cret" not in str(raised.value)
    assert (web.asked[0].headers["apikey"], web.asked[1].target) == ("s3&cret", "/a?a=1&key=s3%26cret")
    assert not [each for each in web.asked if "authorization" in each.headers]
    with pytest.raises(HostError, match="control character"):
        web_quirks.open(login=Secrets(token="a\r\nX-Other: b"))


def test_a_proxy_carries_the_requests(web, other, web_quirks):
    other.answers[f"{web.url}/a"] = Answer(200, b"data")
    for proxy in other.url, f"host=127.0.0.1,port={other.port}":
        assert download(web_quirks.open({"http.proxy": proxy}), "/a") == b"data"
    assert web.asked == []


@pytest.mark.parametrize("name", ["a\r\nX: y", "a\0b", "../a", "x/../../a", "\ud800"])
def test_an_impossible_name_fails_its_file_without_a_request(web, web_quirks, name):
    with pytest.raises(FileError, match="not a possible file name"):
        download(web_quirks.open(), f"/in/{name}")
    assert web.asked == []


def test_a_server_that_never_shakes_hands_is_given_up_on(web_quirks):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(HostError, match="no answer within 100ms"):
        web_quirks.connect({"ectrans.connectTimeOut": "100ms"}, scheme="https", port=mute.getsockname()[1])


@pytest.mark.parametrize(("status", "looks"), [(403, 1), (401, 1), (404, 2), (503, 2)])
def test_an_upload_that_cannot_be_seen_afterwards_is_delivered_unverified(web, web_quirks, status, looks):
    web.answers = {"PUT /a": Answer(201), "HEAD /a": Answer(status)}
    transport = web_quirks.open()
    assert {deliver(transport, web_quirks.upload("a", b"data")) for _ in range(2)} == {Verified.NOTHING}
    assert web.methods.count("HEAD") == looks


def test_an_upload_that_is_stored_short_fails_unless_the_check_is_off(web, web_quirks):
    web.answers = {"PUT /a": Answer(201), "HEAD /a": Answer(200, b"da")}
    with pytest.raises(FileError, match="holds 2 bytes of the 4"):
        deliver(web_quirks.open(), web_quirks.upload("a", b"data"))
    assert deliver(web_quirks.open({"http.ignoreCheck": "yes"}), web_quirks.upload("a", b"data")) == Verified.NOTHING
    assert web.methods == ["PUT", "HEAD", "PUT"]


def test_an_upload_that_is_sent_to_a_login_page_is_not_delivered(web, web_quirks):
    web.answers = {"/a": moved("/login"), "/login": PAGE}
    with pytest.raises(FileError, match="302 Found"):
        deliver(web_quirks.open(), web_quirks.upload("a", b"data"))
    assert web.methods == ["PUT"]


def test_a_server_that_cannot_rename_names_the_way_out(web, web_quirks):
    upload = web_quirks.upload("a", b"data")
    web.answers = {"MOVE /t": Answer(405)}
    with pytest.raises(FileError, match="usetmp = no"):
        web_quirks.open(scheme="webdav").publish(replace(upload, temporary="/t"))


@pytest.mark.parametrize(
    "properties",
    [
        {"http.headers": "no colon"},
        {"http.headers": "Range: bytes=0-1"},
        {"http.query": "a b"},
        {"http.proxy": "proxy"},
        {"http.select": "a[["},
        {"webdav.trustedOrigins": "https://example.org/login"},
        {"http.usePost": "yes"},
    ],
)
def test_a_property_that_cannot_work_is_refused(properties):
    with pytest.raises(InputError, match=next(iter(properties))):
        parse_properties(HostProperties, properties)
