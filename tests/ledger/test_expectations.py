import time
from datetime import datetime

import pytest
import sqlalchemy as sa

from models.db.ledger import reading
from models.events import alarms
from models.events.tables import outbox
from tasks.engine.owner import Owner
from tasks.operations.actions import destination_named
from tests.ledger.lane import Lane


@pytest.fixture
def at(monkeypatch):
    """Sets the clock, checks the expectations as housekeeping does, and returns the messages so far."""

    def at(clock):
        now = datetime.fromisoformat(f"2099-01-01T{clock}Z").timestamp()
        monkeypatch.setattr(time, "time", lambda: now)
        alarms.check_expectations([destination_named("D")])
        with reading() as db:
            events = db.scalars(sa.select(outbox.c.event).order_by(outbox.c.id))
            return [(event["event"].rpartition(".")[2], event["payload"]["message"]) for event in events]

    return at


@pytest.fixture
def deliver(tw, write):
    def deliver(*names):
        tw.run("submit", "D", *(write(name, f"{name} {time.time()}") for name in names))
        with Owner("test") as owner:
            lane = Lane(owner)
            for delivery in lane.claim(len(names)):
                lane.deliver(delivery)

    return deliver


def test_84_of_85_raises_one_alarm_and_the_late_file_ends_it(tw, at, deliver):
    tw.apply(
        {}, {"D": {"hosts": {"out": 1}, "expect": [{"pattern": "*-oper-fc.grib2", "count": 85, "by": "50 7,19 * * *"}]}}
    )
    assert at("07:00") == []
    deliver(*(f"{step}h-oper-fc.grib2" for step in range(84)), "0h-oper-fc.index")
    assert at("07:30") == []
    deliver("0h-oper-fc.grib2")  # a second version is no further file
    missed = ("missed", "D has delivered 84 of the 85 files like *-oper-fc.grib2 that were due by 2099-01-01T07:50:00Z")
    assert at("07:51") == at("08:00") == [missed]
    assert "fallen short" in tw.run("status")
    deliver("84h-oper-fc.grib2")
    assert [kind for kind, _ in at("08:01")] == ["missed", "recovered"]
    assert [kind for kind, _ in at("19:51")] == ["missed", "recovered", "missed"]


def test_silence_is_counted_from_the_last_file_or_from_when_it_was_first_expected(tw, at, deliver):
    tw.apply({}, {"D": {"hosts": {"out": 1}, "expect": [{"silence": "6h"}]}})
    assert at("00:00") == at("05:59") == []
    assert at("06:01") == at("09:00") == [("missed", "D has delivered nothing for 6h")]
    deliver("a")
    assert at("09:01")[1:] == at("14:59")[1:] == [("recovered", "D has delivered a file again")]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"count": 5}, "expected {silence"),
        ({"count": 5, "by": "at seven"}, "not a cron line"),
        ({"silense": "6h"}, "did you mean silence?"),
    ],
)
def test_a_wrong_expectation_is_refused(offline, written, cause):
    assert cause in offline.refusal("apply", offline.catalogue({}, {"D": {"expect": [written]}}))
