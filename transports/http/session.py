"""Requests to one Host: its login, and the redirects that may lead away from it."""

import base64
import string
import threading
from collections.abc import Mapping
from importlib.metadata import version
from urllib.parse import quote, urljoin, urlsplit

from rules.errors import FileError, HostError
from rules.names import printable
from rules.properties.http import WebOptions
from rules.web.queries import encode_query
from rules.web.urls import encode_path, origin
from transports.contract import Endpoint
from transports.curl import NetworkRoute
from transports.http.connection import HttpConnection, HttpRequest
from transports.http.replies import HttpReply, host_fault

_USER_AGENT = f"Tradewind/{version('tradewind')} (scheduled file feeds)"
_MOST_REDIRECTS = 10
_MOST_ORIGINS = 4


class LoginError(HostError):
    """The server answered 401."""


class Session:
    """Each origin has a connection of its own, and so its own cookies."""

    def __init__(self, endpoint: Endpoint, options: WebOptions) -> None:
        scheme = "https" if endpoint.scheme.endswith("s") else "http"
        if options.scheme not in (None, scheme):
            raise HostError(f"the Properties say scheme = {options.scheme}, but the URL is {endpoint.scheme}://")
        host = f"[{endpoint.hostname}]" if ":" in endpoint.hostname else endpoint.hostname
        self._home = origin(f"{scheme}://{host}:{endpoint.port or ''}")
        # A redirect from port 80 to TLS on the same host leads to the same server.
        upgraded = self._home if urlsplit(self._home).port else self._home.replace("http:", "https:")
        self._trusted = {self._home, upgraded, *(options.trusted_origins or "").split(",")}
        self._endpoint, limits = endpoint, endpoint.properties.ectrans
        self._route = NetworkRoute(
            options.ssl_validation, options.ca_file, options.proxy, limits.connect_timeout, limits.stall_timeout
        )
        self._private_headers, self._query = _credentials(endpoint, options)
        self._connections: dict[str, HttpConnection] = {}
        self._closed = threading.Event()
        self._in_use = threading.Lock()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def locate(self, path: str) -> str:
        return self._home + encode_path(path)

    def request(self, path: str, request: HttpRequest, *, further: bool = False, query: str = "") -> HttpReply:
        """Raises what is the Host's fault, and returns any other reply.

        `further` says that the operation has made a request already, so that this one must be paced.
        """
        query = "&".join(filter(None, [encode_query(query), self._query]))
        url = self.locate(path) + (f"?{query}" if query else "")
        for hop in range(_MOST_REDIRECTS + 1):
            if further or hop:
                self._endpoint.pace()
            reply = self._exchange(url, request)
            if not reply.redirects(request.method):
                return reply
            url = _follow(path, reply)
            if request.body and not request.body.rewind():
                raise FileError(f"{printable(path)} was redirected after much of it had been sent")
        raise FileError(f"{printable(path)} was redirected more than {_MOST_REDIRECTS} times")

    def close(self) -> None:
        self._closed.set()
        # A request under way sees the flag within a second, and comes here itself.
        if self._in_use.acquire(blocking=False):
            while self._connections:
                self._connections.popitem()[1].close()
            self._in_use.release()

    def _exchange(self, url: str, request: HttpRequest) -> HttpReply:
        where = self._home if url.startswith(f"{self._home}/") else origin(url)
        trusted = where in self._trusted
        headers = {"user-agent": _USER_AGENT, "expect": "", **request.headers}
        if trusted:
            headers |= self._private_headers
        try:
            with self._in_use:
                if self._closed.is_set():
                    raise HostError(f"the connection to {self._home} was closed")
                connection = self._connection(where)
                reply = connection.exchange(url, request, {name.title(): value for name, value in headers.items()})
        finally:
            if self._closed.is_set():
                self.close()
        if fault := host_fault(request.method, reply, connection.server):
            raise fault
        if reply.status == 401:
            raise LoginError(f"{connection.server} {self._why_unauthorized(reply, where)}")
        return reply

    def _connection(self, where: str) -> HttpConnection:
        connection = self._connections.pop(where, None)
        if len(self._connections) == _MOST_ORIGINS:
            self._connections.pop(next(iter(self._connections))).close()  # the one longest unused
        connection = connection or HttpConnection(where, self._route, self._closed)
        self._connections[where] = connection
        return connection

    def _why_unauthorized(self, reply: HttpReply, where: str) -> str:
        login = self._endpoint.login
        if where not in self._trusted:
            return f"wants a login, which follows a redirect only if trustedOrigins names {where}"
        if login.token is None and login.password is None:
            return "wants a password or a token, and the Host has neither"
        offered = reply.headers.get("www-authenticate", "").partition(" ")[0].lower()
        if offered in ("digest", "ntlm", "negotiate"):
            return f"refused the login and asks for {offered}; only a basic password or a token can be sent"
        return "refused the token" if login.token else f"refused the password of {self._endpoint.user}"


def _credentials(endpoint: Endpoint, options: WebOptions) -> tuple[Mapping[str, str], str]:
    """The headers and the query string that only the Host may see."""
    headers = {name.lower(): value for name, value in options.header_values().items()}
    query = [options.query.removeprefix("?")] if options.query else []
    token, password = (endpoint.login.token or "").strip(), endpoint.login.password
    if not token.isprintable():
        raise HostError("the token holds a control character")
    if password is not None or endpoint.user:
        pair = f"{endpoint.user or ''}:{password or ''}"
        headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    if token and options.token_parameter:
        query.append(f"{options.token_parameter}={quote(token, safe='')}")
    elif token and options.token_header:
        headers[options.token_header.lower()] = token
    elif token:
        headers["authorization"] = f"Bearer {token}"
    return headers, "&".join(query)


def _follow(path: str, reply: HttpReply) -> str:
    """Where a redirect leads, without any login that the server put in it."""
    try:
        location = quote(reply.headers["location"], safe=string.punctuation, encoding="latin-1")
        url = urljoin(reply.url, location)
        parts, where = urlsplit(url), origin(url)
    except ValueError:
        raise FileError(f"{printable(path)} is redirected to a malformed URL") from None
    if not parts.hostname or parts.scheme not in ("https", urlsplit(reply.url).scheme):
        reason = "would drop TLS" if parts.scheme == "http" else "is not a web server"
        raise FileError(f"{printable(path)} is redirected to {where}, which {reason}")
    return where + (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
