"""Hosts and Destinations, as a catalogue declares them."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rules.aliases import AliasRule, alias_rules
from rules.catalogue.addresses import METHODS, Address, parse_url
from rules.deadlines import check_cron
from rules.errors import InputError
from rules.events import ALARMS, Event, event_named
from rules.facts import HostFacts, TransferFacts
from rules.language.secrets import refuse_secrets
from rules.language.source import Span
from rules.listing import Line, Listing, parse_listing
from rules.names import slug
from rules.properties import DestinationProperties, HostProperties, parse_properties
from rules.properties.cloud import StoreOptions
from rules.properties.http import HttpOptions
from rules.properties.methods import MethodOptions, ServerOptions
from rules.properties.per_file import admits
from rules.properties.values import AnyCase
from rules.templates import Template, base_path, parse_template
from rules.units import MINUTE, Duration, Flag, Size, format_duration

DEFAULT_GROUP = "tradewind"


class FieldError(InputError):
    """A mistake in a field that has a language of its own."""

    def __init__(self, field: str, cause: object) -> None:
        super().__init__(str(cause))
        self.field = field


@contextmanager
def _in_field(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, error) from None


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.-]{0,99}(?<! )", name):
        raise InputError("a name is up to 100 letters, digits, blanks and _ . -, and starts with a letter or digit")
    return name


def check_block_name(name: str) -> str:
    # The value isn't echoed: it may be a password typed in the wrong place.
    if not re.fullmatch(r"[a-z0-9-]{1,200}", name):
        raise InputError("the name of a credentials block is lower-case letters, digits and dashes")
    return name


Name = Annotated[str, AfterValidator(check_name)]
Number = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]


def _check_written(value: object) -> object:
    if not isinstance(value, str | dict):
        raise InputError("expected `key: value` pairs, or OpenECPDS's Properties as one text")
    return value


Written = Annotated[Any, BeforeValidator(_check_written)]


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _block_alone(value: object) -> object:
    return {"block": value} if isinstance(value, str) else value


class HostType(StrEnum):
    DISSEMINATION = "dissemination"
    ACQUISITION = "acquisition"
    SOURCE = "source"
    BACKUP = "backup"
    REPLICATION = "replication"
    PROXY = "proxy"


class Filter(StrEnum):
    GZIP = "gzip"
    BZIP2 = "bzip2"
    ZSTD = "zstd"
    LZ4 = "lz4"

    @property
    def extension(self) -> str:
        return {"gzip": ".gz", "bzip2": ".bz2", "zstd": ".zst", "lz4": ".lz4"}[self]


class Named(NamedTuple):
    name: str
    filter: Filter | None  # how the file is compressed, which its name shows


def _filter_name(written: object) -> str | None:
    name = str(written).strip().lower()
    return None if name in ("", "none") else {"lbzip2": "bzip2"}.get(name, name)


class OnHostFailure(StrEnum):
    STAY = "stay"
    RETURN = "return"


def _check_url(url: str) -> str:
    parse_url(url)
    return url.strip()


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def written(self) -> dict[str, Any]:
        """The fields that were given, as a catalogue file holds them."""
        return self.model_dump(mode="json", exclude_unset=True)

    def edited(self, **fields: object) -> Self:
        return self.model_validate(self.written() | fields)


class HostSpec(Spec):
    type: Annotated[HostType, AnyCase]
    """`dissemination`, `acquisition`, `source`, `backup`, `replication` or `proxy`."""

    url: Annotated[str, AfterValidator(_check_url)]
    """The method, user, server and port. A path in it is put before every Directory."""

    credentials: Annotated[str, AfterValidator(check_block_name)] | None = None
    """The name of the block that holds the password or key."""

    directory: str = ""
    """What to list (acquisition), where to deliver (dissemination), or a base path (the other types)."""

    comment: str = ""
    """A note for operators."""

    user_mail: str = ""
    """Whom to write to about it; `$host[userMail]`."""

    network_code: str = ""
    """`$host[networkCode]`."""

    network_name: str = ""
    """`$host[networkName]`."""

    enabled: Flag = True
    """A disabled Host is neither listed nor delivered to."""

    movers: Annotated[list[Name], BeforeValidator(_one_or_more)] = []
    """The only Movers that may connect to it. For a Proxy Host, the one continental Mover whose store it reaches."""

    max_connections: Number = 4
    """Files at once, for each Destination. 0 starts none; a negative number is no limit."""

    retry_count: Annotated[Number, Field(ge=1)] = 2
    """Failures in a row before the next Host is tried."""

    retry_frequency: Duration = 1.0
    """The pause between those failures."""

    acquisition_frequency: Annotated[Duration, Field(ge=1)] = 10 * MINUTE
    """How often an Acquisition Host is listed."""

    filter_name: Annotated[Filter | None, BeforeValidator(_filter_name)] = None
    """Compress deliveries on the way, with `gzip`, `bzip2`, `zstd` or `lz4`. The delivered name shows it."""

    check: Flag = False
    """Probe it on a schedule."""

    check_frequency: Annotated[Duration, Field(ge=5 * MINUTE)] = 10 * MINUTE
    """How often, at least 5 minutes apart."""

    properties: Written = Field(default_factory=dict)
    """Further settings under OpenECPDS's keys, as a mapping or as text."""

    @cached_property
    def address(self) -> Address:
        """The URL, with what the Properties add to it."""
        address = parse_url(self.url)
        method = self.method if self.properties or not address.hostname else None
        if isinstance(method, StoreOptions):
            return address._replace(hostname=method.bucket(address.hostname))
        if isinstance(method, ServerOptions):
            if method.port and address.port not in (None, method.port):
                raise InputError(f"the URL says port {address.port}, but the Properties say {method.port}")
            address = address._replace(port=address.port or method.port, cwd=method.cwd or "")
        return address._replace(base=address.base.rpartition("/")[0]) if self._url_is_the_file else address

    @property
    def _lists_single_files(self) -> bool:
        return isinstance(self.method, HttpOptions) and not self.method.read_index

    @property
    def _url_is_the_file(self) -> bool:
        return self.type is HostType.ACQUISITION and not self.directory.strip() and self._lists_single_files

    @cached_property
    def options(self) -> HostProperties:
        return parse_properties(HostProperties, self.properties)

    @cached_property
    def method(self) -> MethodOptions:
        """The Properties of the transfer method that the URL names."""
        options: MethodOptions = getattr(self.options, METHODS[parse_url(self.url).scheme])
        return options

    @cached_property
    def listing(self) -> Listing:
        text = parse_url(self.url).base.rpartition("/")[2] if self._url_is_the_file else self.directory
        return parse_listing(
            text, self.options, recursive=self.method.list_recursive, single_files=self._lists_single_files
        )

    @cached_property
    def home_directory(self) -> str:
        """Where a probe looks: as much of the Directory as is the same for every file."""
        if self.type is HostType.ACQUISITION:
            lines = [] if self.listing.runs_script else self.listing.lines(HostFacts(), time.time())
            return self.address.locate(next((line.listed for line in lines if isinstance(line, Line)), ""))
        plain = base_path(self.directory)
        whole = plain == self.directory.strip()
        return self.address.locate(f"{plain.rstrip('/')}/" if plain and whole else plain[: plain.rfind("/") + 1])

    def within(self, path: str) -> str:
        """Where a relative path is on a Host whose Directory is a base path."""
        return self.address.locate(self.under_base(path))

    def under_base(self, path: str) -> str:
        base = base_path(self.directory)
        return f"{base.rstrip('/')}/{path}" if base else path

    def partial_name(self, path: str) -> str | None:
        """For one of our own copies on its way to this Host. A second try takes up the same name."""
        return None if self.method.temporary_name("") is None else f"{path}.part"

    def name_for(self, facts: TransferFacts) -> Named:
        """Where the Directory puts a file. A `FileError` fails that file."""
        name, options = self.template.resolve(facts), self.options.ectrans
        if (
            self.filter_name
            and facts.size >= options.filter_minimum_size
            and admits(options.filter_pattern, None, facts.target)
        ):
            return Named(name + self.filter_name.extension, self.filter_name)
        return Named(name, None)

    @cached_property
    def template(self) -> Template:
        return parse_template(self.directory)

    def validate_fully(self) -> list[str]:
        """Parse the fields that are otherwise parsed at first use. Returns what was written to no effect."""
        with _in_field("properties"):
            notices = list(self.options.notices)
            _ = self.address
        if self.filter_name and self.type is not HostType.DISSEMINATION:
            raise FieldError("filter_name", "only deliveries are compressed")
        if self.type is HostType.PROXY and len(self.movers) != 1:
            raise FieldError("movers", "a Proxy Host names its one continental Mover, as in `movers: [tokyo]`")
        if self.movers and self.type in (HostType.BACKUP, HostType.REPLICATION):
            raise FieldError("movers", f"every Mover of its group must reach a {self.type} Host")
        with _in_field("directory"):
            if self.address.scheme == "file" and not self.address.base and not self.directory.strip():
                raise InputError("a file Host needs a directory, or a path in its URL")
            if self.type is HostType.ACQUISITION:
                notices += [f"directory: {notice}" for notice in self.listing.notices]
            elif self.type is HostType.DISSEMINATION:
                _ = self.template
            else:
                refuse_secrets(Span.of(self.directory))
        return notices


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

    events: Annotated[list[Annotated[Event, BeforeValidator(event_named)]], Field(min_length=1)] = list(ALARMS)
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

    properties: Written = Field(default_factory=dict)
    """Further settings under OpenECPDS's keys, as a mapping or as text."""

    @cached_property
    def options(self) -> DestinationProperties:
        return parse_properties(DestinationProperties, self.properties)

    @cached_property
    def alias_rules(self) -> dict[str, AliasRule]:
        return alias_rules(self.aliases, self.options)

    def validate_fully(self) -> list[str]:
        """As `HostSpec.validate_fully`."""
        with _in_field("properties"):
            notices = list(self.options.notices)
        with _in_field("aliases"):
            written = {name: rule for name, rule in self.alias_rules.items() if self.aliases[name].strip()}
        return notices + [f"alias to {name}: {notice}" for name, rule in written.items() for notice in rule.notices]


