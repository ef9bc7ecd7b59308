"""A value is what was typed, or is refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.catalogue.tables import destinations, hosts
from models.db.ledger import writing
from rules.catalogue.file import read_catalogue, write_catalogue
from rules.catalogue.forms import read_form
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from tasks.operations.actions import destination_named
from tests.console.serving import serving
from tests.ledger.steps import events

HOST = "hosts:\n  src:\n    type: acquisition\n    url: file:///source\n    "
OUT = {"type": "dissemination", "url": "file:///out"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (r"acquisition.regexPattern: {.*\.log}", "single quotes"),
        (r"acquisition: {regexPattern: {.*\.log}}", "single quotes"),
        ("acquisition.regexPattern: {}", "single quotes"),
        ("acquisition.regexPattern: [a-z]", "single quotes"),
        ("acquisition: {regexPattern:log}", "no colon and blank"),
        ("acquisition: {wildcardFilter: a,b}", "holds a comma"),
        ("acquisition.filesize: !=0", "for a tag"),
        ("acquisition.filesize: != 0", "for a tag"),
        ("acquisition.filesize: >1", "a block of text"),
        ("acquisition.wildcardFilter: &a", "for an anchor"),
        ("acquisition.wildcardFilter: #*", "a comment"),
        ("file.suffix: ~", "for no value"),
        (r'acquisition.regexPattern: "\bfc.*"', "a backslash"),
        ("http.headers: ['A: 1', 'B: 2']", "single quotes"),
        ('ftp.postConnectCmd: "\n  SITE A\n  SITE B"', "would join"),
        ("acquisition.regexPatern: {}", "single quotes"),
        ("acquisition:\n  regexPatern:", "did you mean acquisition.regexPattern?"),
    ],
)
def test_a_property_that_yaml_would_misread_is_refused_in_a_file_and_in_a_form(line, cause):
    text = HOST + "properties:\n      " + line.replace("\n", "\n      ") + "\n"
    for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        with pytest.raises(InputError) as caught:
            read_catalogue(content)
        assert cause in str(caught.value)
    with pytest.raises(InputError) as caught:
        read_form("hosts", "src", None, {"type": "acquisition", "url": "file:///source", "properties": line})
    assert (caught.value.field, cause in str(caught.value)) == ("properties", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HOST + "directroy:", "did you mean directory"),
        (HOST + "directory: /a/\n      /b/", "would join"),
        (HOST + "directory: [fileage<6h]", "single quotes"),
        ("destination:", "did you mean destinations"),
        ("destinations: {D: {enabled:no}}", "no colon"),
        ("destinations: {D: {metadata: {levels: 500,850}}}", "holds a comma"),
        ("destinations: {D: {expect: [{silence: 1h, patern: }]}}", "did you mean pattern"),
        ("destinations:\n D:\n  properties:\n   alias.B: (.= a) ignore=x\n    (.= b)", "would join"),
        ("destinations: {D: {properties: {scheduler.force: {standby=yes}}}}", "single quotes"),
    ],
)
def test_a_field_that_yaml_would_misread_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_catalogue(text.encode())


def test_what_yaml_reads_as_it_was_meant_is_taken():
    properties = "{sftp.cipher: [a, b], file: {}, acquisition: {action: , target: null}, ftp.chmod: !!str 644}"
    more = "\ndestinations: {A, B: {aliases: {A}, comment: }}\ngroups: {g: {movers: {m, n}}}"
    catalogue, notices = read_catalogue(f"{HOST}properties: {properties}{more}".encode())
    assert (catalogue.hosts["src"].options.sftp.ciphers, notices) == (("a", "b"), [])


TRICKY = st.text("{}[]:,-&*!|>'\"#%@~?\\ =.a0", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(max_examples=300)
@given(
    TRICKY.filter(
        lambda text: text[0] not in "'\"|&!" and " #" not in text and text.strip("#") and text[:2] not in ("# ", "##")
    )
)
def test_an_unquoted_value_is_what_was_typed_or_is_refused(typed):
    try:
        catalogue, _ = read_catalogue(f"{HOST}properties:\n      sftp.cwd: {typed}\n".encode())
    except InputError:
        return
    assert catalogue.hosts["src"].options.sftp.cwd == typed


@given(
    st.text(st.sampled_from("{}[]:,&!>'\"#~\\ \n\t/(aé\x85\u2028"), max_size=120) | st.sampled_from(["null", "NULL"])
)
def test_an_export_reads_back_as_it_was(text):
    written = {"destinations": {"D": {"comment": text, "metadata": {"k": text}}}}
    written["hosts"] = {"out": OUT | {"properties": {"sftp.cwd": text, "ftp.postConnectCmd": text}}}
    catalogue = Catalogue.model_validate(written)
    for exported in (write_catalogue(catalogue), json.dumps(catalogue.written(), indent=2)):
        assert read_catalogue(exported.encode())[0].written() == written


def test_apply_says_how_it_reads_what_may_have_been_meant_otherwise(offline):
    source = {"type": "acquisition", "url": "file:///in", "directory": "/a/ # today"}
    source["properties"] = {"acquisition.regexPattern": "{a.*}", "acquisition.filesize": ">1,000"}
    out = OUT | {"directory": "/other/\n($dataTransfer[name] .= PUBLIC_, $dataTransfer[name] =. .grib) /public/"}
    sender = {"aliases": {"B": "(.= a, =. b)"}, "properties": {"scheduler.force": "(.= a, .= b) ignore={x}"}}
    said = offline.attempt("apply", offline.catalogue({"in": source, "out": out}, {"A": sender, "B": {}})).err
    for notice in (
        "in: acquisition.regexPattern: this regex matches only names that are themselves in braces",
        "in: acquisition.filesize: a comma separates two tests",
        "in: directory: line 1: the # and what follows are part of the line",
        "out: directory: line 2: a comma is read as ||",
        "A: alias to B: line 1: a comma is read as &&",
        "A: scheduler.force: line 1: a comma is read as &&",
        "A: scheduler.force: ignore: this regex",
    ):
        assert notice in said


def store_as_misread(table, name, properties):
    """As release 0.1.0 stored them."""
    with writing() as db:
        spec = db.execute(table.select().where(table.c.name == name)).one().spec
        db.execute(table.update().where(table.c.name == name).values(spec=spec | {"properties": properties}))


@pytest.mark.parametrize("stored", [{}, ["a-z"]])
def test_a_host_with_a_misread_value_in_the_ledger_is_reported_and_waits(offline, write, stored):
    source = {"type": "acquisition", "url": write("in/keep.dat").parent.as_uri()}
    offline.apply({"in": source, "out": OUT}, {"D": {"hosts": {"in": 0, "out": 1}}, "OTHER": {}})
    store_as_misread(hosts, "in", {"acquisition.regexPattern": stored, "acquisition.deleteoriginal": "yes"})
    store_as_misread(hosts, "out", {"ectrans.filterpattern": stored})

    problems = offline.json("status", "D")["problems"]
    assert [problem.partition(",")[0] for problem in problems] == ["Host in waits", "Host out waits"]
    assert "acquisition.regexPattern" in offline.run("why", "D")
    assert "disabled" not in offline.run("why", "D")
    assert (destination_named("D").origins, destination_named("D").recipients) == ({}, {})
    for option in ([], ["--dry-run"], ["--mark-seen"]):
        assert "waits, because" in offline.refusal("discover", "D", *option)
    assert "single quotes" in offline.refusal("apply", write("export.yaml", offline.run("export")))

    offline.apply({}, {"OTHER": {"comment": "still editable"}})
    assert events() == ["problem.started"] * 2
    offline.apply({"in": source | {"properties": {"acquisition.regexPattern": "[a-z]"}}, "out": OUT})
    assert (offline.json("status", "D")["problems"], events()[2:]) == ([], ["problem.ended"] * 2)
    assert destination_named("D").sources


def test_a_destination_with_a_misread_value_keeps_its_files_from_itself_and_its_aliases(offline, write):
    each = {"hosts": {"out": 1}}
    offline.apply({"out": OUT}, {"A": each | {"aliases": {"B": ""}}, "B": each | {"aliases": {"C": ""}}, "C": each})
    store_as_misread(destinations, "B", {"alias.C": {}})
    offline.run("submit", "A", write("a"))
    offline.run("submit", "B", write("b"))
    assert [offline.statuses(name) for name in "ABC"] == [["WAIT"], ["HOLD"] * 2, ["HOLD"] * 2]
    assert offline.run("why", "B").startswith("Problem: B waits, because YAML did not read the {...} of alias.C")


@pytest.mark.parametrize(
    "option",
    [
        ("--at", ""),
        ("--delay", ""),
        ("--at", "2031-01-31+01:00"),
        ("--at", "2031-01-31T06.30"),
        ("--metadata", "date=20270101,DATE=20270102"),
    ],
)
def test_a_submission_option_that_would_be_misread_is_refused(offline, write, option):
    offline.apply({}, {"D": {}})
    offline.refusal("submit", "D", write("a"), *option)
    assert offline.transfers("D") == []


def test_the_api_refuses_an_action_with_an_option_that_it_would_pass_over(offline, write):
    offline.apply({"out": OUT}, {"D": {"hosts": {"out": 1}}})
    offline.run("submit", "D", write("a"))
    password = offline.run("user", "add", "robot", "--client", "--role", "administrator").split()[-1]
    with serving() as console, console.client(auth=("robot", password)) as client:
        api = "/api/v1/destinations/D"
        assert "did you mean dry_run?" in client.post(f"{api}/clean?dry-run=true").text
        assert client.post(f"{api}/clean", json={"dry_run": True}).status_code == 422
        assert client.post(f"{api}/transfers/cancel?dry_run=true", json={"query": "target=a"}).status_code == 422
        assert client.post(f"{api}/clean?dry_run=true", json={}).status_code == 200
    assert offline.statuses("D") == ["WAIT"]
