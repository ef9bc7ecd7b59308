"""Hosts and Destinations, as a catalogue declares them."""

import re
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rules.directories import Line, Template, parse_listing, parse_template
from rules.errors import InputError
from rules.properties import DestinationProperties, HostProperties, parse_properties
from rules.properties.methods import MethodOptions
from rules.units import MINUTE, Duration, Flag, Size

SCHEMES = ("file", "sftp")


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9 _.-]{0,99}(?<! )", name):
        raise InputError("a name is up to 100 letters, digits, blanks and _ . -, and starts with a letter or digit")
    return name


def check_block_name(name: str) -> str:
    # The value isn't echoed: it may be a password typed in the wrong place.
    if not re.fullmatch(r"[a-z0-9-]{1,200}", name):
        raise InputError("the name of a credentials block is lower-case letters, digits and dashes")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Number = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]
AnyCase = BeforeValidator(lambda text: str(text).strip().lower())


class HostType(StrEnum):
    DISSEMINATION = "dissemination"
    ACQUISITION = "acquisition"


class OnHostFailure(StrEnum):
    STAY = "stay"
    RETURN = "return"


class Address(NamedTuple):
    """A Host's URL, taken apart."""

    scheme: str
    hostname: str
    port: int | None
    user: str | None
    base: str  # the URL's path, with no trailing slash

    @property
    def server(self) -> str:
        return self.hostname if self.port is None else f"{self.hostname}:{self.port}"

    def locate(self, path: str) -> str:
        """Where a path that the Directory gave is on the server."""
        return f"{self.base}/{path.lstrip('/')}" if self.base or self.scheme == "file" else path

    def place(self, path: str) -> str:
        """A located path that means the same file whichever Host names it."""
        return f"{self.server}{path}" if path.startswith("/") else f"{self.server}/~{self.user}/{path}"


def parse_url(url: str) -> Address:
    """Messages never quote the URL, since a wrong one may hold a password."""
    if re.match(r"[^/]*//[^/@]*:.*@", url):
        raise InputError("a password can't go in a URL; save it with `tradewind credentials set`")
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise InputError("the server's name or port is not valid") from None
    if parts.scheme not in SCHEMES:
        raise InputError(f"a URL must start with one of {', '.join(f'{scheme}://' for scheme in SCHEMES)}")
    if parts.query or parts.fragment:
        raise InputError("a Host's URL can't have a ? or # part; write them as %3F and %23 in a path")
    if parts.scheme == "file" and parts.netloc not in ("", "localhost"):
        raise InputError("a file URL has three slashes, as in file:///data/feeds")
    if parts.scheme == "sftp" and not (parts.hostname and parts.username):
        raise InputError("an sftp URL names a user and a server, as in sftp://feeds@sftp.example.org")
    user = unquote(parts.username) if parts.username else None
    return Address(parts.scheme, parts.hostname or "", port, user, unquote(parts.path).rstrip("/"))


def _check_url(url: str) -> str:
    parse_url(url)
    return url.strip()


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def written(self) -> dict[str, Any]:
        """The fields that were given, as a catalogue file holds them."""
        return self.model_dump(mode="json", exclude_unset=True)


class HostSpec(Spec):
    type: Annotated[HostType, AnyCase]
    """What the Host is for."""

    url: Annotated[str, AfterValidator(_check_url)]
    """The method, user, server and port. A path in it is put before every Directory."""

    credentials: Annotated[str, AfterValidator(check_block_name)] | None = None
    """The name of the block that holds the password or key."""

    directory: str = ""
    """What to list (acquisition), or where to deliver (dissemination)."""

    comment: str = ""
    """A note for operators."""

    enabled: Flag = True
    """A disabled Host is neither listed nor delivered to."""

    max_connections: Number = 4
    """Files at once, for each Destination. 0 starts none; a negative number is no limit."""

    retry_count: Annotated[Number, Field(ge=1)] = 2
    """Failures in a row before the next Host is tried."""

    retry_frequency: Duration = 1.0
    """The pause between those failures."""

    acquisition_frequency: Annotated[Duration, Field(ge=1)] = 10 * MINUTE
    """How often an Acquisition Host is listed."""

    properties: dict[str, str] = Field(default_factory=dict)
    """Further settings, under OpenECPDS's keys."""

    @cached_property
    def address(self) -> Address:
        return parse_url(self.url)

    @cached_property
    def options(self) -> HostProperties:
        return parse_properties(HostProperties, self.properties)

    @cached_property
    def method(self) -> MethodOptions:
        """The Properties of the transfer method that the URL names."""
        options: MethodOptions = getattr(self.options, self.address.scheme)
        return options

    @cached_property
    def listing(self) -> list[Line]:
        return parse_listing(self.directory)

    @cached_property
    def template(self) -> Template:
        return parse_template(self.directory)

    @model_validator(mode="after")
    def _parse_everything(self) -> Self:
        _ = self.options, self.listing if self.type is HostType.ACQUISITION else self.template
        if self.address.scheme == "file" and not self.address.base and not self.directory.strip():
            raise InputError("a file Host needs a directory, or a path in its URL")
        return self


class DestinationSpec(Spec):
    type: str = "Dissemination"
    """A label for lists, such as Acquisition, Dissemination or Time Critical."""

    comment: str = ""
    """A note for operators."""

    enabled: Flag = True
    """A disabled Destination discovers, retrieves and delivers nothing. Submissions still queue."""

    show_in_monitor: Flag = True
    """Whether `status --monitored` lists it."""

    acquisition: Flag = True
    """Whether its Acquisition Hosts are used."""

    hosts: dict[Name, Number] = Field(default_factory=dict)
    """Its Hosts, each with a priority. The Dissemination Host with the lowest number is the primary."""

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

    max_stored: Size = -1
    """The most bytes it may hold in the store. 0 or less leaves only the store's own limits."""

    properties: dict[str, str] = Field(default_factory=dict)
    """Further settings, under OpenECPDS's keys."""

    @cached_property
    def options(self) -> DestinationProperties:
        return parse_properties(DestinationProperties, self.properties)

    @model_validator(mode="after")
    def _parse_everything(self) -> Self:
        _ = self.options
        return self


class Catalogue(Spec):
    hosts: dict[Name, HostSpec] = Field(default_factory=dict)
    destinations: dict[Name, DestinationSpec] = Field(default_factory=dict)
