"""Things that happen in an unlucky order."""

import time

import pytest

from models.catalogue.destinations import find_host
from models.catalogue.network import load_network
from models.cluster.fleet import BACKUP
from models.db import sqlite
from models.db.ledger import reading, writing
from models.queue import deliveries, failures, retention, retrievals
from models.queue.deliveries import Assignment, Demand
from models.queue.intake import Arrival
from models.queue.tables import SELECTED, files, records
from rules.errors import StoreFullError, UnavailableError
from tasks.engine.owner import Owner
from tasks.operations.actions import destination_named
from tests.ledger.conftest import OUT
from tests.ledger.lane import Lane
from tests.ledger.steps import deliver, discover, events, fail, last_woken, skip_ahead

IN = {"in": {"type": "acquisition", "url": "file:///in", "directory": "/"}}


@pytest.fixture
def owner(tw):
    tw.apply(IN, {"A": {"hosts": {"in": 1, "out": 1}, "aliases": {"D": ""}, "max_file_size": "1kB"}})
    with Owner("test") as owner:
        yield owner


def fetch(owner, checksum, size=4):
    """Discover `a`, and bring it as far as the store."""
    discover("A", "a")
    dest = destination_named("A")
    [host] = dest.sources.values()
    with writing() as db:
        [claim] = retrievals.claim(db, dest, host, owner.id, Demand(1), 100)
        network, terms = load_network(db, dest.id), retrievals.terms_of(claim)
    file = {"copy_key": f"test/{claim.file.id}", "size": size, "checksum": checksum, "modified_at": None}
    file["original"] = claim.file.original
    arrival = Arrival(file, terms, network.route(terms), retrieval=claim.transfer, seen_at=claim.transfer.seen_at)
    return retrievals.Fetched(arrival, host)


def arrive(*fetched):
    with writing() as db:
        return retrievals.arrive(db, load_network(db, destination_named("A").id), fetched)


@pytest.mark.parametrize("together", [True, False])
def test_an_older_version_that_is_stored_last_replaces_the_newer_nowhere(tw, owner, together):
    older, newer = fetch(owner, "older", size=1), fetch(owner, "newer", size=2)
    for batch in [(newer, older)] if together else [(newer,), (older,)]:
        arrive(*batch)
    for destination in ("A", "D"):
        assert {each["size"]: each["status"] for each in tw.transfers(destination)} == {1: "STOP", 2: "WAIT"}


def test_a_commit_that_held_is_not_repeated(tw, owner):
    held, lost = fetch(owner, "one"), fetch(owner, "two")
    arrive(held)
    with reading() as db:
        assert retrievals.unrecorded(db, owner.id, [held, lost]) == [lost]


def test_a_repeat_is_remembered_as_the_transfer_that_has_its_bytes(tw, owner):
    arrive(fetch(owner, "same"))
    arrive(fetch(owner, "same"))
    with reading() as db:
        assert [record.transfer_id for record in db.execute(records.select())] == [
            each["id"] for each in tw.transfers("A")
        ]


def test_a_retrieved_file_that_turns_out_too_large_fails_aloud(tw, owner):
    [receipt] = arrive(fetch(owner, "large", size=5000))
    [transfer] = tw.transfers("A")
    assert (transfer["status"], "max_file_size" in transfer["error"], receipt.copy_used) == ("FAIL", True, False)
    assert (tw.transfers("D"), events()) == ([], ["transfers.failed"])


def test_retrievals_whose_host_is_taken_away_fail_aloud(tw, owner):
    discover("A", "a")
    tw.apply({}, {"A": {"hosts": {"out": 1}}})
    assert (tw.statuses("A"), events()) == (["FAIL"], ["transfers.failed"])


def test_a_file_whose_offer_is_interrupted_goes_back_to_the_selected_host(tw, write):
    tw.apply({"spare": OUT["out"]}, {"D": {"hosts": {"out": 1, "spare": 2}}})
    tw.run("submit", "D", write("a"))
    with Owner("test") as owner:
        lane = Lane(owner)
        [delivery], [_, spare] = lane.claim(), lane.dest.recipients
        lane.step(lambda dispatch: dispatch.refused(delivery.transfer, lane.assignment, "550"))
        offer = Assignment(lane.dest, lane.dest.hosts[spare], spare, lane.assignment.turn)
        assert lane.claim(1, offer)
    with reading() as db:
        assert deliveries.count_due(db, lane.dest.id, SELECTED, None) == 1


