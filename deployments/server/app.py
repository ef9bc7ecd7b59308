"""The embedded Prefect server. Its settings are in `deployments.client.environment`."""

import asyncio
import gc
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import uvicorn
from prefect.server.api.server import create_app
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.server import redaction
from models.settings import settings
from rules.units import format_size

TRIES = 50
LARGEST_REQUEST = 32 << 20
QUESTIONS = ("/filter", "/count", "/paginate", "/history")  # these are POSTs that only read


class TakingTurns:
    """Lets requests that write take turns, and repeats one that still meets a locked database.

    On SQLite, Prefect answers 503 whenever two writers meet, and its clients then sleep for seconds.
    Nothing was done, so trying again here after a moment is safe.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/api/"):
            return await self._app(scope, receive, send)
        # A slow client must not keep the turn, so its request is read before it, and answered after.
        request, size = [await receive()], 0
        while request[-1].get("more_body"):
            if (size := size + len(request[-1].get("body", b""))) > LARGEST_REQUEST:
                refusal = PlainTextResponse(f"The request is over {format_size(LARGEST_REQUEST)}.", 413)
                return await refusal(scope, receive, send)
            request.append(await receive())
        reads = scope["method"] == "GET" or scope["path"].endswith(QUESTIONS)
        for _ in range(TRIES):
            async with nullcontext() if reads else self._turn:
                answer = await self._answer(scope, request, receive)
            if not _is_locked(answer):
                break
            await asyncio.sleep(random.uniform(0.005, 0.03))
        for message in answer:
            await send(message)
        return None

    async def _answer(self, scope: Scope, request: Sequence[Message], receive: Receive) -> list[Message]:
        unread, answer = iter(request), list[Message]()

        async def replay() -> Message:
            return next(unread, None) or await receive()

        async def keep(message: Message) -> None:
            answer.append(message)

        try:
            await self._app(dict(scope), replay, keep)
        except Exception:
            if not _is_locked(answer):  # Starlette raises the error again after answering for it
                raise
        return answer


def _is_locked(answer: Sequence[Message]) -> bool:
    return any(message.get("status") == 503 for message in answer)


def serve(when_answering: Callable[[], object]) -> None:
    """`when_answering` is called in the event loop, at its start and now and then after."""

    async def notify() -> None:
        when_answering()

    redaction.install()
    app = TakingTurns(create_app(final=True))
    gc.freeze()  # or each collection walks all that Prefect has imported
    port = settings().prefect_port
    config = uvicorn.Config(
        app, "127.0.0.1", port, log_level="warning", timeout_graceful_shutdown=3, callback_notify=notify
    )
    uvicorn.Server(config).run()
