"""The console as an application, and its server."""

import socket
from collections.abc import Callable
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from models.settings import settings
from rules.errors import HostError, LedgerError, TradewindError, UnavailableError
from tasks.operations.accounts import Gate
from tradewind.console import api, commands, forms, login, metrics, pages
from tradewind.console.guard import guard
from tradewind.console.web import API, Json, refusal


def create_app() -> FastAPI:
    app = FastAPI(
        title="Tradewind",
        version=version("tradewind"),
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # it would load scripts from the internet; /api is our own page
        redoc_url=None,
        default_response_class=Json,
    )
    app.state.gate = Gate()
    app.middleware("http")(guard)
    app.mount("/static", StaticFiles(packages=[("tradewind.console", "static")]))
    for module in (api, commands, metrics):
        app.include_router(module.router)
    for module in (login, forms, pages):
        app.include_router(module.router, include_in_schema=False)
    for kind in (TradewindError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return app


def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(request, error.status_code, error.detail.replace("Not Found", "there is no such page"))
        case RequestValidationError():
            first = error.errors()[0]
            field = next(part for part in reversed(first["loc"]) if isinstance(part, str))  # not a place within it
            return refusal(request, 422, f"{field}: {first['msg']}")
    is_down = isinstance(error, UnavailableError | LedgerError)
    status = 503 if is_down else 502 if isinstance(error, HostError) else 400
    return refusal(request, status, str(error))


class ConsoleServer(uvicorn.Server):
    def __init__(self, when_answering: Callable[[], object]) -> None:
        port = settings().console_port
        config = uvicorn.Config(
            create_app(),
            "127.0.0.1",
            port,
            http="h11",  # it limits the size of headers; httptools, which is otherwise used if installed, doesn't
            ws="none",
            log_level="warning",
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)
        self._when_answering = when_answering

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._when_answering()