def test_no_file_is_offered_to_a_host_that_allows_no_connections(tw, write):
    tw.apply({"spare": OUT["out"] | {"max_connections": 0}}, {"D": {"hosts": {"out": 1, "spare": 2}}})
    tw.run("submit", "D", write("a"))
    with Owner("test") as owner:
        lane = Lane(owner)
        [delivery] = lane.claim()
        lane.step(lambda dispatch: dispatch.refused(delivery.transfer, lane.assignment, "550"))
    assert "next try in" in tw.history(tw.transfers("D")[0])[-1]


def test_a_submission_wakes_every_destination_that_it_reaches(tw, owner, write):
    before = time.time()
    tw.run("submit", "A", write("a"))
    assert min(last_woken("A"), last_woken("D")) > before


def test_failures_that_follow_the_first_are_told_together(tw, write):
    tw.run("submit", "D", *[write(name) for name in "abcd"])
    for _ in range(4):
        fail()
    assert events("count") == [1]
    failures.tell_the_rest()
    failures.tell_the_rest()
    assert events("targets") == [["a"], ["b", "c", "d"]]


def test_a_file_that_fails_at_every_poll_keeps_a_short_history(tw, owner, monkeypatch):
    discover("A", "a")
    dest, [transfer] = destination_named("A"), tw.transfers("A")
    [host] = dest.sources.values()
    for _ in range(6):
        skip_ahead(monkeypatch, 2 * 3600)
        with writing() as db:
            [claim] = retrievals.claim(db, dest, host, owner.id, Demand(1), 100)
            retrievals.fail(db, dest, retrievals.owned(owner.id, transfer["id"]), "550")
            wanted = retrievals.Wanted("a", retrievals.terms_of(claim), None, time.time(), transfer["id"])
            retrievals.schedule(db, dest, host, [wanted])
    assert tw.history(transfer) == ["discovered on in", "retrieving from in", "550", "listed again"]


def test_delivered_files_are_not_purged_for_a_file_that_would_still_not_fit(tw, write):
    tw.apply({}, {"D": {"hosts": {"out": 1}, "max_stored": "10B"}})
    tw.run("submit", "D", write("a", "aaaa"), write("b", "bbbb"))
    deliver(None)
    with pytest.raises(StoreFullError):
        retention.make_room(destination_named("D"), 7)
    assert len(tw.stored()) == 2
    retention.make_room(destination_named("D"), 6)
    assert len(tw.stored()) == 1


def test_a_writer_that_is_kept_waiting_says_so_and_leaves_the_turn_to_the_next(offline, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE", 0.1)
    with writing(), pytest.raises(UnavailableError, match="another writer has held it"), writing():
        pass
    monkeypatch.undo()
    offline.apply({}, {"D": {}})
    assert offline.statuses("D") == []


def test_a_newer_version_first_deletes_what_a_broken_attempt_at_the_older_may_still_rename(tw, write):
    tw.run("submit", "D", write("a", "old"))
    with Owner("test") as owner:
        lane = Lane(owner)
        [older] = lane.claim()
        tw.run("submit", "D", write("a", "newer"))
        lane.interrupt(older)
        [newer] = lane.claim()
    assert (newer.file.size, list(newer.stale.values())) == (5, [older.outgoing.temporary])


def test_a_backup_host_can_not_be_removed_while_it_holds_a_file_s_only_copy(tw, write):
    tape = {"tape": {"type": "backup", "url": "file:///tape"}}
    tw.run("apply", tw.catalogue(tape, groups={"tradewind": {"backup_host": "tape"}}))
    tw.run("submit", "D", write("a"))
    with writing() as db:
        db.execute(files.update().values(store=f"{BACKUP}{find_host(db, 'tape').id}"))
    without = tw.catalogue(OUT, {"D": {"hosts": {"out": 1}}})
    assert "it holds the only copy" in tw.refusal("apply", without, "--prune")


def test_failed_files_show_in_the_list_of_destinations_for_a_day(tw, write, monkeypatch):
    tw.run("submit", "D", write("a"))
    fail()
    assert tw.json("status")[0]["problems"] == ["1 file failed in the last 24 hours"]
    skip_ahead(monkeypatch, 25 * 3600)
    assert tw.json("status")[0]["problems"] == []
