"""A Destination, as a catalogue declares it."""

from enum import StrEnum
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rules.aliases import AliasRule, alias_rules
from rules.catalogue.fields import DEFAULT_GROUP, Name, Number, Spec, WrittenProperties, in_field, refuse_misread
from rules.deadlines import check_cron
from rules.errors import InputError
from rules.events import ALARMS, Event, event_named
from rules.properties import DestinationProperties, parse_properties
from rules.properties.values import AnyCase
from rules.properties.written import misread_value
from rules.units import MINUTE, Duration, Flag, Size, format_duration


def _block_alone(value: object) -> object:
    return {"block": value} if isinstance(value, str) else value


class OnHostFailure(StrEnum):
    STAY = "stay"
    RETURN = "return"


class Expectation(Spec):
    """An alarm: either `silence`, or `count` with `by`."""

    silence: Annotated[Duration, Field(gt=0)] | None = None
    """Alarm when nothing has been delivered (or retrieved, with no Dissemination Host) for this long."""

    pattern: str = "*"
    """A wildcard for the targets that `count` counts."""

    count: Annotated[int, Field(ge=1)] | None = None
    """Alarm when fewer than this have been, since the previous deadline."""

    by: Annotated[str, AfterValidator(check_cron)] | None = None
    """The deadlines, as a cron line in UTC."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.model_fields_set
        if given != {"silence"} and given - {"pattern"} != {"count", "by"}:
            raise InputError("expected {silence: 6h}, or {pattern: '*.grib2', count: 85, by: '50 7,19 * * *'}")
        return self

    def __str__(self) -> str:
        if self.silence:
            return f"a file every {format_duration(self.silence)}"
        return f"{self.count} of {self.pattern} by {self.by}"


class Notifications(Spec):
    """Where a Destination's events are sent."""

    block: Annotated[str, Field(pattern=r"^([a-z0-9-]+/)?[a-z0-9-]+$")]
    """A Prefect notification or webhook block: its name, or `type/name`."""

    events: Annotated[list[Annotated[Event, BeforeValidator(event_named)]], Field(min_length=1)] = Field(list(ALARMS))
    """Which, such as `host.failed`. By default all but `destination.failover` and `transfers.delivered`."""


class DestinationSpec(Spec):
    type: str = "Dissemination"
    """A label for lists, such as Acquisition, Dissemination or Time Critical."""

    comment: str = ""
    """A note for operators."""

    user_mail: str = ""
    """Whom to write to about it; `$destination[userMail]`."""

    country: Annotated[str, Field(pattern=r"^([A-Za-z]{2})?$")] = ""
    """A two-letter ISO code; `$country[iso]`."""

    metadata: dict[str, str] = Field(default_factory=dict)
    """Metadata that each of its files has, unless the file has its own value."""

    enabled: Flag = True
    """A disabled Destination discovers, retrieves and delivers nothing. Submissions still queue."""

    show_in_monitor: Flag = True
    """Whether the console's monitor view and `status --monitored` list it. It starts and stops no work."""

    acquisition: Flag = True
    """Whether its Acquisition Hosts are used."""

    hosts: dict[Name, Number] = Field(default_factory=dict)
    """Its Hosts, each with a priority. The Dissemination Host with the lowest number is the primary."""

    source_host: Name | None = None
    """A Source Host, to fetch lost copies from again, and files that are submitted by reference."""

    transfer_group: str = DEFAULT_GROUP
    """The group whose Movers do its work."""

    backup: Flag = False
    """Keep an extra copy of each file on its group's Backup Host."""

    aliases: dict[Name, str] = Field(default_factory=dict)
    """Destinations that get its files too, each with a rule, or "" for every file."""

    max_connections: Number = 4
    """Deliveries at once, and as many retrievals beside them. 0 starts none; a negative number is no limit."""

    retry_count: Number = -1
    """Passes over all its Hosts before the Destination is held. A negative number never holds it."""

    retry_frequency: Duration = 30.0
    """The pause between passes."""

    max_start: Number = 2
    """A file that every Host refuses this often is put off. 0 or less never puts one off."""

    start_frequency: Duration = 10 * MINUTE
    """How long it is put off."""

    max_requeue: Number = -1
    """It fails after this many put-offs. 0 or less never fails it."""

    on_host_failure: Annotated[OnHostFailure, AnyCase] = OnHostFailure.STAY
    """`stay` on a fallback that works, or `return` to the primary after each success."""

    reset_frequency: Duration = 20 * MINUTE
    """Go back to the primary after this long, if a probe finds it well. 0 stays on the fallback."""

    max_pending: Annotated[int, Field(le=1 << 40)] = -1
    """The most files that may await delivery. Further ones are refused, or left at their source. 0 or less is off."""

    max_file_size: Size = -1
    """Larger files are refused. 0 or less is off."""

    delete_on_success: Flag = False
    """Let go of a file as soon as it is delivered, instead of keeping it for resends."""

    max_stored: Size = -1
    """The most bytes it may hold in the store. 0 or less leaves only the store's own limits."""

    expect: list[Expectation] = Field(default_factory=list)
    """Alarms for files that don't come."""

    notifications: Annotated[Notifications | None, BeforeValidator(_block_alone)] = None
    """Where its events are sent: a block's name, or `block` and `events`."""

    properties: WrittenProperties = Field(default_factory=dict)
    """Further settings under OpenECPDS's keys, as a mapping or as text."""

    @property
    def associations(self) -> dict[str, int]:
        """Every Host that it uses, with its priority."""
        return self.hosts | ({self.source_host: 0} if self.source_host else {})

    @cached_property
    def misread(self) -> str | None:
        """How a stored property differs from what was typed. The Destination starts nothing until it is typed again."""
        return misread_value(DestinationProperties, self.properties)

    @cached_property
    def options(self) -> DestinationProperties:
        options = parse_properties(DestinationProperties, self.properties)
        if not self.misread:
            return options
        # What was lost may be a hold or an alias's filter. Files are kept, and standby also holds them at its aliases.
        scheduler = options.scheduler.model_copy(update={"standby": "yes", "force": None})
        return options.model_copy(update={"scheduler": scheduler})

    @cached_property
    def alias_rules(self) -> dict[str, AliasRule]:
        return alias_rules(self.aliases, self.options)

    def validate_fully(self) -> list[str]:
        """As `HostSpec.validate_fully`."""
        refuse_misread(self.misread)
        with in_field("properties"):
            notices = list(self.options.notices)
        with in_field("aliases"):
            written = {name: rule for name, rule in self.alias_rules.items() if self.aliases[name].strip()}
        return notices + [f"alias to {name}: {notice}" for name, rule in written.items() for notice in rule.notices]
