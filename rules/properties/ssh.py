"""Host Properties for local directories and for the methods over SSH."""

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, field_validator

from rules.commands import check_command
from rules.properties.methods import RenamingOptions, ServerOptions
from rules.units import Duration, Flag


def _parse_mode(written: object) -> int:
    if not re.fullmatch(r"0?[0-7]{3,4}", digits := str(written).strip()):
        raise ValueError("expected an octal mode such as 644 or 0644")
    return int(digits, 8)


def _parse_algorithms(written: object) -> tuple[str, ...]:
    """`none` and `default` are how OpenECPDS leaves the choice open."""
    names = re.findall(r"[^\s,]+", str(written))
    return tuple(name for name in names if name.lower() not in ("none", "default"))


Mode = Annotated[int, BeforeValidator(_parse_mode), PlainSerializer("{:04o}".format)]
Algorithms = Annotated[tuple[str, ...], BeforeValidator(_parse_algorithms), PlainSerializer(",".join)]


class FileOptions(RenamingOptions):
    """For `file:` Hosts."""

    mode: Mode | None = Field(default=None, alias="chmod")
    """The octal mode of delivered files, such as `644`, set before the rename. A refusal is only a warning."""


class SshOptions(FileOptions, ServerOptions):
    """For `ssh:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        "connectTimeOut": "ectrans.connectTimeOut sets it for every method",
        "sessionTimeOut serverAliveCountMax": "ectrans.streamTimeout says when a silent server is given up",
        "bulkRequestNumber useWriteFlush options": "it tunes Java's SSH library",
        "listMaxThreads listMaxWaiting listMaxDirs": "listings are streamed, one directory at a time",
        "preferredAuthentications": "the key is offered, then the password, as the credentials hold them",
        "clientVersion": "the client gives its own name",
        "mksuffix": "every temporary name is unique",
        "usecleanpath": "directories are made under the names that the delivery uses",
        "ignoreMkdirsCmdErrors mkdirsCmdIndex": "no command is run when a directory is made",
    }

    fingerprint: str | None = Field(default=None, alias="fingerPrint")
    """The only host key to accept: `SHA256:...`, or MD5 as `ab:cd:...`. Without it, the first is pinned."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Don't ask the server for the size of an upload. The history then says that nothing was verified."""

    command: Annotated[str, AfterValidator(check_command)] | None = Field(default=None, alias="execCmd")
    """A command for the server's `sh` to run after each rename. `$filename`, `$dirname` and `$basename` are
    passed as data, inside quotes or not."""

    command_status: int = Field(default=0, alias="execCode", ge=0, le=255)
    """The exit status that `execCmd` must end with. Any other fails the file."""

    ciphers: Algorithms = Field(default=(), alias="cipher")
    """The only ciphers to offer, best first, with commas between. By default AES-GCM comes first."""

    macs: Algorithms = Field(default=(), alias="mac")
    """The only message authentication codes to offer."""

    key_exchanges: Algorithms = Field(default=(), alias="kex")
    """The only key exchanges to offer."""

    host_key_types: Algorithms = Field(default=(), alias="serverHostKey")
    """The only kinds of host key to accept, such as `ssh-ed25519`."""

    compression: Algorithms = ()
    """`zlib` compresses the connection, if the server agrees. The files arrive as they are."""

    keepalive: Duration = Field(default=30.0, alias="serverAliveInterval")
    """After this much silence a packet is sent, so that firewalls keep the connection. 0 sends none."""

    source_address: str | None = Field(default=None, alias="listenAddress")
    """The local address to connect from."""

    @field_validator("compression")
    @classmethod
    def _only_zlib(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not {"zlib", "zlib@openssh.com"}.issuperset(names):
            raise ValueError("expected zlib or none")
        return names

    @field_validator("fingerprint")
    @classmethod
    def _bare_fingerprint(cls, written: str | None) -> str | None:
        """Also takes the whole line that `ssh-keygen -l` prints."""
        if written is None:
            return None
        for word in written.split():
            if found := re.fullmatch(r"(?i:SHA256):([A-Za-z0-9+/]{43})=?", word):
                return f"SHA256:{found[1]}"
            if found := re.fullmatch(r"(?:md5:)?((?:[0-9a-f]{2}:){15}[0-9a-f]{2})", word.lower()):
                return found[1]
        raise ValueError("expected SHA256:... as `ssh-keygen -l` prints it, or 16 hex pairs joined by colons")


class SftpOptions(SshOptions):
    """For `sftp:` Hosts."""

    stripes: int = Field(default=8, ge=1, le=8)
    """The most channels of one connection that a large upload to a distant server uses. 1 turns that off."""