class MoverSpec(Spec):
    replication_host: Name | None = None
    """The Replication Host through which other Movers read and write its store. Its Directory is that store."""


def _movers_by_name(value: object) -> object:
    named = dict.fromkeys(value, "") if isinstance(value, list) and all(isinstance(v, str) for v in value) else value
    return {name: spec or {} for name, spec in named.items()} if isinstance(named, dict) else named


class GroupSpec(Spec):
    """A Transfer Group, which is a Prefect work pool of the same name."""

    comment: str = ""
    """A note for operators."""

    movers: Annotated[dict[Name, MoverSpec], BeforeValidator(_movers_by_name)] = Field(default_factory=dict)
    """Its Movers by name, each with its `replication_host` if it has one."""

    min_replication_count: Annotated[int, Field(ge=1, le=100)] = 1
    """How many Movers hold each file, counting the first."""

    backup_host: Name | None = None
    """The Backup Host, which takes files when a store is full, and extra copies for Destinations with `backup`."""


def _check_group_name(name: str) -> str:
    if name != slug(name) or not name or name.startswith("prefect"):
        raise InputError("a group's name is lower-case letters, digits and dashes, and doesn't start with prefect")
    return name


class Catalogue(Spec):
    groups: dict[Annotated[str, AfterValidator(_check_group_name)], GroupSpec] = Field(default_factory=dict)
    hosts: dict[Name, HostSpec] = Field(default_factory=dict)
    destinations: dict[Name, DestinationSpec] = Field(default_factory=dict)
