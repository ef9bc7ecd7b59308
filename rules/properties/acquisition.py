"""Host Properties that say what to acquire."""

from typing import Annotated, ClassVar, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from rules.language.comparisons import AgeTests, SizeTests
from rules.language.patterns import Pattern
from rules.language.tokens import Phrase, without_dates
from rules.metadata import MetadataTemplate
from rules.properties.values import AnyCase, DateOptions, Priority, parsed
from rules.scripts import Script
from rules.units import MINUTE, Duration, Flag
from rules.vocabulary import LISTED_FILE, LISTING, LISTING_FILTER, TWO_LISTED_VERSIONS

WHOLE_HOST_ONLY = ("maximumDuration", "interruptSlow", "serverTimeZoneId")


class AcquisitionOptions(DateOptions):
    """For Acquisition Hosts. A line of the Directory can override any that isn't about the whole cycle."""

    ignored: ClassVar[dict[str, str]] = {
        "listSynchronous listParallel listMaxThreads listMaxWaiting": "listings are always streamed",
        "systemKey regexFormat defaultDateFormat recentDateFormat serverLanguageCode shortMonthNames": (
            "reading a listing is left to the transfer method"
        ),
        "skipPostRetrievalSizeCheckPattern allowSourceSizeMismatchPattern": (
            "a retrieval is checked against the version that was read, not against the listing"
        ),
        "requeueOnFailure": "a failed retrieval is always tried again",
        "groupby transferGroup": "a file is retrieved by its Destination's Movers, in queue order",
        "version": "each change to a file is a new version",
        "event": "events are always given",
        "payloadExtension": "there are no MQTT payloads",
        "debug": "`discover --dry-run` gives the verdict on each file",
    }

    action: Annotated[Literal["queue", "delete"], AnyCase] = "queue"
    """`delete` removes the selected files without fetching them. It needs a minimum `fileage`."""

    settle: Duration = 10.0
    """A fresh file is ready once it is unchanged across two looks this far apart. 0 takes it at once."""

    file_size: Annotated[SizeTests, parsed(SizeTests)] | None = Field(default=None, alias="filesize")
    """Sizes to select: `>1MB`, `>0;<=2GB`, an exact size, or an expression over `$size`."""

    file_age: Annotated[AgeTests, parsed(AgeTests)] | None = Field(default=None, alias="fileage")
    """Ages to select: `<6h`, `>5m;<2d`, a greatest age, or an expression over `$age` in milliseconds."""

    only_valid_time: Flag = Field(default=False, alias="onlyValidTime")
    """Skip files whose time is unknown. Otherwise they pass every age test."""

    use_symlink: Flag = Field(default=False, alias="useSymlink")
    """Select symbolic links to files too."""

    wildcard_filter: Annotated[Phrase, parsed(Phrase, LISTING)] | None = Field(default=None, alias="wildcardFilter")
    """Select only names that match this wildcard, such as `*_$date.nc`."""

    regex_pattern: Annotated[Pattern, parsed(Pattern, LISTING_FILTER)] | None = Field(
        default=None, alias="regexPattern"
    )
    """A second regex that names must match. `$namePattern` is the line's own."""

    date_source: Annotated[Phrase, parsed(Phrase, without_dates(LISTED_FILE))] | None = Field(
        default=None, alias="datesource"
    )
    """Text to read the date from, instead of the clock, such as `$target[2..12]`."""

    target: Annotated[Phrase, parsed(Phrase, LISTED_FILE)] | None = None
    """The name to queue a file under, with tokens. Without it, the name as listed."""

    remove_parameters: Flag = Field(default=False, alias="removeParameters")
    """Leave `?` and what follows it out of `$target`."""

    metadata: Annotated[MetadataTemplate, parsed(MetadataTemplate, LISTED_FILE)] | None = None
    """`key=value,key=value` to attach to each file, with the tokens of `target`."""

    priority: Priority = 99
    """0 goes first, 99 last."""

    lifetime: Duration | None = Field(default=None, gt=0)
    """A file that is still undelivered after this long expires."""

    standby: Flag = False
    """Retrieve files, then keep them in HOLD until they are requeued."""

    no_retrieval: Flag = Field(default=False, alias="noretrieval")
    """Queue files without fetching them. Each is read from this Host when it is delivered."""

    delete_original: Flag = Field(default=False, alias="deleteoriginal")
    """Delete the remote file once it is safely stored."""

    unique_by_target_only: Flag = Field(default=False, alias="uniqueByTargetOnly")
    """Files with the same final target are one file, wherever they are listed."""

    use_target_as_unique_name: Flag = Field(default=False, alias="useTargetAsUniqueName")
    """Files with the same listed name are one file, whichever line lists them."""

    unique_by_name_and_time: Flag = Field(default=False, alias="uniqueByNameAndTime")
    """A file with a new time is a new file."""

    requeue_on_update: Flag = Field(default=True, alias="requeueonupdate")
    """Fetch a file again when it changes."""

    requeue_on_same_size: Flag = Field(default=True, alias="requeueonsamesize")
    """With `no`, a change that leaves the size as it was is not fetched."""

    requeue_on: Annotated[Script, parsed(Script, TWO_LISTED_VERSIONS)] | None = Field(default=None, alias="requeueon")
    """Decides, in place of those two, whether a change is fetched: `$time2 > $time1 && $size2 != $size1`."""

    server_time_zone: ZoneInfo | None = Field(default=None, alias="serverTimeZoneId")
    """The zone of listed times that name none, such as `Europe/Berlin`. Without it, UTC."""

    maximum_duration: Duration = Field(default=10 * MINUTE, alias="maximumDuration", gt=0)
    """How long a whole cycle of discovery may take."""

    interrupt_slow: Flag = Field(default=True, alias="interruptSlow")
    """With `no`, a whole cycle may outlast `maximumDuration`."""
