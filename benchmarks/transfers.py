"""Tradewind against the fastest of its peers, on real servers: `python -m benchmarks.transfers`.

A short trial finds how many files keep Tradewind busy for 15 or 30 s, and a qualifying round finds the fastest peer.
Those two then take turns on the same files.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.cases import Case, cases
from benchmarks.peers import Job, Peer, peers_for
from benchmarks.product import Product, Timing, running
from benchmarks.programs import TooSlowError
from benchmarks.report import PATTERN_HELP, MeasurementError, Table, figure, is_chosen, positive, whole
from benchmarks.samples import Contents, settle, workplace
from benchmarks.sites import site_for
from rules.statuses import Status
from rules.units import format_size

QUALIFYING, TRIAL = 2.5, 2.0  # seconds, at Tradewind's rate
PAUSE = 7.0  # seconds before each turn with large files
LONGEST_QUALIFYING, LONGEST_RUN = 60.0, 1800.0

COLUMNS = "Row", "Files", "Tradewind", "Fastest peer", "Ratio", "Target", "The peer skips", "Qualifying round"
NOTES = """
Rates are medians, with the range of seconds. Tradewind is timed from the spawn of `release` or `discover`, with no run
alive, to the last file's time in its ledger; start-up is the part before it claims the first file. Every run's bytes
are checked. Besides what the table names, no peer keeps a ledger or checks a SHA-256. The change check is a look at
whether the remote file changed while it was read. Streams are further connections, for parts of one file. A qualifying
rate with `<` was cut short once it could not win."""


@dataclass(frozen=True)
class Result:
    case: Case
    files: int
    tradewind: list[Timing]
    peer: str
    peer_seconds: list[float]
    skips: tuple[str, ...]
    qualifying: dict[str, str]

    @property
    def seconds(self) -> list[float]:
        return [timing.seconds for timing in self.tradewind]

    @property
    def ratio(self) -> float:
        return median(self.peer_seconds) / median(self.seconds)

    def cells(self) -> list[str]:
        case, start_up = self.case, median(timing.start_up for timing in self.tradewind)
        return [
            case.name,
            f"{self.files:,} of {format_size(case.size)}, {case.parallel} at once",
            f"{self._speed(self.seconds)}, start-up {start_up:.1f} s",
            f"{self.peer}: {self._speed(self.peer_seconds)}",
            f"**{self.ratio:.2f}x**",
            f"{case.target}x: {'met' if self.ratio >= case.target else 'short'}",
            ", ".join(self.skips),
            "; ".join(f"{name} {outcome}" for name, outcome in self.qualifying.items()),
        ]

    def _speed(self, seconds: list[float]) -> str:
        span = "-".join(dict.fromkeys(map(figure, (min(seconds), max(seconds)))))
        return f"{self.case.speed(self.files / median(seconds))} ({span} s)"

    def record(self) -> dict[str, object]:
        timings = [timing._asdict() for timing in self.tradewind]
        return {"row": self.case.name, "ratio": self.ratio} | asdict(self) | {"tradewind": timings}


def tradewind_runs(product: Product, job: Job, number: int) -> Iterator[Timing]:
    """Each run is made when it is asked for, and leaves nothing on the server."""
    site, sample, limit = job.site, job.sample, {"max_connections": job.case.parallel}
    if job.case.delivers:
        for name in product.held_queues(sample, number, product.recipient(site) | limit, **limit):
            settle(job.pause)
            # Reading the copies also caches them, as a live feed's are, and as the peers' files are.
            sample.check(product.stored_digests(name), "Tradewind")
            timing = product.timed(["release", name], [name], len(sample))
            sample.check(site.files.digests(), "Tradewind")
            site.files.empty()
            yield timing
    else:
        for _ in range(number):
            name = product.feed(product.source(site) | limit, **limit)
            settle(job.pause)
            timing = product.timed(["discover", name], [name], len(sample), Status.HOLD)
            sample.check(product.stored_digests(name), "Tradewind")
            product.clear()
            yield timing


def steady_rate(trial: Timing, job: Job) -> float:
    """Files a second. Logging in is left out where there were enough files to tell it apart."""
    moving = trial.seconds - trial.start_up
    if len(job.sample) >= 8 * job.case.parallel:
        moving = max(trial.seconds - trial.first_file, moving / 3)  # files may be recorded many at a time
    return len(job.sample) / moving


def qualify(job: Job) -> tuple[Peer, dict[str, str]]:
    """The fastest peer, and how each did."""
    times: dict[Peer, float] = {}
    outcomes = {}
    for peer in peers_for(job.case):
        limit = min((2 * seconds + 0.5 for seconds in times.values()), default=LONGEST_QUALIFYING)
        try:
            times[peer] = peer.seconds(job, limit)
            outcomes[peer.name] = job.case.speed(len(job.sample) / times[peer])
        except TooSlowError:
            outcomes[peer.name] = f"<{job.case.speed(len(job.sample) / limit)}"
        except MeasurementError as error:
            outcomes[peer.name] = f"FAILED ({error})"
    if not times:
        raise MeasurementError(f"no peer qualified: {outcomes}")
    return min(times, key=times.__getitem__), outcomes


def measure(product: Product, case: Case, repeats: int, scale: float, properties: dict[str, str]) -> Result:
    with workplace() as place, site_for(case.method, place, case.round_trip) as site:
        site.properties.update(properties)
        contents = Contents.of_size(place, case.size)

        def with_files(seconds: float, rate: float, last: Job | None = None) -> Job:
            count = case.files_for(seconds, rate)
            if last and len(last.sample) == count:
                return last
            sample = contents.sample(count)
            if not case.delivers:
                site.files.fill(sample)
            return Job(case, site, sample, place)

        try:
            job = with_files(min(TRIAL, case.seconds * scale), case.guessed_rate)
            [trial] = tradewind_runs(product, job, 1)
            rate = steady_rate(trial, job)
            peer, qualifying = qualify(job := with_files(min(QUALIFYING, case.seconds * scale), rate, job))
            job = replace(with_files(case.seconds * scale, rate, job), pause=PAUSE if case.is_large else 0)
            turns = [(timing, peer.seconds(job, LONGEST_RUN)) for timing in tradewind_runs(product, job, repeats)]
        finally:
            product.clear()
    ours, theirs = map(list, zip(*turns, strict=True))
    return Result(case, len(job.sample), ours, peer.name, theirs, peer.skips, qualifying)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfers", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="ROW-PATTERN", help=f"{PATTERN_HELP}, as in sftp-small-50ms")
    parser.add_argument("--repeats", type=whole, default=3, help="turns that each takes (3)")
    parser.add_argument("--scale", type=positive, default=1.0, help="multiplies the number of files (1)")
    parser.add_argument("--round-trip", type=positive, metavar="MS", help="one delay, instead of 50 ms and loopback")
    parser.add_argument("--parallel", type=whole, metavar="N", help="files at once, instead of 4 small or 2 large")
    parser.add_argument("--size", type=whole, metavar="BYTES", help="one size, instead of 16 KiB and 256 MiB")
    parser.add_argument(
        "--property", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="one more for the Host"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every timing there")
    options = parser.parse_args()
    every = list(cases(options.round_trip and options.round_trip / 1000, options.size, options.parallel))
    if not (chosen := [case for case in every if is_chosen(case.name, options.patterns)]):
        parser.error(f"no row matches; they have names such as {every[0].name} and {every[-1].name}")
    records = []
    with running() as product:
        table = Table(*COLUMNS)
        for case in chosen:
            with table.attempting(case.name):
                result = measure(product, case, options.repeats, options.scale, dict(options.property))
                table.add(*result.cells())
                records.append(result.record())
                if options.json:
                    options.json.write_text(json.dumps(records, indent=2))
    print(NOTES)
    sys.exit(not table.complete)


if __name__ == "__main__":
    main()
