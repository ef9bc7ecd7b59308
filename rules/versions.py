"""Whether a listed file is new, changed or finished, from what the server says of it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rules.entries import Entry
from rules.units import HOUR, MINUTE

SURELY_FINISHED = 5 * MINUTE  # by the server's own clock
EARLIEST = datetime(2001, 1, 1, tzinfo=UTC).timestamp()  # a clock that was never set starts in 1970, 1980 or 2000
WIDEST_OFFSET = 14 * HOUR  # of a time zone from UTC
ZONE_STEP, WIDEST_SHIFT = 15 * MINUTE, 26 * HOUR
_ZONE_OFFSETS = [quarter * ZONE_STEP for quarter in sorted(range(-14 * 4, 14 * 4 + 1), key=abs)]


def same_version(known: Entry, listed: Entry) -> bool:
    """Compare by the best evidence that both have, each fact at the coarser of its two precisions."""
    if known.etag and listed.etag:
        return known.etag == listed.etag and _same_size(known, listed)
    return _same_size(known, listed) and _same_time(known, listed)


def at_rest(known: Entry, listed: Entry) -> bool:
    """Whether no fact at all has changed."""
    return same_version(known, listed) and _same_time(known, listed)


def only_etags_differ(known: Entry, listed: Entry) -> bool:
    differ = known.etag and listed.etag and known.etag != listed.etag
    return bool(differ) and _same_size(known, listed) and _same_time(known, listed)


def _same_size(known: Entry, listed: Entry) -> bool:
    return known.size == listed.size or None in (known.size, listed.size) or known.exact_size != listed.exact_size


def _same_time(known: Entry, listed: Entry) -> bool:
    if known.time is None or listed.time is None:
        return True
    return known.time < listed.time + listed.precision and listed.time < known.time + known.precision


def dated_before(entry: Entry, time: float | None) -> bool:
    return entry.time is not None and time is not None and entry.time + entry.precision <= time


def agrees(listed: Entry, served: Entry) -> bool:
    """Whether a download's own facts are those of the listed version.

    A missing fact, a rounded size and, where a time names no zone, a zone's offset are no disagreement.
    """
    rounding = max(_rounding(listed), _rounding(served))
    if listed.size is not None and served.size is not None and abs(listed.size - served.size) > rounding:
        return False
    if listed.etag and served.etag:
        return listed.etag == served.etag
    if listed.time is None or served.time is None:
        return True
    offsets = [0.0] if listed.zoned and served.zoned else _ZONE_OFFSETS
    return any(-served.precision < served.time + offset - listed.time < listed.precision for offset in offsets)


def _rounding(entry: Entry) -> float:
    """The most that a size such as 2M can be out by: one of its unit, which may have been a power of 1,000."""
    if entry.exact_size or entry.size is None:
        return 0
    return (1 << 10 * max((entry.size.bit_length() - 1) // 10, 1)) + entry.size / 10


def old_beyond_doubt(entry: Entry, now: float) -> bool:
    """Without the server's own clock to compare it with, a time may be in any zone."""
    if entry.time is None or entry.time < EARLIEST:
        return False
    if entry.age is not None:
        return entry.age > SURELY_FINISHED + entry.precision
    return now - entry.time > WIDEST_SHIFT + entry.precision


def could_change_unseen(entry: Entry, fetched_at: float) -> bool:
    """Fetched within its own listed minute (or second): a rewrite then would look the same in a listing."""
    if entry.time is None:
        return False
    late = fetched_at - entry.time
    if not entry.zoned and abs(late) < WIDEST_OFFSET + entry.precision:
        late %= ZONE_STEP
    return 0 <= late < entry.precision


def is_distinctive(entry: Entry, now: float) -> bool:
    """Whether any other version of the file would be described differently."""
    if entry.etag:
        return not entry.etag.startswith("W/")
    exact = entry.size is not None and entry.exact_size and entry.time is not None and entry.precision <= 1
    return exact and not could_change_unseen(entry, now)


def zone_shift(pairs: Sequence[tuple[Entry, Entry]]) -> float:
    """By how much a whole directory's clock may have moved, given its (known, listed) files; 0 if it has not."""
    shifts = set()
    for known, listed in pairs:
        if known.time is None or listed.time is None or (known.size, known.etag) != (listed.size, listed.etag):
            return 0
        shifts.add(listed.time - known.time)
    if len(pairs) < 2 or len(shifts) > 1:
        return 0
    shift = shifts.pop()
    return shift if shift % ZONE_STEP == 0 and abs(shift) <= WIDEST_SHIFT else 0


def may_be_written_since(entry: Entry, last_look: float) -> bool:
    """In any time zone. A feed that rewrites all its files on the hour looks just like a clock that has moved."""
    return entry.time is None or entry.time + entry.precision + WIDEST_OFFSET >= last_look
