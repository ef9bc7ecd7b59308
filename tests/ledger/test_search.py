import csv
import io

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from models.catalogue.destinations import update_line
from models.db.ledger import reading, writing
from models.queue import retention
from models.queue.tables import transfers
from models.reports import listing
from models.reports.listing import TransferList
from rules.columns import COLUMNS, Order
from rules.search import Query, parse_query, quote
from tasks.engine.owner import Owner
from tasks.operations.actions import destination_named
from tests.ledger.lane import Lane
from tests.ledger.steps import deliver, fail, skip_ahead, submit

NAMES = [
    "a",
    "A",
    "ab",
    "a%",
    "a_",
    "[a]",
    "a*",
    "a?",
    "a b",
    "é",
    "É",
    "ς",
    "Σ",
    "a\udcff",
    "a/é",
    "^a$",
    "K",
    "\u212a",
]


def found(tw, *query, command="transfers"):
    return [transfer["target"] for transfer in tw.json(command, "D", *query)]


@pytest.fixture
def mixed(tw, write):
    """Two delivered, one of them under another name; one failed; one waiting; one on standby."""
    submit(write("big", b"x" * 2048), "b.dat", metadata={"Stream": "GENFO", "time": "12", "type": "fc", "step": "6"})
    submit(write("small"), "c.dat", "f.grib")
    deliver("archive/in/Z.dat", None)
    fail("550 no C:\\in")
    submit(write("small"), "w.dat", priority=5, at=4e9, lifetime=60)
    submit(write("small"), "s.dat", standby=True)
    return tw


def test_each_key_finds_its_transfers_and_the_count_and_a_bulk_action_agree(mixed):
    checksum = mixed.transfers("D")[0]["checksum"]
    for query, expected in {
        "": "bcfws",
        "target=": "bcfws",
        "*.dat status!=done,HOLD": "w",
        "identity=?.grib": "f",
        "source=*/big": "b",
        f"checksum={checksum[:8]}*": "b",
        "size>1k size<=2KB": "b",
        "size!=4": "b",
        "priority<99": "w",
        "priority<99999999999": "bcfws",
        "id=1,3": "bf",
        "tries=1 id>3": "ws",
        "ts>=6": "b",
        "ts=-1": "cfws",
        "ts!=6": "cfws",
        "label=12-GENFO-*": "b",
        "host=OUT method=file": "bcf",
        "host!=out": "ws",
        "error=*": "f",
        r'error="550 no c:\\*" case=i': "f",
        r"error=*\\in": "f",
        "error!=*550*": "bcws",
        "scheduled>2090-01-01": "w",
        "finished>-24h": "bcf",
        "finished<-24h": "",
        "expires>now next_try>+1d": "w",
        "standby=yes asap=no expired=no deleted=no": "s",
    }.items():
        assert "".join(target[0] for target in found(mixed, query)) == expected, query
        assert mixed.json("transfers", "D", query, "--count") == {"count": len(expected)}
        assert mixed.json("cancel", "D", "id>0", query.removesuffix("target="), "--dry-run")["matched"] == len(expected)


def test_both_databases_match_any_name_as_the_pattern_does(tw, write):
    submit(write("a"), *NAMES)
    dest = destination_named("D")

    @settings(max_examples=150)
    @given(st.text(st.sampled_from("aAbk*?*?%_[]^$ éÉσ/.\udcff\0"), min_size=1, max_size=3), st.sampled_from("si"))
    @example("[a]", "i")
    @example("*É", "i")
    def check(text, case):
        query = parse_query(f'target="{text}" case={case}')
        with reading() as db:
            names = [record["target"] for record in TransferList.matching(db, dest, query).page(sort=())]
        assert names == [name for name in NAMES if query.conditions[0].value.matches(name)]

    check()
    assert [found(tw, quote(name)) for name in NAMES] == [[name] for name in NAMES]
    assert (found(tw, "É", "case=i"), found(tw, "\u03c3", "case=i")) == (["é", "É"], ["ς", "Σ"])
    assert found(tw, "--sort", "target") == sorted(NAMES)


def test_expired_and_deleted_follow_the_clock(tw, write, monkeypatch):
    submit(write("a"), "mortal", lifetime=60)
    submit(write("a"), "kept")
    skip_ahead(monkeypatch, 100)
    assert (found(tw, "expired=yes"), found(tw, "deleted=yes")) == (["mortal"], [])
    retention.expire()
    retention.purge()
    assert (found(tw, "expired=no"), found(tw, "deleted=yes")) == (["kept"], ["mortal"])


