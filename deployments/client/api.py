"""The Prefect server's REST API, without Prefect's client, which takes seconds to import and to back off."""

import random
import time
from base64 import b64encode
from collections.abc import Container, Iterator
from functools import cache
from typing import Any

import httpx

from models.settings import settings
from rules.errors import TradewindError, UnavailableError

PAGE = 200  # the most rows that the server lists at once
SERVER_START = 180.0  # seconds that a server which is starting gets to answer
BUSY_FOR = 5.0  # seconds of asking again while the server answers 503


class RefusedError(TradewindError):
    """The server answered, and said no."""


@cache
def _client() -> httpx.Client:
    config = settings()
    auth = config.api_auth
    return httpx.Client(
        base_url=config.api_url,
        headers={"Authorization": f"Basic {b64encode(auth.encode()).decode()}"} if auth else {},
        verify=config.api_url.startswith("https:"),  # loading certificates is slow, and plain HTTP has no use for them
        trust_env=not config.embeds_prefect,  # no proxy stands between us and our own server
        limits=httpx.Limits(keepalive_expiry=2),  # the server drops idle connections after 5 s
    )


def _where() -> httpx.URL:
    return _client().base_url.copy_with(userinfo=b"")


def call(
    method: str, path: str, body: Any = None, *, allow: Container[int] = (), timeout: float = 30
) -> httpx.Response:
    """One request. Any status that is an error and isn't allowed raises."""
    deadline = time.monotonic() + min(timeout, BUSY_FOR)
    while True:
        try:
            response = _client().request(method, path, json=body, timeout=httpx.Timeout(timeout, connect=3))
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"the Prefect server at {_where()} does not answer; is `tradewind up` running?"
            ) from error
        if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or time.monotonic() > deadline:
            break
        time.sleep(random.uniform(0.01, 0.05))  # its database was locked, and nothing was done
    if response.is_success or response.status_code in allow:
        return response
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise UnavailableError(
            f"the Prefect server at {_where()} refuses our password; "
            "check TRADEWIND_HOME, or PREFECT_API_AUTH_STRING for a server of your own"
        )
    kind = UnavailableError if response.is_server_error else RefusedError
    raise kind(f"Prefect answered {method} {path} with {response.status_code}: {response.text[:300]}")


def every(path: str, body: dict[str, Any], timeout: float = 30) -> Iterator[dict[str, Any]]:
    """All the pages of a filter."""
    offset = 0
    while True:
        page = call("POST", path, body | {"offset": offset, "limit": PAGE}, timeout=timeout).json()
        yield from page
        if len(page) < PAGE:
            return
        offset += PAGE
