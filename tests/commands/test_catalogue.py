import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rules.catalogue.file import read_catalogue
from rules.errors import InputError

CATALOGUE = """\
hosts:
  in:
    type: acquisition
    url: sftp://feeds@127.0.0.1:2222
    credentials: login
    directory: |
      # café
      /data/{.*\\.grib}
    acquisition_frequency: 1m
    properties: |
      acquisition.settle = "5s"
  out: &recipient
    type: dissemination
    url: file:///out
    properties:
      ectrans.sharedConnectionLimit: true
  spare: {<<: *recipient, enabled: no}
destinations:
  NO:
    type: Time Critical
    max_connections: 5
    hosts: {in: 0, out: 1, spare: 2}
    aliases: {ARCHIVE: }
  ARCHIVE:
"""


@pytest.fixture
def tw(offline, write):
    offline.run("apply", write("first.yaml", CATALOGUE))
    return offline


def test_an_export_applies_with_no_changes(tw, write):
    exported = tw.run("export")
    assert yaml.safe_load(exported)["destinations"]["NO"]["hosts"] == {"in": 0, "out": 1, "spare": 2}
    assert tw.run("apply", write("again.yaml", exported), "--prune") == "No changes.\n"


@pytest.mark.parametrize(
    "saved",
    [
        CATALOGUE.replace("\n", "\r\n").encode(),
        CATALOGUE.encode("utf-8-sig"),
        CATALOGUE.encode("utf-16"),
        CATALOGUE.replace("acquisition\n", "Acquisition  \n\n").replace("no}", "FALSE}").replace(": 1m", ": 60 s"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tw, write, saved):
    assert tw.run("apply", write("saved.yaml", saved)) == "No changes.\n"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "max_connections: 5",
            "max_conections: 5",
            "line 21: destinations.NO.max_conections: unknown field; did you mean max_connections?",
        ),
        (
            "max_connections: 5",
            "max_connections: many",
            "line 21: destinations.NO.max_connections: expected a valid integer",
        ),
        (": 1m", ": 60", "line 9: hosts.in.acquisition_frequency: the duration 60 needs a unit"),
        ("out: 1,", "uot: 1,", "there is no Host uot; did you mean out?"),
        ("{ARCHIVE: }", "{ARCHIV: }", "no Destination ARCHIV to alias to; did you mean ARCHIVE?"),
        ("{ARCHIVE: }", "{ARCHIVE: prority=1}", "line 23: destinations.NO.aliases: line 1, column 1"),
        ("/data/{", "/data/$dat/{", "line 6: hosts.in.directory: line 2, column 7"),
        ("acquisition.settle", "acquisition.setle", "did you mean acquisition.settle?"),
        ("  ARCHIVE:\n", "  ARCHIVE:\n  archive:\n", "would both be archive in Prefect"),
        ("  ARCHIVE:\n", "  ARCHIVE:\n  ARCHIVE:\n", "line 25: destinations.ARCHIVE is also given on line 24"),
        ("    type: acquisition\n", "", "hosts.in.type: this field is required"),
        ("file:///out", "gopher://out", "a URL must start with one of"),
        ("    max_connections", "\tmax_connections", "indent with spaces, not tabs"),
        ("directory: |\n      # café", "directory:\n      /more/", "line 6: hosts.in.directory: YAML would join"),
        ("properties: |", "properties: >\n      acquisition.target = x", "write `properties: |`"),
        ('"5s"', "\u201c5s\u201d", "a word processor's quotes"),
        ("{ARCHIVE: }", "{ARCHIVE: *.grib}", "line 23: not valid YAML"),
        ("type: acquisition", "type:\xa0acquisition", "no-break spaces"),
        ("destinations:", "---\ndestinations:", "remove this ---"),
        ("    credentials: login", "    credentials:\n    credentials: login", "is also given on line 5"),
        ("  ARCHIVE:\n", "  ARCHIVE: {expect: [{count: 1, by: soon}]}\n", "is not a cron line"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(tw, write, right, wrong, message):
    before = tw.run("export")
    assert message in tw.refusal("apply", write("wrong.yaml", CATALOGUE.replace(right, wrong).replace("Time", "Not")))
    assert tw.run("export") == before


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("feeds@", "feeds:hunter2@"),
        ("feeds@", "feeds:hunter2/#@"),
        ("credentials: login", "password: hunter2"),
        ("credentials: login", "credentials: Hunter2!hunter2"),
        ('acquisition.settle = "5s"', 'sftp.password = "hunter2"'),
        ("/data/{", "/$host[passwd]/{"),
    ],
)
def test_a_secret_is_refused_and_not_repeated(tw, write, right, wrong):
    refusal = tw.refusal("apply", write("wrong.yaml", CATALOGUE.replace(right, wrong)))
    assert "credentials" in refusal
    assert "hunter2" not in refusal


