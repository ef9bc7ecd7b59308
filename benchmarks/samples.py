"""The files that are moved, and checking that they arrived."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from benchmarks.report import MeasurementError
from rules.units import DAY

SMALL, LARGE = 16 << 10, 256 << 20
LARGE_FROM = 8 << 20
MOST_CONTENTS = 61  # a prime, so that files which swap places in a batch are unlikely to be alike

Digests = dict[str, str]  # SHA-256 by name


@contextmanager
def workplace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tradewind-bench-") as name:
        yield Path(name)


def settle(pause: float = 0) -> None:
    """Give each contender the same start.

    A virtual machine may hand free memory back to its host over some seconds, and then takes ten times as long to
    fill it. Whoever wrote large files straight after a deletion would be spared that, so those get a pause.
    """
    os.sync()
    time.sleep(pause)


@dataclass(frozen=True)
class Sample:
    directory: Path
    digests: Digests

    def __len__(self) -> int:
        return len(self.digests)

    def link_into(self, directory: Path, names: Iterable[str] | None = None) -> None:
        _link({name: self.directory / name for name in (self.digests if names is None else names)}, directory)

    def check(self, found: Digests, who: str) -> None:
        if wrong := {name for name, _ in found.items() ^ self.digests.items()}:
            raise MeasurementError(f"{who} left {len(wrong):,} files wrong, missing or extra, such as {min(wrong)}")


class Contents:
    """Random files that samples are hard links to, so that a sample of any size is quick to make.

    They are a day old: discovery would wait for fresh ones to settle.
    """

    def __init__(self, place: Path, sizes: Iterable[int]) -> None:
        self._place = Path(tempfile.mkdtemp(dir=place))
        paths = {str(number): self._write(str(number), size) for number, size in enumerate(sizes)}
        self._originals = [(paths[name], digest) for name, digest in digests_of(paths).items()]

    @classmethod
    def of_size(cls, place: Path, size: int) -> "Contents":
        return cls(place, [size] * min(max(LARGE // size, 2), MOST_CONTENTS))

    def _write(self, name: str, size: int) -> Path:
        path = self._place / name
        with path.open("wb") as file:
            for start in range(0, size, 1 << 24):
                file.write(os.urandom(min(size - start, 1 << 24)))
        path.chmod(0o644)
        os.utime(path, (time.time() - 2 * DAY,) * 2)  # a backlog, which needs no second look
        return path

    def named(self, names: Iterable[str]) -> Sample:
        chosen = dict(zip(names, cycle(self._originals)))
        directory = Path(tempfile.mkdtemp(dir=self._place))
        _link({name: path for name, (path, _) in chosen.items()}, directory)
        return Sample(directory, {name: digest for name, (_, digest) in chosen.items()})

    def sample(self, count: int, stem: str = "f") -> Sample:
        return self.named(f"{stem}{number:06}.bin" for number in range(count))


def _link(originals: Mapping[str, Path], directory: Path) -> None:
    for parent in {name.rpartition("/")[0] for name in originals}:
        (directory / parent).mkdir(parents=True, exist_ok=True)
    for name, original in originals.items():
        os.link(original, f"{directory}/{name}")


def digests_of(paths: Mapping[str, Path]) -> Digests:
    def digest_all(share: list[str]) -> Digests:
        return {name: _digest(paths[name]) for name in share}

    names = list(paths)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(digest_all, [names[::2], names[1::2]])
    return first | second


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while data := file.read(1 << 16):
            digest.update(data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Folder:
    """A directory that a server shows, or that a peer retrieves into."""

    path: Path

    def fill(self, sample: Sample) -> None:
        self.empty()
        sample.link_into(self.path)

    def empty(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path)
        self.path.mkdir(parents=True)
        self.path.chmod(0o777)  # web servers write as another user

    def digests(self) -> Digests:
        start = len(str(self.path)) + 1
        return digests_of({str(path)[start:]: path for path in self.path.rglob("*") if path.is_file()})
