"""Past each limit in docs/limits.md, the refusal names it."""

import json

import pytest

from rules.catalogue.file import read_catalogue
from rules.errors import FileError, InputError
from rules.facts import HostFacts, TransferFacts
from rules.importer import read_backup
from rules.templates import parse_template
from rules.web.facts import RowReader
from rules.web.multistatus import Multistatus
from rules.web.pages import read_index
from tests.servers.scripted_http import Answer, ScriptedHttpServer

CATALOGUES = {
    "nested at most 20 deep": lambda: b"a: " + b"[" * 30,
    "expand too far": lambda: b"a: &a {b: *a}",
    "past 300,000 values": lambda: b"a: &a {%s}\nb: [%s]" % (b",".join(b"%d: " % n for n in range(999)), b"*a," * 999),
    "16 MiB or": lambda: b"a: &a %s\nb: [%s]" % (b"x" * 200_000, b"*a," * 100),
    "at most 16 MiB": lambda: b"#" * (17 << 20),
    "holds at most 300,000 values": lambda: b"a: [" + b"x," * 400_000,
    "hosts: a file names at most 20,000": lambda: b"hosts:\n" + b"".join(b" h%d:\n" % n for n in range(20_001)),
    "a: a value is at most 262,144": lambda: b"a: " + b"x" * 300_000,
    "a key is at most 1,024": lambda: b"? " + b"x" * 2000,
}
BACKUPS = {
    "at most 64 MiB": lambda: bytes(65 << 20),
    "at most 3,000,000 values": lambda: b"[" + b"{}," * 2_000_000,
    "at most 20000 items": lambda: json.dumps({"destinations": [{"destination": {}}] * 20_001}).encode(),
    "nested too deeply": lambda: b"[" * 200_000,
}


@pytest.mark.parametrize("limit", CATALOGUES)
def test_a_catalogue_past_a_limit_is_refused(limit):
    with pytest.raises(InputError, match=limit):
        read_catalogue(CATALOGUES[limit]())


@pytest.mark.parametrize("limit", BACKUPS)
def test_a_backup_past_a_limit_is_refused(limit):
    with pytest.raises(InputError, match=limit):
        read_backup(BACKUPS[limit]())


@pytest.mark.parametrize("script", ["$(js:'x'.repeat(2e6))", "$(python:print('x' * 2_000_000))"])
def test_a_script_s_result_is_bounded(script):
    with pytest.raises(FileError, match="may give 1,048,576"):
        parse_template(script).resolve(TransferFacts(HostFacts(), "f", 0.0))


def test_a_web_listing_that_would_fill_the_memory_is_refused():
    with pytest.raises(FileError, match="over 5,000,000 values"):
        list(read_index(b"[" + b"[]," * 3_000_000, "http://server/", RowReader()))
    with pytest.raises(FileError, match="over 2,000,000 tags"):
        list(read_index(b"<p>" * 2_100_000, "http://server/", RowReader(), "a"))
    with pytest.raises(FileError, match="over 1 MiB of one entry"):
        Multistatus().feed(b"<multistatus>" + b"<other/>" * 140_000)


@pytest.fixture
def discover(offline):
    """Runs a dry run on a web server, given the names in each of its directories."""

    def discover(directories):
        with ScriptedHttpServer() as server:
            for path, names in directories.items():
                links = "".join(f'<a href="{name}">{name}</a>\n' for name in names)
                server.answers[path] = Answer(body=f"<h1>Index of /</h1><pre>{links}</pre>".encode())
            host = {"type": "acquisition", "url": server.url, "directory": "/", "properties": "http.listRecursive=yes"}
            offline.apply({"web": host}, {"D": {"hosts": {"web": 0}}})
            output = offline.attempt("discover", "D", "--dry-run", "--json")
        return json.loads(output.out), output.err

    return discover


@pytest.mark.parametrize(("count", "warned"), [(1000, True), (1998, True), (1001, False), (0, False)])
def test_a_round_number_of_entries_is_taken_with_a_warning(discover, count, warned):
    entries, warnings = discover({"/": [f"{number}.grib" for number in range(count)]})
    assert sum(entry["selected"] for entry in entries) == count
    assert (f"/ lists exactly {count:,} entries" in warnings) == warned


def test_what_is_too_deep_or_too_long_is_left_out_and_said_to_be(discover):
    entries, warnings = discover(
        {"/" + "d/" * depth: ["d/", "f.grib"] for depth in range(70)} | {"/": ["d/", "x" * 5000]}
    )
    assert sum(entry["selected"] for entry in entries) == 64
    assert "over 64 directories deep" in warnings
    assert entries[-1]["reason"] == "its name is longer than 4,096 characters"


@pytest.mark.parametrize(("limit", "said"), [("MOST_ENTRIES", "after 30 entries"), ("MOST_CHARACTERS", "B of names")])
def test_a_listing_past_a_limit_is_cut_short_and_its_files_so_far_are_taken(discover, monkeypatch, limit, said):
    monkeypatch.setattr(f"tasks.acquisition.listing.{limit}", 30)
    entries, warnings = discover({"/": [f"{number}.grib" for number in range(50)]})
    assert 0 < sum(entry["selected"] for entry in entries) <= 30
    assert said in warnings
