"""A real engine and real files, with no Prefect server."""

import hashlib
import time

import pytest

from models.queue import journal, recovery
from models.storage import store
from rules.errors import ChangedError
from tasks.acquisition import ingest as ingesting
from tasks.acquisition.ingest import Expected, StoreOwners, ingest
from tasks.engine.owner import Owner
from tasks.engine.process import Engine
from tasks.maintenance.resident import take_queues
from tasks.operations.actions import destination_named
from tests.installation import Installation, eventually
from tests.ledger.lane import Lane
from tests.ledger.steps import skip_ahead


@pytest.fixture
def tw(tmp_path, database):
    with Installation(tmp_path, TRADEWIND_ENGINES="1", **database).entered() as tw:
        host = {"type": "dissemination", "url": "file:///", "directory": f"{tmp_path}/out/$destination[name]/"}
        tw.apply({"out": host}, {"D": {"hosts": {"out": 1}}})
        yield tw


def test_many_destinations_get_their_files_once_and_on_time_with_no_prefect_server(tw, write):
    names = [f"R{number}" for number in range(30)]
    tw.apply({}, {name: {"hosts": {"out": 1}} for name in names} | {"A": {"aliases": dict.fromkeys(names, "")}})
    with Engine() as engine:
        take_queues(engine, 0)
        tw.run("submit", "A", *[write(name, name) for name in "abc"])
        earliest = time.time() + 1
        tw.run("submit", "A", write("later"), "--delay", "1s")
        eventually(lambda: len(list(tw.place.glob("out/*/later"))) == len(names))
    assert min(path.stat().st_ctime for path in tw.place.glob("out/*/later")) >= earliest - 0.01
    assert {(each["status"], each["tries"]) for name in names for each in tw.transfers(name)} == {("DONE", 1)}


def test_what_a_killed_process_had_delivered_and_not_committed_is_not_sent_again(tw, write, monkeypatch):
    tw.run("submit", "D", write("sent"), write("unsent"))
    with Owner("test") as owner:
        lane = Lane(owner)
        sent, unsent = lane.claim(2)
        owner.journal.add(lane.delivered(unsent)._replace(started_at=1.0))  # an earlier attempt's
        owner.journal.add(lane.delivered(sent))
        skip_ahead(monkeypatch, 60)
        assert len(recovery.reclaim()) == 1
    assert tw.statuses("D") == ["DONE", "INTR"]
    assert "verified: size" in tw.history(tw.transfers("D")[0])[-1]


def test_the_journal_stays_small_and_keeps_what_is_uncommitted(offline, monkeypatch):
    monkeypatch.setattr(journal, "LARGEST", 500)
    entries = [journal.Delivered(id, 1.0, "out", "caf\udce9", "/a", "size", 4) for id in range(200)]
    kept = journal.Journal("owner")
    for entry in entries[:100]:
        kept.committed(kept.add(entry))
    assert len(list(journal.read("owner"))) < 20
    for entry in entries[100:]:
        kept.add(entry)
    assert set(entries[100:]) <= set(journal.read("owner"))


def test_only_the_expected_bytes_are_ingested(tw):
    checksum = hashlib.sha256(b"data").hexdigest()

    def take(expected):
        with ingest(destination_named("D"), owner, expected, owner.check) as incoming:
            incoming.write(b"data")
            return incoming.finish()

    with Owner("test") as owner:
        for wrong in Expected(5, exact=True), Expected(checksum=checksum[::-1]):
            with pytest.raises(ChangedError):
                take(wrong)
        assert tw.stored() == []
        assert store.read(take(Expected(4, True, checksum.upper())))(10) == b"data"


def test_an_engine_s_directory_in_the_store_changes_each_hour_and_is_tidied_once_unused(tw, monkeypatch):
    owners = StoreOwners()
    first = owners.take()
    with ingest(destination_named("D"), first, Expected(), first.check) as incoming:
        incoming.finish()
    monkeypatch.setattr(ingesting, "HOUR", 0)
    second = owners.take()
    owners.close_unused()
    assert (second is not first, len(tw.stored())) == (True, 1)
    for owner in first, second:
        owners.give_back(owner)
    owners.close_unused(current_too=True)
    assert tw.stored() == []
