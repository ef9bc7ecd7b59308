"""What the languages are told of a Host, a file and a transfer. Times are seconds since the epoch."""

from types import MappingProxyType
from typing import NamedTuple

from rules.language.dates import DateRule
from rules.metadata import Metadata, product_moment

NO_METADATA: Metadata = MappingProxyType({})


class HostFacts(NamedTuple):
    """A Host as one Destination uses it on one Mover. Build it once, not for each file."""

    name: str = ""
    destination: str = ""
    scheme: str = ""
    hostname: str = ""
    login: str = ""
    comment: str = ""
    user_mail: str = ""
    network_code: str = ""
    network_name: str = ""
    destination_comment: str = ""
    destination_user_mail: str = ""
    country: str = ""  # the Destination's, as an ISO 3166 code
    group: str = ""
    mover: str = ""
    mover_hostname: str = ""


class TransferFacts(NamedTuple):
    """One delivery, for a Dissemination Host's Directory."""

    host: HostFacts
    target: str
    now: float  # for `$date`; see `delivery_date`
    id: int = 0
    file_id: int = 0
    size: int = 0
    original: str = ""  # the path that was submitted, or the remote path that was retrieved
    checksum: str = ""
    priority: int = 99
    scheduled: float = 0.0
    arrived: float = 0.0
    file_time: float | None = None  # last modified at its origin
    metadata: Metadata = NO_METADATA
    asap: bool = False


def delivery_date(metadata: Metadata, first_scheduled: float) -> float:
    """It is fixed for a transfer, so that a file which is late or sent again lands where it would have."""
    moment = product_moment(metadata) if metadata else None
    return first_scheduled if moment is None else moment


class Stamp(NamedTuple):
    """The size and time of one version of a file, where they are known."""

    size: int | None
    time: float | None


class FileFacts(NamedTuple):
    """A file on its way into a queue. Listings, submissions and aliases build these for their own options."""

    now: float
    destination: str = ""
    target: str = ""
    original: str = ""
    stamp: Stamp = Stamp(None, None)
    earlier: Stamp = Stamp(None, None)  # the version that it is compared with
    link: str = ""
    alias: str = ""
    name_pattern: str = ""
    host: HostFacts = HostFacts()
    date: DateRule = DateRule()
    dirdate: DateRule = DateRule()
