"""Hosts' credentials, read from their blocks and kept in memory, so that no login waits for Prefect."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from deployments.client.api import SERVER_START
from deployments.client.credentials import LOGIN_TYPE, block_types, missing_block, read_blocks
from models.catalogue.destinations import Host
from rules.errors import HostError, TradewindError
from transports.contract import Secrets

PATIENCE = 1.0  # seconds for the server to answer, when an earlier reading would do
SERVER_AWAY = 10.0  # seconds for which it is then not asked again

_OBJECT_FIELDS = ("_info", "_kwargs", "_parameters")  # how the names of such fields end, in every cloud's block


class _Reading(NamedTuple):
    at: float
    by_type: dict[str, dict[str, Any]]  # the fields of each block that has the name


_readings: dict[str, _Reading] = {}
_doubted_at: dict[str, float] = {}
_locks = defaultdict[str, threading.Lock](threading.Lock)
_away_until = _awaited_until = 0.0


def await_server_at_first() -> None:
    """This process may have started before the server. Until that answers, logins wait for it, and don't fail."""
    global _awaited_until
    _awaited_until = time.monotonic() + SERVER_START


def read_all(hosts: Iterable[Host]) -> None:
    _read({name for host in hosts if (name := host.spec.credentials)}, timeout=30)


def _read(names: set[str], timeout: float) -> None:
    at = time.monotonic()
    for name, by_type in read_blocks(names, timeout).items():
        if name not in _readings or _readings[name].at < at:
            _readings[name] = _Reading(at, by_type)


def doubt(host: Host) -> None:
    """It has failed, perhaps because its block has changed. The next login reads that again."""
    if host.spec.credentials:
        _doubted_at[host.spec.credentials] = time.monotonic()


def login_for(host: Host, check: Callable[[], None]) -> Secrets:
    """As its block was when the Host was loaded, or later. An older reading serves while the server is away."""
    if (name := host.spec.credentials) is None:
        return Secrets()
    while not _refresh(name, max(host.loaded_at, _doubted_at.get(name, 0))):
        check()
        time.sleep(0.5)
    by_type = _readings[name].by_type
    if (kind := next((kind for kind in block_types(host.spec.address.scheme) if kind in by_type), None)) is None:
        raise HostError(missing_block(host.spec))
    _check_fields(name, fields := by_type[kind])
    secrets = {field: fields.get(field) or None for field in ("password", "private_key", "token")}
    return Secrets(**secrets) if kind == LOGIN_TYPE else Secrets(cloud=fields)


def _refresh(name: str, since: float) -> bool:
    """Read a block unless that has been done since then. False if the server is still to be waited for."""
    global _away_until
    with _locks[name]:
        known = _readings.get(name)
        try:
            if known is None or (known.at < since and time.monotonic() >= _away_until):
                _read({name}, PATIENCE if known else 10)
        except TradewindError as error:
            _away_until = time.monotonic() + SERVER_AWAY
            if known is None and time.monotonic() > _awaited_until:
                raise HostError(f"the credentials {name} can't be read: {error}") from error
    return name in _readings


def _check_fields(block: str, fields: Mapping[str, object]) -> None:
    """The Prefect server stores whatever it is sent."""
    for name, value in fields.items():
        expected, words = (dict, "a JSON object") if name.endswith(_OBJECT_FIELDS) else (str, "text")
        if value and not isinstance(value, expected):
            raise HostError(f"{name} in the credentials block {block} must be {words}")
