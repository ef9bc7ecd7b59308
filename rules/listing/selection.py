"""Whether a line of a listing specification takes an entry."""

from typing import TYPE_CHECKING, NamedTuple

from rules.entries import Entry
from rules.facts import Stamp
from rules.metadata import product_step
from rules.scheduling import Request

if TYPE_CHECKING:
    from rules.listing.line import Line


class Skipped(NamedTuple):
    reason: str
    problem: bool = False  # True if the file may be wanted, and an operator should hear of it


class Selected(NamedTuple):
    """A file to take. What only a new or changed file needs is worked out when it is asked for."""

    path: str  # on the server
    target: str
    entry: Entry
    line: "Line"

    @property
    def key(self) -> str:
        """What to remember the file by, within its Destination and Host."""
        options = self.line.options
        key = self.line.path + self.entry.name
        if options.unique_by_target_only:
            key = self.target
        elif options.use_target_as_unique_name:
            key = self.line.initial_target(self.entry)
        if options.unique_by_name_and_time and self.entry.time is not None:
            return f"{key}@{int(self.entry.time)}"
        return key

    def request(self) -> Request:
        """How to queue it. Raises `FileError` if its metadata can't be made."""
        options = self.line.options
        metadata = options.metadata.render(self.line.facts(self.entry)) if options.metadata else {}
        if product_step(metadata) is None:
            metadata = {key: value for key, value in metadata.items() if key.lower() != "step"}
        return Request(
            self.target,
            priority=options.priority,
            lifetime=options.lifetime,
            standby=options.standby,
            metadata=metadata,
            original=self.path,
            file_time=self.entry.time,
            acquired=True,
        )

    def fetch_again(self, stored: Stamp, listed: Stamp) -> bool:
        """Whether a file that is known to have changed is wanted. Raises `FileError` if `requeueon` fails."""
        options = self.line.options
        if options.requeue_on:
            facts = self.line.facts(self.entry)._replace(target=self.target, earlier=stored, stamp=listed)
            return options.requeue_on.holds(facts)
        same_size = listed.size is not None and listed.size == stored.size
        return options.requeue_on_update and (options.requeue_on_same_size or not same_size)
