"""Discovery's verdict on a listed file, given what it remembers of it."""

from enum import StrEnum
from typing import Any, NamedTuple

from rules import versions
from rules.entries import Entry
from rules.facts import Stamp
from rules.listing import Selected
from rules.units import MINUTE

# How long a file must have been unchanged, by our own looks:
DELETE_AFTER = 5 * MINUTE  # before its original is deleted
WAIT_FOR_END = 10 * MINUTE  # before it goes although its last GRIB or BUFR message is cut short

MOST_MISSES = 3  # downloads of one version that are thrown away, before it waits for the next poll
MOST_ETAG_CHANGES = 2  # with no change of size or time, before a file's ETag is ignored


class Stage(StrEnum):
    SETTLING = "settling"  # seen, and perhaps still being written
    INCOMPLETE = "incomplete"  # the same, and a download found its last message cut short
    TAKEN = "taken"  # queued or retrieved
    FAILED = "failed"  # its retrieval failed; the next discovery tries again
    UNSURE = "unsure"  # retrieved, but perhaps not as it finally is; fetched once more
    CUT_SHORT = "cut short"  # retrieved with its last message cut short, so that its original is never deleted


UNSETTLED = (Stage.SETTLING, Stage.INCOMPLETE)
RETRIEVED = (Stage.TAKEN, Stage.UNSURE, Stage.CUT_SHORT)


class Known(NamedTuple):
    """Discovery's record of a remote file."""

    entry: Entry
    stage: str
    looked_at: float  # since when it has been unchanged. A file that is known to be finished starts long enough ago
    transfer_id: int | None = None
    missing: bool = False
    noticed_at: float = 0.0  # when it was first listed as new or changed, however often it has changed since
    taken_time: float | None = None  # the listed time of the last version that was taken, unless that was to come
    held_at: float | None = None  # when a version from before that one was last listed
    misses: int = 0  # downloads of this version that were thrown away
    etag_changes: int = 0

    def taken(self, now: float) -> "Known":
        dated = self.entry.time is not None and self.entry.time <= now
        return self._replace(stage=Stage.TAKEN, taken_time=self.entry.time if dated else None, held_at=None)


class Look(NamedTuple):
    """One listing of a Host."""

    began: float
    ended: float
    first: bool = False  # nothing has been listed there before
    mirrored: bool = False  # a lagging mirror or cache may have answered, as by HTTP


class Verdict(StrEnum):
    NEW = "new"
    CHANGED = "changed"
    AGAIN = "not retrieved last time"
    RECHECK = "fetched too soon after it was written to be sure"
    SETTLING = "may still be being written"
    INCOMPLETE = "its last message is cut short, so it may still be being written"
    HELD_BACK = "is dated before the version that was taken"
    KNOWN = "already taken"
    IGNORED_CHANGE = "changed, but not in a way that is requeued"

    @property
    def takes(self) -> bool:
        return self in (Verdict.NEW, Verdict.CHANGED, Verdict.AGAIN, Verdict.RECHECK)

    @property
    def waits(self) -> bool:
        return self in (Verdict.SETTLING, Verdict.INCOMPLETE)


def judge(known: Known | None, file: Selected, look: Look) -> tuple[Verdict, Known]:
    """The verdict, and the record as it stands until the file is taken: `known` itself if there is no news.

    Raises `FileError` if `requeueon` fails.
    """
    entry, settle = file.entry, file.line.options.settle
    if known is None:
        known = first_seen(entry, look)
        return Verdict.NEW if _quiet(known, look) >= settle else Verdict.SETTLING, known
    if known.missing:
        known = known._replace(missing=False)
    if not entry.atomic and versions.only_etags_differ(known.entry, entry) and known.etag_changes < MOST_ETAG_CHANGES:
        known = known._replace(etag_changes=known.etag_changes + 1)
    if known.etag_changes >= MOST_ETAG_CHANGES:
        entry = entry._replace(etag=None)
        known = known._replace(entry=known.entry._replace(etag=None)) if known.entry.etag else known

    if (versions.at_rest if known.stage in UNSETTLED else versions.same_version)(known.entry, entry):
        return _unchanged(known, settle, look), known
    if look.mirrored and versions.dated_before(entry, known.taken_time):
        return Verdict.HELD_BACK, known._replace(held_at=look.ended)
    if look.mirrored and _awaits_its_mirror(known, entry, look):
        return Verdict.SETTLING, known
    was_taken = known.stage in RETRIEVED
    if was_taken and not file.fetch_again(Stamp(known.entry.size, known.entry.time), Stamp(entry.size, entry.time)):
        return Verdict.IGNORED_CHANGE, known
    changed = first_seen(entry, look)._replace(
        noticed_at=look.began if was_taken else known.noticed_at,
        taken_time=known.taken_time,
        etag_changes=known.etag_changes,
    )
    if _quiet(changed, look) < settle:
        return Verdict.SETTLING, changed
    return Verdict.CHANGED if was_taken else Verdict.NEW, changed


