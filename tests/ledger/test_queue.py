import threading
import time
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.db.ledger import reading, writing
from models.hosts import stale_temporaries
from models.queue import recovery, retention
from models.queue.moves import move
from models.queue.tables import transfers
from models.storage import store
from rules.errors import InterruptError
from rules.statuses import Status
from tasks.engine.owner import Owner
from tests.ledger.conftest import OUT
from tests.ledger.lane import Lane
from tests.ledger.steps import events, skip_ahead

STEPS = st.one_of(
    st.tuples(st.just("submit"), st.sampled_from("abc"), st.sampled_from([0, 50, 99])),
    st.tuples(st.sampled_from(["claim", "deliver", "interrupt", "crash"]), st.integers(0, 3), st.none()),
)


def test_whatever_happens_each_target_ends_with_its_newest_version(tw, write):
    numbers = count()

    @settings(max_examples=12)
    @given(st.lists(STEPS, min_size=8, max_size=25))
    def check(steps):
        destination = f"Q{next(numbers)}"
        tw.apply(OUT, {destination: {"hosts": {"out": 1}}})
        newest, recipient, running = {}, {}, []
        waiting = {}  # what the queue should hold: (priority, version) by target

        def deliver(delivery):
            version = int(store.read(delivery.copy)(100))
            assert version >= recipient.get(delivery.transfer.target, 0), "an older version replaced a newer"
            recipient[delivery.transfer.target] = version
            lane.deliver(delivery)

        def put_back(delivery):
            target, version = delivery.transfer.target, int(store.read(delivery.copy)(100))
            if version == newest[target]:
                waiting[target] = (delivery.transfer.priority, version)

        with ExitStack() as stack:
            lane = Lane(stack.enter_context(Owner("test")), destination)
            for version, (step, argument, priority) in enumerate(steps, 1):
                if step == "submit":
                    tw.run("submit", destination, write(argument, str(version)), "--priority", priority)
                    newest[argument], waiting[argument] = version, (priority, version)
                elif step == "claim":
                    busy = {delivery.transfer.target for delivery in running}
                    expected = sorted(waiting.keys() - busy, key=waiting.get)[: argument + 1]
                    claimed = lane.claim(argument + 1)
                    assert [delivery.transfer.target for delivery in claimed] == expected
                    running += claimed
                    for target in expected:
                        del waiting[target]
                elif step == "crash":
                    stack.close()
                    lane = Lane(stack.enter_context(Owner("test")), destination)
                    while running:
                        put_back(running.pop())
                elif running and step == "deliver":
                    deliver(running.pop(argument % len(running)))
                elif running:
                    lane.interrupt(delivery := running.pop(argument % len(running)))
                    put_back(delivery)
            while running := running or lane.claim(4):
                deliver(running.pop())
        assert recipient == newest
        assert set(tw.statuses(destination)) <= {"DONE", "STOP"}

    check()


def test_runs_that_claim_together_never_get_the_same_file(tw, write, tmp_path):
    for number in range(200):
        write(f"many/{number}")
    tw.run("submit", "D", tmp_path / "many")
    claimed = []

    def drain():
        with Owner("test") as owner:
            lane = Lane(owner)
            while addressed := lane.claim(3):
                for delivery in addressed:
                    claimed.append(delivery.transfer.target)
                    lane.deliver(delivery)

    threads = [threading.Thread(target=drain) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(claimed, key=int) == [str(number) for number in range(200)]


def test_an_owner_that_wakes_late_can_record_nothing_and_its_temporary_file_goes_first(tw, write, monkeypatch):
    tw.run("submit", "D", write("a"))
    with Owner("test") as frozen:
        lane = Lane(frozen)
        [delivery] = lane.claim()
        assert recovery.reclaim() == []
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda now=time.time(): now + 60)  # noqa: B008
            assert len(recovery.reclaim()) == 1
        with pytest.raises(InterruptError):
            lane.deliver(delivery)
    assert tw.statuses("D") == ["INTR"]
    with Owner("test") as owner:
        [again] = Lane(owner).claim()
    assert list(again.stale.values()) == [delivery.outgoing.temporary]
    assert again.outgoing.temporary != delivery.outgoing.temporary
    with reading() as db:
        assert len(stale_temporaries.on_host(db, lane.assignment.host.id)) == 2


