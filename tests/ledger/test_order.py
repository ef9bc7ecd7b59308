"""Products, marks and files that share a path."""

from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from models.queue import retention
from tasks.engine.owner import Owner
from tests.ledger.conftest import OUT
from tests.ledger.lane import Lane
from tests.ledger.steps import events, fail, skip_ahead


def drain(destination="D"):
    with Owner("test") as owner:
        return Lane(owner, destination).drain()


def deliver_into(tw, directory):
    tw.apply({"out": OUT["out"] | {"directory": directory}})


def test_two_days_of_one_name_both_go_and_the_older_first_whatever_its_priority(tw, write):
    for day, priority in ("20270101", 99), ("20270102", 0):
        tw.run("submit", "D", write("obs_12z.bufr", day), "--metadata", f"date={day}", "--priority", priority)
    with Owner("test") as owner:
        lane = Lane(owner)
        [first] = lane.claim()
        assert (first.file.labels, lane.claim()) == ({"date": "20270101"}, [])
        assert "waits for obs_12z.bufr" in tw.run("why", "D", "obs_12z.bufr")
        lane.deliver(first)
        lane.drain()
    assert (tw.statuses("D"), events()) == (["DONE", "DONE"], [])


def test_an_older_product_replaces_a_newer_one_only_by_force(tw, write):
    tw.run("submit", "D", write("obs", "second"), "--metadata", "date=20270102")
    drain()
    tw.run("submit", "D", write("obs", "first"), "--metadata", "date=20270101")
    assert (drain(), tw.statuses("D"), events()) == ([], ["DONE", "STOP"], ["transfers.failed"])
    tw.run("requeue", "D", "status=STOP")
    assert drain() == []
    tw.run("requeue", "D", "status=STOP", "--force")
    assert drain() == ["/out/obs"]


def test_whenever_products_are_submitted_a_path_never_goes_back_in_time(tw, write):
    numbers = count()

    @settings(max_examples=8)
    @given(
        st.lists(st.tuples(st.sampled_from("1234"), st.sampled_from([0, 99]), st.booleans()), min_size=3, max_size=6)
    )
    def check(steps):
        name, arrived, owed = f"obs{next(numbers)}", [], set()
        with Owner("test") as owner:
            lane = Lane(owner)
            for number, (day, priority, delivers) in enumerate(steps, 1):
                tw.run(
                    "submit", "D", write(name, str(number)), "--metadata", f"date=2027010{day}", "--priority", priority
                )
                owed |= {day} if day >= max(arrived, default="") else set()
                while (delivers or number == len(steps)) and (addressed := lane.claim()):
                    arrived.append(addressed[0].file.labels["date"][-1])
                    lane.deliver(addressed[0])
        assert (arrived, set(arrived)) == (sorted(arrived), owed)

    check()


def test_products_with_paths_of_their_own_neither_wait_nor_stop_each_other(tw, write):
    deliver_into(tw, "/$date/")
    for day, priority in ("20270101", 99), ("20270102", 0):
        tw.run("submit", "D", write("obs"), "--metadata", f"date={day}", "--priority", priority)
    with Owner("test") as owner:
        lane = Lane(owner)
        lane.deliver(*(first := lane.claim()))
        assert [first[0].outgoing.path, *lane.drain()] == ["/out/20270102/obs", "/out/20270101/obs"]


def test_a_file_that_is_late_or_sent_again_lands_in_the_day_it_was_first_scheduled_for(tw, write, monkeypatch):
    deliver_into(tw, "/$date/")
    tw.run("submit", "D", write("a"), "--at", "2020-03-01T23:59")
    tw.run("reschedule", "D", "now", "a")
    assert drain() == ["/out/20200301/a"]
    skip_ahead(monkeypatch, 86400)
    tw.run("requeue", "D", "a")
    assert drain() == ["/out/20200301/a"]


def test_a_file_that_overwrites_another_is_in_both_histories_and_an_event(tw, write, tmp_path):
    deliver_into(tw, "/$dataTransfer[name]")
    for cycle in ("00z", "12z", "18z"):
        write(f"run/{cycle}/t.grib", cycle)
    tw.run("submit", "D", tmp_path / "run")
    drain()
    first, second, _ = map(tw.history, tw.transfers("D"))
    assert first[-1].startswith("overwritten by 12z/t.grib")
    assert any(note.startswith("overwrote 00z/t.grib") for note in second)
    assert events() == ["transfers.overwritten"]


