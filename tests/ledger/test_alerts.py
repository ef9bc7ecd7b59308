"""What waits for a notification block, and which monitor sends it."""

import pytest
import sqlalchemy as sa

from models.cluster import liveness
from models.db.ledger import reading, writing
from models.events import alerts
from models.events.outgoing import give
from models.settings import settings
from rules.events import Event
from tasks.operations.actions import destination_named
from tests.ledger.steps import skip_ahead


@pytest.fixture
def id(tw):
    tw.apply({}, {"D": {"notifications": {"block": "pager", "events": ["host.failed", "transfers.delivered"]}}})
    return destination_named("D").id


def waiting():
    with reading() as db:
        return [each["payload"]["message"] for each in db.scalars(sa.select(alerts.alerts.c.event).order_by("id"))]


def test_only_so_many_alerts_wait_and_alarms_are_the_last_to_go(id, monkeypatch):
    monkeypatch.setattr(alerts, "MOST", 3)
    with writing() as db:
        give(db, Event.HOST_FAILED, "D", "alarm")
        give(db, Event.HELD, "D", "not asked for")
        for number in range(5):
            give(db, Event.DELIVERED, "D", f"news {number}")
    assert waiting() == ["alarm", "news 3", "news 4"]


def test_the_pause_between_tries_doubles_up_to_a_minute(id, monkeypatch):
    now = [1e9]
    monkeypatch.setattr("time.time", lambda: now[0])
    with writing() as db:
        give(db, Event.HOST_FAILED, "D", "alarm")
    for pause in (1, 2, 4, 8, 16, 32, 60, 60):
        alerts.note_failure(alerts.next_due([id]), "down", rejected=False)
        now[0] += pause - 0.5
        assert alerts.next_due([id]) is None
        now[0] += 0.5


def test_one_monitor_is_active_and_another_takes_over_when_it_falls_silent(tw, monkeypatch):
    def claims(name):
        monkeypatch.setattr(settings(), "mover_name", name)
        return liveness.claim_monitoring()

    assert [claims(name) for name in "aba"] == [True, False, True]
    skip_ahead(monkeypatch, 20)
    assert [claims(name) for name in "bab"] == [True, False, True]
