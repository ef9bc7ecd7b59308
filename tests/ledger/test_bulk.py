import getpass
import threading
import time

import pytest
import sqlalchemy as sa

from models.catalogue.destinations import destination_row
from models.db.ledger import reading, writing
from models.queue import retention, retrievals
from models.queue.edits import Skip
from models.queue.tables import files, history, records, transfers
from rules.search import Query
from rules.units import DAY, HOUR, parse_time
from tasks.engine.owner import Owner
from tasks.operations import bulk
from tasks.operations.actions import destination_named
from tests.ledger.lane import Lane
from tests.ledger.steps import deliver, discover, events, fail, retrieve, skip_ahead, submit

SOURCE = {"in": {"type": "acquisition", "url": "file:///in", "directory": "/"}}


def column(value):
    with reading() as db:
        return list(db.scalars(sa.select(value).order_by(*value.table.primary_key)))


def due(destination="D"):
    """What lanes would start on now, in order."""
    with Owner("test") as owner:
        return [delivery.transfer for delivery in Lane(owner, destination).claim(100)]


def targets_due(destination="D"):
    return [transfer.target for transfer in due(destination)]


@pytest.fixture
def acquiring(tw):
    tw.apply(SOURCE, {"D": {"hosts": {"out": 1, "in": 0}}})
    return tw


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(bulk, "EDITS", 1)


def test_requeue_resends_what_finished_and_releases_standby_and_a_dry_run_only_says_so(tw, write):
    submit(write("a"), "done", "failed", "waiting")
    submit(write("a"), "standby", standby=True)
    deliver(None)
    fail()
    with writing() as db:
        db.execute(transfers.update().where(transfers.c.target == "failed").values(starts=1, put_offs=3))
    before, foreseen = tw.transfers("D"), tw.json("requeue", "D", "*", "--dry-run")
    assert tw.transfers("D") == before
    assert tw.json("requeue", "D", "*") == foreseen | {"dry_run": False}
    assert (foreseen["matched"], foreseen["changed"], foreseen["skipped"]) == (4, 3, {Skip.QUEUED: 1})
    after = tw.transfers("D")
    assert [(t["status"], t["tries"]) for t in after] == [("RETR", 2), ("RETR", 2), ("WAIT", 1), ("WAIT", 1)]
    assert (after[1]["error"], tw.history(after[1])[-1]) == (None, f"requeued by {getpass.getuser()}")
    assert [(t.starts, t.put_offs, t.purge_at, t.finished_at) for t in due()] == [(0, 0, None, None)] * 4


def test_an_action_needs_a_query_and_a_sensible_value(offline):
    offline.apply({}, {"D": {}})
    for command in (["requeue", "D"], ["cancel", "D", " "], ["extend", "D", "1h", "case=i"], ["prioritize", "D", 1]):
        assert "'*' means all" in offline.refusal(*command)
    assert "target has no value" in offline.refusal("cancel", "D", "target=", "status=WAIT")
    assert "0 to 99" in offline.refusal("prioritize", "D", 100, "*")
    assert "not a time" in offline.refusal("reschedule", "D", "soon", "*")
    assert "needs a unit" in offline.refusal("extend", "D", "6", "*")
    assert offline.run("cancel", "D", "*") == "No transfer matches.\n"


def test_requeue_never_advances_an_embargo(tw, write):
    submit(write("a"), "standby", at=time.time() + HOUR, standby=True)
    submit(write("a"), "cancelled", at=time.time() + HOUR)
    tw.run("cancel", "D", "cancelled")
    tw.run("requeue", "D", "*")
    assert (tw.statuses("D"), due()) == (["WAIT", "RETR"], [])


