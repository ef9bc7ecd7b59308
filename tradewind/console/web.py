"""What the routes share: who is asking, what they name, and how an answer is written."""

import hmac
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from markupsafe import Markup, escape

from models.catalogue.destinations import Destination, Host, find_host
from models.db.ledger import reading
from models.settings import settings
from rules.access import Role
from rules.columns import COLUMNS, cell
from rules.errors import InputError
from rules.names import printable
from rules.units import counted, format_size, format_time
from tasks.operations.accounts import User
from tasks.operations.actions import destination_named

API = "/api/v1"
MOST_IN_BASKET = 200_000  # transfers


def cookie_name(purpose: str = "session") -> str:
    """Browsers share cookies between ports, and a machine may have several consoles."""
    return f"tradewind-{settings().console_port}-{purpose}"


def csrf_token(request: Request) -> str:
    return hmac.new(request.cookies.get(cookie_name(), "").encode(), b"csrf", "sha256").hexdigest()


def require(user: User, role: Role) -> User:
    if not user.role.covers(role):
        raise HTTPException(403, f"this needs the {role} role, and {user.name} has the {user.role} role")
    return user


def _having(role: Role) -> Any:
    async def user(request: Request) -> User:
        return require(request.state.user, role)

    return Depends(user)


@contextmanager
def looking_up() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise HTTPException(404, str(error)) from None


def _dest(destination: str) -> Destination:
    with looking_up():
        return destination_named(destination)


def _host(host: str) -> Host:
    with looking_up(), reading() as db:
        return find_host(db, host)


Viewer = Annotated[User, _having(Role.VIEWER)]
Operator = Annotated[User, _having(Role.OPERATOR)]
Administrator = Annotated[User, _having(Role.ADMINISTRATOR)]
NamedDestination = Annotated[Destination, Depends(_dest)]
NamedHost = Annotated[Host, Depends(_host)]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since a file's name need not be UTF-8."""
        return json.dumps(content, separators=(",", ":")).encode()


def url(*parts: object, **query: object) -> str:
    path = "".join(f"/{quote(str(part), safe='')}" for part in parts)
    return f"{path or '/'}?{urlencode({key: value for key, value in query.items() if value})}".removesuffix("?")


def _prefect(path: str = "") -> str:
    return settings().ui_url + path


def _when(time: str | float | None) -> str:
    return (format_time(time) if isinstance(time, float | int) else time or "").replace("T", " ").removesuffix("Z")


def unlinked(markdown: str) -> str:
    """Without its links to the manual, which the console doesn't serve."""
    return re.sub(r"\[([^\]]+)\]\([\w/]+\.md[^)]*\)", r"\1", markdown)


def _prose(text: str | None) -> Markup:
    """Text in which backquotes mark code."""
    plain = printable(" ".join(unlinked(text or "").split()))
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(plain))))


def _setting(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in (None, "", {}, []):
        return "\N{EM DASH}"
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tradewind.console"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(url=url, prefect=_prefect, counted=counted, COLUMNS=COLUMNS, API=API)
_TEMPLATES.filters.update(
    when=_when,
    prose=_prose,
    setting=_setting,
    size=lambda size: "" if size is None else format_size(size),
    number="{:,}".format,
    text=lambda value: "" if value is None else printable(str(cell(value))),
)


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    common = {"request": request, "user": getattr(request.state, "user", None), "csrf": csrf_token(request)}
    page = _TEMPLATES.get_template(f"{template}.html").render(common | context)
    return HTMLResponse(page.encode(errors="backslashreplace"), status)


def refusal(request: Request, status: int, cause: str) -> HTMLResponse | Json:
    """A page for a person, and JSON for a program."""
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith(f"{API}/"):
        return render(request, "error", status, status=status, cause=cause)
    return Json({"error": printable(cause)}, status)
