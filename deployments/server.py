"""The embedded Prefect server. Its settings are in `deployments.environment`."""

import asyncio
import gc
import random
from collections.abc import Iterator

import uvicorn
from prefect.server.api.server import create_app
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from models.settings import settings

TRIES = 50


class RetryWhenLocked:
    """Repeats a request that met a locked database.

    On SQLite, Prefect answers 503 whenever two writers meet, and its clients then sleep for seconds.
    Nothing was done, so trying again here after a moment is safe, and starts runs that much sooner.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            received: list[Message] = []
            for _ in range(TRIES):
                if await self._try(scope, _replay(received, receive), send):
                    return
                await asyncio.sleep(random.uniform(0.005, 0.03))
            receive = _replay(received, receive)
        await self._app(scope, receive, send)

    async def _try(self, scope: Scope, receive: Receive, send: Send) -> bool:
        locked = False

        async def send_unless_locked(message: Message) -> None:
            nonlocal locked
            locked = locked or message.get("status") == 503
            if not locked:
                await send(message)

        try:
            await self._app(dict(scope), receive, send_unless_locked)
        except Exception:
            if not locked:  # Starlette raises the error again after answering for it
                raise
        return not locked


def _replay(received: list[Message], receive: Receive) -> Receive:
    """Gives the messages already received, then new ones, which it adds to them."""
    earlier: Iterator[Message] = iter(list(received))

    async def replay() -> Message:
        if (message := next(earlier, None)) is None:
            received.append(message := await receive())
        return message

    return replay


def serve() -> None:
    app = RetryWhenLocked(create_app(final=True))
    gc.freeze()  # or each collection walks all that Prefect has imported
    port = settings().prefect_port
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=3)