def test_a_superseded_version_needs_force_and_then_displaces_the_newer_one_visibly(tw, write):
    submit(write("old", "1"), "a")
    submit(write("new", "2"), "a")
    assert "--force" in tw.refusal("requeue", "D", "id=1")
    assert "supersedes 1 undelivered" in tw.attempt("requeue", "D", "id=1", "--force", "--dry-run").err
    assert (tw.statuses("D"), events()) == (["STOP", "WAIT"], [])
    tw.run("requeue", "D", "id=1", "--force")
    assert (tw.statuses("D"), column(transfers.c.latest)) == (["RETR", "STOP"], [True, False])
    assert (tw.transfers("D")[1]["error"].split()[0], events()) == ("superseded", ["transfers.failed"])


def test_force_sends_only_the_newest_matching_version(tw, write, tiny_batches):
    for version in "123":
        submit(write("a", version), "a")
    deliver(None)
    assert tw.json("requeue", "D", "a", "--force")["skipped"] == {Skip.OUTRANKED: 2}
    assert tw.statuses("D") == ["STOP", "STOP", "RETR"]
    tw.run("requeue", "D", "id<3", "--force")
    assert [transfer.id for transfer in due()] == [2]


def test_force_does_not_displace_a_version_that_arrives_meanwhile(tw, write, tiny_batches):
    submit(write("old", "1"), "a", "b")
    deliver(None, None)
    new = write("new", "2")
    result = bulk.change(
        "requeue", "D", "*", actor="test", force=True, progress=lambda done, _: done == 1 and submit(new, "b")
    )
    assert (tw.statuses("D"), result.skipped) == (["RETR", "DONE", "WAIT"], {Skip.CHANGED: 1})


def test_a_forced_version_waits_for_the_one_being_delivered(tw, write):
    submit(write("old", "1"), "a")
    submit(write("new", "2"), "a")
    with Owner("test") as owner:
        lane = Lane(owner)
        [running] = lane.claim()
        assert tw.json("requeue", "D", "id=1", "--force")["changed"] == 1
        assert lane.claim() == []
        lane.deliver(running)
    assert [transfer.id for transfer in due()] == [1]


def test_a_newer_version_leaves_a_failed_one_as_it_ended(tw, write):
    submit(write("old", "1"), "a")
    fail()
    submit(write("new", "2"), "a")
    assert (tw.statuses("D"), "--force" in tw.refusal("requeue", "D", "id=1")) == (["FAIL", "WAIT"], True)


def test_an_expired_file_gets_a_fresh_lifetime(tw, write, monkeypatch):
    submit(write("a"), "a", lifetime=HOUR)
    skip_ahead(monkeypatch, DAY)
    retention.expire()
    tw.run("requeue", "D", "expired=yes")
    assert (retention.expire(), retention.purge()) == (0, 0)
    assert [round((transfer.expires_at - time.time()) / 60) for transfer in due()] == [60]


def test_a_purged_file_is_queued_if_it_has_an_origin_and_otherwise_says_so(acquiring, write, monkeypatch):
    discover("D", "acquired")
    retrieve("D")
    submit(write("a"), "submitted")
    deliver(None, None)
    skip_ahead(monkeypatch, 3 * DAY)
    retention.purge()
    assert "can't be recovered" in acquiring.refusal("requeue", "D", "submitted")
    assert acquiring.json("requeue", "D", "*")["targets"] == ["acquired"]
    with Owner("test") as owner:
        [delivery] = Lane(owner).claim(2)
    assert (delivery.copy, delivery.file.source_id is None, acquiring.json("status", "D")["stored"]) == (None, False, 0)


def test_a_copy_that_only_an_alias_still_keeps_is_kept_again(tw, write, monkeypatch):
    tw.apply({}, {"A": {"hosts": {"out": 1}, "aliases": {"D": ""}, "delete_on_success": True}})
    submit(write("a"), "a", destination="A")
    deliver(None, destination="A")
    retention.purge()
    tw.run("requeue", "A", "a")
    deliver(None)
    skip_ahead(monkeypatch, 3 * DAY)
    retention.purge()
    assert ([d["stored"] for d in tw.json("status")], len(tw.stored()), targets_due("A")) == ([4, 0], 1, ["a"])


