"""In what order files may reach a recipient: versions of one file, and products that share a path."""

from datetime import UTC, datetime
from enum import Enum
from typing import NamedTuple

from rules.metadata import Metadata, look_up, product_moment
from rules.names import printable


class Version(NamedTuple):
    product: str  # see `product_of`
    seen_at: float  # when it was listed, or its submission began. When its bytes arrived says nothing
    checksum: str | None = None  # None if its bytes are unknown, or are to go even if they are a repeat


class Rank(Enum):
    OLDER = "older"
    REPEAT = "repeat"
    NEWER = "newer"


def rank(version: Version, other: Version, now: float) -> Rank:
    """How one version stands to another. This alone decides what is newer.

    Products go by their dates. Otherwise the one that was seen last is what the source has. A repeat moves
    its twin's `seen_at` on, since whatever was seen between the two is older than both.
    """
    if version.product != other.product:
        if is_dated(version.product) and is_dated(other.product):
            return Rank.OLDER if version.product < other.product else Rank.NEWER
    elif version.checksum is not None and version.checksum == other.checksum:
        return Rank.REPEAT
    # A time that is still to come shows that a clock was put back, and must not keep out what follows.
    return Rank.OLDER if version.seen_at < other.seen_at <= now else Rank.NEWER


def product_of(metadata: Metadata) -> str:
    """What the metadata `date` and `time` say, however they are spelt. Files that differ in it are different files."""
    if not metadata:
        return ""
    if (moment := product_moment(metadata)) is not None:
        return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None).isoformat()
    written = (f"{key}={value[:100]}" for key in ("date", "time") if (value := look_up(metadata, key, "")))
    return printable(",".join(written))


def is_dated(product: str) -> bool:
    return product[:1].isdigit()


def directory_of(target: str) -> str:
    """With its final `/`, or empty."""
    return target[: target.rfind("/") + 1]
