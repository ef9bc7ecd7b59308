"""PostgreSQL, and Movers with stores of their own, each in a network namespace.

The group `europe` has the Movers m1, m2 and m3, and the continental Mover `far`. The Mover `hq` of the default
group runs beside the Prefect server, and its store is full. The tests share them, and run in this order.
"""

import os
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from tests.installation import BIN, Installation, eventually
from tests.servers.machines import machine
from tests.servers.openssh import openssh
from tests.servers.postgres import postgres
from tests.servers.scripted import ScriptedSftpServer

INTERNAL = ("m1", "m2", "m3")


class World:
    def __init__(self, place, stack):
        self.place = place
        self.database = stack.enter_context(postgres())
        self.sshd = stack.enter_context(openssh(place / "sshd"))
        for directory in ("recipient", "backup", "source", "in", "hq"):
            (place / directory).mkdir()
        self.recipient = stack.enter_context(ScriptedSftpServer(place / "recipient"))
        common = {
            "TRADEWIND_DATABASE_URL": self.database.new_database(),
            "TRADEWIND_DEAD_AFTER": "15s",
            "TRADEWIND_LINGER": "1s",
            "TRADEWIND_ENGINES": "1",
        }
        self.hq = Installation(place / "hq", **common, TRADEWIND_MOVER_NAME="hq", TRADEWIND_STORE_RESERVE="900PB")
        stack.callback(self.hq.down)
        self.hq.up()
        self.hq.spawn("tradewind", "credentials", "set", "key", "--private-key", self.sshd.private_key)
        self.hq.spawn("tradewind", "credentials", "set", "login", "--password-stdin", input="secret")
        with self.hq.entered():
            remote = common | self.hq.client_variables() | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
            self._declare()
        ports = [self.hq.port, self.database.port, self.sshd.port, self.recipient.port]
        self.machines, self.movers = {}, {}
        for name in (*INTERNAL, "far"):
            (place / name).mkdir()
            self.machines[name] = stack.enter_context(machine(ports))
            self.movers[name] = Installation(place / name, **remote)
            stack.callback(self.movers[name].down)
            self.launch(name)
        for mover in self.movers.values():
            mover.await_ready()

    def launch(self, name):
        self.movers[name].launch([*self.machines[name].prefix, BIN / "tradewind", "mover", "--name", name])

    def on_disk(self, type, directory, **fields):
        return {
            "type": type,
            "url": self.sshd.url,
            "credentials": "key",
            "directory": f"{self.place}/{directory}/",
        } | fields

    def out(self, **fields):
        host = {"type": "dissemination", "url": self.recipient.url, "credentials": "login"}
        return host | {"directory": "/$destination[name]/"} | fields

    def _declare(self):
        hosts = {f"{name}-store": self.on_disk("replication", f"{name}/home/store") for name in INTERNAL} | {
            "far-store": self.on_disk("proxy", "far/home/store", movers=["far"]),
            "tape": self.on_disk("backup", "backup"),
            "archive": self.on_disk("source", "source"),
            "out": self.out(),
            "from-m1": self.out(movers=["m1"]),
        }
        movers = {name: {"replication_host": f"{name}-store"} for name in INTERNAL} | {"far": None}
        europe = {"movers": movers, "min_replication_count": 2, "backup_host": "tape"}
        self.hq.run("apply", self.hq.catalogue(hosts, groups={"europe": europe, "tradewind": {"backup_host": "tape"}}))

    def arrived(self, destination):
        directory = self.recipient.root / destination
        return {path.name: path.read_bytes() for path in directory.glob("*")}

    def holding(self, content):
        """Each copy of those bytes, by whose store it is in."""
        stores = {name: self.place / name / "home/store" for name in (*self.movers, "hq")} | {
            "tape": self.place / "backup"
        }
        return {
            name: path
            for name, store in stores.items()
            for path in store.glob("*/*")
            if path.suffix != ".part" and path.stat().st_size == len(content) and path.read_bytes() == content
        }


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ExitStack() as stack:
        yield World(tmp_path_factory.mktemp("world"), stack)


@pytest.fixture
def tw(world):
    """The command line on m1's machine."""
    with world.movers["m1"].entered() as installation:
        yield installation


