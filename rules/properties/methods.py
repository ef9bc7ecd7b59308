"""Host Properties that say how to talk to the server."""

import re

from pydantic import Field, field_validator

from rules.properties.options import Options
from rules.units import Duration, Flag


class EctransOptions(Options):
    """For every transfer method."""

    shared_connection_limit: Flag = Field(default=False, alias="sharedConnectionLimit")
    """All Destinations share the Host's `max_connections`, instead of having that many each."""

    connect_timeout: Duration = Field(default=30.0, alias="connectTimeOut", gt=0)
    """How long connecting and logging in may take."""

    stall_timeout: Duration = Field(default=60.0, alias="streamTimeout", gt=0)
    """How long the server may make no progress before the connection is dropped."""


class MethodOptions(Options):
    """What every transfer method has, each under its own prefix."""

    list_recursive: Flag = Field(default=False, alias="listRecursive")
    """List sub-directories too. They stay in the target."""

    use_temporary_name: Flag = Field(default=True, alias="usetmp")
    """Upload under a temporary name, then rename. With `no`, the recipient can see partial files."""


class FileOptions(MethodOptions):
    """For `file:` Hosts."""


class SftpOptions(MethodOptions):
    """For `sftp:` Hosts."""

    fingerprint: str | None = Field(default=None, alias="fingerPrint")
    """The only host key to accept: `SHA256:...`, or MD5 as `ab:cd:...`. Without it, the first is pinned."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Don't ask the server for the size of an upload. The history then says that nothing was verified."""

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