def test_a_requeue_that_races_a_purge_never_queues_a_file_without_its_copy(tw, write, monkeypatch):
    monkeypatch.setattr(bulk, "EDITS", 10)
    monkeypatch.setattr(retention, "BATCH", 2)
    tw.apply({}, {"A": {"hosts": {"out": 1}, "aliases": {"D": ""}, "delete_on_success": True}})
    submit(write("a"), *map(str, range(40)), destination="A")
    for destination in "AD":
        deliver(*[None] * 40, destination=destination)
    retention.purge()
    skip_ahead(monkeypatch, 3 * DAY)
    purging = threading.Thread(target=retention.purge)
    purging.start()
    result = bulk.change("requeue", "A", "*", actor="test")
    purging.join()
    assert result.changed + result.skipped[Skip.LOST] == 40
    assert len(tw.stored()) == result.changed == tw.json("status", "A")["stored"] / 4


def test_a_file_that_a_full_alias_turned_away_is_requeued_without_force(tw, write):
    tw.apply({}, {"A": {"aliases": {"D": ""}}, "D": {"hosts": {"out": 1}, "max_pending": 1}})
    submit(write("a"), "a", "b", destination="A")
    tw.run("requeue", "D", "status=FAIL")
    assert (targets_due(), tw.json("status", "D")["stored"]) == (["a", "b"], 8)


def test_a_failed_or_cancelled_retrieval_is_retrieved_again_and_not_also_by_discovery(acquiring):
    for name in ("failed", "cancelled", "given-up"):
        discover("D", name)
    with writing() as db:
        retrievals.fail(db, destination_named("D"), transfers.c.target != "cancelled", "550")
    acquiring.run("cancel", "D", "target!=failed")
    acquiring.run("requeue", "D", "*ed")
    assert (acquiring.statuses("D"), column(records.c.stage)) == (["SCHE", "SCHE", "STOP"], ["taken"] * 3)
    retrieve("D")
    retrieve("D")
    assert targets_due() == ["failed", "cancelled"]
    acquiring.apply({}, {"D": {"hosts": {"out": 1}}})
    assert "Acquisition Host has been removed" in acquiring.refusal("requeue", "D", "given-up")


def test_a_retrieval_that_a_newer_version_overtook_is_not_requeued(acquiring, write):
    discover("D", "a")
    acquiring.run("cancel", "D", "a")
    submit(write("a"), "a")
    assert "a newer version has arrived" in acquiring.refusal("requeue", "D", "id=1", "--force")


def test_without_a_dissemination_host_requeued_files_rest_until_there_is_one(tw, write):
    submit(write("a"), "done", "resting")
    submit(write("a"), "standby", standby=True)
    deliver(None)
    tw.apply({}, {"D": {"hosts": {}}})
    assert tw.json("requeue", "D", "*")["skipped"] == {Skip.NO_HOST: 1}
    assert (tw.statuses("D"), all(column(transfers.c.purge_at))) == (["HOLD"] * 3, True)
    tw.apply({}, {"D": {"hosts": {"out": 1}}})
    assert (tw.statuses("D"), any(column(transfers.c.purge_at))) == (["WAIT"] * 3, False)


def test_cancel_leaves_done_and_running_and_stops_the_rest_with_one_event(tw, write, tiny_batches):
    submit(write("a"), "done", "running", "a", "b")
    deliver(None)
    assert "already delivered" in tw.refusal("cancel", "D", "done")
    with Owner("test") as owner:
        Lane(owner).claim()
        result = bulk.change("cancel", "D", "*", actor="API/7")
        assert tw.statuses("D") == ["DONE", "EXEC", "STOP", "STOP"]
    assert result.skipped == {Skip.DELIVERED: 1, Skip.RUNNING: 1}
    assert (tw.transfers("D")[2]["error"], events("message")) == ("cancelled by API/7", ["2 files cancelled by API/7"])


