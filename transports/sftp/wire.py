"""SFTP version 3 as bytes: packet types, status codes and field encodings. No I/O."""

import struct
from enum import IntEnum
from typing import NamedTuple

VERSION = 3
POSIX_RENAME = b"posix-rename@openssh.com"
LIMITS = b"limits@openssh.com"
LONGEST_PACKET = 4 << 20  # far above any real one; a greater length means that the stream isn't SFTP

OPEN_READ, OPEN_WRITE, OPEN_CREATE, OPEN_TRUNCATE, OPEN_EXCLUSIVE = 0x01, 0x02, 0x08, 0x10, 0x20
_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 0x01, 0x02, 0x04, 0x08, 0x8000_0000

HEADER = struct.Struct(">IBI")  # the length of the rest, the type, and the request's number (or the version)
uint32 = struct.Struct(">I").pack
uint64 = struct.Struct(">Q").pack
NO_ATTRIBUTES = uint32(0)


class Packet(IntEnum):
    INIT = 1
    VERSION = 2
    OPEN = 3
    CLOSE = 4
    READ = 5
    WRITE = 6
    LSTAT = 7
    FSTAT = 8
    FSETSTAT = 10
    OPENDIR = 11
    READDIR = 12
    REMOVE = 13
    MKDIR = 14
    REALPATH = 16
    STAT = 17
    RENAME = 18
    READLINK = 19
    STATUS = 101
    HANDLE = 102
    DATA = 103
    NAME = 104
    ATTRS = 105
    EXTENDED = 200
    EXTENDED_REPLY = 201


class StatusCode(IntEnum):
    OK = 0
    END_OF_FILE = 1
    NO_SUCH_FILE = 2
    PERMISSION_DENIED = 3
    FAILURE = 4
    BAD_MESSAGE = 5
    NO_CONNECTION = 6
    CONNECTION_LOST = 7
    UNSUPPORTED = 8
    NO_SUCH_PATH = 10  # from a later version, but some servers send it


class MalformedError(Exception):
    """A packet ends before its fields do."""


class Attributes(NamedTuple):
    """What a server says of a file. It may leave out any part."""

    size: int | None = None
    mode: int | None = None
    time: int | None = None


class Fields:
    """Reads a packet's fields in turn."""

    def __init__(self, body: bytes | memoryview) -> None:
        self._body = body
        self._at = 0

    @property
    def exhausted(self) -> bool:
        return self._at == len(self._body)

    def uint32(self) -> int:
        return int.from_bytes(self._take(4))

    def uint64(self) -> int:
        return int.from_bytes(self._take(8))

    def string(self) -> bytes:
        return bytes(self._take(self.uint32()))

    def text(self) -> str:
        return self.string().decode(errors="surrogateescape")

    def attributes(self) -> Attributes:
        flags = self.uint32()
        size = self.uint64() if flags & _HAS_SIZE else None
        if flags & _HAS_OWNER:
            self._take(8)
        mode = self.uint32() if flags & _HAS_MODE else None
        time = None
        if flags & _HAS_TIMES:
            self._take(4)  # last read
            time = self.uint32()
        if flags & _HAS_EXTENSIONS:
            for _ in range(2 * self.uint32()):
                self.string()
        return Attributes(size, mode, time)

    def _take(self, count: int) -> bytes | memoryview:
        start, self._at = self._at, self._at + count
        if self._at > len(self._body):
            raise MalformedError
        return self._body[start : self._at]


def string(value: bytes) -> bytes:
    return uint32(len(value)) + value


def text(value: str) -> bytes:
    """Names are bytes on the wire. Surrogate escapes give back those that weren't UTF-8."""
    return string(value.encode(errors="surrogateescape"))


def attributes(size: int, mode: int, time: int) -> bytes:
    return struct.pack(">IQIII", _HAS_SIZE | _HAS_MODE | _HAS_TIMES, size, mode, time, time)


def mode(bits: int) -> bytes:
    """Attributes that hold only a mode."""
    return uint32(_HAS_MODE) + uint32(bits)


def packet(kind: Packet, number: int, *fields: bytes) -> bytes:
    return b"".join((HEADER.pack(5 + sum(map(len, fields)), kind, number), *fields))