def test_a_file_in_another_encoding_is_refused_at_its_line(tw, write):
    assert "line 7: not UTF-8 text" in tw.refusal("apply", write("latin.yaml", CATALOGUE.encode("cp1252")))


def test_apply_leaves_what_the_file_does_not_name_and_a_dry_run_leaves_everything(tw):
    tw.run("hold", "NO")
    edit = {"NO": {"type": "Time Critical", "hosts": {"out": 1}, "aliases": {"ARCHIVE": ""}}}
    changes = "change Destination NO: hosts, max_connections\n"
    assert tw.apply({}, edit, "--dry-run") == changes + "Would make 1 change.\n"
    assert tw.apply({}, edit) == changes + "Made 1 change.\n"
    assert sorted(tw.json("export")["hosts"]) == ["in", "out", "spare"]
    assert [(each["name"], each["status"]) for each in tw.json("status")] == [("ARCHIVE", "active"), ("NO", "held")]


def test_prune_refuses_a_destination_with_undelivered_files(tw, write):
    tw.run("submit", "ARCHIVE", write("a"))
    assert "ARCHIVE can't be removed: it has 1 undelivered file" in tw.refusal("apply", tw.catalogue(), "--prune")
    tw.apply({}, {"ARCHIVE": {}}, "--prune")
    assert tw.json("export") == {"hosts": {}, "destinations": {"ARCHIVE": {}}}


def test_a_key_that_means_nothing_here_is_reported(tw):
    host = {"type": "dissemination", "url": "file:///out", "properties": {"ectrans.plugBuffSize": "64KB"}}
    assert "out: ectrans.plugBuffSize is ignored" in tw.attempt("apply", tw.catalogue({"out": host})).err


def test_preview_gives_the_path_on_each_host_and_alias(tw):
    host = {
        "type": "dissemination",
        "url": "file:///out",
    }
    tw.apply(
        {"out": host | {"directory": "($dataTransfer[name] =. .nc) /nc/\n/$destination[name]/"}},
        {"ARCHIVE": {"hosts": {"out": 1}}},
    )
    paths = [(each["destination"], each["host"], each["path"]) for each in tw.json("preview", "NO", "x/a.grib")]
    assert paths == [
        ("NO", "out", "/out/NO/x/a.grib"),
        ("NO", "spare", "/out/x/a.grib"),
        ("ARCHIVE", "out", "/out/ARCHIVE/x/a.grib"),
    ]
    assert tw.transfers("NO") == []


def test_an_empty_field_takes_away_what_a_merge_gave():
    hosts = "hosts:\n a: &a {type: source, url: 'ftp://a', credentials: x}\n b: {<<: *a, url: 'ftp://b', credentials: }"
    assert read_catalogue(hosts.encode())[0].hosts["b"].credentials is None


@pytest.mark.parametrize("written", ["/a b/", "/a\n   b/", "\n   /a b/", ">-\n   /a b/\n\n"])
def test_one_line_can_be_written_in_any_style(written):
    hosts = f"hosts:\n a:\n  directory: {written}\n  type: source\n  url: ftp://a"
    assert read_catalogue(hosts.encode())[0].hosts["a"].directory == "/a b/"


@given(st.integers(0, len(CATALOGUE)), st.integers(0, 30), st.text("{}[]:,-&*!|>'\"#%@\n\t 0aé$(", max_size=6))
def test_any_edit_gives_a_catalogue_or_one_of_our_errors(start, length, inserted):
    try:
        outcome = str(len(read_catalogue((CATALOGUE[:start] + inserted + CATALOGUE[start + length :]).encode())))
    except InputError as error:
        outcome = str(error)
    assert outcome
