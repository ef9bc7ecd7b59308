"""SFTP requests on one channel, sent without waiting for the replies to earlier ones.

paramiko's own client waits after most requests and decodes names strictly, so we speak the protocol
ourselves. A request is queued, and goes out with its neighbours when a reply is next awaited.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import paramiko

from rules.errors import HostError
from rules.names import printable
from transports.quoting import concealed
from transports.sftp import wire
from transports.sftp.wire import Attributes, Fields, Packet, StatusCode
from transports.ssh.internals import window
from transports.ssh.session import SSH_ERRORS, SshSession

T = TypeVar("T")

_SAFE_BLOCK = 32 << 10  # every server takes reads and writes of this size
_LARGEST_BLOCK = 128 << 10
_SEND_AT = 256 << 10  # queued bytes that are sent even though no reply is awaited
_RECEIVE_WINDOW = 16 << 20  # never the bottleneck: what is asked for at once bounds the memory instead


class StatusError(Exception):
    """The server answered a request with a status other than success. The text is the server's."""

    def __init__(self, code: int, message: str) -> None:
        known = StatusCode(code).name.lower().replace("_", " ") if code in list(StatusCode) else f"status {code}"
        super().__init__(printable(concealed(message).strip()[:200]) or known)
        self.code = code

    @property
    def missing(self) -> bool:
        return self.code in (StatusCode.NO_SUCH_FILE, StatusCode.NO_SUCH_PATH)


