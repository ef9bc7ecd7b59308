"""Connecting to a Host: its credentials, its pinned key, and the temporary files left on it."""

import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from operator import methodcaller

import transports
from deployments.client.credentials import LOGIN_TYPE, block_types, missing_block, read_block
from models.catalogue.destinations import Host
from models.db.ledger import reading, writing
from models.hosts import host_keys, stale_temporaries
from models.settings import settings
from models.storage import store
from rules.catalogue.hosts import HostSpec
from rules.errors import FileError, HostError, UnavailableError
from tasks.hosts.request_budget import ServerBudget
from transports.connection import Connection, Retries
from transports.contract import Endpoint, Secrets, Transport

Check = Callable[[], None]

_OBJECT_FIELDS = ("_info", "_kwargs", "_parameters")  # how the names of such fields end, in every cloud's block

FRESH = 0.5  # seconds for which one reading of a block serves

_last_read: dict[
    tuple[str, str], tuple[float, Secrets]
] = {}  # lets a run reconnect and fail over while Prefect is away
_reading = defaultdict[tuple[str, str], threading.Lock](threading.Lock)


def connection_to(
    host: Host, check: Check = lambda: None, through: Callable[[Callable[[], Transport]], Transport] = lambda f: f()
) -> Connection:
    """It logs in when first used. `check` raises to interrupt it, and each login is made `through` that function."""
    budget = ServerBudget(host.spec.address.server, check)

    def connect() -> Transport:
        return through(partial(transports.connect, _endpoint(host, budget)))

    return Connection(connect, budget, check, Retries(host.spec.retry_count, host.spec.retry_frequency))


def _endpoint(host: Host, budget: ServerBudget) -> Endpoint:
    if host.spec.misread:
        raise HostError(f"it waits, because {host.spec.misread}; type it again in 'single quotes'")
    address = host.spec.address

    def check_host_key(offered: str) -> None:
        if (pinned := host_keys.pinned(address.server, offered)) != offered:
            accept = shlex.join(["tradewind", "trust", host.name, offered])
            raise HostError(f"the host key of {address.server} has changed from {pinned}; to accept it, run: {accept}")

    return Endpoint(
        address.scheme,
        address.hostname,
        address.port,
        address.user,
        login_for(host),
        host.spec.options,
        check_host_key=check_host_key,
        off_limits=(settings().home, store.root()),
        pace=budget.pace,
    )


def check_login(connection: Connection, host: Host) -> None:
    """Raise `HostError` unless the Host is there and takes our login."""
    if connection.transport().connects_lazily:
        with suppress(FileError):  # it answered, and a drop box shows nothing
            connection.attempt(lambda transport: transport.check(host.spec.home_directory))


def login_for(host: Host) -> Secrets:
    """Lanes that start together share one reading of the block."""
    if (name := host.spec.credentials) is None:
        return Secrets()
    key = host.spec.address.scheme, name
    with _reading[key]:
        read_at, login = _last_read.get(key, (0.0, None))
        if login is None or time.monotonic() - read_at > FRESH:
            try:
                login = _read_login(host.spec, name)
            except UnavailableError as error:
                if login is None:
                    raise HostError(f"the credentials {name} can't be read: {error}") from error
            _last_read[key] = time.monotonic(), login
        return login


def _read_login(host: HostSpec, name: str) -> Secrets:
    for kind in block_types(host.address.scheme):
        if (fields := read_block(kind, name)) is not None:
            _check_fields(name, fields)
            secrets = {field: fields.get(field) or None for field in ("password", "private_key", "token")}
            return Secrets(**secrets) if kind == LOGIN_TYPE else Secrets(cloud=fields)
    raise HostError(missing_block(host))


def _check_fields(block: str, fields: Mapping[str, object]) -> None:
    """The Prefect server stores whatever it is sent."""
    for name, value in fields.items():
        expected, words = (dict, "a JSON object") if name.endswith(_OBJECT_FIELDS) else (str, "text")
        if value and not isinstance(value, expected):
            raise HostError(f"{name} in the credentials block {block} must be {words}")


def remove_stale_temporaries(connection: Connection, paths: Mapping[int, str]) -> None:
    if paths:
        for path in paths.values():
            with suppress(FileError):  # a server that forbids deleting keeps it; asking again won't help
                connection.attempt(methodcaller("remove", path))
        with writing() as db:
            stale_temporaries.cleared(db, paths)


def sweep(host: Host) -> None:
    """Remove the temporary files left on a Host, if it can be reached."""
    with reading() as db:
        paths = stale_temporaries.on_host(db, host.id)
    with suppress(HostError), closing(connection_to(host)) as connection:
        remove_stale_temporaries(connection, paths)
