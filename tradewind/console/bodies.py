"""What a request may carry: how large and intricate a body, and nothing that its action would pass over."""

import json
import re

from fastapi import HTTPException, Request

from rules.importer import LARGEST_BACKUP
from rules.language.source import suggestion
from rules.names import printable
from rules.units import format_size
from tradewind.console.web import API, MOST_IN_BASKET

LARGEST_LOGIN, LARGEST_BODY = 16 << 10, 4 << 20
DEEPEST = 8
# Validation spends a kilobyte on each wrong value, so a body's size alone doesn't bound its cost.
MOST_FIELDS, MOST_VALUES = 200, 20_000

_BACKUP = f"{API}/backup"  # it has its own readers, with their own limits
_BASKET = re.compile(rf"{API}/destinations/[^/]+/transfers/\w+")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}:,]', re.DOTALL)


def check_size(request: Request, *, needs_login: bool) -> None:
    """From the headers alone. The server reads no more than the length that they declare."""
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "send a Content-Length")
    most = LARGEST_LOGIN if not needs_login else LARGEST_BACKUP if request.scope["path"] == _BACKUP else LARGEST_BODY
    if int(request.headers.get("content-length", 0)) > most:
        raise HTTPException(413, f"this request can be at most {format_size(most)}")


async def check_shape(request: Request) -> None:
    """Of a JSON body that has passed `check_size`."""
    path = request.scope["path"]
    if path == _BACKUP or "json" not in request.headers.get("content-type", "").lower():
        return
    body = await request.body()
    most = MOST_VALUES + (MOST_IN_BASKET if _BASKET.fullmatch(path) else 0)
    depth = fields = values = 0
    for token in _JSON_TOKEN.finditer(body.decode(json.detect_encoding(body), "replace")):
        sign = token[0][0]
        depth += (sign in "[{") - (sign in "]}")
        fields += sign == ":"
        values += sign in "[{,"
        if not 0 <= depth <= DEEPEST or fields > MOST_FIELDS or values > most:
            limits = f"nested at most {DEEPEST} deep, with at most {MOST_FIELDS} fields and {most:,} values"
            raise HTTPException(413, f"this request must be JSON {limits}")


async def refuse_unread(request: Request) -> None:
    """An action is refused if it would pass over something that it was sent, such as a misplaced `dry_run`."""
    route = request.scope["route"]
    in_query = [field.alias for field in route.dependant.query_params]
    in_body = [field.alias for field in route.dependant.body_params]
    for name in request.query_params:
        if name not in in_query:
            hint = suggestion(name, in_query) or ("; its options go in the body" if in_body else "")
            raise HTTPException(422, printable(f"this action has no query parameter {name[:40]}{hint}"))
    if not in_body and request.scope["path"] != _BACKUP and (await request.body()).strip() not in (b"", b"{}"):
        raise HTTPException(422, "this action takes no body; its options go in the query")
