"""The feeds' producers, and what they may count on having been delivered."""

import json
import os
import random
import shutil
import tempfile
import threading
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from tests.chaos.content import Version
from tests.chaos.stage import ALIASES, Stage


class Producers:
    def __init__(self, stage: Stage, seed: int):
        self._stage, self._random, self._serial = stage, random.Random(seed), count()
        self._writing = threading.Lock()
        self.files = 0
        self.owed: dict[tuple[str, str], Version] = {}  # by Destination and name, the last version that was handed over
        self.embargoes: dict[str, float] = {}
        self.rewritable = {"PUSH": [], "kept": [], "WEB": []}

    def new(self, size=None) -> Version:
        """Most are small. One in 500 takes long enough for a fault to cut it short."""
        large = self._random.random() < 0.002
        size = size or self._random.randint(*((1 << 20, 3 << 20) if large else (100, 6000)))
        return Version(f"f{next(self._serial):07}.dat", 1, size)

    def produce(self, files: int):
        """Half are submitted, and the rest are left on the two sources."""
        for source, share in ("PULL", 0.3), ("kept", 0.02), ("WEB", 0.18):
            for _ in range(round(files * share)):
                self.leave(source, self.new())
        if self._random.random() < 0.2:
            at = int(time.time()) + self._random.randint(3, 12)
            embargoed = [self.new() for _ in range(files // 2)]
            self.embargoes |= {version.name: at for version in embargoed}
            self.submit(embargoed, "--at", datetime.fromtimestamp(at, UTC).isoformat())
        else:
            self.submit([self.new() for _ in range(files // 2)], "--priority", self._random.choice([0, 50, 99, 99]))

    def outbox(self, versions) -> Path:
        directory = Path(tempfile.mkdtemp(dir=self._stage.place))
        for version in versions:
            (directory / version.name).write_bytes(version.content())
        return directory

    def submit(self, versions, *options):
        """Only a command that succeeds acknowledges its files."""
        directory = self.outbox(versions)
        output = self._stage.command("submit", "PUSH", directory, "--json", *options)
        shutil.rmtree(directory)
        if output.code == 0:
            assert len(json.loads(output.out)) == len(versions)
            for version in versions:
                self._hand_over("PUSH", version)

    def leave(self, source: str, version: Version, pieces: int = 1, pause: float = 0.0, behind: float = 0.0):
        """Write a file on a source, in place. Its time is that of a clock that is `behind` by so many seconds."""
        content, step = version.content(), -(-version.size // pieces)
        with (self._stage.sources[source] / version.name).open("wb", buffering=0) as file:
            for start in range(0, version.size, step):
                time.sleep(pause if start else 0)
                file.write(content[start : start + step])
                if behind:
                    os.utime(file.fileno(), (time.time() - behind,) * 2)
        self._hand_over(source, version)

    def rewrite(self, source: str, chance: random.Random) -> bool:
        """New versions of some of the latest files, which may well be on their way. False if there are none."""
        latest = self.rewritable[source][-200:]
        names = [name for name in chance.sample(latest, min(len(latest), 10)) if name not in self.embargoes]
        old = [self.owed[_destination(source), name] for name in names]
        # A web index gives times to the minute, so only the size can show a change at once.
        versions = [version._replace(number=version.number + 1, size=version.size + 1) for version in old]
        if source == "PUSH" and versions:
            self.submit(versions)
        for version in versions if source != "PUSH" else ():
            self.leave(source, version)
        return bool(versions)

    def _hand_over(self, source: str, version: Version):
        destination = _destination(source)
        receiver, ending = ALIASES.get(destination, (None, ()))
        with self._writing:
            self.owed[destination, version.name] = version
            if version.name.endswith(ending):
                self.owed[receiver, version.name] = version
            if version.number == 1:
                self.files += 1
                self.rewritable.get(source, []).append(version.name)


def _destination(source: str) -> str:
    return "PULL" if source == "kept" else source
