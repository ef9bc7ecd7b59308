"""Faults, one upon another, while files keep coming."""

import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from random import Random

from tests.chaos.faults import FAULTS, Scene
from tests.chaos.producers import Producers
from tests.chaos.stage import Stage

AT_ONCE = 4  # faults
PATIENCE = 15  # seconds that a fault waits for files to be moving


class Campaign:
    """The seed decides the faults, their order and their lengths. Where each one lands depends on timing."""

    def __init__(self, stage: Stage, seed: int):
        self.stage, self.producers, self._chance = stage, Producers(stage, seed), Random(seed)
        self.inflicted = Counter()
        self.amid_deliveries = 0
        self._under_way: dict[tuple[str, str], Future] = {}

    def run(self, faults: int, files: int):
        untried = self._chance.sample(FAULTS, len(FAULTS))  # so that even a short campaign has every kind
        started, said = time.monotonic(), 0
        with ThreadPoolExecutor(AT_ONCE) as pool:
            while (done := self.inflicted.total()) < faults or self.producers.files < files:
                self.producers.produce(-(-files // faults))
                time.sleep(self._chance.uniform(0.2, 1.5))
                fault, target = self._draw([untried.pop()] if untried else FAULTS)
                self._make_way(key := (fault.name, target))
                self.amid_deliveries += self._await_deliveries()
                scene = Scene(self.stage, self.producers, Random(self._chance.random()), target)
                self._under_way[key] = pool.submit(fault.inflict, scene)
                if done >= said + 25:
                    said, news = done, f"{self.producers.files:,} files, {self.stage.witness.arrivals:,} deliveries"
                    print(f"{time.monotonic() - started:.0f} s: {done} faults, {news}", file=sys.__stderr__)
            self._make_way(None, most=0)

    def _draw(self, faults):
        choices = [(fault, target) for fault in faults for target in fault.targets]
        return self._chance.choices(choices, [fault.targets[target] for fault, target in choices])[0]

    def _make_way(self, key, most=AT_ONCE - 1):
        while True:
            for (name, target), future in list(self._under_way.items()):
                if future.done():
                    self.inflicted[name] += self._under_way.pop((name, target)).result()
            if key not in self._under_way and len(self._under_way) <= most:
                return
            time.sleep(0.05)

    def _await_deliveries(self) -> bool:
        """A fault that meets an idle installation proves little."""
        before, deadline = self.stage.witness.arrivals, time.monotonic() + PATIENCE
        while self.stage.witness.arrivals == before and time.monotonic() < deadline:
            self.producers.produce(2)
            until = time.monotonic() + 1
            while self.stage.witness.arrivals == before and time.monotonic() < until:
                time.sleep(0.01)
        return self.stage.witness.arrivals > before
