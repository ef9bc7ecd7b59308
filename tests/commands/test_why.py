import pytest

from tasks.engine.owner import Owner
from tests.ledger.lane import Lane

OUT = {"type": "dissemination", "url": "file:///out"}


@pytest.fixture
def tw(offline, write):
    offline.apply({"out": OUT}, {"D": {"hosts": {"out": 1}}})
    offline.run("submit", "D", write("first"), write("second"), write("third"), "--target", "run/")
    return offline


@pytest.mark.parametrize(
    ("command", "host", "destination", "answer"),
    [
        (None, {}, {}, "No Mover of the group tradewind is running"),
        ("hold", {}, {}, "D is held. `tradewind release D` makes it active."),
        (None, {}, {"enabled": False}, "D is disabled"),
        (None, {"enabled": False}, {}, "Every Dissemination Host of D is disabled"),
        (None, {"max_connections": 0}, {}, "A connection limit of 0 lets nothing start on out"),
        (None, {}, {"hosts": {}}, "D has no Dissemination Host"),
    ],
)
def test_a_queue_and_its_files_name_what_stops_them(tw, command, host, destination, answer):
    tw.apply({"out": OUT | host}, {"D": {"hosts": {"out": 1}} | destination})
    if command:
        tw.run(command, "D")
    assert answer in tw.run("why", "D")
    assert answer in tw.run("why", "D", "second")


def test_a_file_is_told_its_place_and_the_backlog_its_duration(tw):
    with Owner("test") as owner:
        lane = Lane(owner)
        lane.deliver(*lane.claim())
    assert "was delivered to out" in tw.run("why", "D", "run/first")
    assert "is queued behind 1 file (4 B), about" in tw.run("why", "D", "third")
    assert "Due: 2 files (8 B), about" in tw.run("why", "D")


def test_a_put_off_file_goes_again_on_flush_and_an_embargoed_one_does_not(tw, write):
    tw.apply({}, {"D": {"hosts": {"out": 1}, "max_start": 1}})
    tw.run("submit", "D", write("later"), "--at", "2099-01-01")
    with Owner("test") as owner:
        lane = Lane(owner)
        for delivery in lane.claim(9):
            lane.step(
                lambda dispatch, delivery=delivery: dispatch.refused(delivery.transfer, lane.assignment, "no space")
            )
        assert "after out: no space" in tw.run("why", "D", "first")
        assert "is scheduled for 2099-01-01T00:00:00Z" in tw.run("why", "D", "later")
        assert lane.claim(9) == []
        tw.run("flush", "D")
        assert [delivery.transfer.target for delivery in lane.claim(9)] == ["run/first", "run/second", "run/third"]


def test_a_file_that_was_listed_and_never_queued_is_explained(offline, write, tmp_path):
    for name in ("a.grib", "b.idx"):
        write(f"in/{name}")
    source = {"type": "acquisition", "url": f"file://{tmp_path}/in", "directory": "{.*grib}"}
    offline.apply({"in": source}, {"D": {"hosts": {"in": 0}}})
    assert "in lists b.idx, and discovery skips it: does not match {.*grib}" in offline.run("why", "D", "b.idx")
    assert "the next discovery takes it" in offline.run("why", "D", "a.grib")
    assert "not among the 2 entries" in offline.run("why", "D", "c.grib")
