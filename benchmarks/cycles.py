"""A forecast cycle: at each step, a few small files go to every one of many Destinations."""

import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.capacity import gigabytes
from benchmarks.product import Product, times_of, transfers_of
from benchmarks.programs import Command, output_of
from benchmarks.report import Finding, figure, percentile, scaled
from benchmarks.samples import Contents, Folder, Sample, settle
from benchmarks.sites import Site, site_for
from models.queue.tables import transfers
from rules.statuses import Status
from tests.servers import require
from tests.servers.vsftpd import vsftpd

FILES, SIZE, STEPS, EVERY = 3, 64 << 10, 6, 10.0
PEERS_AT_ONCE = 8


class Cycle:
    """A Destination that is aliased to `count` others, each with a Host and a directory of its own on the site."""

    def __init__(self, product: Product, site: Site, count: int) -> None:
        self._product, self._site = product, site
        self._contents = Contents.of_size(product.place, SIZE)
        self.names = [product.name("R") for _ in range(count)]
        host = product.recipient(site)
        hosts = {f"to-{name}": host | {"directory": f"{site.directory}/{name}/"} for name in self.names}
        product.apply(hosts, {name: {"hosts": {f"to-{name}": 1}} for name in self.names})
        self.origin = product.feed(aliases=dict.fromkeys(self.names, ""))
        for name in self.names:
            Folder(site.files.path / name).empty()
        self.submit_seconds: list[float] = []
        self.memory = 0.0

    def sample(self) -> Sample:
        return self._contents.sample(FILES, self._product.name("step") + "-")

    def run(self, steps: int, every: float = EVERY) -> list[list[float]]:
        """For each step, how long after the submission's commit each file could be seen."""
        found = []
        for _ in range(steps):
            sample, started = self.sample(), time.monotonic()
            self.submit_seconds.append(self._product.command("submit", self.origin, sample.directory))
            first = transfers_of(self.origin) & (transfers.c.target == min(sample.digests))
            [committed] = times_of(first, Status.HOLD)
            time.sleep(min(every / 2, len(self.names) / 100))  # looking takes CPU from what is measured
            found.append([seen - committed for seen in self._seen_at(sample, "Tradewind")])
            self.memory = max(self.memory, gigabytes(self._product))
            time.sleep(max(started + every - time.monotonic(), 0))
        return found

    def _seen_at(self, sample: Sample, who: str) -> list[float]:
        """By each file's change time, which is that of its rename. The files are then checked and removed."""
        times, deadline = [], time.monotonic() + 300
        for folder in (Folder(self._site.files.path / name) for name in self.names):
            paths = [folder.path / file for file in sample.digests]
            while not all(map(Path.exists, paths)) and time.monotonic() < deadline:
                time.sleep(0.2)
        for folder in (Folder(self._site.files.path / name) for name in self.names):
            sample.check(folder.digests(), who)
            times += [(folder.path / file).stat().st_ctime for file in sample.digests]
            for file in sample.digests:
                (folder.path / file).unlink()
        return times

    def by_peer(self) -> float:
        """The 95th percentile with a process for each Destination."""
        sample = self.sample()
        commands = [self._peer_command(sample, f"{self._site.directory}/{name}") for name in self.names]
        settle()
        started = time.time()
        with ThreadPoolExecutor(PEERS_AT_ONCE if self._site.method == "ftp" else 8 * PEERS_AT_ONCE) as pool:
            list(pool.map(output_of, commands))
        return percentile(self._seen_at(sample, commands[0][0]), 0.95) - started

    def _peer_command(self, sample: Sample, directory: str) -> Command:
        """It too sends under a temporary name, and renames."""
        site, files = self._site, list(sample.digests)
        if site.method == "sftp":
            script = self._product.place / self._product.name("batch")
            lines = (
                f"put {sample.directory / f} {directory}/.{f}\nrename {directory}/.{f} {directory}/{f}\n" for f in files
            )
            script.write_text("".join(lines))
            return [require("sftp"), *site.ssh_options, "-b", script, "127.0.0.1"]
        login = ["--user", f"ftp:{site.block['password']}", "--silent", "--ftp-method", "nocwd"]
        command: list[object] = [require("curl")]
        for file in files:
            renames = ["--quote", f"-RNFR {directory}/.{file}", "--quote", f"-RNTO {directory}/{file}"]
            command += [*login, "-T", sample.directory / file, *renames, f"{site.url}/{directory}/.{file}", "--next"]
        return command[:-1]


