"""Discovery's verdict on a listed file, given what it remembers of it."""

from enum import StrEnum
from typing import Any, NamedTuple

from rules import versions
from rules.entries import Entry
from rules.facts import Stamp
from rules.listing import Selected


class Stage(StrEnum):
    SETTLING = "settling"  # seen, and perhaps still being written
    TAKEN = "taken"  # queued or retrieved
    FAILED = "failed"  # its retrieval failed; the next discovery tries again
    UNSURE = "unsure"  # retrieved so soon that a rewrite could look the same; fetched once more


class Known(NamedTuple):
    """Discovery's record of a remote file."""

    entry: Entry
    stage: str
    looked_at: float  # when this version was first listed
    transfer_id: int | None = None
    missing: bool = False


class Verdict(StrEnum):
    NEW = "new"
    CHANGED = "changed"
    AGAIN = "not retrieved last time"
    RECHECK = "fetched too soon after it was written to be sure"
    SETTLING = "may still be being written"
    KNOWN = "already taken"
    IGNORED_CHANGE = "changed, but not in a way that is requeued"

    @property
    def takes(self) -> bool:
        return self in (Verdict.NEW, Verdict.CHANGED, Verdict.AGAIN, Verdict.RECHECK)


class Handling(NamedTuple):
    """What a retrieval needs to know of the line that selected its file."""

    listed: Entry
    settles: bool = False  # only the version that was listed will do
    rechecks: bool = False  # it is fetched once more if it might have changed unseen
    repeats: bool = False  # it is queued even if the same bytes already were
    deletes: bool = False  # `deleteoriginal`
    indexed: bool = False  # it lists the parts of the file to retrieve

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"listed": self.listed[1:6]}

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> "Handling":
        return cls(**stored)._replace(listed=Entry("", *stored["listed"])) if stored else cls(Entry(""))


def handling_of(file: Selected, verdict: Verdict, *, whole: bool) -> Handling:
    options = file.line.options
    # A name that comes back after we deleted it, or under a new time that makes it new, is meant to go again.
    repeats = (options.delete_original or options.unique_by_name_and_time) and verdict is not Verdict.RECHECK
    rechecks = not whole and (options.requeue_on_update or options.delete_original)
    return Handling(file.entry, bool(options.settle) and not whole, rechecks, repeats, options.delete_original)


def judge(known: Known | None, file: Selected, now: float, *, whole: bool) -> Verdict:
    """`whole` says that the server never shows a half-written file. Raises `FileError` if `requeueon` fails."""
    entry = file.entry
    if known and versions.same_version(known.entry, entry):
        match known.stage:
            case Stage.TAKEN:
                return Verdict.KNOWN
            case Stage.FAILED:
                return Verdict.AGAIN
            case Stage.UNSURE:
                return Verdict.KNOWN if versions.could_change_unseen(known.entry, now) else Verdict.RECHECK
            case _ if now - known.looked_at >= file.line.options.settle:
                return Verdict.NEW
    taken = known is not None and known.stage in (Stage.TAKEN, Stage.UNSURE)
    if (
        known
        and taken
        and not file.fetch_again(Stamp(known.entry.size, known.entry.time), Stamp(entry.size, entry.time))
    ):
        return Verdict.IGNORED_CHANGE
    if whole or not file.line.options.settle or versions.surely_finished(entry, now):
        return Verdict.CHANGED if taken else Verdict.NEW
    return Verdict.SETTLING
