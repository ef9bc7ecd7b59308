"""Host Properties that say how to talk to the server."""

from pydantic import Field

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

    use_temporary_name: Flag = Field(default=True, alias="usetmp")
    """Upload under a temporary name, then rename. With `no`, the recipient can see partial files."""


class FileOptions(MethodOptions):
    """For `file:` Hosts."""


class SftpOptions(MethodOptions):
    """For `sftp:` Hosts."""

    fingerprint: str | None = Field(default=None, alias="fingerPrint")
    """The only host key to accept, as `ssh-keygen -l` prints it. Without it, the first key seen is pinned."""