def first_seen(entry: Entry, look: Look) -> Known:
    """A time can be wrong or put back, so it is believed only for a backlog, which we can't have watched."""
    finished = entry.atomic or (look.first and versions.old_beyond_doubt(entry, look.began))
    return Known(entry, Stage.SETTLING, 0.0 if finished else look.ended, noticed_at=look.began)


def _quiet(known: Known, look: Look) -> float:
    return max(look.began - known.looked_at, 0)


def _unchanged(known: Known, settle: float, look: Look) -> Verdict:
    match known.stage:
        case Stage.SETTLING:
            return Verdict.NEW if _quiet(known, look) >= settle else Verdict.SETTLING
        case Stage.INCOMPLETE:
            return Verdict.NEW if _quiet(known, look) >= WAIT_FOR_END else Verdict.INCOMPLETE
        case Stage.FAILED:
            return Verdict.AGAIN
        case Stage.UNSURE if _quiet(known, look) >= min(known.entry.precision, WAIT_FOR_END):
            return Verdict.RECHECK
    return Verdict.KNOWN


def _awaits_its_mirror(known: Known, entry: Entry, look: Look) -> bool:
    """A version that is settling isn't forgotten because the next look met a mirror that lacks it."""
    lately = known.stage in UNSETTLED and look.began - known.noticed_at < WAIT_FOR_END
    return lately and versions.dated_before(entry, known.taken(look.began).taken_time)


def may_delete(known: Known, look: Look) -> bool:
    """Whether its writer has surely finished. One that only pauses would lose the rest with the original."""
    return _quiet(known, look) >= DELETE_AFTER


class Handling(NamedTuple):
    """What a retrieval needs to know of the look that selected its file."""

    listed: Entry
    settles: bool = False  # only the version that was listed will do
    rechecks: bool = False  # it is fetched once more if it might have changed unseen
    repeats: bool = False  # it is queued even if the same bytes already were
    deletes: bool = False  # the original goes as soon as it is stored
    indexed: bool = False  # it lists the parts of the file to retrieve
    least_age: float = 0.0  # the listing was too rough to show it growing, so the reply must show it to be this old
    awaits_end: bool = False  # it goes on settling if its last GRIB or BUFR message is cut short
    reread: bool = False  # this is that one more fetch
    last_try: bool = False  # if this download is thrown away too, that is no longer a matter of moments

    def stored(self) -> dict[str, Any]:
        return self._asdict() | {"listed": [*self.listed[1:6], self.listed.zoned]}

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> "Handling":
        if not stored:
            return cls(Entry(""))
        listed = stored["listed"]
        return cls(**stored)._replace(listed=Entry("", *listed[:5])._replace(zoned=all(listed[5:])))


def handling_of(file: Selected, verdict: Verdict, known: Known, look: Look) -> Handling:
    options, entry, quiet = file.line.options, file.entry._replace(etag=known.entry.etag), _quiet(known, look)
    settles, reread = bool(options.settle) and not entry.atomic, verdict is Verdict.RECHECK
    rough = entry.size is None or not entry.exact_size
    return Handling(
        entry,
        settles=settles or look.mirrored,
        rechecks=quiet < entry.precision and (options.requeue_on_update or options.delete_original),
        # A name that comes back after we deleted it, or under a new time that makes it new, is meant to go again.
        repeats=(options.delete_original or options.unique_by_name_and_time) and not reread,
        deletes=options.delete_original and may_delete(known, look),
        least_age=options.settle if settles and rough else 0.0,
        awaits_end=settles and quiet < WAIT_FOR_END,
        reread=reread,
        last_try=known.misses + 1 >= MOST_MISSES,
    )