@pytest.fixture
def files(write, tmp_path):
    def files(count):
        made = {f"f{number:03}": os.urandom(2000) for number in range(count)}
        for name, content in made.items():
            write(f"files/{name}", content)
        return tmp_path / "files", made

    return files


def europe(*hosts, **fields):
    return {"transfer_group": "europe", "hosts": {host: rank for rank, host in enumerate(hosts)}} | fields


def replicated(tw, destination, count):
    eventually(lambda: len(tw.transfers(destination, "replicated=yes")) == count, 60)


def test_movers_drain_one_queue_together_within_a_shared_limit(world, tw, files):
    shared = world.out(max_connections=5, properties={"ectrans.sharedConnectionLimit": "yes"})
    tw.apply({"shared": shared}, {"A": europe("shared"), "B": europe("shared")})
    directory, sent = files(60)
    world.recipient.delay, world.recipient.peak = 0.3, 0
    for destination in "AB":
        tw.run("submit", destination, directory)
    for destination in "AB":
        tw.wait(destination)
        assert world.arrived(destination) == sent
    world.recipient.delay = 0
    assert world.recipient.peak == 5
    assert sum(bool(tw.transfers("A", f"mover={name}")) for name in INTERNAL) > 1


def test_a_missing_or_corrupted_copy_is_read_from_each_kind_of_origin_or_fails_with_the_reason(world, tw, write):
    tw.apply(
        {"in": world.on_disk("acquisition", "in", movers=["m1"], acquisition_frequency="50w")},
        {
            "MOVER": europe("from-m1"),
            "BACKUP": europe("from-m1", backup=True),
            "SOURCE": europe("from-m1", source_host="archive"),
            "ORIGINAL": europe("from-m1", source_host="archive"),
            "ACQUIRED": europe("in", "from-m1"),
            "NOWHERE": europe("from-m1"),
        },
    )
    spared = {"MOVER": ("m2", "m3"), "BACKUP": ("tape",)}
    origins = {"MOVER": "-store", "BACKUP": "tape", "SOURCE": "archive", "ORIGINAL": "archive", "ACQUIRED": "in"}
    sent = {
        each: {f"{each}-{fate}": os.urandom(3000) for fate in ("missing", "corrupted")}
        for each in [*origins, "NOWHERE"]
    }
    for destination, its in sent.items():
        tw.run("hold", destination)
        home = {"SOURCE": world.place / "source", "ACQUIRED": world.place / "in"}.get(destination, "local")
        paths = [write(f"{home}/{name}", content) for name, content in its.items()]
        tw.run(*(["discover", destination] if destination == "ACQUIRED" else ["submit", destination, *paths]))
    for destination, its in sent.items():
        for name, content in its.items():
            copies = eventually(
                lambda c=content, d=destination: len(found := world.holding(c)) == 2 + (d == "BACKUP") and found, 60
            )
            replicated(tw, destination, 2)
            for path in (path for holder, path in copies.items() if holder not in spared.get(destination, ())):
                path.unlink() if name.endswith("missing") else path.write_bytes(os.urandom(3000))
        tw.run("release", destination)
    for destination, origin in origins.items():
        tw.wait(destination)
        assert world.arrived(destination) == sent[destination]
        assert all(f"{origin}; verified" in tw.history(transfer)[-1] for transfer in tw.transfers(destination))
    tw.wait("NOWHERE")
    assert [(t["status"], "nowhere else" in t["error"]) for t in tw.transfers("NOWHERE")] == [("FAIL", True)] * 2


def test_files_are_submitted_by_reference_whole_or_in_parts_and_expiry_cleans_every_store(world, tw, write):
    tw.apply({}, {"REF": europe("out", source_host="archive", backup=True)})
    parts = [os.urandom(1500), os.urandom(1500)]
    for name, content in {
        "run/p1": parts[0],
        "run/p2": parts[1],
        "run/all.idx": b"\xef\xbb\xbfp1\r\n\r\np2\r\n",
    }.items():
        write(world.place / "source" / name, content)
    tw.run("submit", "REF", "run/p1", "--from-source", "--target", "one", "--wait")
    tw.run("submit", "REF", "run/all.idx", "--index", "--target", "both", "--wait")
    assert world.arrived("REF") == {"one": parts[0], "both": b"".join(parts)}
    eventually(lambda: len(world.holding(parts[0])) == 3)
    tw.run("clean", "REF", "--yes")
    tw.finished_run("housekeeping/tradewind")
    eventually(lambda: not world.holding(parts[0]))


