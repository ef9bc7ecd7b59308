"""Whether a listed file is new, changed or finished, from what the server says of it."""

from collections.abc import Sequence

from rules.entries import Entry
from rules.units import HOUR, MINUTE

SURELY_FINISHED = 5 * MINUTE
ZONE_STEP, WIDEST_SHIFT = 15 * MINUTE, 26 * HOUR
_ZONE_OFFSETS = [quarter * ZONE_STEP for quarter in sorted(range(-14 * 4, 14 * 4 + 1), key=abs)]


def same_version(known: Entry, listed: Entry) -> bool:
    """Compare by the best evidence that both have, each fact at the coarser of its two precisions."""
    if known.etag and listed.etag:
        return known.etag == listed.etag
    comparable = known.size is not None and listed.size is not None and known.exact_size == listed.exact_size
    if comparable and known.size != listed.size:
        return False
    if known.time is None or listed.time is None:
        return True
    return known.time < listed.time + listed.precision and listed.time < known.time + known.precision


def agrees(listed: Entry, served: Entry) -> bool:
    """Whether a download's own facts are those of the listed version.

    A missing fact, a rounded size and, where a time names no zone, a zone's offset are no disagreement.
    """
    if listed.etag and served.etag:
        return listed.etag == served.etag
    if listed.size is not None and served.size is not None:
        rounding = max(_rounding(each) for each in (listed, served))
        if abs(listed.size - served.size) > rounding:
            return False
    if listed.time is None or served.time is None:
        return True
    offsets = [0.0] if listed.zoned and served.zoned else _ZONE_OFFSETS
    return any(-served.precision < served.time + offset - listed.time < listed.precision for offset in offsets)


def _rounding(entry: Entry) -> float:
    """The most that a size such as 2M can be out by: one of its unit, which may have been a power of 1,000."""
    if entry.exact_size or entry.size is None:
        return 0
    return (1 << 10 * max((entry.size.bit_length() - 1) // 10, 1)) + entry.size / 10


def surely_finished(entry: Entry, now: float) -> bool:
    """An old file needs no second look. A time that isn't exact may be in any zone, and must be that much older."""
    doubt = 0 if entry.precision <= 1 else entry.precision + WIDEST_SHIFT
    return entry.time is not None and now - entry.time > SURELY_FINISHED + doubt


def could_change_unseen(entry: Entry, fetched_at: float) -> bool:
    """Fetched within its own listed minute (or second): a rewrite then would look the same in a listing."""
    return entry.time is not None and entry.time <= fetched_at < entry.time + entry.precision


def is_distinctive(entry: Entry, now: float) -> bool:
    """Whether any other version of the file would be described differently."""
    if entry.etag:
        return not entry.etag.startswith("W/")
    exact = entry.size is not None and entry.exact_size and entry.time is not None and entry.precision <= 1
    return exact and not could_change_unseen(entry, now)


def zone_shift(pairs: Sequence[tuple[Entry, Entry]], last_look: float, now: float) -> float:
    """By how much a whole directory's clock has moved, given its (known, listed) files; 0 if it has not.

    A feed that rewrites all its files on the hour looks alike, but its new times lie since the last look.
    """
    shifts = set()
    for known, listed in pairs:
        if known.time is None or listed.time is None or (known.size, known.etag) != (listed.size, listed.etag):
            return 0
        if last_look - listed.precision - MINUTE <= listed.time <= now + MINUTE:
            return 0
        shifts.add(listed.time - known.time)
    if len(pairs) < 2 or len(shifts) > 1:
        return 0
    shift = shifts.pop()
    return shift if shift % ZONE_STEP == 0 and abs(shift) <= WIDEST_SHIFT else 0
