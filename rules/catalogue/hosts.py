"""A Host, as a catalogue declares it."""

import time
from enum import StrEnum
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from rules.catalogue.addresses import METHODS, Address, parse_url
from rules.catalogue.fields import (
    FieldError,
    Name,
    Number,
    Spec,
    WrittenProperties,
    check_block_name,
    in_field,
    refuse_misread,
)
from rules.errors import InputError
from rules.facts import HostFacts, TransferFacts
from rules.listing import Line, Listing, parse_listing
from rules.properties import HostProperties, parse_properties
from rules.properties.cloud import StoreOptions
from rules.properties.http import HttpOptions
from rules.properties.methods import MethodOptions, ServerOptions
from rules.properties.per_file import admits
from rules.properties.values import AnyCase
from rules.properties.written import misread_value
from rules.templates import Template, base_path, parse_template
from rules.units import MINUTE, Duration, Flag


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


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


def _check_url(url: str) -> str:
    parse_url(url)
    return url.strip()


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

    movers: Annotated[list[Name], BeforeValidator(_one_or_more)] = Field(default_factory=list)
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

    properties: WrittenProperties = Field(default_factory=dict)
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
    def misread(self) -> str | None:
        """How a stored property differs from what was typed. Nothing uses the Host until it is typed again."""
        return misread_value(HostProperties, self.properties)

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
        """Parse the fields that are otherwise parsed at first use. Returns what may not do what was meant."""
        refuse_misread(self.misread)
        with in_field("properties"):
            notices = list(self.options.notices)
            _ = self.address
        if self.filter_name and self.type is not HostType.DISSEMINATION:
            raise FieldError("filter_name", "only deliveries are compressed")
        if self.type is HostType.PROXY and len(self.movers) != 1:
            raise FieldError("movers", "a Proxy Host names its one continental Mover, as in `movers: [tokyo]`")
        if self.movers and self.type in (HostType.BACKUP, HostType.REPLICATION):
            raise FieldError("movers", f"every Mover of its group must reach a {self.type} Host")
        with in_field("directory"):
            if self.address.scheme == "file" and not self.address.base and not self.directory.strip():
                raise InputError("a file Host needs a directory, or a path in its URL")
            if self.type is HostType.ACQUISITION:
                notices += [f"directory: {notice}" for notice in self.listing.notices]
            elif self.type is HostType.DISSEMINATION:
                notices += [f"directory: {notice}" for notice in self.template.notices]
            else:
                base_path(self.directory)
        return notices