def test_a_mark_waits_for_the_files_of_its_directory_and_goes_each_time(tw, write, tmp_path):
    for name in ("run/_SUCCESS", "run/a", "run/b", "run/sub/c"):
        write(name, name * name.islower())
    tw.run("submit", "D", tmp_path / "run")
    tw.run("submit", "D", write("later"))
    tw.run("prioritize", "D", "0", "_SUCCESS")
    with Owner("test") as owner:
        lane = Lane(owner)
        a, b, *others = lane.claim(9)
        assert [delivery.transfer.target for delivery in (a, b, *others)] == ["a", "b", "sub/c", "later"]
        lane.deliver(b)
        assert lane.claim() == []
        assert "_SUCCESS is for a" in tw.run("why", "D")
        lane.deliver(a)
        assert lane.drain() == ["/out/_SUCCESS"]
        lane.deliver(others[-1])
        tw.run("submit", "D", tmp_path / "run")
        assert lane.drain() == ["/out/_SUCCESS"]


def test_a_mark_waits_for_the_successor_of_a_file_that_was_superseded(tw, write):
    tw.run("submit", "D", write("a", "first"))
    tw.run("submit", "D", write("s009.DONE", ""))
    tw.run("submit", "D", write("a", "second"))
    assert drain() == ["/out/a", "/out/s009.DONE"]


def test_a_mark_behind_a_failed_file_is_a_problem_that_an_operator_can_end(tw, write):
    tw.run("submit", "D", write("a"), write("s009.done", ""))
    fail()
    assert drain() == []
    tw.run("prioritize", "D", "0", "s009.done")
    assert "the mark s009.done waits for a, which has failed (550 denied)" in tw.json("status", "D")["problems"]
    tw.run("wait", "D", "--timeout", "0")
    tw.run("cancel", "D", "status=FAIL")
    assert drain() == ["/out/s009.done"]
    assert [event for event in events() if "problem" in event] == ["problem.started", "problem.ended"]


def test_a_mark_is_refused_with_a_file_of_its_directory(tw, write):
    with write("a").open("a"):
        assert "it is a mark, and" in tw.refusal("submit", "D", write("a"), write("_SUCCESS", ""))
    assert tw.transfers("D") == []


def test_a_destination_can_name_its_own_marks_or_none(tw, write):
    for marks, repeats in ("*.flag, END", True), ("none", False):
        tw.apply({}, {"D": {"hosts": {"out": 1}, "properties": {"scheduler.marks": marks}}})
        for _ in range(2):
            outcomes = [each["outcome"] for each in tw.json("submit", "D", write("end"), write("a.done"))]
        assert sorted(outcomes) == ["queued" if repeats else "unchanged", "unchanged"]


def test_a_file_that_no_alias_takes_anywhere_is_a_problem_until_one_does(tw, write):
    tw.apply({}, {"HUB": {"aliases": {"D": "(=. .grib)"}}})
    tw.run("submit", "HUB", write("a.grib"), write("b.bufr"))
    [problem] = tw.json("status", "HUB")["problems"]
    assert problem.startswith("no alias rule takes 1 file, such as b.bufr")
    assert "no alias rule takes it" in tw.run("why", "HUB", "b.bufr")

    tw.apply({}, {"HUB": {"aliases": {"D": ""}}})
    tw.run("submit", "HUB", write("b.bufr"))
    assert (tw.json("status", "HUB")["problems"], tw.statuses("D")) == ([], ["WAIT", "WAIT"])
    assert events() == ["problem.started", "problem.ended"]


def test_only_the_file_that_no_alias_took_expires_aloud(tw, write, monkeypatch):
    tw.apply({}, {"HUB": {"aliases": {"REST": "(=. .grib)"}}, "REST": {}})
    tw.run("submit", "HUB", write("a.grib"), write("b.bufr"))
    skip_ahead(monkeypatch, 3 * 86400)
    retention.purge()
    assert events() == ["problem.started", "transfers.expired"]
    assert events("message")[-1].startswith("1 file expired")
