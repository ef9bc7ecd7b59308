"""Host Properties for HTTP and WebDAV."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from rules.language.secrets import USE_A_BLOCK, carries_a_secret
from rules.properties.methods import MethodOptions, RenamingOptions, ServerOptions
from rules.properties.values import AnyCase
from rules.units import Flag, Size
from rules.web.urls import origin

_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_OUR_HEADERS = {"content-length", "transfer-encoding", "range", "expect", "depth", "destination", "overwrite"}
_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?/?"


class WebOptions(ServerOptions):
    """What HTTP and WebDAV have in common."""

    scheme: Annotated[Literal["http", "https"], AnyCase] | None = None
    """If given, it must agree with the URL about TLS."""

    ssl_validation: Flag = Field(default=True, alias="sslValidation")
    """Verify the server's certificate and its name."""

    ca_file: str | None = Field(default=None, alias="caFile")
    """A PEM file, on the Mover, of the authorities to trust instead of the system's."""

    proxy: str | None = None
    """`http://proxy:3128`, `socks5h://proxy:1080` or `host=proxy,port=3128`. The environment's is never used."""

    headers: str | None = None
    """More request headers, one `Name: value` to a line. They go only where the credentials may."""

    query: str | None = Field(default=None, pattern=r'^[!"$-~]+$')
    """A query string for every URL, already percent-encoded: `format=grib&area=50%2C0`."""

    token_header: str | None = Field(default=None, alias="tokenHeader", pattern=f"^{_HEADER_NAME}$")
    """Send the credentials' token in this header, such as `X-API-Key`, and not as a bearer token."""

    token_parameter: str | None = Field(default=None, alias="tokenParameter", pattern=r"^[\w.-]+$")
    """Send the credentials' token as this query parameter, and not as a bearer token."""

    trusted_origins: str | None = Field(default=None, alias="trustedOrigins")
    """Other servers that get the credentials after a redirect, with commas between: `https://login.example.org`."""

    content_encoding: Annotated[Literal["keep", "decode"], AnyCase] | None = Field(
        default=None, alias="contentEncoding"
    )
    """What to do with a file that comes compressed though it was asked for as stored. Without it, one whose
    name ends as the compression does (`.gz`) is kept, and any other is refused."""

    allow_html: Flag = Field(default=False, alias="allowHtml")
    """Take a web page as a file even if its name doesn't end in `.html`. Otherwise it counts as an error page."""

    ignore_etag: Flag = Field(default=False, alias="ignoreEtag")
    """Tell versions apart by size and time alone, for a cluster whose servers give one file different ETags."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Don't ask the server for the size of an upload. The history then says that nothing was verified."""

    max_size: Size = Field(default=100 << 20, alias="maxSize", gt=0)
    """The longest listing to read. A longer one is an error."""

    def header_values(self) -> dict[str, str]:
        return _header_values(self.headers or "")

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, written: str | None) -> str | None:
        _header_values(written or "")
        return written

    @field_validator("query")
    @classmethod
    def _no_secret(cls, written: str | None) -> str | None:
        for name in filter(carries_a_secret, re.findall(r"(?:^|[?&])([\w.-]+)=[^&]", written or "")):
            raise ValueError(f"{USE_A_BLOCK}; `tokenParameter = {name}` then sends its token")
        return written

    @field_validator("trusted_origins")
    @classmethod
    def _bare_origins(cls, written: str | None) -> str | None:
        urls = (written or "").replace(",", " ").split()
        if not all(re.fullmatch(f"https?://{_SERVER}", url) for url in urls):
            raise ValueError("expected origins such as https://login.example.org, with no path")
        return ",".join(map(origin, urls)) or None

    @field_validator("proxy")
    @classmethod
    def _proxy_url(cls, written: str | None) -> str | None:
        if written is None:
            return None
        parts = dict(re.findall(r'(\w+)\s*=\s*"?([^\s,;"]+)', written))
        if "host" in parts and parts.keys() <= {"protocol", "host", "port"}:
            written = f"{parts.get('protocol', 'http')}://{parts['host']}:{parts.get('port', 8080)}"
        if not re.fullmatch(f"(?:https?|socks5h?)://{_SERVER}", written):
            raise ValueError("expected a URL such as http://proxy:3128, or host=proxy,port=3128")
        return written


class HttpOptions(MethodOptions, WebOptions):
    """For `http:` and `https:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        "protocol supportedProtocols": "the newest TLS version that both sides have is used",
        "strict": "`sslValidation` checks the server's name too",
        "authheader authcache credentials": "a Host's credentials go with every request to it",
        "allowCircularRedirects": "up to ten redirects are followed, wherever they lead",
        "enableContentCompression": "listings may come compressed; for files, see `contentEncoding`",
        "encodeURL": "names are always percent-encoded, once",
        "listMaxThreads listMaxWaiting": "a listing is one request",
        "listMaxFiles listMaxDirs": "a listing is never cut short; `maxSize` bounds it",
        "ftpLike ftpuser ftpgroup": "listings are not rewritten as FTP's",
    }

    read_index: Flag = Field(default=True, alias="dodir")
    """Each path of the Directory is an index page. With `no`, it is the URL of one file."""

    date_order: Annotated[Literal["dmy", "mdy"], AnyCase] | None = Field(default=None, alias="dateOrder")
    """How to read an index's all-number dates. Without it, `1/2/2027` is month first and `01-02-2027` day first."""

    select: str | None = None
    """A CSS selector for the links that are files, on a page that is not a plain index: `#downloads a`."""

    use_head: Flag = Field(default=False, alias="useHead")
    """Ask for the size and time of each file that the index gives no time for. It costs a request a file."""

    @field_validator("select")
    @classmethod
    def _check_selector(cls, written: str | None) -> str | None:
        if written in (None, "a[href]"):  # OpenECPDS's default, which must not make every page an index
            return None
        from rules.web.pages import check_selector  # here, to keep the HTML parser out of every start-up

        check_selector(written)
        return written


class WebdavOptions(RenamingOptions, WebOptions):
    """For `webdav:` and `webdavs:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        "supportedProtocols": HttpOptions.ignored["protocol supportedProtocols"],
        "connectTimeout socketTimeout": "`ectrans.connectTimeOut` and `ectrans.streamTimeout` set the time-outs",
        "useLock lockOwner lockTimeout": "an upload has a temporary name of its own, so it needs no lock",
    }


def _header_values(written: str) -> dict[str, str]:
    values = {}
    for line in filter(str.strip, written.splitlines()):
        found = re.fullmatch(rf"({_HEADER_NAME})\s*:\s*([^\x00-\x1f\x7f]*)", line.strip())
        if not found:
            raise ValueError("expected one `Name: value` to a line")
        if found[1].lower() in _OUR_HEADERS:
            raise ValueError(f"{found[1]} is set by the transfer itself")
        if carries_a_secret(found[1]):
            raise ValueError(f"{USE_A_BLOCK}; `tokenHeader = {found[1]}` then sends its token")
        values[found[1]] = found[2]
    return values
