"""Bearer tokens from Google's and Microsoft's own libraries, which are loaded only here."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rules.errors import HostError
from rules.names import printable
from transports.curl import NetworkRoute
from transports.quoting import concealed, withhold

Token = Callable[[], str]  # renews it when it nears its end

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_AZURE_SCOPE = "https://storage.azure.com/.default"


@contextmanager
def logging_in(cloud: str) -> Iterator[None]:
    """These libraries share no base error, and whatever they raise means that there is no login."""
    try:
        yield
    except HostError:
        raise
    except Exception as error:
        cause = " ".join(concealed(str(error)).split())[:300] or type(error).__name__
        raise HostError(f"can't log in to {cloud}: {printable(cause)}") from None


def google_token(block: Mapping[str, Any], route: NetworkRoute) -> Token:
    """A block with no service account asks for the machine's own identity."""
    import google.auth
    from google.auth.transport.requests import Request
    from google.oauth2.service_account import Credentials

    account: Any = Credentials
    request = partial(Request(), timeout=route.connect_timeout, proxies=_proxies(route))
    with logging_in("Google Cloud"):
        if info := block.get("service_account_info"):
            credentials = account.from_service_account_info(info, scopes=_GOOGLE_SCOPES)
        elif file := block.get("service_account_file"):
            credentials = account.from_service_account_file(Path(file).expanduser(), scopes=_GOOGLE_SCOPES)
        else:
            credentials, _ = google.auth.default(scopes=_GOOGLE_SCOPES)
    lock = threading.Lock()  # an upload is aborted from another thread

    def token() -> str:
        with lock, logging_in("Google Cloud"):
            if not credentials.valid:
                credentials.refresh(request)
            return withhold(str(credentials.token))

    return token


def azure_token(block: Mapping[str, Any], route: NetworkRoute) -> Token:
    """A block with no service principal asks for the machine's own identity."""
    from azure import identity

    principal = [block.get(name) or "" for name in ("tenant_id", "client_id", "client_secret")]
    limits: dict[str, Any] = {"connection_timeout": route.connect_timeout, "read_timeout": route.connect_timeout}
    with logging_in("Azure"):
        credential = (
            identity.ClientSecretCredential(*principal, retry_total=0, proxies=_proxies(route), **limits)
            if any(principal)
            else identity.DefaultAzureCredential(**limits)
        )
        provide = identity.get_bearer_token_provider(credential, _AZURE_SCOPE)  # which keeps the token

    def token() -> str:
        with logging_in("Azure"):
            return withhold(provide())

    return token


def _proxies(route: NetworkRoute) -> dict[str, str] | None:
    return {"https": route.proxy} if route.proxy else None
