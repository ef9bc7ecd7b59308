"""How long a submission takes, and how soon its file is seen."""

import random
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.product import Product, times_of, transfers_of
from benchmarks.report import Finding, figure, percentile, scaled
from benchmarks.samples import SMALL, Contents
from benchmarks.sites import Site
from models.catalogue.destinations import Host
from models.queue.tables import transfers
from rules.statuses import Status
from tasks.hosts.probing import probe
from tasks.operations.actions import destination_named

LOOK = 0.1  # seconds between looks for a single file


def latency_with_a_run(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    delays = _delays(product, site, 1 + scaled(60, scale, 3), run_alive=True)[1:]  # the first file starts the run
    yield _latency("a run alive", delays, 0.1)


def latency_with_no_run(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    login = median(probe(host).connect for host in [_host_on(product, site)] * 9)
    delays = _delays(product, site, scaled(20, scale, 2), run_alive=False)
    yield _latency(f"no run alive, less the {figure(login * 1000)} ms of a login", [d - login for d in delays], 0.1)


def _host_on(product: Product, site: Site) -> Host:
    [host] = destination_named(product.feed(product.recipient(site))).hosts.values()
    return host


def _delays(product: Product, site: Site, count: int, *, run_alive: bool) -> list[float]:
    """From each commit, by the ledger, to the rename on the server, by the file's change time."""
    sample, name = Contents.of_size(product.place, SMALL).sample(count), product.feed(product.recipient(site))
    pauses, delays = random.Random(0), []
    for number, file in enumerate(sample.digests, 1):
        if not run_alive:
            product.end_runs(name)
            product.run("release", name)
        time.sleep(pauses.uniform(0, 0.3))  # so as not to fall in step with anything that polls
        product.command("submit", name, sample.directory / file)
        product.wait_for_files([name], number, poll=LOOK)
        [committed] = times_of(transfers_of(name) & (transfers.c.target == file), Status.WAIT)
        delays.append((site.files.path / file).stat().st_ctime - committed)
    sample.check(site.files.digests(), "Tradewind")
    return delays


def _latency(condition: str, delays: list[float], target: float) -> Finding:
    p50, p95 = median(delays), percentile(delays, 0.95)
    return Finding(
        f"Submission committed to file visible, {condition}; {len(delays)} files",
        f"p50 {figure(p50 * 1000)} ms, p95 {figure(p95 * 1000)} ms",
        f"p95 {figure(target * 1000)} ms",
        p95 <= target,
    )


def submit_commands(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    """The Destination is active, so each command also wakes a run, and shares the cores with its deliveries."""
    contents, host = Contents.of_size(product.place, SMALL), product.recipient(site)
    for count, repeats, target in (1, scaled(7, scale), 0.6), (scaled(10_000, scale), scaled(3, scale), 5):
        sample, seconds = contents.sample(count), []
        for _ in range(repeats):
            seconds.append(product.command("submit", product.feed(host), sample.directory))
            product.clear()
            site.files.empty()
        work = f"`tradewind submit` of {count:,} x 16 KiB to an active Destination; median of {repeats}"
        yield Finding(work, f"{figure(median(seconds))} s", f"{target} s", median(seconds) <= target)
