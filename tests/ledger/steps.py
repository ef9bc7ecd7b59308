"""Bringing transfers to where a test needs them, by the ledger's own steps."""

import time
from unittest.mock import patch

import sqlalchemy as sa

from models.catalogue.destinations import destination_row
from models.catalogue.network import load_network
from models.db.ledger import reading, writing
from models.events.tables import outbox
from models.queue import retrievals
from models.queue.deliveries import Demand
from models.queue.intake import Arrival
from models.queue.records import remember
from rules.entries import Entry
from rules.scheduling import Request, Terms
from rules.verdicts import Handling, Known, Stage
from tasks.engine import due_work
from tasks.engine.owner import Owner
from tasks.engine.process import Engine
from tasks.operations import submission
from tasks.operations.actions import destination_named
from tests.ledger.lane import Lane


def submit(path, *targets, destination="D", **terms):
    sources = [submission.Source(str(path), target, path.stat().st_size, 0.0) for target in targets]
    submission.submit(destination, sources, Request("", **terms), force=True)


def deliver(*names, destination="D"):
    """The head of the queue, under each name in turn; None keeps the target."""
    with Owner("test") as owner:
        lane = Lane(owner, destination)
        for name, delivery in zip(names, lane.claim(len(names)), strict=True):
            lane.deliver(delivery, name or delivery.transfer.target)


def fail(error="550 denied"):
    with Owner("test") as owner:
        lane = Lane(owner)
        [delivery] = lane.claim()
        lane.step(lambda dispatch: dispatch.failed(delivery.transfer, error))


def discover(destination, name):
    dest, entry = destination_named(destination), Entry(name, 4)
    [host] = dest.sources.values()
    wanted = retrievals.Wanted(name, Terms(name, 99, time.time(), 0, None, False, {}), Handling(entry), time.time())
    with writing() as db:
        [id] = retrievals.schedule(db, dest, host, [wanted])
        remember(db, dest.id, host.id, [(name, Known(entry, Stage.TAKEN, time.time(), id))])


def retrieve(destination):
    dest = destination_named(destination)
    [host] = dest.sources.values()
    with Owner("test") as owner, writing() as db:
        [claim] = retrievals.claim(db, dest, host, owner.id, Demand(1), 100)
        network, terms = load_network(db, dest.id), retrievals.terms_of(claim)
        file = {"copy_key": f"test/{claim.file.id}", "size": 4, "checksum": str(claim.file.id), "modified_at": None}
        file["original"] = claim.file.original
        arrival = Arrival(file, terms, network.route(terms), retrieval=claim.transfer, seen_at=claim.transfer.seen_at)
        retrievals.arrive(db, network, [retrievals.Fetched(arrival, host)])


def events(field="event"):
    """The events so far, by their short names or by a field of their payloads."""
    with reading() as db:
        given = db.scalars(sa.select(outbox.c.event).order_by(outbox.c.id)).all()
    return [e["event"].removeprefix("tradewind.") if field == "event" else e["payload"][field] for e in given]


def skip_ahead(monkeypatch, seconds):
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + seconds)


def run_engine(kind, destination=None):
    """A real engine, with no Prefect, until that queue has nothing due."""
    with Engine() as engine, patch.object(due_work, "SOON", 0):
        job = engine.planner(kind).start_for_run(destination_named(destination).id if destination else 0, "test")
        assert job.done.wait(30), "the queue spins"
    assert job.failure is None
    return job


def last_woken(destination):
    with reading() as db:
        return destination_row(db, destination_named(destination).id).woken_at
