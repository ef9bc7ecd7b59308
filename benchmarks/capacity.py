"""A large installation: many Destinations, and a long queue."""

import time
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

import psutil
import sqlalchemy as sa

from benchmarks.ledger import fill
from benchmarks.product import Product, times_of, transfers_of, wait_until
from benchmarks.report import Finding, MeasurementError, figure, scaled
from benchmarks.samples import SMALL, Contents, Sample
from benchmarks.sites import Site, site_for
from models.catalogue.destinations import update_destination
from models.catalogue.tables import associations
from models.db.ledger import reading, writing
from models.queue.tables import files, history, transfers
from rules.statuses import Status
from tasks.operations.actions import destination_named

SETTLING, WINDOW, WEIGH_EVERY = 30, 120, 2  # seconds
SHORT_QUEUE = 1000
SENDABLE = 100_000  # files at the head of a long queue that are given real bytes
NOISE = 0.1  # rates this close count as equal


def many_destinations(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    total, polling = scaled(1000, scale), scaled(200, scale)
    with site_for("http", product.place) as origin:
        recipient, source = product.recipient(site), product.source(origin) | {"acquisition_frequency": "10m"}
        hosts = {f"out{n}": recipient for n in range(total)} | {f"in{n}": source for n in range(polling)}
        feeds = {f"D{n}": {"hosts": {h: 1 for h in (f"out{n}", f"in{n}") if h in hosts}} for n in range(total)}
        what = f"{total:,} Destinations, {polling} polling an empty directory every 10 minutes"

        seconds = product.command("apply", product.catalogue(hosts, feeds))
        yield Finding(f"{what}: the first `apply`", f"{figure(seconds)} s", "180 s", seconds < 180)

        time.sleep(SETTLING * min(scale, 1))  # Prefect is making the schedules' runs
        feeds["D0"] |= {"max_connections": 3}
        seconds = product.command("apply", product.catalogue(hosts, feeds))
        yield Finding("The same: `apply` of a one-line change", f"{figure(seconds)} s", "3 s", seconds < 3)

        yield from _idle(product, WINDOW * scale)


def _idle(product: Product, window: float) -> Iterator[Finding]:
    started, cpu_before, weights = time.time(), cpu_seconds(product), []
    while time.time() < started + window:
        time.sleep(WEIGH_EVERY)
        weights.append(gigabytes(product))
    seconds = time.time() - started
    cores = (cpu_seconds(product) - cpu_before) / seconds
    with reading() as db:
        polls = db.scalar(sa.select(sa.func.count()).where(associations.c.discovery_started_at >= started))
    work = f"The same: idle for {seconds:.0f} s, in which {polls} Hosts were polled"
    yield Finding(f"{work}; CPU of all processes", f"{figure(cores)} cores", "0.5 cores", cores < 0.5)
    memory = f"median {figure(median(weights))} GB, peak {figure(max(weights))} GB"
    yield Finding(f"{work}; PSS of all processes", memory, "1.5 GB", max(weights) < 1.5)


def cpu_seconds(product: Product) -> float:
    """A process that has ended counts in its parent's figures."""
    total = 0.0
    for process in product.processes():
        with suppress(psutil.NoSuchProcess):
            used = process.cpu_times()
            total += used.user + used.system + used.children_user + used.children_system
    return total


def gigabytes(product: Product) -> float:
    total = 0
    for process in product.processes():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e9


def long_queue(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    length, rounds = scaled(1_000_000, scale, 20 * SHORT_QUEUE), scaled(3, scale)
    sample, host = Contents.of_size(product.place, SMALL).sample(1), product.recipient(site)
    keeper = product.feed()
    product.run("submit", keeper, sample.directory)

    short = median(_drain_rate(product, _queue(product, host, keeper, SHORT_QUEUE)) for _ in range(rounds))
    name = _queue(product, host, keeper, length)
    long = median(_drain_rate(product, name) for _ in range(rounds))
    if set(site.files.digests().values()) != set(sample.digests.values()):
        raise MeasurementError("Tradewind delivered other bytes than were queued")
    yield Finding(
        f"Draining the next {SHORT_QUEUE:,} x 16 KiB of a queue of {length:,}; median of {rounds}",
        f"{figure(long)} files/s",
        f"{figure(short)} files/s, as with a queue of {SHORT_QUEUE:,}, within {NOISE:.0%}",
        long >= short * (1 - NOISE),
    )
    yield _urgent_file(product, name, sample)


def _queue(product: Product, host: dict[str, object], keeper: str, length: int) -> str:
    """A held Destination whose first files all share the one stored copy that `keeper` has."""
    name = product.feed(host)
    product.run("hold", name)
    fill(name, length, {Status.WAIT: 1})
    with writing() as db:
        copy = db.execute(
            sa.select(*files.c["copy_key", "size", "checksum", "seal"]).join(transfers).where(transfers_of(keeper))
        )
        real = copy.one()._asdict()
        first = db.scalar(sa.select(sa.func.min(transfers.c.file_id)).where(transfers_of(name)))
        db.execute(files.update().where(files.c.id.between(first, first + SENDABLE)).values(real))
        update_destination(
            db, destination_named(name).id, stored=real["size"]
        )  # the filler's sizes would fill the store
    return name


def _delivery_times(name: str) -> list[float]:
    return times_of(transfers_of(name) & (transfers.c.status == Status.DONE), Status.DONE)


def _drain_rate(product: Product, name: str) -> float:
    """From the first delivery on, because start-up would be most of so short a run."""
    before = len(_delivery_times(name))
    product.run("release", name)
    product.wait_for_files([name], before + SHORT_QUEUE)
    product.end_runs(name)
    times = _delivery_times(name)[before : before + SHORT_QUEUE]
    return (len(times) - 1) / (times[-1] - times[0])


def _urgent_file(product: Product, name: str, sample: Sample) -> Finding:
    before = len(_delivery_times(name))
    product.run("release", name)
    product.wait_for_files([name], before + 1)
    [receipt] = product.json("submit", name, sample.directory, "--priority", "0")
    its = transfers.c.id == receipt["id"]
    wait_until(lambda: times_of(its, Status.DONE), "the urgent file")
    product.end_runs(name)
    with reading() as db:
        steps = {row.status: row for row in db.execute(history.select().where(history.c.transfer_id == receipt["id"]))}
        queued, claimed, done = steps[Status.WAIT], steps[Status.EXEC], steps[Status.DONE]
        # Claims that are made together have one time, whatever their order in the history.
        between = history.c.id.between(queued.id, claimed.id) & (history.c.at < claimed.at)
        ahead = db.scalar(sa.select(sa.func.count()).where(between, history.c.status == Status.EXEC))
    return Finding(
        "An urgent file, submitted while that queue drains",
        f"{ahead} files claimed ahead of it; delivered in {figure((done.at - queued.at) * 1000)} ms",
        "it goes next",
        ahead == 0,
    )
