"""Whether a GRIB or BUFR file ends in the middle of a message.

A message gives its length at its start and ends in `7777`, so only those bytes are read. Padding, GTS headers and
trailers and length prefixes may stand between messages. GRIB 0 and BUFR 0 and 1 give no length, and are not known.
"""

import re
from collections.abc import Callable

# The word is not enough. With the fixed parts of section 1, random bytes pass less than once in a billion times.
_HEADER = re.compile(
    rb"""GRIB (?: ... \x01 \0[\0-\x3f]. .{4} [\0\x40\x80\xc0] .{5} [\0-\x0c\xff] [\0-\x1f\xff]  # flags, month, day
                | ... \x02 \0\0\0 .{5} \0\0\0 [\x15-\xff] \x01 )
       | BUFR ... (?: [\x02\x03] \0[\0-\x0f]. [\0\x0a] .{3} | \x04 \0[\0-\x0f]. [\0\x0a] .{5} ) [\0\x01\x80]""",
    re.VERBOSE | re.DOTALL,
)
_LONGEST_HEADER = 23
# After a whole message, less shows that another has begun.
_BEGUN = re.compile(rb"(?:(?<![ -~])(?:GRIB|BUFR).{0,3}|GRIB...[\x01\x02].*|BUFR...[\x02-\x04].*)\Z", re.DOTALL)
_TEXT = re.compile(rb"[\0\x01\x03\t\n\r -~]*")
_END = b"7777"

_LONGEST_LEAD = 500  # before the first message: less than a tar's header
_LONGEST_GAP = 1 << 20  # between messages; after that, the rest is something else
_PREFIX_SLACK = 4096  # what a length prefix may count besides the message
_LARGE, _LARGE_UNIT = 1 << 23, 120  # ECMWF's coding of a GRIB 1 length that needs more than 23 bits

# Reads at an index of some bytes, and says whether there may be more to read in them.
_Step = Callable[[bytes, int], bool]


class Messages:
    """Give it a file's blocks in order, then ask."""

    def __init__(self) -> None:
        self._size = 0
        self._next = 0  # the offset of the next byte to read
        self._held = b""  # what has come from there on
        self._step: _Step | None = self._find_first
        self._kind = ""  # of the last message found
        self._start = self._end = 0  # and its offsets
        self._sections = 0  # before section 4 of a large GRIB 1 message, that are still to be passed
        self._ended = True

    def update(self, data: bytes) -> None:
        self._size += len(data)
        if self._step is None or self._next >= self._size:
            return
        window = self._held + data
        start = self._size - len(window)
        while self._step is not None and self._step(window, self._next - start):
            pass
        self._held = b"" if self._step is None else window[self._next - start :]

    @property
    def cut_short(self) -> str | None:
        """What is wrong, if the file ends here. None if it is whole, or is neither GRIB nor BUFR."""
        last = f"its last {self._kind} message"
        if self._step == self._read_end:
            lacking = self._end - self._size
            return f"{last} lacks {lacking:,} byte{'s' * (lacking != 1)}"
        if self._step == self._read_section:
            return f"{last} ends before its data"
        if not self._ended:
            return f"{last} does not end in 7777"
        if self._step == self._find_next and self._held:
            adjoins = self._next == self._end
            if _BEGUN.search(self._held) or (adjoins and any(w.startswith(self._held) for w in (b"GRIB", b"BUFR"))):
                return "its last message ends within its header"
        return None

    def _find_first(self, window: bytes, _: int) -> bool:
        """In an archive or a compressed file, a message may show as it is, but after other bytes than these."""
        header = _HEADER.search(window, 0, _LONGEST_LEAD + _LONGEST_HEADER)
        if header and _may_lead(window[: header.start()], _length(header[0])):
            self._begin(header[0], header.start())
            return True
        if header or len(window) >= _LONGEST_LEAD + _LONGEST_HEADER:
            self._step = None
        return False

    def _find_next(self, window: bytes, at: int) -> bool:
        limit = at + self._end + _LONGEST_GAP - self._next
        if header := _HEADER.search(window, at, limit):
            self._begin(header[0], self._next + header.start() - at)
            return True
        if len(window) >= limit:
            self._step = None
        self._next = max(self._next, self._size - _LONGEST_HEADER)
        return False

    def _begin(self, header: bytes, start: int) -> None:
        length = _length(header)
        self._kind, self._start, self._end = header[:4].decode(), start, start + max(length, len(header) + len(_END))
        if self._kind == "GRIB" and header[7] == 1 and length & _LARGE:
            self._sections = header[15].bit_count()  # a grid and a bitmap, if it has them
            self._next, self._step = start + 8 + int.from_bytes(header[8:11]), self._read_section
        else:
            self._next, self._step = self._end - len(_END), self._read_end

    def _read_section(self, window: bytes, at: int) -> bool:
        """A section 4 that claims under 120 bytes says that the length is in units of 120, and what to take off."""
        if len(window) < at + 3:
            return False
        length = int.from_bytes(window[at : at + 3])
        if self._sections:
            self._sections -= 1
            self._next += length
            return True
        if length < _LARGE_UNIT:
            self._end = self._start + (self._end - self._start - _LARGE) * _LARGE_UNIT - length + len(_END)
        self._end = max(self._end, self._next + len(_END))
        self._next, self._step = self._end - len(_END), self._read_end
        return True

    def _read_end(self, window: bytes, at: int) -> bool:
        if len(window) < at + len(_END):
            return False
        self._ended = window.startswith(_END, at)
        self._next, self._step = self._end, self._find_next
        return True


def _length(header: bytes) -> int:
    return int.from_bytes(header[8:16] if header.startswith(b"GRIB") and header[7] == 2 else header[4:7])


def _may_lead(lead: bytes, length: int) -> bool:
    """Text and padding, perhaps after the message's length in binary, as Fortran writes it."""
    lengths = length, (length - _LARGE) * _LARGE_UNIT
    return bool(_TEXT.fullmatch(lead)) or any(
        abs(prefix - each) <= _PREFIX_SLACK
        for width in (4, 8)
        if len(lead) >= width and _TEXT.fullmatch(lead, width)
        for prefix in (int.from_bytes(lead[:width], "big"), int.from_bytes(lead[:width], "little"))
        for each in lengths
    )