def test_an_illegal_move_moves_nothing(tw, write):
    tw.run("submit", "D", write("a"))
    with writing() as db:
        assert move(db, transfers.c.target == "a", Status.DONE, "skipping the delivery") == []
    assert tw.statuses("D") == ["WAIT"]


def test_a_file_with_a_lifetime_is_warned_of_and_then_fails(tw, write, monkeypatch):
    tw.run("submit", "D", write("mortal"), "--lifetime", "8h")
    tw.run("submit", "D", write("kept"))
    assert (retention.expire(), events()) == (0, [])
    skip_ahead(monkeypatch, 7.5 * 3600)
    assert (retention.expire(), retention.expire(), events()) == (0, 0, ["transfers.expiring"])
    skip_ahead(monkeypatch, 3600)
    with Owner("test") as owner:
        assert [delivery.transfer.target for delivery in Lane(owner).claim(2)] == ["kept"]
    skip_ahead(monkeypatch, 400 * 86400)
    assert (retention.expire(), retention.purge()) == (1, 4)
    assert events() == ["transfers.expiring", "transfers.expired"]
    assert (tw.statuses("D"), len(tw.stored())) == (["FAIL", "INTR"], 1)


def test_a_delivered_file_is_kept_two_days_and_its_history_a_month(tw, write, monkeypatch):
    tw.run("submit", "D", write("a"))
    with Owner("test") as owner:
        lane = Lane(owner)
        lane.deliver(*lane.claim())
    for days, copies, rows in [(1.9, 1, 1), (0.2, 0, 1), (28, 0, 0)]:
        skip_ahead(monkeypatch, days * 86400)
        retention.purge()
        retention.forget_history()
        assert (len(tw.stored()), len(tw.transfers("D"))) == (copies, rows)
    assert [path.name for path in (tw.home / "store").iterdir()] == [store.IDENTITY]


def test_files_rest_without_a_dissemination_host_and_queue_when_one_comes(tw, write, monkeypatch):
    tw.apply({}, {"LATE": {}, "NEVER": {}})
    for destination in ("LATE", "NEVER"):
        tw.run("submit", destination, write("a"))
        tw.run("wait", destination, "--timeout", "0")
    tw.apply({}, {"LATE": {"hosts": {"out": 1}}})
    skip_ahead(monkeypatch, 3 * 86400)
    retention.purge()
    assert (tw.statuses("LATE"), tw.statuses("NEVER"), len(tw.stored()), events()) == (["WAIT"], ["STOP"], 1, [])


def test_a_copy_shared_by_aliases_stays_until_the_last_lets_go(tw, write):
    tw.apply({}, {"A": {"hosts": {"out": 1}, "aliases": {"D": ""}, "delete_on_success": True}})
    tw.run("submit", "A", write("a"))
    with Owner("test") as owner:
        lane = Lane(owner, "A")
        lane.deliver(*lane.claim())
    retention.purge()
    assert ([d["stored"] for d in tw.json("status")], len(tw.stored())) == ([0, 4], 1)


def test_a_full_alias_shows_the_gap_and_blocks_no_other(tw, write):
    full = {"hosts": {"out": 1}, "max_pending": 1}
    tw.apply({}, {"A": {"aliases": {"D": "", "FULL": "", "A": ""}}, "FULL": full})
    output = tw.attempt("submit", "A", write("a"), write("b"))
    assert (output.code, "FULL did not get 1 file" in output.err) == (0, True)
    assert (tw.statuses("A"), tw.statuses("D"), tw.statuses("FULL")) == (["HOLD"] * 2, ["WAIT"] * 2, ["WAIT", "FAIL"])
    assert events() == ["transfers.failed"]
