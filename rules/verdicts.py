"""Discovery's verdict on a listed file, given what it remembers of it."""

from enum import StrEnum
from typing import NamedTuple

from rules import versions
from rules.entries import Entry
from rules.properties.acquisition import AcquisitionOptions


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
    IGNORED_CHANGE = "changed, and changes are not requeued"

    @property
    def takes(self) -> bool:
        return self in (Verdict.NEW, Verdict.CHANGED, Verdict.AGAIN, Verdict.RECHECK)


def judge(known: Known | None, entry: Entry, options: AcquisitionOptions, now: float, *, whole: bool) -> Verdict:
    """`whole` says that the server never shows a half-written file."""
    if known and versions.same_version(known.entry, entry):
        match known.stage:
            case Stage.TAKEN:
                return Verdict.KNOWN
            case Stage.FAILED:
                return Verdict.AGAIN
            case Stage.UNSURE:
                return Verdict.KNOWN if versions.could_change_unseen(entry, now) else Verdict.RECHECK
            case _ if now - known.looked_at >= options.settle:
                return Verdict.NEW
    taken = known is not None and known.stage in (Stage.TAKEN, Stage.UNSURE)
    if taken and not options.requeue_on_update:
        return Verdict.IGNORED_CHANGE
    if whole or not options.settle or versions.surely_finished(entry, now):
        return Verdict.CHANGED if taken else Verdict.NEW
    return Verdict.SETTLING
