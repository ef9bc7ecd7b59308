"""Quoting what a server or a library said, which may repeat the login that it was given."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from transports.contract import Secrets

_SHORTEST = 6  # hiding a shorter secret wherever its letters occur would garble messages, and give it away
_SECRET_FIELD = re.compile(r"(?:password|secret|token|key|connection_string)$")
_SECRET_PART = re.compile(r"(?:AccountKey|sig)=([^;&]+)", re.IGNORECASE)  # of an Azure connection string or URL

_withheld: set[str] = set()  # for the life of the process


def concealed(said: str) -> str:
    """Without any secret that this process has used. Call it before the text is cut short or escaped."""
    for secret in sorted(_withheld.copy(), key=len, reverse=True):
        said = said.replace(secret, "***")
    return said


def withhold(secret: str) -> str:
    """Have `concealed` hide it, however it is encoded. Returns it."""
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= _SHORTEST:
            raw = line.encode(errors="replace")
            encoded = quote(raw), quote(raw, safe=""), b64encode(raw).decode(), json.dumps(line)[1:-1]
            _withheld.update([line, unquote(line), *encoded])
    return secret


def withhold_login(login: Secrets) -> None:
    for secret in (login.password, login.private_key, login.token, *_cloud_secrets(login.cloud or {})):
        withhold(secret or "")


def _cloud_secrets(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _cloud_secrets(value)
        elif isinstance(value, str):
            yield from _SECRET_PART.findall(value)
            if _SECRET_FIELD.search(name) or name == "service_account_file":  # the key may be pasted for its path
                yield value
