"""Connecting to a Host: its credentials, its pinned key, and the temporary files left on it."""

import shlex
from collections.abc import Mapping
from contextlib import closing, suppress

import transports
from deployments.credentials import LOGIN_TYPE, read_block
from models import host_keys, litter
from models.feeds import FeedHost
from models.ledger import reading, writing
from models.settings import settings
from rules.errors import FileError, HostError, UnavailableError
from transports.contract import Endpoint, Login, Transport

_last_read: dict[str, Login] = {}  # lets a run reconnect and fail over while the Prefect server is away


def connect(host: FeedHost) -> Transport:
    """Log in, or raise `HostError`."""
    address = host.spec.address

    def check_host_key(offered: str) -> None:
        if (pinned := host_keys.pinned(key_holder(host), offered)) != offered:
            accept = shlex.join(["tradewind", "trust", host.name, offered])
            raise HostError(f"the host key of {address.server} has changed from {pinned}; to accept it, run: {accept}")

    endpoint = Endpoint(
        address.scheme,
        address.hostname,
        address.port,
        address.user,
        login_for(host),
        host.spec.options,
        check_host_key=check_host_key,
        off_limits=(settings().home,),
    )
    return transports.connect(endpoint)


def key_holder(host: FeedHost) -> str:
    """Hosts on one server and port share a pinned key."""
    return f"{host.spec.address.hostname}:{host.spec.address.port or 22}"


def login_for(host: FeedHost) -> Login:
    if (name := host.spec.credentials) is None:
        return Login()
    try:
        fields = read_block(LOGIN_TYPE, name)
    except UnavailableError as error:
        if name in _last_read:
            return _last_read[name]
        raise HostError(f"the credentials {name} can't be read: {error}") from error
    if fields is None:
        raise HostError(missing_block(name))
    _last_read[name] = Login(fields.get("password") or None, fields.get("private_key") or None)
    return _last_read[name]


def missing_block(name: str) -> str:
    return f"there is no credentials block {name}; save it with `tradewind credentials set {name}`"


def remove_litter(transport: Transport, paths: Mapping[int, str]) -> None:
    if paths:
        for path in paths.values():
            with suppress(FileError):  # a server that forbids deleting keeps it; asking again won't help
                transport.remove(path)
        with writing() as db:
            litter.cleared(db, paths)


def sweep(host: FeedHost) -> None:
    """Remove the temporary files left on a Host, if it can be reached."""
    with reading() as db:
        paths = litter.on_host(db, host.id)
    if paths:
        with suppress(HostError), closing(connect(host)) as transport:
            remove_litter(transport, paths)
