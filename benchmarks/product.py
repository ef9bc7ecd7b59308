"""Tradewind as it is measured: a running installation with default settings, its real commands, and its ledger."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple
from unittest.mock import patch

import sqlalchemy as sa

from benchmarks.report import MeasurementError
from benchmarks.samples import Digests, Sample, digests_of, settle, workplace
from benchmarks.sites import Site
from deployments.client import api, flow_runs
from models.catalogue.destinations import load_destinations
from models.catalogue.tables import destinations
from models.db.ledger import reading, writing
from models.queue.moves import Where, move
from models.queue.tables import files, history, transfers
from models.reports import summaries
from models.storage import store
from rules.statuses import RUNNING, Status
from tests.installation import PROJECT, Installation, without_settings

POLL = 0.5  # seconds. Times come from the ledger, so looking seldom costs no accuracy
STALLED = 180  # seconds without another file

Spec = dict[str, Any]


class Timing(NamedTuple):
    seconds: float  # from the spawn of the command to the last file
    start_up: float  # of those, until the first file was claimed
    first_file: float  # and until it had arrived


def transfers_of(*names: str) -> Where:
    return transfers.c.destination_id.in_(sa.select(destinations.c.id).where(destinations.c.name.in_(names)))


def times_of(where: Where, *statuses: Status) -> list[float]:
    """When those transfers entered those statuses, earliest first. Each is taken just before its commit."""
    query = sa.select(history.c.at).join(transfers).where(where, history.c.status.in_(statuses))
    with reading() as db:
        return sorted(db.scalars(query))


def wait_until(condition: Callable[[], object], what: str, poll: float = POLL) -> None:
    deadline = time.monotonic() + STALLED
    while not condition():
        if time.monotonic() > deadline:
            raise MeasurementError(f"waited {STALLED} s for {what}")
        time.sleep(poll)


class Product(Installation):
    _numbers = count(1)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def block_for(self, site: Site) -> Spec:
        """A Host's `credentials`. Saved through the API, because the command would first import Prefect."""
        if not site.block:
            return {}
        kind = api.call("GET", f"/block_types/slug/{site.block_type}").json()["id"]
        schema = next(iter(api.every("/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [kind]}}})))
        body = {"name": self.name("login"), "data": site.block, "block_type_id": kind, "block_schema_id": schema["id"]}
        return {"credentials": api.call("POST", "/block_documents/", body).json()["name"]}

    def recipient(self, site: Site) -> Spec:
        reach = {"url": site.url, "directory": f"{site.directory}/", "properties": site.properties}
        return {"type": "dissemination"} | reach | self.block_for(site)

    def source(self, site: Site) -> Spec:
        """It is listed only on request."""
        return self.recipient(site) | {"type": "acquisition", "acquisition_frequency": "50w"}

    def feed(self, *hosts: Spec, **fields: object) -> str:
        """Apply a new Destination with those Hosts."""
        name, named = self.name("D"), {self.name("host"): host for host in hosts}
        self.apply(named, {name: {"hosts": dict.fromkeys(named, 1)} | fields})
        return name

    def held_queues(self, sample: Sample, number: int, host: Spec, **fields: object) -> list[str]:
        """Held Destinations that each have the sample queued. Aliases fill them all from one submission."""
        names = [self.feed(host, **fields) for _ in range(number - 1)]
        names.append(self.feed(host, aliases=dict.fromkeys(names, ""), **fields))
        for name in names:
            self.run("hold", name)
        self.run("submit", names[-1], sample.directory)
        return names

    def command(self, *arguments: object) -> float:
        """The seconds that the real command takes, from spawn to exit."""
        started = time.monotonic()
        done = self.spawn("tradewind", *arguments, check=False)
        if done.code:
            raise MeasurementError(f"tradewind {arguments[0]} failed: {done.err}")
        return time.monotonic() - started

    def timed(self, arguments: Sequence[object], names: Sequence[str], total: int, end: Status = Status.DONE) -> Timing:
        """With no run alive, give a command and wait until `total` transfers of those Destinations reach `end`."""
        self.wait_for_no_runs()
        settle()
        started = time.time()
        self.command(*arguments)
        self.wait_for_files(names, total, end)
        these = transfers_of(*names)
        claims, ends = times_of(these, *RUNNING), times_of(these, end)
        timing = Timing(ends[-1] - started, claims[0] - started, ends[0] - started)
        self.end_runs(*names)
        return timing

    def wait_for_files(self, names: Sequence[str], total: int, end: Status = Status.DONE, poll: float = POLL) -> None:
        ended = transfers_of(*names) & transfers.c.status.in_([end, Status.FAIL, Status.STOP])
        query = sa.select(transfers.c.status, sa.func.count()).where(ended).group_by(transfers.c.status)
        done, progress_at = 0, time.monotonic()
        while done < total:
            time.sleep(poll)
            with reading() as db:
                counts = {status: number for status, number in db.execute(query)}
            if (now_done := counts.pop(end, 0)) > done:
                done, progress_at = now_done, time.monotonic()
            if counts or time.monotonic() - progress_at > STALLED:
                raise MeasurementError(f"Tradewind got to {done:,} of {total:,} files: {self._trouble(names)}")

    def _trouble(self, names: Sequence[str]) -> str:
        errors = sa.select(transfers.c.error).where(transfers_of(*names), transfers.c.error.is_not(None)).limit(1)
        with reading() as db:
            problems = [
                text for feed in load_destinations(db) if feed.name in names for text in summaries.problems(db, feed)
            ]
            return next(iter([*problems, *db.scalars(errors)]), "the ledger gives no reason")

    def end_runs(self, *names: str) -> None:
        """Stop those Destinations, so that their runs don't linger into the next measurement."""
        for name in names:
            self.run("stop", name, "--now")
        self.wait_for_no_runs()

    def end_lanes(self, *names: str, release: bool = True) -> None:
        """Close those Destinations' connections, as an idle hour would. It needs no Prefect."""
        for name in names:
            self.run("stop", name, "--now")
        time.sleep(2)
        for name in names if release else ():
            self.run("release", name)

    def wait_for_no_runs(self) -> None:
        wait_until(lambda: not flow_runs.our_runs(flow_runs.UNDER_WAY), "the runs to end", POLL / 2)

    def stored_digests(self, name: str) -> Digests:
        query = sa.select(transfers.c.target, files.c.copy_key).join(files).where(transfers_of(name))
        with reading() as db:
            return digests_of({target: store.root() / key for target, key in db.execute(query)})

    def clear(self) -> None:
        """Remove every Destination, with its Hosts, transfers and stored copies."""
        with reading() as db:
            names = db.scalars(sa.select(destinations.c.name)).all()
        self.end_runs(*names)
        with writing() as db:
            move(db, sa.true(), Status.STOP, "measured")  # what is undelivered would forbid pruning
        self.apply({}, {}, "--prune")


@contextmanager
def running() -> Iterator[Product]:
    """A new installation of the code in this tree. None of the user's settings reach it, least of all their ledger."""
    inherited = without_settings()
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with workplace() as place, patch.dict(os.environ, inherited, clear=True):
        product = Product(place, PYTHONPATH=str(PROJECT))
        try:
            product.up()
            with product.entered():
                yield product
        finally:
            product.down()
