"""Host Properties that say how to talk to the server."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from rules.properties.options import Options
from rules.properties.values import NamePattern
from rules.units import MINUTE, Duration, Flag, Size

NamePart = Annotated[str, Field(pattern=r"^[^/\\\x00-\x1f]{1,100}$")]


class EctransOptions(Options):
    """For every transfer method."""

    shared_connection_limit: Flag = Field(default=False, alias="sharedConnectionLimit")
    """All Destinations share the Host's `max_connections`, instead of having that many each."""

    connect_timeout: Duration = Field(default=30.0, alias="connectTimeOut", gt=0)
    """How long connecting and logging in may take."""

    stall_timeout: Duration = Field(default=60.0, alias="streamTimeout", gt=0)
    """How long the server may make no progress before the connection is dropped."""

    requests_per_minute: int | None = Field(default=None, alias="requestsPerMinute", gt=0)
    """The server's request budget, for listings and files alike. Every Host on that server shares it."""

    filter_pattern: NamePattern | None = Field(default=None, alias="filterpattern")
    """A regex: the Host's `filter_name` compresses only the targets that match it."""

    filter_minimum_size: Size = Field(default=0, alias="filterMinimumSize")
    """Smaller files are not compressed."""


class RateOptions(Options):
    """The speed of each transfer: `upload.*` for deliveries, `retrieval.*` for retrievals."""

    throttle: Size = Field(default=0, alias="rateThrottling", ge=0)
    """The most bytes a second. 0 is no limit."""

    minimum_rate: Size = Field(default=1024, alias="minimumRate", ge=0)
    """A transfer that is slower than this, in bytes a second, counts as a failure of the Host. 0 is no limit."""

    minimum_duration: Duration = Field(default=5 * MINUTE, alias="minimumDuration", gt=0)
    """How long a transfer may take on top of what `minimumRate` allows it."""

    maximum_duration: Duration | None = Field(default=None, alias="maximumDuration", gt=0)
    """The longest that a transfer may take, whatever its size."""

    interrupt_slow: Flag = Field(default=True, alias="interruptSlow")
    """With `no`, neither `minimumRate` nor `maximumDuration` applies."""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.interrupt_slow and 0 < self.throttle < self.minimum_rate:
            raise ValueError("rateThrottling is below minimumRate, so no transfer could finish")
        return self


class ProxyOptions(Options):
    """For Proxy Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        "httpProxyUrl httpMoverUrl timeout": "a continental Mover takes its work from Prefect and the ledger",
        "useDestinationFilter": "files are staged as they are, and compressed when they are delivered",
    }

    modulo: int = Field(default=3, ge=1)
    """An internal Mover makes each attempt whose number is a multiple of this."""


class MethodOptions(Options):
    """What every transfer method has, each under its own prefix."""

    list_recursive: Flag = Field(default=False, alias="listRecursive")
    """List sub-directories too. They stay in the target."""

    md5_extension: NamePart | None = Field(default=None, alias="md5Ext")
    """After each file, deliver its MD5 in a file of the same name with this ending, such as `.md5`."""

    def temporary_name(self, token: str) -> str | None:
        """None if files go straight under their final names."""
        return None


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

    def temporary_name(self, token: str) -> str | None:
        if not self.use_temporary_name:
            return None
        prefix, suffix = (self.prefix or "", self.suffix or "") if self.prefix or self.suffix else (".", ".tmp")
        return f"{prefix}tradewind-{token}{suffix}"
