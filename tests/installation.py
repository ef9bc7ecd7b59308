"""A Tradewind installation for tests: a home, its command line, and `tradewind up` when a test needs it."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil
import yaml

from deployments.client import api
from models.cluster import fleet
from models.db import ledger
from models.settings import settings
from models.storage import store
from rules.errors import UnavailableError
from tests.servers import free_port
from tradewind.cli import main

BIN = Path(sys.executable).parent
PROJECT = Path(__file__).parents[1]


class Output(NamedTuple):
    code: int
    out: str
    err: str


def eventually(condition, timeout=30.0):
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it did not happen within {timeout} s"
        time.sleep(0.05)
    return value


def without_settings():
    """The environment, less whatever points at the user's own installation."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TRADEWIND_", "PREFECT_"))}


class Installation:
    def __init__(self, place: Path, **variables):
        self.place, self.home = place, place / "home"
        self.port = self.console_port = free_port()
        while self.console_port == self.port:
            self.console_port = free_port()
        variables = {"TRADEWIND_CONSOLE_PORT": str(self.console_port)} | variables
        self.variables = {"TRADEWIND_HOME": str(self.home), "TRADEWIND_PREFECT_PORT": str(self.port)} | variables
        self.process = None
        self.said = []

    @contextmanager
    def entered(self):
        """This process acts as the installation's command line."""
        with patch.dict(os.environ, self.variables):
            _forget_settings()
            try:
                yield self
            finally:
                _forget_settings()

    def up(self, command=(BIN / "tradewind", "up")):
        self.launch(command)
        self.await_ready()

    def launch(self, command):
        self.process = subprocess.Popen(
            command,
            env=os.environ | self.variables,
            cwd=self.place,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.said = []
        threading.Thread(target=self.said.extend, args=[self.process.stdout], daemon=True).start()

    def await_ready(self):
        eventually(lambda: self.process.poll() is not None or any(line.startswith("Ready") for line in self.said), 150)
        assert self.process.poll() is None, self.said

    def down(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)

    def processes(self):
        launcher = psutil.Process(self.process.pid)
        return [launcher, *launcher.children(recursive=True)]

    def service(self, role):
        return next(child for child in psutil.Process(self.process.pid).children() if child.cmdline()[-1:] == [role])

    def engines(self):
        return [child for child in psutil.Process(self.process.pid).children() if "engine-" in "".join(child.cmdline())]

    def run_process(self, flow_run):
        return psutil.Process(int(flow_run["infrastructure_pid"].rpartition(":")[2]))

    def signal(self, processes, number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill_everything(self):
        everything = self.processes()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # frozen first, so that none sees another die
            self.signal(everything, number)
        self.process.wait()

    def attempt(self, *arguments) -> Output:
        """A command, run in this process to save its start-up."""
        out, err, code = io.StringIO(), io.StringIO(), 0
        with patch.object(sys, "argv", ["tradewind", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as exit:
                code = exit.code
        return Output(code, out.getvalue(), err.getvalue())

    def run(self, *arguments) -> str:
        output = self.attempt(*arguments)
        assert output.code == 0, output.err
        return output.out

    def refusal(self, *arguments) -> str:
        """The one line of a command that must fail."""
        output = self.attempt(*arguments)
        assert output.code != 0, output
        errors = [line for line in output.err.splitlines() if not line.startswith("Warning:")]
        assert len(errors) == 1, output.err
        return errors[0]

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def spawn(self, program, *arguments, input=None, check=True, variables=None, cwd=None):
        """A command in a process of its own."""
        done = subprocess.run(
            [BIN / program, *map(str, arguments)],
            env=os.environ | self.variables | (variables or {}),
            cwd=cwd or self.place,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return Output(done.returncode, done.stdout, done.stderr)

    def client_variables(self):
        return dict(line.removeprefix("export ").split("=", 1) for line in self.run("env").splitlines())

    def prefect(self, *arguments):
        """Prefect's own command line, set up by `tradewind env`."""
        return self.spawn(
            "prefect",
            *arguments,
            variables=self.client_variables() | {"PREFECT_HOME": str(self.place / "cli")},
            cwd=self.home,
        ).out

    def catalogue(self, hosts=None, destinations=None, **more) -> Path:
        self.place.mkdir(exist_ok=True)
        path = self.place / "catalogue.yaml"
        path.write_text(
            yaml.safe_dump({"hosts": hosts or {}, "destinations": destinations or {}, **more}, sort_keys=False)
        )
        return path

    def apply(self, hosts=None, destinations=None, *options):
        return self.run("apply", self.catalogue(hosts, destinations), *options)

    def transfers(self, destination, *query):
        return self.json("transfers", destination, *query)

    def statuses(self, destination):
        return [transfer["status"] for transfer in self.transfers(destination)]

    def history(self, transfer):
        return [entry["note"] for entry in self.json("history", transfer["id"])]

    def host(self, destination, name):
        return next(host for host in self.json("status", destination)["hosts"] if host["name"] == name)

    def wait(self, destination):
        self.run("wait", destination, "--timeout", "90s")

    def stored(self):
        return [path for path in (self.home / "store").rglob("*") if path.is_file() and path.name[0] != "."]

    # What the Prefect server has.

    def prefect_answers(self):
        try:
            return api.call("GET", "/health").is_success
        except UnavailableError:
            return False

    def events(self, destination, name):
        resource = {"id": [f"tradewind.destination.{destination.lower()}"]}
        body = {"filter": {"event": {"name": [f"tradewind.{name}"]}, "resource": resource, "order": "ASC"}}
        return api.call("POST", "/events/filter", body).json()["events"]

    def flow_runs(self, deployment, *states):
        flow, name = deployment.lower().split("/")
        body = {"flows": {"name": {"any_": [flow]}}, "deployments": {"name": {"any_": [name]}}}
        runs = api.every("/flow_runs/filter", body | {"sort": "EXPECTED_START_TIME_ASC"})
        return [run for run in runs if not states or run["state_type"] in states]

    def start_run(self, deployment, **parameters):
        id = api.call("GET", f"/deployments/name/{deployment.lower()}").json()["id"]
        return api.call("POST", f"/deployments/{id}/create_flow_run", {"parameters": parameters}).json()["id"]

    def finished_run(self, deployment, **parameters):
        id = self.start_run(deployment, **parameters)

        def finished():
            run = api.call("GET", f"/flow_runs/{id}").json()
            return run if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

        return eventually(finished, 60)

    def logs(self, flow_run):
        return [
            log["message"] for log in api.every("/logs/filter", {"logs": {"flow_run_id": {"any_": [flow_run["id"]]}}})
        ]

    def limits(self):
        return {limit["name"]: limit for limit in api.every("/v2/concurrency_limits/filter", {})}

    def slots_in_use(self, about=""):
        return {
            name: limit["active_slots"]
            for name, limit in self.limits().items()
            if limit["active_slots"] and about in name
        }


def _forget_settings():
    fleet.forget_fleet()
    if ledger.engine.cache_info().currsize:
        ledger.engine().dispose()
    for cached in (settings, ledger.engine, store.root, store._identity, api._client):
        cached.cache_clear()
