"""Host Properties that say how to talk to the server."""

from typing import Annotated

from pydantic import Field

from rules.properties.options import Options
from rules.units import Duration, Flag

NamePart = Annotated[str, Field(pattern=r"^[^/\\\x00-\x1f]{1,100}$")]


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

    md5_extension: NamePart | None = Field(default=None, alias="md5Ext")
    """After each file, deliver its MD5 in a file of the same name with this ending, such as `.md5`."""


class ServerOptions(Options):
    """For a method that reaches a server by name."""

    port: int | None = Field(default=None, ge=1, le=65535)
    """The port, if the URL names none."""

    cwd: str | None = None
    """The directory that relative paths start from."""


class RenamingOptions(MethodOptions):
    """For a method with directories and renaming."""

    use_temporary_name: Flag = Field(default=True, alias="usetmp")
    """Upload under a temporary name, then rename. With `no`, the recipient can see partial files."""

    prefix: NamePart | None = None
    """What temporary names start with. Without it and `suffix`, they start with `.` and end with `.tmp`."""

    suffix: NamePart | None = None
    """What temporary names end with."""

    make_directories: Flag = Field(default=True, alias="mkdirs")
    """Make the directories that a delivery needs."""