def test_a_full_store_overflows_to_the_backup_host_and_still_delivers(world, write):
    submitted, acquired = os.urandom(3 << 20), os.urandom(3 << 20)
    write(world.place / "in/more/acquired", acquired)
    with world.hq.entered() as tw:
        tw.apply(
            {"more": world.on_disk("acquisition", "in/more", acquisition_frequency="50w")},
            {"FULL": {"hosts": {"more": 0, "out": 1}}},
        )
        tw.run("submit", "FULL", write("submitted", submitted))
        tw.run("discover", "FULL")
        tw.wait("FULL")
    assert world.arrived("FULL") == {"submitted": submitted, "acquired": acquired}
    assert list(world.holding(submitted)) == list(world.holding(acquired)) == ["tape"]


def test_a_staged_file_leaves_the_proxy_on_time_and_leaves_from_inside_when_that_is_down(world, tw, write):
    tw.apply({}, {"ASIA": europe("out", "far-store")})
    earliest = time.time() + 8
    tw.run("submit", "ASIA", write("early", "early"), "--delay", "8s")
    eventually(lambda: tw.transfers("ASIA", "proxy=yes status=WAIT"))
    eventually(lambda: world.arrived("ASIA"))
    assert time.time() >= earliest
    tw.wait("ASIA")
    assert len(tw.transfers("ASIA", "mover=far status=DONE")) == 1

    tw.run("hold", "ASIA")
    tw.run("submit", "ASIA", write("late", "late"))
    eventually(lambda: tw.transfers("ASIA", "proxy=yes status=WAIT"))
    world.movers["far"].kill_everything()
    tw.run("release", "ASIA")
    tw.wait("ASIA")
    assert [transfer["target"] for transfer in tw.transfers("ASIA", "mover=m? status=DONE")] == ["late"]


@contextmanager
def frozen(mover):
    processes = mover.processes()
    mover.signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        mover.signal(processes, signal.SIGCONT)


def test_every_replicated_file_arrives_whatever_befalls_the_movers_and_the_servers(world, tw, files):
    tw.apply({"wide": world.out(max_connections=6)}, {"STORM": europe("wide", max_connections=6, start_frequency="2s")})
    directory, sent = files(240)
    tw.run("hold", "STORM")
    tw.run("submit", "STORM", directory)
    replicated(tw, "STORM", len(sent))
    recipient = world.recipient
    recipient.delay, recipient.published = 0.3, []
    tw.run("release", "STORM")

    def some_more_arrive():
        so_far = len(recipient.published)
        eventually(lambda: len(recipient.published) >= min(so_far + 12, len(sent)), 90)

    eventually(lambda: all(tw.transfers("STORM", f"mover={name} status=DONE") for name in INTERNAL), 60)
    world.movers["m1"].kill_everything()
    shutil.rmtree(world.movers["m1"].home / "store")
    world.launch("m1")
    world.movers["m1"].spawn("tradewind", "declare-lost", "--yes")
    some_more_arrive()
    with frozen(world.movers["m2"]):
        eventually(lambda: not tw.transfers("STORM", "mover=m2 status=EXEC"), 60)
    world.machines["m3"].link.flowing.clear()
    some_more_arrive()
    world.machines["m3"].link.cut()
    world.machines["m3"].link.flowing.set()
    world.database.stop()
    world.database.start()
    world.hq.service("server").kill()
    recipient.delay = 0

    tw.run("wait", "STORM", "--timeout", "150s")
    eventually(lambda: tw.statuses("STORM") == ["DONE"] * len(sent), 60)
    eventually(lambda: world.arrived("STORM") == sent, 90)
    assert (Counter(recipient.published) - Counter(set(recipient.published))).total() <= 4 * 6
    eventually(tw.prefect_answers, 90)
    tw.start_run("housekeeping/tradewind")
    eventually(lambda: not tw.slots_in_use(), 90)
