"""Each test here has an installation to itself, and does its worst to it."""

import os
import subprocess

import psutil
import pytest

from tests.installation import BIN, Installation, eventually
from tests.servers.scripted import ScriptedSftpServer


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server" / "in").mkdir(parents=True)
    with ScriptedSftpServer(tmp_path / "server") as server:
        yield server


def start(tw, server):
    tw.up()
    tw.spawn("tradewind", "credentials", "set", "login", "--password-stdin", input="secret")
    host = {"url": server.url, "credentials": "login"}
    hosts = {
        "in": host | {"type": "acquisition", "directory": "/in/", "acquisition_frequency": "50w"},
        "out": host | {"type": "dissemination", "directory": "/out/"},
    }
    tw.apply(hosts, {"D": {"hosts": {"in": 0, "out": 1}}})


@pytest.fixture
def own(tmp_path):
    installation = Installation(tmp_path, TRADEWIND_LINGER="1s")
    yield installation
    installation.down()


def arrived(server):
    return {path.name: path.read_bytes() for path in (server.root / "out").iterdir()}


def test_nothing_is_lost_or_left_behind_when_every_process_is_killed(own, database, server, write, tmp_path):
    own.variables |= database
    sent = {f"{origin}{number}": os.urandom(200_000) for origin in ("local", "remote") for number in range(10)}
    for name, content in sent.items():
        write(f"local/{name}" if name.startswith("local") else f"server/in/{name}", content)
    with own.entered() as tw:
        start(tw, server)
        server.gate.clear()
        tw.run("submit", "D", tmp_path / "local")
        tw.run("discover", "D")
        eventually(lambda: server.in_flight == 8)
        tw.kill_everything()
        assert all(name.endswith(".tmp") for name in arrived(server))
        eventually(lambda: not server.in_flight)
        server.gate.set()

        tw.up()
        tw.run("wait", "D", "--timeout", "30s")
        assert arrived(server) == sent
        assert sorted(server.published) == sorted(f"/out/{name}" for name in sent)
        assert len(tw.flow_runs("disseminate/d", "CRASHED") + tw.flow_runs("retrieve/d", "CRASHED")) == 2
        eventually(lambda: not tw.slots_in_use())
        assert len(tw.stored()) == len(sent)

        everything = tw.processes()
        tw.down()
        assert tw.process.returncode == 0
        eventually(lambda: all(_gone(process) for process in everything))


def _gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_deliveries_go_on_while_the_server_is_away_and_dead_services_are_restarted(own, server, write):
    with own.entered() as tw:
        start(tw, server)
        assert "already running" in tw.spawn("tradewind", "up", check=False).err
        server.gate.clear()
        tw.run("submit", "D", write("first"))
        eventually(lambda: server.in_flight)
        prefect = tw.service("server")
        prefect.suspend()
        tw.run("submit", "D", *[write(f"more{number}") for number in range(8)])
        server.gate.set()
        tw.run("wait", "D", "--timeout", "30s")
        assert len(arrived(server)) == 9

        prefect.kill()
        eventually(tw.prefect_answers, 90)
        tw.service("mover").kill()
        tw.run("submit", "D", write("last"))
        tw.run("wait", "D", "--timeout", "60s")
        assert len(arrived(server)) == 10
        eventually(lambda: not tw.slots_in_use())
        eventually(lambda: tw.events("D", "transfers.delivered"))


def test_the_demo_verifies_its_feed_and_touches_no_other_installation(tmp_path):
    variables = {"TRADEWIND_HOME": str(tmp_path / "real"), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [BIN / "tradewind", "demo", "--once"], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    [place] = tmp_path.glob("tradewind-demo-*")
    assert f"The files and the catalogue are in {place}" in done.stdout
    assert list((place / "fallback" / "data").glob("*.grib2"))
    assert not (tmp_path / "real").exists()
