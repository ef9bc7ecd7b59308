"""What goes wrong. Each fault puts right what it can, and returns whether it found anything to hit."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, nullcontext, suppress
from random import Random
from typing import NamedTuple

import psutil

from rules.units import DAY, HOUR
from tests.chaos.producers import Producers
from tests.chaos.stage import DEAD_AFTER, LIMITS, RECIPIENTS, STALL, Stage
from tests.installation import BIN


class Scene(NamedTuple):
    stage: Stage
    producers: Producers
    chance: Random
    target: str

    def last(self, least: float, most: float):
        time.sleep(self.chance.uniform(least, most))

    @contextmanager
    def disrupting(self):
        """Files that are in flight during the block may be delivered twice."""
        fault = object()
        self.stage.witness.mark("disruption", self.target, fault)
        try:
            yield
        finally:
            self.stage.witness.mark("calm", self.target, fault)

    def processes(self) -> list[psutil.Process]:
        """A service. Of the engines, by choice one that has a connection."""
        with suppress(StopIteration, psutil.Error):
            if self.target != "engine":
                return [self.stage.tw.service(self.target)]
            engines, ports = self.stage.tw.engines(), {link.port for link in self.stage.links.values()}
            at_work = [e for e in engines if any(c.raddr and c.raddr.port in ports for c in e.net_connections())]
            return [self.chance.choice(at_work or engines)] if engines else []
        return []


class Fault(NamedTuple):
    inflict: Callable[[Scene], bool]
    targets: dict[str, float]  # each with its weight

    @property
    def name(self):
        return self.inflict.__name__.replace("_", " ")


FAULTS: list[Fault] = []


def fault(**targets: float):
    return lambda inflict: FAULTS.append(Fault(inflict, targets))


@fault(engine=10, mover=2, server=1.5)
def kill(scene):
    if victims := scene.processes():
        with scene.disrupting():
            scene.stage.tw.signal(victims, signal.SIGKILL)
            time.sleep(0.3)
    return bool(victims)


@fault(engine=6, mover=2, server=2)
def freeze(scene):
    """Sometimes for longer than it takes to be given up for dead."""
    if victims := scene.processes():
        with scene.disrupting():
            scene.stage.tw.signal(victims, signal.SIGSTOP)
            scene.last(*scene.chance.choice([(0.5, 3), (DEAD_AFTER, DEAD_AFTER + 5)]))
            scene.stage.tw.signal(victims, signal.SIGCONT)
            time.sleep(1)
    return bool(victims)


@fault(submit=2)
def kill_a_submission(scene):
    """Its files are not acknowledged, so they may or may not be delivered."""
    directory = scene.producers.outbox([scene.producers.new() for _ in range(300)])
    command, store = [BIN / "tradewind", "submit", "PUSH", directory], scene.stage.tw.home / "store"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        with suppress(FileNotFoundError):  # the store is away
            before = store.stat().st_mtime_ns
            while process.poll() is None and store.stat().st_mtime_ns == before:
                time.sleep(0.01)
        scene.last(0, 0.1)
        process.kill()
    return process.returncode == -signal.SIGKILL


@fault(primary=5, shared=5, source=3, web=2)
def cut_connections(scene):
    """In the midst of traffic, if any comes soon."""
    link = scene.stage.links[scene.target]
    with scene.disrupting():
        _await_traffic(link)
        link.cut()
        time.sleep(0.3)
    return True


@fault(primary=3, shared=3, source=2, web=1)
def stall_connections(scene):
    """What was on its way arrives afterwards, perhaps long after its sender gave up."""
    link = scene.stage.links[scene.target]
    with scene.disrupting():
        _await_traffic(link)
        link.flowing.clear()
        scene.last(1, 2 * STALL)
        link.flowing.set()
        time.sleep(0.5)
    return True


def _await_traffic(link):
    before, deadline = link.forwarded, time.monotonic() + 3
    while link.forwarded < before + 20_000 and time.monotonic() < deadline:
        time.sleep(0.005)


@fault(primary=3, shared=2, ftp=3, source=1)
def restart_a_server(scene):
    with scene.disrupting():
        scene.stage.servers[scene.target].kill()
        scene.last(0.2, 6)
        scene.stage.servers[scene.target].start()
    return True


@fault(home=2.5, recipients=2)
def fill_a_disk(scene):
    """The home's disk has the store, the logs, Prefect's database and an SQLite ledger."""
    if (disk := scene.stage.disks[scene.target]).can_fill:
        with scene.disrupting():
            disk.fill()
            scene.last(1, 5)
            disk.free()
    return disk.can_fill


@fault(PUSH=4, kept=3, WEB=3)
def rewrite_files(scene):
    """Twice, so that versions overtake one another."""
    rewritten = scene.producers.rewrite(scene.target, scene.chance)
    scene.last(0, 2)
    return scene.producers.rewrite(scene.target, scene.chance) or rewritten


@fault(PULL=3, WEB=2)
def grow_a_file(scene):
    return _grow(scene, behind=0)


@fault(PULL=2, WEB=1.5)
def grow_a_file_by_a_wrong_clock(scene):
    """It looks hours or days old all the while."""
    return _grow(scene, behind=scene.chance.choice([5 * HOUR, 3 * DAY]))


def _grow(scene, behind):
    """Discovery is asked to look meanwhile."""
    looking = threading.Timer(0.3, scene.stage.command, ["discover", scene.target])
    looking.start()
    scene.producers.leave(scene.target, scene.producers.new(500_000), scene.chance.randint(15, 40), 0.3, behind)
    looking.join()
    return True


@fault(store=2.5)
def take_the_store_away(scene):
    """Its directory is gone, or is an empty mount point, in which nothing may be written."""
    store = scene.stage.tw.home / "store"
    with scene.disrupting():
        away = store.rename(store.with_name("away"))
        if leaves_mount_point := scene.chance.random() < 0.5:
            store.mkdir()
        scene.last(2, 20)
        written = list(store.iterdir()) if leaves_mount_point else store.exists()
        assert not written, f"a store was made in the place of the absent one: {written}"
        away.rename(store)
    return True


@fault(**dict.fromkeys(LIMITS, 1.2))
def change_a_limit(scene):
    stage, name = scene.stage, scene.target
    old, new = stage.limits[name], scene.chance.choice([n for n in range(1, 7) if n != stage.limits[name]])
    stage.witness.mark("limit", name, max(old, new))
    stage.limits[name] = new
    _insist(stage.apply)
    stage.witness.mark("limit", name, new)
    return True


@fault(**dict.fromkeys(RECIPIENTS, 1.6))
def hold_or_stop(scene):
    stage, name = scene.stage, scene.target
    action, *options = scene.chance.choice([["hold"], ["hold"], ["stop"], ["stop", "--now"]])
    with scene.disrupting() if options else nullcontext():
        _insist(lambda: stage.command(action, name, *options))
        stage.witness.mark("held", name)
        scene.last(1, 6)
    stage.witness.mark("released", name)
    _insist(lambda: stage.command("release", name))
    return True


@fault(files=2)
def let_files_expire(scene):
    """Their lives are too short for some of them, which must then fail aloud."""
    scene.producers.submit([scene.producers.new() for _ in range(50)], "--lifetime", "300ms")
    return True


def _insist(command):
    """As an operator would, while the ledger's disk is full."""
    deadline = time.monotonic() + 180
    while (output := command()).code:
        assert time.monotonic() < deadline, output.err
        time.sleep(1)
