"""Sending one event through a Webhook or notification block.

A block's URL is often its secret. Libraries' errors quote it, and so may the receiver's answer, so no error
from here repeats either. The libraries also log it: the caller's process must have logging off.
"""

import asyncio
import inspect
import json
import threading
import time
from datetime import datetime
from typing import Any

import httpx

from deployments.client.notifications import WEBHOOK
from deployments.names import Body
from rules.errors import TradewindError
from rules.units import MINUTE, format_time

TIMEOUT = 30.0  # seconds for the whole of one try
ABOUT_THE_CONTENT = (400, 413, 422)

_importing = threading.Lock()  # Prefect's modules import each other, which two threads can't do at once


class NotSentError(TradewindError):
    """The block didn't take the event."""

    def __init__(self, message: str, *, rejected: bool = False) -> None:
        super().__init__(message)
        self.rejected = rejected  # the receiver objected to its content, and may take others


def send(block: Body, event: Body) -> None:
    """`block` is a block document with its secrets."""
    try:
        if block["block_type"]["slug"] == WEBHOOK:
            sending = _call_webhook(block["data"], _transport(block["data"]), event)
        else:
            sending = _notify(_notification_block(block), event)
        asyncio.run(asyncio.wait_for(sending, TIMEOUT))
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        raise NotSentError(f"its receiver answers {status}", rejected=status in ABOUT_THE_CONTENT) from None
    except (TimeoutError, httpx.TimeoutException):
        raise NotSentError("its receiver does not answer in time") from None
    except httpx.TransportError as error:
        raise NotSentError(f"its receiver can't be reached ({type(error).__name__})") from None
    except Exception as error:  # a block may raise anything
        raise NotSentError(f"the block fails ({type(error).__name__})") from None


def _transport(fields: Body) -> httpx.AsyncHTTPTransport:
    verify = fields.get("verify", True)
    if fields.get("allow_private_urls", True):
        return httpx.AsyncHTTPTransport(verify=verify)
    with _importing:
        from prefect.utilities.urls import SSRFProtectedAsyncHTTPTransport, validate_restricted_url
    validate_restricted_url(fields["url"])
    return SSRFProtectedAsyncHTTPTransport(verify=verify)


async def _call_webhook(fields: Body, transport: httpx.AsyncHTTPTransport, event: Body) -> None:
    """Not by `Webhook.call`: its blocks share one pool of connections, which each call closes."""
    headers = httpx.Headers(fields.get("headers") or {})
    headers.setdefault("Content-Type", "application/json")
    payload = json.dumps(event["payload"] | {key: event[key] for key in ("event", "id", "occurred")})
    async with httpx.AsyncClient(transport=transport, timeout=TIMEOUT) as client:
        response = await client.request(fields.get("method", "POST"), fields["url"], headers=headers, content=payload)
    response.raise_for_status()


def _notification_block(block: Body) -> Any:
    with _importing:
        import prefect.blocks.notifications  # noqa: F401 - registers the types
        from prefect.blocks.core import Block

        return Block.get_block_class_from_key(block["block_type"]["slug"]).model_validate(block["data"])


async def _notify(block: Any, event: Body) -> None:
    text, occurred = event["payload"]["message"], datetime.fromisoformat(event["occurred"]).timestamp()
    if time.time() - occurred > MINUTE:
        text = f"At {format_time(occurred)}: {text}"
    with block.raise_on_failure():
        sending = block.notify(subject=f"{event['payload']['destination']}: {event['event']}", body=text)
        if inspect.isawaitable(sending):
            await sending
