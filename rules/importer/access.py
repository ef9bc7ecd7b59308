"""How a Host is reached: its URL, and the fields of the block that holds its secrets."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from rules.errors import InputError
from rules.importer.backup import OldHost
from rules.importer.report import SECRET_WORD, Notes
from rules.language.source import Span
from rules.properties.cloud import BUCKET
from rules.scripts import is_script
from rules.web.urls import WEB_PORTS

MODULES = ("ftp", "ftps", "sftp", "http", "webdav", "s3", "gcs", "azure")

_STORES = {"s3": "s3", "gcs": "gs", "azure": "az"}
_CLOUDS_OWN_SERVERS = {"s3": r"(.*\.)?s3[.-](.*\.)?amazonaws\.com", "gcs": r"(.*\.)?googleapis\.com"}
_SECRET_HEADER = re.compile(rf"{SECRET_WORD}|cookie|key$", re.IGNORECASE)
_LINE_START = r"^([ \t]*(?:\[.*?\]|\(.*?\))?[ \t]*)"  # up to the path of a Directory's line
_QUERY = re.compile(r"\?([\w.-]+=[^\s{}]*)[ \t]*$", re.MULTILINE)


class Access:
    """Takes what concerns it out of `properties` and `directory`. An `InputError` leaves the Host out."""

    def __init__(self, host: OldHost, module: str, properties: dict[str, str], notes: Notes) -> None:
        self.module, self.properties, self.directory = module, properties, host.dir.replace("\r\n", "\n").strip()
        self.secrets: dict[str, Any] = {}
        self._host, self._notes = host, notes
        self._user, self._password = host.login.strip(), host.passwd
        self._conceal(host.passwd)
        self._server = self._split("host", host.host)
        self._user = self._take("login") or self._take("username") or self._user
        self._password = self._take("password") or self._password
        self.url = self._store() if module in _STORES else self._server_url()

    def _take(self, name: str) -> str:
        return self._filled(self.properties.pop(f"{self.module}.{name}", ""))

    def _filled(self, text: str) -> str:
        values = {"passwd": self._host.passwd, "login": self._host.login}
        return re.sub(r"\$host\[(passwd|login)\]", lambda found: values[found[1].lower()], text, flags=re.IGNORECASE)

    def _conceal(self, secret: str) -> str:
        self._notes.conceal(secret, public=f"{self._user} {self._host.nickname}")
        return secret

    def _split(self, setting: str, written: str) -> SplitResult:
        """A server's name or URL, without its login, which becomes the Host's."""
        found = re.fullmatch(r"(\w+://)?(?:([^/:]*)(?::(.*))?@)?(.*)", written.strip(), re.DOTALL)
        assert found  # all of it is optional
        scheme, user, password, rest = found.groups()
        self._user = self._filled(unquote(user or "")) or self._user
        self._password = self._conceal(self._filled(unquote(password or ""))) or self._password
        with suppress(ValueError):
            parts = urlsplit(
                (scheme or "//") + (f"[{rest}]" if re.fullmatch(r"[\da-f]*:[\da-f]*:[\da-f:]*", rest) else rest)
            )
            if re.fullmatch(r"[\w.:-]*", parts.hostname or "") and parts.port != 0:
                return parts
        raise InputError(f"{setting} is not the name of a server")

    def _location(self, usual_port: int | None, port: int | None = None) -> str:
        if not (name := self._server.hostname):
            raise InputError("it names no server")
        written = self._take("port").strip()
        if written and not (re.fullmatch(r"[0-9]{1,5}", written) and 0 < int(written) < 65536):
            raise InputError(f"{self.module}.port is not a port")
        port = int(written) if written else self._server.port or port or usual_port
        return (f"[{name}]" if ":" in name else name) + ("" if port == usual_port else f":{port}")

    def _web_origin(self, default: str) -> tuple[str, str]:
        scheme = self._take("scheme").strip().lower() or self._server.scheme or default
        if scheme not in WEB_PORTS:
            raise InputError(f"{self.module}.scheme is neither http nor https")
        return scheme, self._location(WEB_PORTS[scheme])

    def _server_url(self) -> str:
        path = ""
        if self.module in ("http", "webdav"):
            scheme, location = self._web()
            if self.module == "webdav":
                scheme, path = scheme.replace("http", "webdav"), quote(self._take("path").strip("/"))
        else:
            scheme, location = self._ftp() if self.module != "sftp" else self._sftp()
            if directory := self._server.path[1:]:
                self.properties.setdefault(f"{self.module}.cwd", directory)
                self._notes.add("check", "host", f"the directory after the server's name is now {self.module}.cwd")
        if "$" in self._user and "[" in self._user:
            raise InputError("its login is made from tokens")
        if self._password:
            self.secrets["password"] = self._password
        user = f"{quote(self._user, safe='')}@" if self._user else ""
        return f"{scheme}://{user}{location}/{path}".rstrip("/")

    def _ftp(self) -> tuple[str, str]:
        kind = self.properties.get("ftps.connectionType", "").strip().upper()
        location = self._location(None if kind == "FTPS" else 21, 21)
        if self.module == "ftps" and not kind:
            advice = "without it OpenECPDS used no TLS, and Tradewind does; for plain FTP, change the URL to ftp:"
            self._notes.add("check", "ftps.connectionType", advice)
        elif self.module == "ftps" and kind == "FTP":
            self._notes.add(
                "changed", "ftps.connectionType", "FTP is without TLS, so the URL is ftp: and keys are ftp.*"
            )
            self.module = "ftp"
            own = {key: value for key, value in self.properties.items() if not key.startswith("ftp.")}
            for name in ("connectionType", "strict", "protocol"):
                own.pop(f"ftps.{name}", None)
            self.properties = {re.sub(r"^ftps\.", "ftp.", key): value for key, value in own.items()}
        return self.module, location

    def _sftp(self) -> tuple[str, str]:
        passphrase = self._take("passPhrase")
        if key := self._private_key():
            self.secrets["private_key"] = key
            if passphrase and self._password not in ("", passphrase):
                self._notes.add("check", "passwd", "left out: the block holds the key and its passphrase")
            self._password = passphrase or self._password
        return "sftp", self._location(22)

    def _private_key(self) -> str:
        key = self._take("privateKey").replace("\\n", "\n").strip()
        if key and "PRIVATE KEY-----" not in key:
            self._notes.add("fix", f"{self.module}.privateKey", "left out: it is not a key in OpenSSH or PEM form")
            return ""
        return key and key + "\n"

    def _web(self) -> tuple[str, str]:
        if self.module == "webdav" and not ("webdav.scheme" in self.properties or self._server.scheme):
            self._notes.add("check", "webdav.scheme", "it is not set, and https is assumed")
        scheme, location = self._web_origin("http" if self.module == "http" else "https")
        self._headers()
        if not is_script(Span.of(self.directory)):
            self.directory = re.sub(rf"{_LINE_START}(https?://[^/\s]+)", self._own_path, self.directory, flags=re.M)
            self._query()
        if (token := self.secrets.get("token")) and self._password:
            if self._password not in token:
                self._notes.add("check", "passwd", "left out: a Host sends a token or a password, not both")
            self._password = ""
        return scheme, location

    def _own_path(self, found: re.Match[str]) -> str:
        """A URL on the Host's own server is just a path."""
        if found[2].rpartition("@")[2].split("//")[-1].partition(":")[0].lower() not in (
            self._server.hostname,
            "$host[host]",
        ):
            return found[0]
        self._split("dir", re.sub(r"(?i)\$host\[host\]", "server", found[2]))
        self._notes.add("changed", "dir", "a URL on the Host's own server is written as a path")
        return found[1]

    def _headers(self) -> None:
        kept = []
        setting = f"{self.module}.headers"
        for line in self.properties.pop(setting, "").splitlines():
            name, colon, written = (part.strip() for part in line.partition(":"))
            value = self._filled(written)
            kind, _, rest = value.partition(" ")
            if not colon:
                continue  # as OpenECPDS did
            if name.lower() == "authorization" and kind.lower() == "bearer":
                self._token(setting, rest.strip())
            elif name.lower() == "authorization" and kind.lower() == "basic" and (login := _basic_login(rest)):
                self._user, self._password = login[0], self._conceal(login[1])
            elif _SECRET_HEADER.search(name) or "$host[passwd]" in written.lower() or self._notes.hide(value) != value:
                self._token(setting, value, tokenHeader=name)
            else:
                kept.append(f"{name}: {value}")
        if kept:
            self.properties[setting] = "\n".join(kept)

    def _query(self) -> None:
        """One query string that ends every line becomes a property, less any secret in it."""
        queries = _QUERY.findall(self.directory)
        if len(set(queries)) != 1 or len(queries) != len(Span.of(self.directory).lines()):
            return
        if "$" in re.sub(r"(?i)\$host\[(passwd|login)\]", "", queries[0]):
            return
        plain = []
        for parameter in queries[0].split("&"):
            name, _, value = parameter.partition("=")
            if "$host[passwd]" in value.lower() or self._notes.hide(f"?{parameter}") != f"?{parameter}":
                self._token("dir", self._filled(unquote(value)), tokenParameter=name)
            else:
                plain.append(self._filled(parameter))
        if plain:
            self.properties[f"{self.module}.query"] = "&".join(plain)
        self.directory = _QUERY.sub("", self.directory)
        self._notes.add("changed", "dir", "its query string is moved to the Properties")

    def _token(self, setting: str, token: str, **sent_as: str) -> None:
        if self.secrets.setdefault("token", self._conceal(token)) != token:
            self._notes.add("fix", setting, "a second secret is left out, because a Host sends only one")
            return
        self.properties |= {f"{self.module}.{key}": name for key, name in sent_as.items()}

    def _store(self) -> str:
        endpoint, signature = self._endpoint()
        if endpoint:
            self.properties[f"{self.module}.url"] = endpoint
        if (prefix := self._take("prefix").strip()) and self.module != "azure":
            self.properties[f"{self.module}.prefix"] = prefix.rstrip("/") + "/"
        if self.module == "azure":
            self._azure_login(endpoint, signature)
        elif self.module == "gcs":
            self._google_login()
        elif self._user and self._password:
            self.secrets = {"aws_access_key_id": self._user, "aws_secret_access_key": self._password}
        elif self._user or self._password:
            self._notes.add("fix", ["login", "passwd"], "S3 needs both an access key ID and its secret")
        return f"{_STORES[self.module]}://{self._bucket()}"

    def _endpoint(self) -> tuple[str, str]:
        """Empty for the cloud's own servers. Also gives the query string of its URL."""
        if written := self._take("url"):
            parts = self._split(f"{self.module}.url", written)
            return f"{parts.scheme or 'https'}://{parts.netloc}{parts.path}".rstrip("/"), parts.query
        if (
            re.fullmatch(_CLOUDS_OWN_SERVERS.get(self.module, ""), self._server.hostname or "")
            or not self._server.hostname
        ):
            return "", ""
        return "://".join(self._web_origin("http" if self.module == "s3" else "https")), ""

    def _bucket(self) -> str:
        key = "containerName" if self.module == "azure" else "bucketName"
        if not (bucket := self._take(key).strip() or self._server.path.strip("/")):
            # OpenECPDS then takes the first part of each path.
            start = re.compile(rf"{_LINE_START}/?([a-z0-9][a-z0-9._-]*)/", re.MULTILINE)
            named = [found[2] for found in start.finditer(self.directory)]
            if len(set(named)) != 1 or len(named) != len(Span.of(self.directory).lines()):
                raise InputError(f"it has no {self.module}.{key}, and its Directory doesn't keep to one bucket")
            bucket, self.directory = named[0], start.sub(r"\1/", self.directory)
            self._notes.add("changed", "dir", "the bucket is moved from its start to the URL")
        if not re.fullmatch(BUCKET, bucket):
            raise InputError(f"{self.module}.{key} is not the name of a bucket")
        return bucket

    def _azure_login(self, endpoint: str, signature: str) -> None:
        signature = self._take("sasToken").strip().lstrip("?") or signature
        if sas_url := self._take("sasUrl"):
            if "sig=" in sas_url:
                signature = sas_url.partition("?")[2].strip()
            else:
                self._notes.add("fix", "azure.sasUrl", "Tradewind doesn't fetch signatures; put one in a block")
        if not endpoint:
            raise InputError("it names no storage account")
        if signature:
            login = f"SharedAccessSignature={self._conceal(signature)}"
        elif self._password:
            login = f"AccountName={self._user};AccountKey={self._password}"
        else:
            return
        self.secrets = {"connection_string": f"BlobEndpoint={endpoint};{login}"}

    def _google_login(self) -> None:
        key, email = self._private_key(), self._take("clientEmail").strip()
        client, key_id = self._take("clientId"), self._take("privateKeyId")
        project = self.properties.get("gcs.projectId") or email.partition("@")[2].partition(".")[0]
        if email and project and _is_rsa_key(key):
            account = {
                "type": "service_account",
                "project_id": project,
                "client_email": email,
                "client_id": self._user or client,
                "private_key_id": self._password or key_id,
                "private_key": key,
                "token_uri": "https://oauth2.googleapis.com/token",
            }
            self.secrets = {"service_account_info": account, "project": project}
        elif key or email or self._password:
            self._notes.add(
                "fix", ["gcs.clientEmail", "gcs.privateKey"], "a service account needs both, and an RSA key"
            )


def _is_rsa_key(text: str) -> bool:
    """Prefect's GCP block can't be saved with any other."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        return isinstance(load_pem_private_key(text.encode(), None), RSAPrivateKey)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False


def _basic_login(encoded: str) -> tuple[str, str] | None:
    try:
        user, colon, password = b64decode(encoded.strip(), validate=True).decode().partition(":")
    except ValueError:
        return None
    return (user, password) if colon else None
