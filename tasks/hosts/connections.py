"""Connecting to a Host: its pinned key, and the temporary files left on it."""

import shlex
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from operator import methodcaller

import transports
from models.catalogue.destinations import Host
from models.db.ledger import reading, writing
from models.hosts import host_keys, stale_temporaries
from models.settings import settings
from models.storage import store
from rules.errors import FileError, HostError
from tasks.hosts.logins import login_for
from tasks.hosts.request_budget import ServerBudget
from transports.connection import Connection, Retries
from transports.contract import Endpoint, Transport

Check = Callable[[], None]


def connection_to(
    host: Host, check: Check = lambda: None, through: Callable[[Callable[[], Transport]], Transport] = lambda f: f()
) -> Connection:
    """It logs in when first used. `check` raises to interrupt it, and each login is made `through` that function."""
    budget = ServerBudget(host.spec.address.server, check)

    def connect() -> Transport:
        return through(partial(transports.connect, _endpoint(host, budget, check)))

    return Connection(connect, budget, check, Retries(host.spec.retry_count, host.spec.retry_frequency))


def _endpoint(host: Host, budget: ServerBudget, check: Check) -> Endpoint:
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
        login_for(host, check),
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


def remove_stale_temporaries(connection: Connection, paths: dict[int, str]) -> None:
    """Those that are removed leave `paths`, which other lanes may share."""
    if left := dict(paths):
        for id, path in left.items():
            if id in paths:
                with suppress(FileError):  # a server that forbids deleting keeps it; asking again won't help
                    connection.attempt(methodcaller("remove", path))
                paths.pop(id, None)
        with writing() as db:
            stale_temporaries.cleared(db, left)


def sweep(host: Host) -> None:
    """Remove the temporary files left on a Host, if it can be reached."""
    with reading() as db:
        paths = stale_temporaries.on_host(db, host.id)
    with suppress(HostError), closing(connection_to(host)) as connection:
        remove_stale_temporaries(connection, paths)