def test_the_error_that_a_waiting_file_shows_for_its_host_can_be_searched(mixed):
    dest = destination_named("D")
    with writing() as db:
        update_line(db, dest.id, next(iter(dest.hosts)), error="connection refused")
    assert [(t["target"], t["error"]) for t in mixed.transfers("D", "error=*refused")] == [
        ("w.dat", "out: connection refused")
    ]


def test_every_column_sorts_both_ways_with_empty_values_last(mixed):
    with reading() as db:
        everything = TransferList.matching(db, destination_named("D"), Query())
        for name in COLUMNS.keys() - {"metadata"}:
            for descending in (False, True):
                values = [record[name] for record in everything.page([Order(name, descending)])]
                filled = sorted((value for value in values if value is not None), reverse=descending)
                assert values == filled + [None] * (5 - len(filled)), name
    assert found(mixed, "--sort", "-metadata,-target", "--limit", 2) == ["b.dat", "w.dat"]
    assert found(mixed, "--sort", "status,size:desc", "--limit", 3) == ["b.dat", "c.dat", "f.grib"]


def test_pages_and_ticked_rows_stay_within_their_destination(mixed, write):
    mixed.apply({}, {"OTHER": {}})
    submit(write("a"), "other", destination="OTHER")
    with reading() as db:
        everything = TransferList.matching(db, destination_named("D"), Query())
        assert [everything.ids(listing.NEWEST_FIRST, 2, offset) for offset in (0, 2, 4)] == [[5, 4], [3, 2], [1]]
        ticked = TransferList.matching(db, destination_named("D"), Query().with_ids([2, 10**30, *range(5, 100_000)]))
        assert (ticked.ids(), ticked.count()) == ([2, 5], 2)


def test_a_table_shows_the_latest_hundred_and_says_so(tw, write):
    submit(write("a"), *map(str, range(101)))
    output = tw.attempt("transfers", "D", "--columns", "target")
    assert (output.out.split(), "latest 100" in output.err) == (["TARGET", *map(str, range(1, 101))], True)
    assert len(tw.run("transfers", "D", "--limit", 0).splitlines()) == 102
    assert len(tw.run("transfers", "D", "--csv").splitlines()) == 102
    assert tw.run("transfers", "D", "1?", "--count") == "10\n"


def test_options_that_make_no_sense_are_refused(offline):
    offline.apply({}, {"D": {}})
    assert "did you mean target" in offline.refusal("transfers", "D", "--columns", "taget")
    assert "no column all" in offline.refusal("transfers", "D", "--sort", "all")
    assert "not both" in offline.refusal("transfers", "D", "--csv", "--json")
    assert "one number" in offline.refusal("transfers", "D", "--count", "--limit", 1)
    assert "18 digits" in offline.refusal("transfers", "D", "--limit", 10**30)
    assert "no transfer" in offline.refusal("history", 10**30)
    assert "before since" in offline.refusal("timeline", "D", "--until", "2d")


def test_csv_keeps_names_as_text(tw, write):
    submit(write("a"), "=SUM(1,2)", 'a,"b"\udcff', metadata={"k": "v"})
    rows = list(csv.DictReader(io.StringIO(tw.run("transfers", "D", "--csv"))))
    assert [(row["target"], row["metadata"]) for row in rows] == [("'=SUM(1,2)", "k=v"), ('a,"b"\\udcff', "k=v")]


# Tries.


def test_tries_is_requeues_plus_one_here_and_in_the_timeline_and_sorts_as_a_number(tw, write):
    submit(write("a"), "ten", "two", "one")
    with Owner("test") as owner:
        lane = Lane(owner)
        for together in [2] + [1] * 8:
            for delivery in lane.claim(together):
                lane.interrupt(delivery)
    assert [t["tries"] for t in tw.transfers("D")] == [t["tries"] for t in tw.json("timeline", "D")] == [10, 2, 1]
    assert (found(tw, "--sort", "tries"), found(tw, "tries>1")) == (["one", "two", "ten"], ["ten", "two"])