@contextmanager
def _wide_ftp_site(place: Path) -> Iterator[Site]:
    """With as many data connections at once as there are ports."""
    with vsftpd(place / "wide", pasv_min_port=0, pasv_max_port=0, max_clients=0) as server:
        (path := server.root / "feed").mkdir()
        yield Site("ftp", server.url, str(path), Folder(path), block={"password": server.password})


def _p95(steps: Sequence[list[float]]) -> float:
    return percentile([lateness for step in steps for lateness in step], 0.95)


def _described(cycle: Cycle, steps: Sequence[list[float]], how: str) -> tuple[str, str]:
    work = f"{FILES} x 64 KiB to each of {len(cycle.names):,} Destinations by {how}; {len(steps)} steps, from idle"
    each = ", ".join(figure(percentile(step, 0.95)) for step in steps)
    return work, f"p95 {figure(_p95(steps))} s (the steps: {each})"


def _costs(cycle: Cycle, most_memory: float | None) -> Iterator[Finding]:
    slowest = max(cycle.submit_seconds)
    yield Finding("The same: the slowest `submit`", f"{figure(slowest)} s", "1 s", slowest < 1)
    target = f"{most_memory} GB" if most_memory else "none"
    met = most_memory is None or cycle.memory < most_memory
    yield Finding("The same: PSS of all processes", f"{figure(cycle.memory)} GB", target, met)


def by_ftp(product: Product, _: Site, scale: float) -> Iterator[Finding]:
    with _wide_ftp_site(product.place) as site:
        cycle = Cycle(product, site, scaled(200, scale))
        curl = median(cycle.by_peer() for _ in range(3))
        steps = cycle.run(STEPS)
        target = f"{figure(curl / 3)} s: a third of the {figure(curl)} s of a curl for each, {PEERS_AT_ONCE} at once"
        yield Finding(*_described(cycle, steps, "FTP"), target, _p95(steps) <= curl / 3)
        yield from _costs(cycle, 1.2)

        with frozen_prefect(product):
            product.end_lanes(*cycle.names)
            without = cycle.run(2)
        work, measured = _described(cycle, without, "FTP, with the Prefect server frozen")
        yield Finding(work, measured, "they go on", met=True)


@contextmanager
def frozen_prefect(product: Product) -> Iterator[None]:
    server = product.service("server")
    product.signal([server], signal.SIGSTOP)
    try:
        yield
    finally:
        product.signal([server], signal.SIGCONT)


def wide(product: Product, _: Site, scale: float) -> Iterator[Finding]:
    with _wide_ftp_site(product.place) as site:
        few, many = (Cycle(product, site, scaled(count, scale)) for count in (200, 1000))
        at_200 = _p95(few.run(3))
        product.end_runs(*few.names)
        steps = many.run(STEPS)
        target = f"{figure(6 * at_200)} s: 6 times the {figure(at_200)} s at {len(few.names)}"
        yield Finding(*_described(many, steps, "FTP"), target, _p95(steps) <= 6 * at_200)
        yield from _costs(many, None)


def by_sftp(product: Product, _: Site, scale: float) -> Iterator[Finding]:
    with site_for("sftp", product.place, round_trip=0.05) as site:
        cycle = Cycle(product, site, scaled(200, scale))
        theirs = cycle.by_peer()
        steps = cycle.run(STEPS)
        target = f"{figure(theirs / 2)} s: half the {figure(theirs)} s of an sftp for each, {8 * PEERS_AT_ONCE} at once"
        yield Finding(*_described(cycle, steps, "SFTP over 50 ms"), target, _p95(steps) <= theirs / 2)
