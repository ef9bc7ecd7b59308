"""Feeds as operators run them: a burst of small files, a fan-out, and a large directory that is polled again."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from statistics import median

from benchmarks.peers import rclone_copy
from benchmarks.product import Product, wait_until
from benchmarks.programs import output_of
from benchmarks.report import Finding, MeasurementError, figure, scaled
from benchmarks.samples import MOST_CONTENTS, SMALL, Contents, Folder, settle
from benchmarks.sites import Site, site_for
from models.catalogue.destinations import lines
from models.db.ledger import reading
from rules.units import format_size
from tasks.hosts.connections import connection_to
from tasks.operations.actions import destination_named

PARAMETERS = 100  # a directory each
ICON_SIZES = [round(200 * 500 ** (rank / (MOST_CONTENTS - 1))) for rank in range(MOST_CONTENTS)]  # 200 B to 100 kB
RCLONES_AT_ONCE = 4  # enough to keep the cores busy while some log in


def icon_name(number: int, parameter: str) -> str:
    level, step = divmod(number, 181)
    return f"icon_global_icosahedral_model-level_2027011500_{step:03}_{level + 1}_{parameter.upper()}.grib2.bz2"


def icon_run(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    count = scaled(50_000, scale)
    parameters = [f"param_{number:02}" for number in range(min(PARAMETERS, math.isqrt(count)))]
    places = (divmod(number, len(parameters)) for number in range(count))
    names = (f"{parameters[which]}/{icon_name(number, parameters[which])}" for number, which in places)
    sample = Contents(product.place, ICON_SIZES).named(names)
    with site_for("http", product.place) as origin:
        origin.files.fill(sample)
        source = product.source(origin) | {"properties": {"http.listRecursive": "yes"}}
        name = product.feed(source, product.recipient(site))
        seconds = product.timed(["discover", name], [name], count).seconds
    sample.check(site.files.digests(), "Tradewind")
    sizes = f"200 B to {format_size(ICON_SIZES[-1])}, mean {format_size(sum(ICON_SIZES) // len(ICON_SIZES))}"
    yield Finding(
        f"An ICON-shaped run, nginx to OpenSSH: {count:,} files in {len(parameters)} directories, {sizes}",
        f"{figure(count / seconds)} files/s ({figure(seconds)} s from `discover`)",
        "360 files/s",
        count / seconds >= 360,
    )


def aliases(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    sample = Contents.of_size(product.place, SMALL).sample(scaled(1000, scale))
    names = [product.name("alias") for _ in range(scaled(50, min(scale, 1), 2))]

    def check_and_empty(who: str) -> None:
        for name in names:
            sample.check(Folder(site.files.path / name).digests(), who)
        site.files.empty()

    host = product.recipient(site) | {"directory": f"{site.directory}/$destination[name]/"}
    product.apply({"recipients": host}, {name: {"hosts": {"recipients": 1}} for name in names})
    origin = product.feed(aliases=dict.fromkeys(names, ""))
    ours = product.timed(["submit", origin, sample.directory], names, len(names) * len(sample)).seconds
    copies = len(product.stored()) / len(sample)
    check_and_empty("Tradewind")

    commands = [rclone_copy(site, sample.directory, f"{site.remote}/{name}", 4) for name in names]
    settle()
    started = time.monotonic()
    with ThreadPoolExecutor(RCLONES_AT_ONCE) as pool:
        list(pool.map(output_of, commands))
    theirs = time.monotonic() - started
    check_and_empty("rclone")
    yield Finding(
        f"One feed aliased to {len(names)} Destinations, {len(sample):,} x 16 KiB",
        f"{figure(ours)} s from `submit`; {copies:g} stored copy of each",
        f"{figure(theirs / 1.5)} s: 1.5x as fast as {len(names)} rclone runs, {RCLONES_AT_ONCE} at a time",
        ours <= theirs / 1.5 and copies == 1,
    )


def repoll(product: Product, site: Site, scale: float) -> Iterator[Finding]:
    count = scaled(100_000, scale)
    site.files.fill(Contents(product.place, [200] * MOST_CONTENTS).named(icon_name(n, "t") for n in range(count)))
    name = product.feed(product.source(site))
    product.run("discover", name, "--mark-seen")
    rounds = [(_listing(name), _poll(product, name, count, done)) for done in range(scaled(3, scale))]
    listing, poll = map(median, zip(*rounds, strict=True))
    yield Finding(
        f"Re-polling {count:,} unchanged files on nginx",
        f"{figure(poll - listing)} s beyond the {figure(listing)} s that fetching and parsing the listing take",
        "2 s",
        poll - listing <= 2,
    )


def _listing(name: str) -> float:
    [host] = destination_named(name).sources.values()
    with closing(connection_to(host, lambda: None)) as connection:
        started = time.monotonic()
        for _ in connection.transport().list(host.spec.home_directory):
            pass
        return time.monotonic() - started


def _poll(product: Product, name: str, count: int, done_before: int) -> float:
    """From the start of the cycle to the end of its flow run."""

    def completed() -> list[dict[str, str]]:
        return product.flow_runs(f"discover/{name}", "COMPLETED")[done_before:]

    product.wait_for_no_runs()
    product.command("discover", name)
    wait_until(completed, "discovery to complete")
    with reading() as db:
        [report] = (line.discovery_report for line in lines(db, destination_named(name).id).values())
    if (report["listed"], report["queued"]) != (count, 0):
        raise MeasurementError(f"the poll listed {report['listed']:,} files and queued {report['queued']:,}")
    return datetime.fromisoformat(completed()[0]["end_time"]).timestamp() - report["at"]