def test_a_transfer_that_stops_matching_between_batches_is_left_alone(tw, write, tiny_batches):
    submit(write("a"), "a", "b", "c")
    result = bulk.change("cancel", "D", "status=WAIT", actor="test", progress=lambda done, _: done == 1 and fail())
    assert (tw.statuses("D"), result.skipped) == (["STOP", "FAIL", "STOP"], {Skip.CHANGED: 1})


def test_prioritize_puts_ticked_transfers_first(tw, write):
    submit(write("a"), "done", "a", "b")
    deliver(None)
    result = bulk.change("prioritize", "D", Query().with_ids([1, 3]), "0", actor="ann")
    assert (result.skipped, tw.history({"id": 3})[-1]) == ({Skip.DELIVERED: 1}, "given priority 0 by ann")
    assert (targets_due(), bulk.change("cancel", "D", Query().with_ids([]), actor="ann").matched) == (["b", "a"], 0)


def test_reschedule_moves_a_file_either_way_and_its_lifetime_with_it(tw, write):
    submit(write("a"), "a", lifetime=HOUR)
    assert "for 2090-01-01T05:00:00Z" in tw.run("reschedule", "D", "2090-01-01T06:00+01:00", "a")
    assert (due(), column(transfers.c.expires_at)) == ([], [pytest.approx(parse_time("2090-01-01T06:00"), abs=60)])
    tw.run("reschedule", "D", "now", "a")
    assert [round((transfer.expires_at - time.time()) / 60) for transfer in due()] == [60]


def test_a_rescheduled_retrieval_is_fetched_now_and_delivered_later(acquiring):
    discover("D", "a")
    acquiring.run("reschedule", "D", "+2h", "a")
    retrieve("D")
    assert (acquiring.statuses("D"), due()) == (["WAIT"], [])


def test_extend_prolongs_a_lifetime_and_the_keeping_of_a_delivered_file(tw, write, monkeypatch):
    submit(write("a"), "done", "immortal")
    submit(write("a"), "mortal", lifetime=HOUR)
    deliver(None)
    assert tw.json("extend", "D", "5d", "*")["skipped"] == {Skip.NO_LIFETIME: 1}
    skip_ahead(monkeypatch, 4 * DAY)
    assert (retention.expire(), retention.purge()) == (0, 0)
    skip_ahead(monkeypatch, 4 * DAY)
    assert (retention.expire(), retention.purge()) == (1, 8)
    assert "no longer stored" in tw.refusal("extend", "D", "1d", "done")


def test_clean_deletes_the_queue_and_keeps_shared_copies_discoverys_memory_and_the_state(tw, write):
    tw.apply(SOURCE, {"A": {"hosts": {"in": 0, "out": 1}, "aliases": {"D": "(== shared)"}}})
    submit(write("a"), "own", "shared", destination="A")
    deliver(None, destination="A")
    discover("A", "remote")
    tw.run("hold", "A")
    assert "3 transfers of A for good; add --yes" in tw.refusal("clean", "A")
    assert tw.json("clean", "--yes", "A")["changed"] == 3
    assert (tw.transfers("A"), len(tw.stored()), len(column(files.c.id)), len(column(history.c.id))) == ([], 1, 1, 1)
    assert [(d["status"], d["stored"]) for d in tw.json("status")] == [("held", 0), ("active", 4)]
    assert (column(records.c.stage), events("count")) == (["taken"], [2])


def test_clean_interrupts_a_running_transfer_and_deletes_it_only_once_its_lane_lets_go(tw, write):
    submit(write("a"), "running", "waiting")
    with Owner("test") as owner:
        lane = Lane(owner)
        [delivery] = lane.claim()
        assert bulk.clean("D", actor="test", patience=0).skipped == {Skip.NOT_INTERRUPTED: 1}
        with reading() as db:
            assert destination_row(db, lane.dest.id).interrupted_at > owner.started_at
        assert (tw.statuses("D"), len(tw.stored())) == (["EXEC"], 1)
        assert bulk.clean("D", actor="test", progress=lambda *_: lane.interrupt(delivery)).changed == 1
    assert (tw.transfers("D"), tw.stored()) == ([], [])
