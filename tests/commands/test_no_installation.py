"""A ledger that is absent is not a new one, and a mistyped home is not an installation."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from deployments.client.environment import server_variables
from tests.installation import Installation

OUT = {"out": {"type": "dissemination", "url": "file:///out"}}
NEEDING_ONE = [
    *("status", "transfers D", "why D", "export", "env", "movers", "changes D", "history 1", "probe out", "user list"),
    *("wait D", "hold D", "discover D --dry-run", "requeue D * --dry-run", "enable out", "declare-lost --yes"),
    f"submit D {__file__}",
]


def refusals(tw):
    commands = [command.split() for command in (*NEEDING_ONE, "up", "user add someone", "credentials set x")]
    commands += [["apply", tw.catalogue()], ["apply", tw.catalogue(), "--dry-run"]]
    with tw.entered():
        return {tw.refusal(*command).partition("the ledger ")[2] for command in commands}


@pytest.fixture
def used(tmp_path, write):
    """A home with a queue, which nothing has open."""
    with Installation(tmp_path).entered() as tw:
        tw.apply(OUT, {"D": {"hosts": {"out": 1}}})
        tw.run("submit", "D", write("a"))
    return tw


def test_commands_that_need_an_installation_make_nothing_in_a_mistyped_home(tmp_path, database):
    with Installation(tmp_path, **database).entered() as tw:
        for command in NEEDING_ONE:
            assert "there is no installation in" in tw.refusal(*command.split()), command
        checked = tw.attempt("apply", tw.catalogue(OUT, {"D": {"hosts": {"out": 1}}}), "--dry-run")
        assert ("Would make 2 changes" in checked.out, "no installation" in checked.err) == (True, True)
        assert "there is no installation in" in tw.refusal("status")
        assert "Usage" in tw.run("status", "--help")
    assert not tw.home.exists()


@pytest.mark.parametrize(
    ("fate", "cause"),
    [
        ("deleted", "is missing, but the store has files"),
        ("emptied", "is empty, but the store has files"),
        ("halved", "is damaged"),
        ("overwritten", "is damaged"),
        ("holed", "is damaged"),
    ],
)
def test_a_ledger_that_is_gone_or_damaged_is_refused_and_left_as_it_is(used, fate, cause):
    ledger = used.home / "ledger" / "ledger.db"
    whole = ledger.read_bytes()
    half, page = len(whole) // 2, 4096
    damaged = {
        "emptied": b"",
        "halved": whole[:half],
        "overwritten": b"x" * len(whole),
        "holed": whole[: 20 * page] + bytes(4 * page) + whole[24 * page :],
    }.get(fate)
    shutil.rmtree(ledger.parent) if damaged is None else ledger.write_bytes(damaged)
    [refusal] = refusals(used)
    assert (cause in refusal, "restore" in refusal) == (True, True), refusal
    assert (ledger.read_bytes() if ledger.parent.exists() else None) == damaged


def test_an_empty_postgresql_database_is_refused_beside_a_store_with_files(used, postgres_server):
    used.variables["TRADEWIND_DATABASE_URL"] = postgres_server.new_database()
    [refusal] = refusals(used)
    assert "is empty, but the store has files" in refusal


def test_a_ledger_that_went_with_its_store_is_refused_until_the_operator_starts_afresh(used):
    for part in ("ledger", "store"):
        shutil.rmtree(used.home / part)
    [refusal] = refusals(used)
    Path(refusal.rpartition("To start afresh, remove ")[2]).unlink()
    with used.entered() as tw:
        tw.apply({}, {"D": {}})
        tw.run("submit", "D", __file__)


def test_a_second_machine_needs_no_home_to_look(tmp_path, postgres_server):
    ledger = {"TRADEWIND_DATABASE_URL": postgres_server.new_database()}
    with Installation(tmp_path / "first", **ledger).entered() as tw:
        tw.apply(OUT, {"D": {"hosts": {"out": 1}}})
        tw.run("submit", "D", __file__)
    with Installation(tmp_path / "second", **ledger).entered() as tw:
        for command in ("status", "transfers D", "why D", "export", "movers", "hold D"):
            tw.run(*command.split())
        assert "PREFECT_API_URL" in tw.refusal("env")
    assert not tw.home.exists()


def test_up_makes_no_new_key_for_blocks_that_need_the_old_one(used):
    with used.entered() as tw:
        server_variables()
        with closing(sqlite3.connect(tw.home / "prefect" / "prefect.db")) as prefect:
            prefect.executescript("CREATE TABLE block_document (data); INSERT INTO block_document VALUES ('x')")
        shutil.rmtree(tw.home / "secrets")
        assert "restore secrets/" in tw.refusal("up")
    assert not (tw.home / "secrets").exists()
