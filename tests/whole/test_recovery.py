"""These tests have installations of their own, and do their worst to them."""

import json
import os
import signal
import subprocess

import httpx
import psutil
import pytest

from deployments.client import api
from models.cluster.fleet import forget_fleet
from models.db.ledger import writing
from tests.installation import BIN, Installation, eventually
from tests.servers.scripted import ScriptedSftpServer
from tests.servers.scripted_http import Answer, ScriptedHttpServer

HOUSEKEEPING = "/deployments/name/housekeeping/tradewind"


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
    installation = Installation(tmp_path, TRADEWIND_LINGER="1s", TRADEWIND_ENGINES="1")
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
        eventually(lambda: tw.flow_runs("disseminate/d", "RUNNING") and tw.flow_runs("retrieve/d", "RUNNING"))
        tw.kill_everything()
        assert all(name.endswith(".tmp") for name in arrived(server))
        eventually(lambda: not server.in_flight)
        server.gate.set()

        tw.up()
        tw.run("wait", "D", "--timeout", "30s")
        assert arrived(server) == sent
        assert sorted(server.published) == sorted(f"/out/{name}" for name in sent)
        eventually(lambda: len(tw.flow_runs("disseminate/d", "CRASHED") + tw.flow_runs("retrieve/d", "CRASHED")) == 2)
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


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    """A running installation that soon gives up on what is silent, and the server of its Destination D."""
    place = tmp_path_factory.mktemp("impatient")
    (place / "server" / "in").mkdir(parents=True)
    tw = Installation(place, TRADEWIND_LINGER="1s", TRADEWIND_DEAD_AFTER="9s", TRADEWIND_ENGINES="1")
    with ScriptedSftpServer(place / "server") as server:
        try:
            with tw.entered():
                start(tw, server)
            yield tw, server
        finally:
            tw.down()


def test_work_starts_while_the_server_is_frozen_and_frozen_or_dead_services_are_restarted(impatient, write):
    tw, server = impatient
    with tw.entered():
        assert "already running" in tw.spawn("tradewind", "up", check=False).err
        frozen = [tw.service("server"), tw.service("console")]
        tw.signal(frozen, signal.SIGSTOP)
        for number in range(4):
            write(server.root / f"in/remote{number}")
        assert tw.attempt("submit", "D", *[write(f"local{number}") for number in range(5)]).err == ""
        tw.run("discover", "D")
        tw.run("wait", "D", "--timeout", "8s")
        assert (len(arrived(server)), frozen[0].status()) == (9, psutil.STATUS_STOPPED)

        eventually(lambda: all(map(_gone, frozen)))
        eventually(tw.prefect_answers, 90)
        tw.service("mover").kill()
        tw.run("submit", "D", write("last"))
        tw.run("wait", "D", "--timeout", "60s")
        assert len(arrived(server)) == 10
        eventually(lambda: not tw.slots_in_use())
        eventually(lambda: tw.events("D", "transfers.delivered"))
        assert "The console was frozen" in "".join(tw.said)


def test_a_frozen_engine_is_replaced_and_its_file_goes_once(impatient, write):
    tw, server = impatient
    with tw.entered():
        server.gate.clear()
        tw.run("submit", "D", write("stuck"))
        eventually(lambda: server.in_flight)
        [run] = eventually(lambda: tw.flow_runs("disseminate/d", "RUNNING"))
        tw.run_process(run).suspend()
        eventually(lambda: run["id"] in [each["id"] for each in tw.flow_runs("disseminate/d", "CRASHED")])
        server.gate.set()
        tw.wait("D")
        assert server.published.count("/out/stuck") == 1


def health(tw):
    return httpx.get(f"http://127.0.0.1:{tw.console_port}/health", trust_env=False).status_code


def save_webhook(name, url):
    type_id = api.call("GET", "/block_types/slug/webhook").json()["id"]
    [schema, *_] = api.every("/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [type_id]}}})
    block = {"name": name, "data": {"url": url, "method": "PUT"}}
    api.call("POST", "/block_documents/", block | {"block_type_id": type_id, "block_schema_id": schema["id"]})


def test_alarms_and_repairs_go_on_while_the_only_mover_is_frozen_and_it_is_then_restarted(impatient):
    tw, _ = impatient

    def paged(event, kind=None):
        alerts = [json.loads(asked.body) for asked in pager.asked]
        return (f"tradewind.{event}", kind) in [(each["event"], each.get("kind")) for each in alerts]

    with tw.entered(), ScriptedHttpServer() as pager:
        pager.answers["/"] = Answer(200)
        save_webhook("pager", pager.url)
        launcher, mover, monitor = psutil.Process(tw.process.pid), tw.service("mover"), tw.service("monitor")
        eventually(lambda: health(tw) == 200)
        with writing():  # so that the Mover doesn't hold the ledger's lock
            tw.signal([launcher, mover], signal.SIGSTOP)
        try:
            tw.apply({}, {"QUIET": {"notifications": "pager", "expect": [{"silence": "1s"}]}})
            api.call("DELETE", f"/deployments/{api.call('GET', HOUSEKEEPING).json()['id']}")
            eventually(lambda: paged("problem.started", "mover") and paged("expectation.missed"))
            assert health(tw) == 503
            assert "no Mover of the group tradewind is running" in tw.run("why", "QUIET")
            eventually(lambda: tw.events("QUIET", "expectation.missed") and paged("problem.ended", "schedule"))
            assert api.call("GET", HOUSEKEEPING).json()["schedules"]
        finally:
            launcher.resume()
        eventually(lambda: paged("problem.ended", "mover"), 90)
        assert (_gone(mover), _gone(monitor), health(tw)) == (True, False, 200)


def test_prefect_s_own_process_worker_can_do_the_work_of_a_mover(impatient, write):
    tw, server = impatient
    with tw.entered():
        launcher, ours = psutil.Process(tw.process.pid), [tw.service("mover"), *tw.engines()]
        variables = tw.variables | tw.client_variables() | {"PREFECT_HOME": str(tw.place / "worker")}
        command = [BIN / "prefect", "worker", "start", "--pool", "tradewind"]
        launcher.suspend()
        tw.signal(ours, signal.SIGTERM)
        variables |= {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        with subprocess.Popen(command, env=os.environ | variables, cwd=tw.home, stdout=subprocess.DEVNULL) as worker:
            try:
                eventually(lambda: all(map(_gone, ours)))
                forget_fleet()
                write(server.root / "in/by-prefect")
                host = tw.json("export")["hosts"]["in"] | {"properties": {"acquisition.settle": "100ms"}}
                tw.apply({"in": host})
                tw.run("discover", "D")
                eventually(lambda: "/out/by-prefect" in server.published, 120)
            finally:
                worker.terminate()
                launcher.resume()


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
