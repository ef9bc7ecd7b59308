"""SFTP requests on one channel, sent without waiting for the replies to earlier ones.

paramiko's own client waits after most requests and decodes names strictly, so we speak the protocol
ourselves. A request is queued, and goes out with its neighbours when a reply is next awaited.
"""

from collections.abc import Callable
from typing import TypeVar

import paramiko

from rules.errors import HostError
from rules.names import printable
from transports.sftp import wire
from transports.sftp.wire import Attributes, Fields, Packet, Status
from transports.ssh.session import SSH_ERRORS, SshSession

T = TypeVar("T")

_SAFE_BLOCK = 32 << 10  # every server takes reads and writes of this size
_LARGEST_BLOCK = 128 << 10
_SEND_AT = 256 << 10  # queued bytes that are sent even though no reply is awaited


class RefusedError(Exception):
    """The server answered a request with a status other than success. The text is the server's."""

    def __init__(self, code: int, message: str) -> None:
        known = Status(code).name.lower().replace("_", " ") if code in list(Status) else f"status {code}"
        super().__init__(printable(message.strip()[:200]) or known)
        self.code = code

    @property
    def missing(self) -> bool:
        return self.code in (Status.NO_SUCH_FILE, Status.NO_SUCH_PATH)


class Pipeline:
    """One SFTP channel. `send` gives a request's number, which is then awaited or forgotten, once.

    Awaiting raises `RefusedError`, or `HostError` after dropping the connection.
    """

    def __init__(self, session: SshSession) -> None:
        self._session = session
        self._number = 0
        self._outgoing: list[bytes] = []
        self._queued = 0
        self._incoming: list[bytes] = []
        self._lacking = wire.HEADER.size  # bytes, before there is any point in parsing them
        self._awaited: set[int] = set()
        self._replies: dict[int, tuple[int, memoryview]] = {}
        self._channel = session.open_channel()
        try:
            self._channel.invoke_subsystem("sftp")
        except paramiko.SSHException as error:
            if not self._channel.get_transport().is_active():
                raise
            raise HostError(f"{session.server} accepted the login, but has no SFTP subsystem") from error
        self.extensions = self._greet()
        self.read_block, self.write_block = self._block_sizes()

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
                # A packet's worth at most, because paramiko wants bytes and that means a copy.
                sent = self._channel.send(bytes(unsent[: self._channel.out_max_packet_size]))
            except SSH_ERRORS as error:
                if not (isinstance(error, TimeoutError) and self._channel.recv_ready()):
                    raise self._session.lost(error) from error
                self._receive()  # the server's window is still shut, but its replies show progress
                continue
            if not sent:
                raise self._session.lost(EOFError())
            unsent = unsent[sent:]

    def done(self, number: int) -> None:
        self._await(number, Packet.STATUS, lambda _: None)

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

    def _greet(self) -> set[bytes]:
        def extensions(reply: Fields) -> set[bytes]:
            offered = {}
            while not reply.exhausted:
                name = reply.string()
                offered[name] = reply.string()
            return set(offered)

        # The greetings carry the version where other packets have their number.
        self._outgoing.append(wire.packet(Packet.INIT, wire.VERSION))
        self._awaited.add(wire.VERSION)
        try:
            return self._await(wire.VERSION, Packet.VERSION, extensions)
        except (HostError, RefusedError) as error:
            raise HostError(f"the login worked, but SFTP did not start: {error}") from error

    def _block_sizes(self) -> tuple[int, int]:
        """Bigger blocks cost less CPU, where the server says that it takes them."""
        if wire.LIMITS not in self.extensions:
            return _SAFE_BLOCK, _SAFE_BLOCK
        request = self.send(Packet.EXTENDED, wire.string(wire.LIMITS))
        try:
            _, read, write = self._await(
                request, Packet.EXTENDED_REPLY, lambda reply: [reply.uint64() for _ in range(3)]
            )
        except RefusedError:
            return _SAFE_BLOCK, _SAFE_BLOCK
        return min(read or _SAFE_BLOCK, _LARGEST_BLOCK), min(write or _SAFE_BLOCK, _LARGEST_BLOCK)

    def _await(self, number: int, expected: Packet, parse: Callable[[Fields], T]) -> T:
        while number not in self._replies:
            if self._outgoing:
                self.flush()
            else:
                self._receive()
        kind, body = self._replies.pop(number)
        reply = Fields(body)
        try:
            if kind == Packet.STATUS and (code := reply.uint32()) != Status.OK:
                if code in (Status.NO_CONNECTION, Status.CONNECTION_LOST):  # a gateway has lost its store
                    raise self._session.lost(EOFError())
                raise RefusedError(code, "" if reply.exhausted else reply.text())
            if kind != expected:
                raise wire.MalformedError
            return parse(reply)
        except wire.MalformedError:
            raise self._garbled() from None

    def _receive(self) -> None:
        """Wait for more bytes, and file the replies that they complete."""
        try:
            data = self._channel.recv(1 << 20)
        except SSH_ERRORS as error:
            raise self._session.lost(error) from error
        if not data:
            raise self._session.lost(EOFError())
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
        self._session.close()
        return HostError(f"{self._session.server} sent something that isn't SFTP")
