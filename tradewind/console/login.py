"""Logging in and out, and a user's own settings."""

import hmac
import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Body, Form, Request, Response
from fastapi.responses import RedirectResponse

from rules.access import SHORTEST_PASSWORD, ThrottledError
from rules.errors import InputError
from rules.units import DAY
from tasks.operations import accounts
from tradewind.console.guard import address
from tradewind.console.web import Json, Viewer, cookie_name, render

router = APIRouter()

Typed = Annotated[str, Form()]
Sent = Annotated[str, Body()]


def _with_cookie(request: Request, response: Response, purpose: str, value: str) -> Response:
    secure = request.url.scheme == "https"
    response.set_cookie(cookie_name(purpose), value, int(365 * DAY), httponly=True, samesite="lax", secure=secure)
    return response


def _login_page(request: Request, status: int = 200, error: str = "", name: str = "") -> Response:
    token = request.cookies.get(cookie_name("login")) or secrets.token_urlsafe()
    return _with_cookie(request, render(request, "login", status, token=token, error=error, name=name), "login", token)


@router.get("/login")
def login_page(request: Request) -> Response:
    return _login_page(request)


@router.post("/login")
def log_in(request: Request, name: Typed = "", password: Typed = "", token: Typed = "", next: str = "") -> Response:
    if not token or not hmac.compare_digest(token.encode(), request.cookies.get(cookie_name("login"), "").encode()):
        return _login_page(request, 403, "the page was out of date; try again", name)
    try:
        user = request.app.state.gate.check(name.strip(), password, address(request))
    except ThrottledError as error:
        return _login_page(request, 429, str(error), name)
    if user is None:
        return _login_page(request, 401, "wrong name or password", name)
    response = RedirectResponse(next if re.fullmatch(r"/\w[!-~]*", next) else "/", 303)  # only our own pages
    return _with_cookie(request, response, "session", accounts.open_session(user.name))


@router.post("/logout")
def log_out(request: Request) -> Response:
    accounts.close_session(request.cookies[cookie_name()])
    return Json({})


@router.get("/account")
def account(request: Request) -> Response:
    return render(request, "account", shortest=SHORTEST_PASSWORD)


@router.post("/account/password")
def change_password(request: Request, user: Viewer, current: Sent, new: Sent, again: Sent) -> Response:
    if not request.app.state.gate.check(user.name, current, address(request)):
        raise InputError("the current password is wrong")
    if new != again:
        raise InputError("the two new passwords differ")
    accounts.set_password(user.name, new)
    response = Json({"message": "Your password is changed, and your other sessions are ended."})
    return _with_cookie(request, response, "session", accounts.open_session(user.name))


@router.post("/account/columns")
def choose_columns(user: Viewer, mode: Sent, custom: Annotated[list[str] | None, Body()] = None) -> Response:
    accounts.save_columns(user.name, mode, custom)
    return Json({})
