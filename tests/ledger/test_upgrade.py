"""A home of release 0.1.0. That release's own code made it, and died with files in every status.

`home-0.1.0.json` has its store, every row of its ledger, and what its `tradewind transfers D --json` printed.
"""

import json
import os
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command, config
from sqlmodel import SQLModel

import models.accounts.tables  # noqa: F401 - for the types of their columns
from models.db.ledger import reading
from models.queue import recovery
from models.storage import store
from rules.statuses import Status
from tasks.engine.owner import Owner
from tests.installation import Installation
from tests.ledger.lane import Lane
from tests.ledger.steps import retrieve, skip_ahead

OLD = json.loads(Path(__file__).with_name("home-0.1.0.json").read_text())


def as_released(name, rows):
    """A table with only the columns that those rows have."""
    types = {column.name: column.type for column in SQLModel.metadata.tables[name].c} if name != "wakeup" else {}
    return sa.table(name, *(sa.column(column, types.get(column)) for column in rows[0]))


@pytest.fixture
def tw(tmp_path, database):
    with Installation(tmp_path, TRADEWIND_MOVER_NAME="reading", **database).entered() as installation:
        for name, content in (OLD["files"] | {"ledger/ledger.db": ""}).items():
            (installation.home / name).parent.mkdir(parents=True, exist_ok=True)
            (installation.home / name).write_text(content)
        url = os.environ.get("TRADEWIND_DATABASE_URL", f"sqlite:///{installation.home}/ledger/ledger.db")
        engine = sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
        with engine.begin() as db:
            alembic = config.Config(attributes={"connection": db})
            alembic.set_main_option("script_location", "models.db:migrations")
            command.upgrade(alembic, "0001")
            for name, rows in OLD["tables"].items():
                db.execute(as_released(name, rows).insert(), rows)
                if database and isinstance(last := rows[-1].get("id"), int):
                    db.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(name, "id"), last)))
        engine.dispose()
        yield installation


def test_a_released_home_opens_whole(tw):
    assert {row["status"] for row in OLD["tables"]["transfer"]} == set(Status) - {Status.INIT}
    assert tw.transfers("D") == OLD["transfers"]
    with reading() as db:
        for name, rows in OLD["tables"].items():
            if name in ("run", "wakeup"):  # of processes that have ended
                continue
            kept = [row._asdict() for row in db.execute(sa.select(as_released(name, rows)))]
            assert sorted(kept, key=str) == sorted(rows, key=str)
    [delivered] = tw.transfers("D", "sent=/12z/done")
    [attempt] = tw.json("history", delivered["id"], "--attempts")
    assert (attempt["host"], attempt["finished"], attempt["verified"]) == ("out", delivered["finished"], "size")


def test_a_released_home_carries_on(tw, write, monkeypatch):
    skip_ahead(monkeypatch, 60)
    assert len(recovery.reclaim()) == 1
    for _ in range(2):
        retrieve("D")
    repeat = tw.json(
        "submit", "D", write("done", "done"), "--target", "12z/done", "--metadata", "date=20270101,time=12"
    )
    assert repeat[0]["outcome"] == "unchanged"

    sent = {}
    with Owner("test") as owner:
        lane = Lane(owner)
        while addressed := lane.claim():
            [delivery] = addressed
            sent[delivery.transfer.target] = store.has(delivery.copy.key) and store.read(delivery.copy)(100)
            lane.deliver(delivery)
    assert sent.pop("caf\udce9") == b"running"
    assert all(sent[name] == name.encode() for name in ("waiting", "resent", "interrupted"))
    assert set(sent) == {"waiting", "resent", "interrupted", "_SUCCESS", "fetching", "discovered"}
    assert list(sent).index("_SUCCESS") > list(sent).index("waiting")
    assert sorted(each["status"] for each in tw.transfers("D", "old/*")) == ["FAIL", "HOLD", "WAIT"]
