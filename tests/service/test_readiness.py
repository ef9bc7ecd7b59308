"""Files that are not finished, or not the version that they seem to be."""

import threading
import time
from email.utils import formatdate

import pytest

from tests.installation import eventually
from tests.servers.scripted_http import Answer, ScriptedHttpServer
from tests.service.conftest import POLLED_BY_HAND
from tests.service.steps import age_records, discover, growing

DAY = 86400
GRIB = b"GRIB\0\0\0\x02" + (5000).to_bytes(8) + b"\0\0\0\x15\x01".ljust(4980, b"\0") + b"7777"


def problems(tw, destination):
    return " ".join(tw.json("status", destination)["problems"])


@pytest.fixture
def web(name):
    with ScriptedHttpServer() as server:
        server.host = lambda scheme="http": {
            name("web"): {"type": "acquisition", "url": server.url.replace("http", scheme), "directory": "/"}
            | POLLED_BY_HAND
        }
        yield server


def index(*rows):
    """Each row is a link, a time and a size."""
    lines = [
        f'<a href="{link}">{link}</a> {time.strftime("%d-%b-%Y %H:%M", time.gmtime(at))} {size}\n'
        for link, at, size in rows
    ]
    return Answer(body=f"<html><title>Index of /</title><pre>{''.join(lines)}</pre></html>".encode())


def served(content, at, **headers):
    return Answer(body=content, headers={"Last-Modified": formatdate(at, usegmt=True), **headers})


