"""Host Properties for FTP and FTPS."""

import codecs
import string
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from rules.properties.methods import RenamingOptions, ServerOptions
from rules.properties.values import AnyCase
from rules.units import Flag


class FtpOptions(RenamingOptions, ServerOptions):
    """For `ftp:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        "commTimeOut dataTimeOut portTimeOut connectionTimeOut readTimeOut closeTimeOut": (
            "`ectrans.connectTimeOut` and `ectrans.streamTimeout` cover every method"
        ),
        "keepAlive useNoop setNoop keepControlConnectionAlive dataAlive retryAfterTimeoutOnCheck": (
            "connections are kept, with TCP keep-alive, and made again when they are lost"
        ),
        "sendBuffSize receiveBuffSize": "the system sizes TCP buffers",
        "parallelStreams": "each file takes one data connection",
        "lowPort": "active mode listens on a port that the system chooses",
        "mksuffix": "temporary names are always unique",
        "ignoreDelete": "nothing is deleted before an upload",
        "mkdirsCmdIndex ignoreMkdirsCmdErrors": "only missing directories are made, and the upload decides",
        "usenlist like ftpLike ftpuser ftpgroup": "listings come from MLSD or LIST",
    }

    passive: Flag = True
    """With `no`, the server makes the data connections to us (active mode)."""

    extended: Flag = True
    """Try EPSV or EPRT before PASV or PORT. Set `no` if a firewall passes only those. IPv6 needs it."""

    listen_address: IPv4Address | IPv6Address | None = Field(default=None, alias="listenAddress")
    """In active mode, the local address to listen on, if not that of the control connection."""

    pipelining: Flag = True
    """Send several commands at once, if a test at login shows that the server answers them all."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Don't ask the server for the size of an upload. The history then says that nothing was verified."""

    chmod: str | None = Field(default=None, pattern=r"^[0-7]{3,4}$")
    """The mode to give each upload before it is renamed, such as `640`. A refusal is only a warning."""

    delete_on_rename: Flag = Field(default=True, alias="deleteOnRename")
    """Replace an existing file even if the server won't rename over it. With `no`, that delivery fails."""

    post_connect_commands: str | None = Field(default=None, alias="postConnectCmd")
    """FTP commands to send after each login, one a line, such as `SITE UMASK 002`. Each must succeed."""

    charset: str = "utf-8"
    """How the server encodes names, such as `latin-1` or `shift_jis`."""

    date_order: Annotated[Literal["mdy", "dmy"], AnyCase] = Field(default="mdy", alias="dateOrder")
    """Whether `12-03-26` in a Windows listing has the month first (`mdy`) or the day (`dmy`)."""

    @field_validator("passive", "make_directories", mode="before")
    @classmethod
    def _other_words_for_yes(cls, written: object) -> object:
        """OpenECPDS also has `passive = shared` and `mkdirs = remote`."""
        return "yes" if str(written).strip().lower() in ("shared", "remote") else written

    @field_validator("charset")
    @classmethod
    def _fit_for_commands(cls, written: str) -> str:
        try:
            if string.printable.encode(written) == string.printable.encode():
                return codecs.lookup(written).name
        except (LookupError, UnicodeError):
            pass
        raise ValueError("expected a charset that includes ASCII, such as utf-8, latin-1 or shift_jis")


class FtpsOptions(FtpOptions):
    """For `ftps:` Hosts."""

    connection_type: Literal["FTPES", "FTPS"] | None = Field(default=None, alias="connectionType")
    """`FTPES` (or `explicit`) asks for TLS after the greeting; `FTPS` (or `implicit`) starts with it.
    Without it, only port 990 is implicit."""

    strict: Flag = True
    """Verify the server's certificate and name. With `no`, anyone on the way can pose as the server."""

    ca_file: str | None = Field(default=None, alias="caFile")
    """A PEM file, on each Mover, of the certificate authorities to trust in place of the system's."""

    protocol: Annotated[Literal["tls", "tlsv1.2", "tlsv1.3"], AnyCase] = "tls"
    """The highest TLS version to use: `TLSv1.2` helps with servers whose data connections fail under 1.3."""

    @field_validator("connection_type", mode="before")
    @classmethod
    def _known_type(cls, written: object) -> str | None:
        if written is None:
            return None
        word = str(written).strip().upper()
        if word == "FTP":
            raise ValueError("an ftps: Host always uses TLS; for plain FTP, use an ftp: URL")
        return {"EXPLICIT": "FTPES", "IMPLICIT": "FTPS"}.get(word, word)