class Pipeline:
    """One SFTP channel. `send` gives a request's number, which is then awaited or forgotten, once.

    Awaiting raises `StatusError`, or `HostError` after dropping the connection.
    """

    def __init__(self, session: SshSession) -> None:
        """Open the channel and greet the server, without waiting for its greeting: `start` does that."""
        self._session = session
        self._number = 0
        self._outgoing: list[bytes] = []
        self._queued = 0
        self._incoming: list[bytes] = []
        self._lacking = wire.HEADER.size  # bytes, before there is any point in parsing them
        self._awaited: set[int] = set()
        self._replies: dict[int, tuple[int, memoryview]] = {}
        self._channel = session.open_channel(_RECEIVE_WINDOW)
        asked = time.monotonic()
        try:
            self._channel.invoke_subsystem("sftp")
        except paramiko.SSHException as error:
            if not session.connected:
                raise
            raise HostError(f"{session.server} accepted the login, but has no SFTP subsystem") from error
        self.round_trip = time.monotonic() - asked  # seconds; the least that was seen
        self.window = window(self._channel)  # bytes that the server lets us send ahead
        self.extensions: set[bytes] = set()
        self.read_block = self.write_block = _SAFE_BLOCK
        # The greetings carry the version where other packets have their number.
        self._outgoing.append(wire.packet(Packet.INIT, wire.VERSION))
        self._awaited.add(wire.VERSION)
        self.flush()

    @property
    def closed(self) -> bool:
        return self._channel.closed

    def close(self) -> None:
        with suppress(*SSH_ERRORS):
            self._channel.close()

    def send(self, kind: Packet, *fields: bytes) -> int:
        self._number = number = (self._number + 1) & 0xFFFF_FFFF
        self._awaited.add(number)
        length = sum(map(len, fields))
        self._outgoing += (wire.HEADER.pack(5 + length, kind, number), *fields)
        self._queued += length
        if self._queued >= _SEND_AT:
            self.flush()
        return number

    def forget(self, *numbers: int) -> None:
        """Let these replies be dropped, whether or not they have come."""
        for number in numbers:
            self._awaited.discard(number)
            self._replies.pop(number, None)

    def flush(self) -> None:
        unsent = memoryview(b"".join(self._outgoing))
        self._outgoing.clear()
        self._queued = 0
        while unsent:
            try:
                unsent = self._session.send(self._channel, unsent)
            except SSH_ERRORS as error:
                if not (isinstance(error, TimeoutError) and self._channel.recv_ready()):
                    raise self._session.lost(error) from error
                self._receive()  # the server's window is still shut, but its replies show progress

    def done(self, number: int) -> None:
        self._await(number, Packet.STATUS, lambda _: None)

    def outcome(self, number: int) -> StatusError | None:
        """Like `done`, but the refusal is returned."""
        try:
            self.done(number)
        except StatusError as refusal:
            return refusal
        return None

    def ask(self, kind: Packet, *fields: bytes) -> StatusError | None:
        """Make one request and wait. None if it succeeded."""
        return self.outcome(self.send(kind, *fields))

    def seen(self, number: int) -> Attributes | None:
        """Like `attributes`, but None if the server won't say."""
        try:
            return self.attributes(number)
        except StatusError:
            return None

    def handle(self, number: int) -> bytes:
        """An open file or directory, encoded as the field that later requests carry."""
        return wire.string(self._await(number, Packet.HANDLE, Fields.string))

    def data(self, number: int) -> bytes:
        return self._await(number, Packet.DATA, Fields.string)

    def attributes(self, number: int) -> Attributes:
        return self._await(number, Packet.ATTRS, Fields.attributes)

    def names(self, number: int) -> list[tuple[str, str, Attributes]]:
        """Each name, with its `ls -l` line and its attributes."""
        return self._await(
            number,
            Packet.NAME,
            lambda reply: [(reply.text(), reply.text(), reply.attributes()) for _ in range(reply.uint32())],
        )

    def start(self) -> None:
        """Await the server's greeting."""

        def extensions(reply: Fields) -> set[bytes]:
            offered = {}
            while not reply.exhausted:
                name = reply.string()
                offered[name] = reply.string()
            return set(offered)

        try:
            self.extensions = self._await(wire.VERSION, Packet.VERSION, extensions)
        except (HostError, StatusError) as error:
            raise HostError(f"the login worked, but SFTP did not start: {error}") from error

    def learn_limits(self) -> None:
        """Bigger blocks cost less CPU, where the server says that it takes them."""
        if wire.LIMITS not in self.extensions:
            return
        asked = time.monotonic()
        request = self.send(Packet.EXTENDED, wire.string(wire.LIMITS))
        with suppress(StatusError):
            _, read, write = self._await(
                request, Packet.EXTENDED_REPLY, lambda reply: [reply.uint64() for _ in range(3)]
            )
            self.read_block = min(read or _SAFE_BLOCK, _LARGEST_BLOCK)
            self.write_block = min(write or _SAFE_BLOCK, _LARGEST_BLOCK)
        self.round_trip = min(self.round_trip, time.monotonic() - asked)

    def _await(self, number: int, expected: Packet, parse: Callable[[Fields], T]) -> T:
        while number not in self._replies:
            if self._outgoing and not self._channel.recv_ready():
                self.flush()
            else:
                self._receive()
        kind, body = self._replies.pop(number)
        reply = Fields(body)
        try:
            if kind == Packet.STATUS and (code := reply.uint32()) != StatusCode.OK:
                if code in (StatusCode.NO_CONNECTION, StatusCode.CONNECTION_LOST):  # a gateway has lost its store
                    raise self._session.lost(EOFError())
                raise StatusError(code, "" if reply.exhausted else reply.text())
            if kind != expected:
                raise wire.MalformedError
            return parse(reply)
        except wire.MalformedError:
            raise self._garbled() from None

    def _receive(self) -> None:
        """Wait for more bytes, and file the replies that they complete."""
        data = self._session.receive(self._channel)
        self._incoming.append(data)
        self._lacking -= len(data)
        if self._lacking > 0:
            return
        unread = memoryview(b"".join(self._incoming))
        while True:
            needed = wire.HEADER.size
            if len(unread) >= needed:
                length, kind, number = wire.HEADER.unpack_from(unread)
                if not 5 <= length <= wire.LONGEST_PACKET:
                    raise self._garbled()
                needed = 4 + length
            if len(unread) < needed:
                break
            if number in self._awaited:
                self._awaited.remove(number)
                self._replies[number] = kind, unread[wire.HEADER.size : needed]
            unread = unread[needed:]
        self._incoming = [bytes(unread)] if unread else []
        self._lacking = needed - len(unread)

    def _garbled(self) -> HostError:
        self._session.drop()
        return HostError(f"{self._session.server} sent something that isn't SFTP")
