"""The rows of the comparison with the peers, and how many files each moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from benchmarks.report import figure
from benchmarks.samples import LARGE, LARGE_FROM, SMALL
from benchmarks.sites import METHODS

DISTANCE = 0.05
AT_A_DISTANCE = ("sftp", "ftp", "http", "s3", "webdav")
MOST_BYTES = 8 << 30  # a row needs twice this on disk
MOST_IN_MEMORY = 2 << 30  # where the emulators keep their objects


@dataclass(frozen=True)
class Case:
    method: str
    delivers: bool
    size: int
    round_trip: float
    parallel: int

    @property
    def name(self) -> str:
        size = {SMALL: "small", LARGE: "large"}.get(self.size, f"{self.size}B")
        link = f"{self.round_trip * 1000:g}ms" if self.round_trip else "loopback"
        return f"{self.method}-{'delivery' if self.delivers else 'retrieval'}-{size}-{link}"

    @property
    def is_large(self) -> bool:
        return self.size >= LARGE_FROM

    @property
    def target(self) -> float:
        """The least ratio to the fastest peer."""
        return 2 if self.method == "sftp" and self.round_trip else 1

    @property
    def seconds(self) -> float:
        """How long Tradewind is kept busy. Longer where that needs no more disk or CPU, to make start-up count less."""
        return 30 if self.round_trip and not self.is_large else 15

    @property
    def guessed_rate(self) -> float:
        """Files a second, near enough to size the trial that finds the real rate."""
        return 1 / (1 / 500 + 2 * self.round_trip / self.parallel + self.size / 250e6)

    def files_for(self, seconds: float, rate: float) -> int:
        """As many for every connection, so that none is idle at the end."""
        most = (MOST_IN_MEMORY if self.method in ("gcs", "azure") else MOST_BYTES) // self.size
        return max(round(min(seconds * rate, most) / self.parallel), 1) * self.parallel

    def speed(self, rate: float) -> str:
        return f"{figure(rate * self.size / 1e6)} MB/s" if self.is_large else f"{figure(rate)} files/s"


def cases(round_trip: float | None, size: int | None, parallel: int | None) -> Iterator[Case]:
    """Each argument that is given replaces the usual values."""
    if round_trip is None:
        links = [*product(AT_A_DISTANCE, [DISTANCE]), *product(METHODS, [0.0])]
    else:
        links = [(method, round_trip) for method in METHODS if method != "file"]
    for (method, delay), each, delivers in product(links, [size] if size else [SMALL, LARGE], [True, False]):
        yield Case(method, delivers, each, delay, parallel or (2 if each >= LARGE_FROM else 4))
