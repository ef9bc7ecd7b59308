"""These tests share one running installation. Each has Destinations and Hosts of its own, which end with it."""

from contextlib import ExitStack
from itertools import count

import pytest

from deployments.client import api
from models.db.ledger import writing
from models.hosts.tables import host_keys
from tests.installation import Installation
from tests.servers.scripted import ScriptedSftpServer

POLLED_BY_HAND = {"acquisition_frequency": "50w", "properties": {"acquisition.settle": "100ms"}}

_numbers = count(1)


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    place = tmp_path_factory.mktemp("installation")
    (place / "outbox").mkdir()
    # An operator's own packages, in the directory where everything is started.
    for package in ("flows", "tasks", "models"):
        (place / package).mkdir()
        (place / package / "__init__.py").write_text("raise SystemExit('the wrong package was imported')")
    installation = Installation(
        place, TRADEWIND_LINGER="1s", TRADEWIND_MAX_RETRIEVALS="7", TRADEWIND_SUBMIT_ROOTS=str(place / "outbox")
    )
    try:
        installation.up()
        installation.spawn("tradewind", "credentials", "set", "login", "--password-stdin", input="secret\n")
        yield installation
    finally:
        installation.down()


@pytest.fixture
def tw(running):
    with running.entered():
        with writing() as db:
            db.execute(host_keys.delete())  # an earlier test's server may have had the same port
        yield running
        for destination in running.json("status"):
            if destination["status"] == "active" and destination["queued"]:
                running.run("stop", destination["name"], "--now")


@pytest.fixture
def name():
    """A new name at each call."""
    return lambda stem="D": f"{stem}{next(_numbers)}"


class Site(ScriptedSftpServer):
    """An SFTP server, and the Host that stands for it."""

    def __init__(self, root, name):
        root.mkdir(exist_ok=True)
        super().__init__(root)
        self.name = name

    def host(self, type="dissemination", **fields):
        spec = {"type": type, "url": self.url, "credentials": "login", "directory": "/"}
        return {self.name: spec | (POLLED_BY_HAND if type == "acquisition" else {}) | fields}

    def files(self):
        return {str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def site(tmp_path, name):
    """Starts a server whose root is that directory of `tmp_path`."""
    with ExitStack() as stack:
        yield lambda directory: stack.enter_context(Site(tmp_path / directory, name(directory)))


@pytest.fixture
def feed(tw, name):
    """Applies a new Destination with those Hosts, in that order of priority, and returns its name."""

    def feed(*hosts, **fields):
        destination, all_hosts = name(), {name: spec for host in hosts for name, spec in host.items()}
        tw.apply(all_hosts, {destination: {"hosts": {name: rank for rank, name in enumerate(all_hosts)}} | fields})
        return destination

    return feed


@pytest.fixture
def block(tw, name):
    """Saves a block as the Prefect UI does, and returns its name."""

    def block(type="tradewind-login", **fields):
        type_id = api.call("GET", f"/block_types/slug/{type}").json()["id"]
        [schema, *_] = api.every("/block_schemas/filter", {"block_schemas": {"block_type_id": {"any_": [type_id]}}})
        body = {"name": name("block"), "data": fields, "block_type_id": type_id, "block_schema_id": schema["id"]}
        return api.call("POST", "/block_documents/", body).json()["name"]

    return block


@pytest.fixture
def many(write, tmp_path):
    """Makes a directory of files with distinct contents."""

    def many(count, directory="outgoing"):
        for number in range(count):
            write(f"{directory}/f{number:04}", f"{directory} {number}")
        return tmp_path / directory

    return many