def test_tries_and_delivered_show_only_when_named(mixed):
    def headings(*options):
        return mixed.run("transfers", "D", *options).splitlines()[0].lower().replace(",", " ").split()

    for options in [(), ("--csv",), *(("--columns", mode) for mode in ("auto", "all", "compact", "small"))]:
        assert {"tries", "delivered"}.isdisjoint(headings(*options))
    assert headings("--columns", "small,tries,delivered") == ["target", "delivered", "status", "tries"]


# The delivered name.


def stored_names():
    with reading() as db:
        return list(db.scalars(transfers.select().with_only_columns(transfers.c.delivered).order_by(transfers.c.id)))


def test_target_stays_and_delivered_falls_back_to_it_without_changing_what_is_stored(mixed):
    assert [(t["target"], t["delivered"]) for t in mixed.transfers("D", "--sort", "-delivered", "--limit", 3)] == [
        ("c.dat", "c.dat"),
        ("b.dat", "archive/in/Z.dat"),
        ("f.grib", None),
    ]
    assert (found(mixed, "delivered=c.dat"), found(mixed, "delivered=b.dat")) == (["c.dat"], [])
    assert stored_names() == ["archive/in/Z.dat", None, None, None, None]


def test_delivered_takes_wildcards_quotes_and_case_and_only_done_transfers_match(mixed):
    assert found(mixed, "delivered=*/in/*") == found(mixed, 'delivered="archive/in/?.dat"') == ["b.dat"]
    assert found(mixed, "target=*.dat delivered=ARCHIVE/*") == []
    assert found(mixed, "target=*.dat delivered=ARCHIVE/* case=i") == ["b.dat"]
    assert (
        found(mixed, "delivered=*") == found(mixed, "delivered=") == found(mixed, "delivered!=x") == ["b.dat", "c.dat"]
    )
    assert mixed.run("transfers", "D", "delivered=*/in/*", "--count") == "1\n"
    assert mixed.json("requeue", "D", "delivered=*/in/*")["targets"] == ["b.dat"]


def test_a_name_that_differs_only_in_case_counts_as_another(tw, write):
    submit(write("a"), "a", "b", "c")
    deliver("A", "b")
    with reading() as db:
        details = [listing.transfer(db, id) for id in (1, 2, 3)]
    assert [(d["renamed"], d["destination"]) for d in details] == [(True, "D"), (False, "D"), (False, "D")]
    assert [entry["status"] for entry in details[0]["history"]] == ["WAIT", "EXEC", "DONE"]


def test_an_older_name_is_hidden_once_requeued_cleared_by_the_next_attempt_and_set_by_success(tw, write):
    submit(write("a"), "a")
    deliver("first")
    tw.run("requeue", "D", "a")
    assert (stored_names(), tw.transfers("D")[0]["delivered"], found(tw, "delivered=*")) == (["first"], None, [])
    with Owner("test") as owner:
        Lane(owner).claim()
        assert (stored_names(), found(tw, "delivered=*")) == ([None], [])
    deliver("second")
    assert (found(tw, "delivered=first"), found(tw, "delivered=second")) == ([], ["a"])  # though its history has both


# The timeline.


def test_the_timeline_finds_literal_text_in_target_label_status_or_host_in_any_case(mixed, write):
    submit(write("a"), "dir/Two Words,é*_.dat")
    for text, expected in {
        "": "bcfsdw",
        ".GRIB": "f",
        "genfo": "b",
        "12-genfo-fc": "b",
        "done": "bc",
        "OU": "bcf",
        "DIR/two words": "d",
        ",É*": "d",
        "_": "d",
        "*.dat": "",
        "b.*t": "",
        "DONE,FAIL": "",
        "status=DONE": "",
    }.items():
        assert "".join(target[0] for target in found(mixed, text, command="timeline")) == expected, text


def test_the_timeline_counts_and_exports_only_what_matches(mixed):
    assert mixed.run("timeline", "D", "done").splitlines()[-1] == "2 matching"
    [row] = csv.DictReader(io.StringIO(mixed.run("timeline", "D", "genfo", "--csv")))
    assert (row["label"], row["host"], row["size"], row["started"][-1]) == ("12-GENFO-fc", "out", "2048", "Z")


def test_the_timeline_window_leaves_out_what_finished_before_it_or_starts_after_it(mixed, monkeypatch):
    skip_ahead(monkeypatch, 2 * 86400)
    assert found(mixed, command="timeline") == ["s.dat", "w.dat"]
    assert found(mixed, "--since", "-3d", "--until", "now", command="timeline") == ["b.dat", "c.dat", "f.grib", "s.dat"]
