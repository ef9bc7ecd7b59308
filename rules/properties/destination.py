"""Destination Properties."""

import fnmatch
import re
from functools import lru_cache
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rules.language.dates import DateRule
from rules.language.hours import OpeningHours
from rules.metadata import MetadataTemplate
from rules.properties.options import Options
from rules.properties.per_file import ForceRule, QueueOptions
from rules.properties.values import AnyCase, DateFormat, NamePattern, Priority, parsed
from rules.scripts import Script
from rules.units import Duration, Flag
from rules.vocabulary import SUBMITTED_FILE, TWO_VERSIONS


class SchedulerOptions(QueueOptions):
    """How a Destination's queue is served."""

    ignored: ClassVar[dict[str, str]] = {
        **QueueOptions.ignored,
        "resetQueueOnChange": "a more urgent file always goes next",
        "masterToNotifyOnDone": "there is no other Master to tell",
        "forceStop": "a submission to an unknown Destination is always refused",
    }

    order: Annotated[Literal["oldest", "newest"], AnyCase] = "oldest"
    """Which goes first among files of one priority."""

    marks: str = "*.done,*.ok,*.ready,_SUCCESS"
    """Wildcards, in any letter case, for the names that say that a directory is complete; or `none`. A mark goes
    after the files of its directory that came with or before it, to the Host that got them, and goes each time."""

    active_time_range: Annotated[OpeningHours, parsed(OpeningHours)] | None = Field(
        default=None, alias="activeTimeRange"
    )
    """The UTC hours in which deliveries start, such as `06:00-18:00,22:00-02:00`."""

    force: Annotated[ForceRule, parsed(ForceRule)] | None = None
    """Lines of `(condition) options` that override these for some files; see below."""

    bind_aliases: Flag = Field(default=True, alias="bindAliases")
    """With `no`, as in OpenECPDS, `delay`, `standby` and `force` don't hold back files that come by an alias,
    and the `asap` of this Destination's own aliases drops its `delay`."""

    requeue_on: Annotated[Script, parsed(Script, TWO_VERSIONS)] | None = Field(default=None, alias="requeueon")
    """True if version 2 of a target should go rather than version 1, as in `$size2 > $size1`. A new
    version that loses, or draws with one already sent, is kept in HOLD."""

    requeue_pattern: NamePattern | None = Field(default=None, alias="requeuepattern")
    """A regex: `requeueon` is only for targets that match it."""

    requeue_ignore: NamePattern | None = Field(default=None, alias="requeueignore")
    """A regex: `requeueon` is not for targets that match it."""

    def is_mark(self, target: str) -> bool:
        return bool(_names_like(self.marks).match(target.rpartition("/")[2]))


@lru_cache(256)
def _names_like(wildcards: str) -> re.Pattern[str]:
    each = [fnmatch.translate(wildcard) for wildcard in re.split(r"[,;\s]+", wildcards) if wildcard.lower() != "none"]
    return re.compile("|".join(each) or "(?!)", re.IGNORECASE)


class IncomingOptions(Options):
    """Defaults for submitted files, where the submission doesn't say."""

    ignored: ClassVar[dict[str, str]] = {
        "tmpDetect tmpPattern rootdir sort order maxBytesPerSecForInput maxBytesPerSecForOutput"
        " maxUploadBytes uploadPeriod maxDownloadBytes downloadPeriod": "there is no data portal",
        "failOnMetadataParsingError": "a submission whose metadata can't be made is always refused",
        "version": "each change to a file is a new version",
        "event": "events are always given",
    }

    priority: Priority = 99
    """0 goes first, 99 last."""

    delay: Duration = 0.0
    """Added to the scheduled time."""

    lifetime: Duration | None = Field(default=None, gt=0)
    """A file that is still undelivered this long after its scheduled time expires."""

    standby: Flag = False
    """Keep files in HOLD until they are requeued."""

    metadata: Annotated[MetadataTemplate, parsed(MetadataTemplate, SUBMITTED_FILE)] | None = None
    """`key=value,...`, with `$target`, `$name`, `$original`, `$destination`, `$date`, `$timestamp` (when it
    was submitted) and `$timefile` (when it was modified)."""

    date_format: DateFormat = Field(default_factory=lambda: DateRule().format, alias="dateformat")
    """How `$date` is written in `metadata`."""
