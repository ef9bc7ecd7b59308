"""A store that can't be seen is not lost, and its place is not a new store."""

import shutil
from contextlib import contextmanager

import pytest

from models.cluster.fleet import beat, fleet, forget_fleet
from models.db.ledger import reading, writing
from models.queue import deliveries, retention
from rules.limits import Pool
from tasks.dissemination import replication
from tasks.dissemination.delivery import Dissemination
from tasks.engine.due_work import due_work
from tasks.hosts import stores
from tasks.operations.actions import destination_named
from tasks.operations.movers import enrol
from tests.installation import Installation
from tests.ledger.steps import discover, events, last_woken, run_engine, skip_ahead

BACKED_UP = {"tradewind": {"backup_host": "tape"}}


def on_disk(type, path):
    path.mkdir(parents=True, exist_ok=True)
    return {"type": type, "url": "file:///", "directory": f"{path}/"}


def declare(tw, more=None, groups=None, **fields):
    """The Destination D, which delivers to out/, and a Mover that has started."""
    hosts = {"out": on_disk("dissemination", tw.place / "out")} | (more or {})
    tw.run("apply", tw.catalogue(hosts, {"D": {"hosts": {"out": 1}, "max_requeue": 0} | fields}, groups=groups or {}))
    start()


def start():
    enrol()
    beat()
    forget_fleet()


def watch():
    """What a Mover does between runs."""
    stores.OwnStore().look()
    stores.follow_absences()
    replication.discard_here()


def due(pool=Pool.DISSEMINATION):
    dest = destination_named("D")
    with writing() as db:
        deliveries.end_waits(db, [dest.id])
    with reading() as db:
        return due_work(db, pool, [dest], fleet(db).me)[dest.id].due


def drain():
    run_engine(Dissemination, "D")


def replicate():
    run_engine(replication.Replication)


@contextmanager
def away(path, instead="an empty mount point"):
    real = path.rename(path.with_name("unmounted"))
    if instead == "an error":  # root can read any directory, but nobody can follow this
        path.symlink_to(path)
    elif instead != "nothing":
        path.mkdir()
    if instead == "another store":
        (path / ".identity").write_text("another")
    before = sorted(path.parent.glob(f"{path.name}/**/*"))
    yield
    assert sorted(path.parent.glob(f"{path.name}/**/*")) == before
    assert path.is_dir() == (instead in ("an empty mount point", "another store"))
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    real.rename(path)


def arrived(tw):
    return {path.name: path.read_text() for path in (tw.place / "out").iterdir()}


def problems(tw):
    return " ".join(tw.json("status", "D")["problems"])


@pytest.mark.parametrize("instead", ["nothing", "an empty mount point", "an error", "another store"])
def test_files_wait_for_a_store_that_is_away_and_submissions_are_refused(offline, write, monkeypatch, instead):
    tw = offline
    declare(tw)
    tw.run("submit", "D", write("a", "one"), write("b", "two"))
    with away(tw.home / "store", instead):
        start()
        for _ in range(3):
            drain()
            watch()
            skip_ahead(monkeypatch, 3600)
            beat()
        assert [(each["status"], each["tries"]) for each in tw.transfers("D")] == [("WAIT", 1)] * 2
        assert max(len(tw.history(each)) for each in tw.transfers("D")) <= 3
        assert "is away" in tw.refusal("submit", "D", write("c"))
        assert "is away" in problems(tw)
        assert "declare-lost" in tw.run("why", "D")
        woken = last_woken("D")
    watch()
    assert last_woken("D") > woken
    drain()
    assert (arrived(tw), problems(tw)) == ({"a": "one", "b": "two"}, "")
    assert events() == ["problem.started", "problem.ended", "transfers.delivered"]


def test_only_an_operator_gives_a_store_up_and_its_files_are_then_recovered_or_fail(tw, write):
    declare(tw, {"archive": on_disk("source", tw.place / "archive")}, source_host="archive")
    tw.run("submit", "D", write("a", "one"), write("b", "two"))
    for name in "ab":
        (tw.place / name).unlink()
    assert "is not lost" in tw.refusal("declare-lost", "--yes")
    shutil.rmtree(tw.home / "store")
    drain()
    assert "only copy of 2 files; 2 undelivered transfers" in tw.refusal("declare-lost")
    assert tw.statuses("D") == ["WAIT"] * 2
    write("archive/a", "one")
    tw.run("declare-lost", "--yes")
    tw.run("submit", "D", write("c", "new"))
    drain()
    assert (tw.statuses("D"), arrived(tw)) == (["DONE", "FAIL", "DONE"], {"a": "one", "c": "new"})
    assert "transfers.failed" in events()
    assert "away" not in problems(tw)


def test_the_source_and_backup_hosts_stand_in_for_a_store_that_is_away(offline, write):
    tw = offline
    hosts = {"archive": on_disk("source", tw.place / "archive"), "tape": on_disk("backup", tw.place / "tape")}
    declare(tw, hosts, BACKED_UP, source_host="archive")
    tw.run("submit", "D", write("archive/a", "archived"), write("b", "only here"))
    (tw.place / "b").unlink()
    with away(tw.home / "store"):
        watch()
        tw.run("submit", "D", write("c", "new"))
        drain()
        assert (tw.statuses("D"), arrived(tw)) == (["DONE", "WAIT", "DONE"], {"a": "archived", "c": "new"})
    watch()
    drain()
    assert arrived(tw)["b"] == "only here"


