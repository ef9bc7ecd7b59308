"""Keeps what blocks hold out of the embedded server's events and log. Prefect has no settings for this."""

import re
from typing import Any

from prefect.server.events.actions import ActionFailed, CallWebhook, SendNotification
from prefect.server.events.schemas import lifecycle

_QUOTING_DETAILS = ("response_body", "response_headers", "notification_log")


def install() -> None:
    for kind in (CallWebhook, SendNotification):
        _hide_urls(kind)
    _hide_block_fields(lifecycle)


def _hide_block_fields(module: Any) -> None:
    """The event of a saved block has every field that isn't declared secret, such as an AWS session token."""
    make_event = module._block_document_event

    def without_fields(*arguments: object) -> Any:
        event = make_event(*arguments)
        event.payload["data"] = {}
        return event

    module._block_document_event = without_fields


def _hide_urls(kind: Any) -> None:
    """For operators' own automations. A URL is often the secret; errors quote it, and so may the receiver's answer."""
    act = kind.act

    async def discreetly(action: Any, triggered: object) -> None:
        try:
            await act(action, triggered)
        except ActionFailed as error:
            raise ActionFailed(_without_urls(error.reason)) from None
        except Exception as error:  # Prefect tries these again
            raise RuntimeError(_without_urls(repr(error))) from None
        finally:
            for detail in _QUOTING_DETAILS:
                action._result_details.pop(detail, None)

    kind.act = discreetly


def _without_urls(text: str) -> str:
    return re.sub(r"\w+://[^\s'\"]+", "***", text)
