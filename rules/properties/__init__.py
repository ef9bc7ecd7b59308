"""The Properties field: `prefix.key = value` settings under OpenECPDS's names.

The models in this package are the one registry of keys.
"""

from typing import Annotated, ClassVar, TypeVar

from pydantic import Field

from rules.properties.acquisition import AcquisitionOptions
from rules.properties.cloud import AzureOptions, GcsOptions, S3Options
from rules.properties.destination import IncomingOptions, SchedulerOptions
from rules.properties.ftp import FtpOptions, FtpsOptions
from rules.properties.http import HttpOptions, WebdavOptions
from rules.properties.methods import EctransOptions, ProxyOptions, RateOptions
from rules.properties.options import Options
from rules.properties.per_file import AliasRule
from rules.properties.registry import configure
from rules.properties.ssh import FileOptions, SftpOptions, SshOptions
from rules.properties.values import parsed
from rules.properties.written import Properties, assignments


class HostProperties(Options):
    ignored: ClassVar[dict[str, str]] = {
        "ectrans.plugBuffSize ectrans.plugDoFlush ectrans.plugReadFully ectrans.buffInputSize"
        " ectrans.buffOutputSize ectrans.closeAsynchronous": "it tunes Java's streams",
        "ectrans.lastupdate http.tokenExpiry": "OpenECPDS writes it for its own use",
        "ectrans.debug": "Prefect's logging level says what is logged",
        "script.language": "each script names its own language",
        "master.homeDir": "there is no virtual FTP server",
    }

    ectrans: EctransOptions = Field(default_factory=EctransOptions)
    upload: RateOptions = Field(default_factory=RateOptions)
    retrieval: RateOptions = Field(default_factory=RateOptions)
    proxy: ProxyOptions = Field(default_factory=ProxyOptions)
    acquisition: AcquisitionOptions = Field(default_factory=AcquisitionOptions)
    file: FileOptions = Field(default_factory=FileOptions)
    sftp: SftpOptions = Field(default_factory=SftpOptions)
    ssh: SshOptions = Field(default_factory=SshOptions)
    ftp: FtpOptions = Field(default_factory=FtpOptions)
    ftps: FtpsOptions = Field(default_factory=FtpsOptions)
    http: HttpOptions = Field(default_factory=HttpOptions)
    webdav: WebdavOptions = Field(default_factory=WebdavOptions)
    s3: S3Options = Field(default_factory=S3Options)
    gcs: GcsOptions = Field(default_factory=GcsOptions)
    azure: AzureOptions = Field(default_factory=AzureOptions)


class DestinationProperties(Options):
    ignored: ClassVar[dict[str, str]] = {"mqtt.* notification.*": "notifications are Prefect events"}

    scheduler: SchedulerOptions = Field(default_factory=SchedulerOptions)
    incoming: IncomingOptions = Field(default_factory=IncomingOptions)
    alias: dict[str, Annotated[AliasRule, parsed(AliasRule)]] = Field(default_factory=dict)
    """`alias.NAME` is the [rule](aliases.md) of the alias to the Destination NAME. `alias.pattern` is the
    rule of every alias that has none of its own."""


P = TypeVar("P", HostProperties, DestinationProperties)


def parse_properties(kind: type[P], written: Properties) -> P:
    """Check each key and value, from text or from a flat or nested mapping.

    A mistake is an `InputError`; in text, a `ParseError`. The result's `notices` say what was ignored.
    """
    return configure(kind, assignments(written))