def test_a_file_that_grows_under_a_wrong_or_an_old_time_is_not_sent_and_becomes_a_problem(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/paused", "half", age=5 * 3600)
    host = source.host("acquisition", properties={"acquisition.settle": "1h"})
    destination = feed(host, recipient.host())
    discover(tw, destination)
    write("in/put-back", "half", age=9 * DAY)
    discover(tw, destination)
    assert source.opened == []

    tw.apply({source.name: host[source.name] | {"properties": {"acquisition.settle": "200ms"}}})
    with growing(write, "in/growing", age=9 * DAY):
        discover(tw, destination)
        age_records(60)
        discover(tw, destination)
        assert "/growing has not settled since" in problems(tw, destination)
    assert sorted(recipient.files()) == ["paused", "put-back"]
    discover(tw, destination)
    assert (len(recipient.files()), problems(tw, destination)) == (3, "")
    assert eventually(lambda: tw.events(destination, "problem.started"))[0]["payload"]["kind"] == "settling"


def test_an_original_is_deleted_only_after_five_minutes_unchanged(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a", "half", age=60)
    write("in/b.log", age=5 * 3600)
    directory = "[deleteoriginal=yes]/{a}\n[action=delete;fileage>1h]/{.*log}"
    destination = feed(source.host("acquisition", directory=directory), recipient.host())
    discover(tw, destination)
    assert sorted(source.files()) == ["a", "b.log"]
    write("in/a", "half and the rest", age=30)
    age_records(300)
    discover(tw, destination)
    assert (list(source.files()), recipient.files()) == (["a"], {"a": b"half and the rest"})
    age_records(300)
    discover(tw, destination)
    assert source.files() == {}


def test_a_local_file_is_left_for_as_long_as_it_is_open_for_writing(tw, feed, site, write, name):
    recipient, path = site("out"), write("in/a", "half")
    local = {"type": "acquisition", "url": f"file://{path.parent}", "directory": "[deleteoriginal=yes]/"}
    destination = feed({name("local"): local | POLLED_BY_HAND}, recipient.host())
    with path.open("a") as writer:
        assert "open for writing" in tw.refusal("submit", destination, path)
        discover(tw, destination)
        assert (recipient.files(), path.exists()) == ({}, True)
        writer.write(" and the rest")
    discover(tw, destination)
    assert eventually(recipient.files) == {"a": b"half and the rest"}


def test_a_grib_file_that_is_cut_short_waits_and_in_the_end_goes_aloud_and_is_kept(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    for file in ("paused", "abandoned"):
        write(f"in/{file}", GRIB + GRIB[:3000], age=60)
    destination = feed(source.host("acquisition", directory="[deleteoriginal=yes]/"), recipient.host())
    tw.run("discover", destination)
    eventually(lambda: tw.run("discover", destination, "--dry-run").count("cut short") == 2)
    write("in/paused", GRIB * 2, age=0)
    assert eventually(lambda: recipient.published and recipient.files()) == {"paused": GRIB * 2}

    age_records(600)
    discover(tw, destination)
    age_records(600)
    discover(tw, destination)
    assert (sorted(recipient.published), list(source.files())) == (["/abandoned", "/paused"], ["abandoned"])
    [event] = eventually(lambda: tw.events(destination, "transfers.incomplete"))
    assert "lacks 2,000 bytes" in event["payload"]["message"]


def test_a_version_that_comes_back_while_its_successor_downloads_is_what_the_recipient_keeps(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    path, reading, back = write("in/latest", "A"), threading.Event(), threading.Event()
    destination = feed(source.host("acquisition"), recipient.host())
    discover(tw, destination)

    def hold_first_close(kind):
        if kind == 5 and not reading.is_set():  # SSH_FXP_READ
            reading.set()
            back.wait(30)

    source.before = hold_first_close
    write("in/.new", "BB", age=DAY).rename(path)
    tw.run("discover", destination)
    assert reading.wait(30)
    write("in/.new", "A", age=3 * DAY).rename(path)
    tw.run("discover", destination)
    eventually(lambda: len(source.opened) == 3 and tw.statuses(destination) == ["DONE", "FETC"])
    back.set()
    tw.wait(destination)
    assert recipient.files() == {"latest": b"A"}


def test_a_lagging_mirror_is_held_back_until_an_operator_takes_its_version(tw, feed, site, web):
    recipient, now = site("out"), time.time()
    destination = feed(web.host(), recipient.host())
    for content, at in (b"the new one", now - 2 * DAY), (b"old", now - 3 * DAY):
        web.answers = {"/": index(("a", at, len(content))), "/a": served(content, at)}
        discover(tw, destination)
    assert recipient.files() == {"a": b"the new one"}
    assert "an older version of /a is being offered" in problems(tw, destination)
    assert eventually(lambda: tw.events(destination, "problem.started"))

    tw.run("discover", destination, "--take-older")
    tw.wait(destination)
    assert (recipient.files(), problems(tw, destination)) == ({"a": b"old"}, "")


def test_bytes_of_another_version_are_not_credited_to_the_listed_one(tw, feed, site, web):
    recipient, at = site("out"), time.time() - 2 * DAY
    web.answers = {"/": index(("a", at - 5 * 3600, 5)), "/a": served(b"stale", at - DAY)}
    destination = feed(web.host(), recipient.host())
    tw.run("discover", destination)
    eventually(lambda: tw.statuses(destination) == ["FAIL"])
    web.answers["/a"] = served(b"fresh", at)
    discover(tw, destination)
    assert (recipient.published, recipient.files()) == (["/a"], {"a": b"fresh"})


def test_a_file_whose_etag_is_new_in_every_answer_is_delivered_once(tw, feed, site, web):
    recipient, at = site("out"), time.time() - 2 * DAY
    facts = f"<getcontentlength>4</getcontentlength><getlastmodified>{formatdate(at, usegmt=True)}</getlastmodified>"
    page = '<multistatus xmlns="DAV:"><response><href>/a</href><propstat><prop>{}<getetag>"{}"</getetag></prop>'
    page += "<status>HTTP/1.1 200 OK</status></propstat></response></multistatus>"
    web.answers["/"] = [Answer(207, page.format(facts, n).encode()) for n in range(50)]
    web.answers["/a"] = [served(b"data", at, ETag=f'"get{n}"') for n in range(50)]
    destination = feed(web.host("webdav"), recipient.host())
    tw.run("discover", destination)
    eventually(lambda: recipient.published)
    downloads = web.methods.count("GET")
    discover(tw, destination)
    assert (recipient.published, web.methods.count("GET")) == (["/a"], downloads)


def test_a_source_that_gives_nothing_we_can_take_is_a_problem_and_an_event(tw, feed, site, write, web, tmp_path):
    links, moved = site("links"), site("moved")
    (tmp_path / "links/latest").symlink_to(write("links/.data/a"))
    web.answers["/"] = Answer(body=b"<html><body><script src='app.js'></script></body></html>")
    destination = feed(links.host("acquisition"), moved.host("acquisition", directory="/gone/"), web.host())
    discover(tw, destination)
    assert len(tw.json("status", destination)["problems"]) == 3
    assert all(cause in tw.run("why", destination) for cause in ("useSymlink is off", "/gone/ does not exist"))
    eventually(lambda: len(tw.events(destination, "problem.started")) == 3)
