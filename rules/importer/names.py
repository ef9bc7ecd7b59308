"""Names for what is imported. They are valid, and the same on a second run."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import count

from rules.names import slug


def valid_name(written: str, otherwise: str) -> str:
    unaccented = unicodedata.normalize("NFKD", written).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9 _.-]+", "-", unaccented).lstrip(" _.-")[:100].rstrip()
    return (name if name == written else name.rstrip(" -")) or otherwise


def candidates(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name[:90]}-{number}" for number in count(2))


def destination_names(originals: Iterable[str], existing: Collection[str]) -> dict[str, str]:
    """A name that is in `existing` stands for that Destination. Those that need no change choose first."""
    theirs = {slug(name): name for name in existing}
    names: dict[str, str] = {}
    taken = set()
    for original in sorted(originals, key=lambda name: (name not in existing, valid_name(name, "") != name, name)):
        names[original] = name = next(
            name
            for name in candidates(valid_name(original, "destination"))
            if slug(name) not in taken and theirs.get(slug(name), name) == name
        )
        taken.add(slug(name))
    return names
