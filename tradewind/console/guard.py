"""Every request passes here before its body is read, so a new route is closed unless it is listed as open."""

import hmac
from base64 import b64decode

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import RequestResponseEndpoint

from rules.access import ThrottledError
from rules.errors import LedgerError, UnavailableError
from tasks.operations import accounts
from tradewind.console import bodies
from tradewind.console.web import API, cookie_name, csrf_token, refusal, url

OPEN = ("/login", "/health")
_READING = ("GET", "HEAD")  # their bodies are never read

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
    static = request.scope["path"].startswith("/static/")
    response = (None if static else await _turn_away(request)) or await call_next(request)
    response.headers.update(HEADERS | {"Cache-Control": "no-cache" if static else "no-store"})
    return response


def address(request: Request) -> str | None:
    return request.client.host if request.client else None


async def _turn_away(request: Request) -> Response | None:
    try:
        if response := await run_in_threadpool(_check, request):
            return response
        if request.method not in _READING:
            await bodies.check_shape(request)
        return None
    except HTTPException as error:
        return refusal(request, error.status_code, error.detail)
    except (UnavailableError, LedgerError) as error:
        return refusal(request, 503, str(error))
    except ThrottledError as error:
        response = refusal(request, 429, str(error))
        response.headers["Retry-After"] = str(error.seconds)
        return response


def _check(request: Request) -> Response | None:
    path, headers = request.scope["path"], request.headers
    for_programs, changes = path.startswith(f"{API}/") or path == "/metrics", request.method not in _READING
    if "\0" in path:
        raise HTTPException(404, "there is no such page")
    if changes:
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "this request came from another site")
        bodies.check_size(request, needs_login=path not in OPEN)
    if path in OPEN:
        return None
    if (token := request.cookies.get(cookie_name())) and (user := accounts.session_user(token)):
        if changes and not hmac.compare_digest(headers.get("x-csrf-token", "").encode(), csrf_token(request).encode()):
            raise HTTPException(403, "the page is out of date; reload it")
    elif not (user := _client(request) if for_programs else None):
        return _ask_for_login(request, for_programs)
    request.state.user = user
    return None


def _client(request: Request) -> accounts.User | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        name, secret = b64decode(encoded).decode().split(":", 1)
    except ValueError:
        return None
    gate: accounts.Gate = request.app.state.gate
    return gate.check(name, secret, address(request), client=True) if scheme.lower() == "basic" else None


def _ask_for_login(request: Request, for_programs: bool) -> Response:
    from_a_page = "x-csrf-token" in request.headers
    if not (for_programs or from_a_page):
        here = f"{url(*request.scope['path'].split('/')[1:])}?{request.url.query}".removesuffix("?")
        return RedirectResponse(url("login", next=here if here != "/" else ""), 303)
    response = refusal(request, 401, "log in, or give an API client's id and password")
    if not from_a_page:  # the browser would put up a dialogue of its own
        response.headers["WWW-Authenticate"] = 'Basic realm="Tradewind"'
    return response