def test_a_copy_that_the_disk_refuses_waits_and_one_that_is_missing_fails(offline, write, monkeypatch):
    tw = offline
    declare(tw)
    tw.run("submit", "D", write("a", "refused"), write("b", "missing"))
    copy = {path.read_text(): path for path in tw.stored()}
    copy["missing"].unlink()
    with away(copy["refused"], "an error"):
        for _ in range(60):
            drain()
            skip_ahead(monkeypatch, 10)
        watch()
        assert tw.statuses("D") == ["WAIT", "FAIL"]
        assert "can't be read" in problems(tw)
        assert len(tw.history(tw.transfers("D")[0])) < 20
    skip_ahead(monkeypatch, 600)
    drain()
    watch()
    assert (arrived(tw), "can't be read" in problems(tw)) == ({"a": "refused"}, False)


def test_retrieval_pauses_and_nothing_is_purged_or_discarded_while_the_store_is_away(tw, write, monkeypatch):
    declare(tw, {"in": on_disk("acquisition", tw.place / "in")}, hosts={"in": 0, "out": 1})
    tw.apply({}, {"E": {}})
    tw.run("submit", "D", write("a"))
    tw.run("submit", "E", write("b"))
    drain()
    discover("D", "c")
    with away(tw.home / "store"):
        watch()
        tw.run("clean", "E", "--yes")
        skip_ahead(monkeypatch, 3 * 86400)
        assert (retention.purge(), due(Pool.RETRIEVAL)) == (0, {})
        watch()
    assert len(tw.stored()) == 2
    watch()
    assert (retention.purge(), tw.stored(), len(due(Pool.RETRIEVAL))) == (4, [], 1)


@pytest.mark.parametrize("mover_ran", [True, False])
def test_a_home_that_remembers_no_store_learns_it_from_the_ledger(offline, write, mover_ran):
    tw = offline
    tw.apply({}, {"D": {}})
    if mover_ran:
        start()
    tw.run("submit", "D", write("a"))
    shutil.rmtree(tw.home / "identities", ignore_errors=True)
    if mover_ran:
        beat(leaving=True)
    with away(tw.home / "store"), tw.entered():
        assert "is away" in tw.refusal("submit", "D", write("b"))
        start()
    tw.run("submit", "D", write("b"))
    assert len(tw.stored()) == 2


def test_movers_that_share_a_store_follow_the_one_that_replaced_it(tmp_path, write):
    (tmp_path / "shared").mkdir()
    common = {"TRADEWIND_DATABASE_URL": f"sqlite:///{tmp_path}/ledger.db", "TRADEWIND_STORE": f"{tmp_path}/shared"}
    one, two = (Installation(tmp_path / name, **common, TRADEWIND_MOVER_NAME=name) for name in ("one", "two"))
    for each in (one, two):
        with each.entered() as tw:
            declare(tw)
            tw.run("submit", "D", write("a"))
    (tmp_path / "shared").rename(tmp_path / "broken")
    (tmp_path / "shared").mkdir()
    with one.entered() as tw:
        tw.run("declare-lost", "--yes")
    with two.entered() as tw:
        start()
        tw.run("submit", "D", write("b"))
        assert len({mover["store"] for mover in tw.json("movers")}) == 1


@pytest.mark.parametrize("marked", [True, False])
def test_a_backup_host_that_is_an_empty_mount_point_loses_nothing_and_gets_nothing(tmp_path, write, marked):
    with Installation(tmp_path, TRADEWIND_STORE_RESERVE="900PB").entered() as tw:
        declare(tw, {"tape": on_disk("backup", tmp_path / "tape")}, BACKED_UP)
        tw.apply({}, {"E": {}})
        tw.run("submit", "D", write("a", "kept"))
        tw.run("submit", "E", write("b", "cleaned"))
        tw.run("clean", "E", "--yes")
        if not marked:
            (tmp_path / "tape" / ".identity").unlink(missing_ok=True)
        with away(tmp_path / "tape"):
            drain()
            replication.discard_backups()
            assert tw.statuses("D") == ["WAIT"]
            assert "the store on tape is away" in problems(tw)
            assert "tape is away" in tw.refusal("submit", "D", write("c"))
            assert "only copy of 1 file" in tw.refusal("declare-lost", "--backup", "tape")
        watch()
        drain()
        replication.discard_backups()
        assert (arrived(tw), "away" in problems(tw)) == ({"a": "kept"}, False)
        assert [path.read_text() for path in tmp_path.glob("tape/*/*")] == ["kept"]

        shutil.rmtree(tmp_path / "tape")
        tw.run("declare-lost", "--backup", "tape", "--yes")
        tw.run("submit", "D", write("c"))


def test_a_replication_host_that_is_an_empty_mount_point_loses_nothing_and_gets_nothing(tmp_path, write, monkeypatch):
    ledger = {"TRADEWIND_DATABASE_URL": f"sqlite:///{tmp_path}/ledger.db"}
    here, there = (Installation(tmp_path / name, **ledger, TRADEWIND_MOVER_NAME=name) for name in ("here", "there"))
    hosts = {"way": on_disk("replication", there.home / "store"), "back": on_disk("replication", here.home / "store")}
    movers = {"here": {"replication_host": "back"}, "there": {"replication_host": "way"}}
    group = {"min_replication_count": 2, "movers": movers}
    with there.entered() as tw:
        declare(tw, hosts, {"tradewind": group})
        tw.run("submit", "D", write("a", "theirs"))
    with here.entered() as tw:
        declare(tw, hosts, {"tradewind": group})
        tw.run("submit", "D", write("b", "ours"))
        skip_ahead(monkeypatch, deliveries.LEFT_TO_HOLDER)
        with away(there.home / "store"):
            replicate()
            drain()
            assert tw.statuses("D") == ["WAIT", "DONE"]
            assert "the store on way is away" in problems(tw)
        watch()
        drain()
        assert (arrived(tw), problems(tw)) == ({"a": "theirs", "b": "ours"}, "")
