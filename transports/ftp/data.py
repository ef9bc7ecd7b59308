"""Data connections: agreeing on a port, and the course of one transfer."""

import ftplib
import re
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rules.errors import HostError
from rules.properties.ftp import FtpOptions
from transports.ftp.control import Control, FtpReply
from transports.ftp.sockets import Link, LostError, StalledError

BLOCK = 1 << 18
_SPARE_LASTS = 5  # seconds; servers and firewalls give up a port that isn't used
_LINK_FAULTS = (425, 426, 521, 522, 530)
_DISK_FULL = re.compile(r"no space|quota|disk full", re.IGNORECASE)  # some servers say so under a 426


class TransferRefusedError(Exception):
    """The server refused a transfer, or failed it. The connection is still in step."""

    def __init__(self, reply: FtpReply) -> None:
        super().__init__(str(reply))
        self.reply = reply


@dataclass
class _Spare:
    """A passive port that was asked for along with other commands."""

    port: int
    given_at: float
    link: Link | None


class Ports:
    """Makes data connections, only ever with the control connection's peer.

    A server behind NAT announces an address that can't be reached, and a hostile one could announce any.
    """

    def __init__(self, control: Control, options: FtpOptions, prefix: str) -> None:
        self.control, self.passive = control, options.passive
        self._prefix = prefix
        self._family, self._peer, local = control.link.use(lambda s: (s.family, s.getpeername(), s.getsockname()))
        self._local = str(options.listen_address or local[0])
        self._ipv4 = self._family == socket.AF_INET
        self._extended = options.extended or not self._ipv4
        self._spare: _Spare | None = None

    @property
    def has_spare(self) -> bool:
        return self._spare is not None and time.monotonic() - self._spare.given_at < _SPARE_LASTS

    def spare_request(self) -> list[str]:
        """The command that gets the next transfer's port, if it can travel with others for nothing."""
        return [self._passive_command] if self.passive and self.control.pipelining else []

    def keep_spare(self, reply: FtpReply) -> None:
        if not reply.refused:
            port = self._port_in(reply)
            # Other servers watch a connection that is made early, and may speak out of turn when it is dropped.
            self._spare = _Spare(port, time.monotonic(), self._connect(port) if self.control.one_at_a_time else None)

    def open(self) -> Link:
        """A connection, or in active mode a listener. Without a spare, no reply may be outstanding."""
        fresh, spare, self._spare = self.has_spare, self._spare, None
        if spare and spare.link and not fresh:
            spare.link.close()
        if not self.passive:
            return self._listen()
        link = (spare.link or self._connect(spare.port)) if spare and fresh else self._connect(self._ask_port())
        try:
            link.await_connection()
        except (LostError, StalledError) as error:
            raise self.unreachable(error.cause if isinstance(error, LostError) else "no answer") from None
        return link

    def accept(self, listener: Link) -> Link:
        while True:
            try:
                connection, address = listener.use(lambda listening: listening.accept())
            except StalledError:
                raise self.unreachable("the server did not connect") from None
            if address[0] == self._peer[0]:
                listener.close()
                return self.control.sockets.make(lambda: connection)  # noqa: B023
            connection.close()

    def unreachable(self, cause: object) -> HostError:
        if not self.passive:
            hint = f"{self._prefix}.passive = yes"
        else:
            hint = f"{self._prefix}.{'extended' if self._extended else 'passive'} = no"
        return HostError(f"no data connection with {self.control.sockets.server}: {cause} ({hint} may help)")

    @property
    def _passive_command(self) -> str:
        return "EPSV" if self._extended else "PASV"

    def _ask_port(self) -> int:
        reply = self.control.ask(self._passive_command)
        if reply.refused and self._extended and self._ipv4:
            self._extended = False
            return self._ask_port()
        return self._port_in(reply)

    def _port_in(self, reply: FtpReply) -> int:
        with suppress(ftplib.Error, ValueError):
            _, port = ftplib.parse229(reply.text, self._peer) if self._extended else ftplib.parse227(reply.text)
            if 0 < port < 1 << 16:
                return int(port)
        raise self.unreachable(reply)

    def _connect(self, port: int) -> Link:
        return self.control.sockets.connect(self._family, (self._peer[0], port, *self._peer[2:]))

    def _listen(self) -> Link:
        try:
            listener = self.control.sockets.make(lambda: socket.create_server((self._local, 0), family=self._family))
        except LostError as error:
            raise HostError(f"can't listen on {self._local} for active mode: {error.cause}") from None
        port = listener.use(lambda listening: listening.getsockname()[1])
        if self._extended:
            reply = self.control.ask(f"EPRT |{1 if self._ipv4 else 2}|{self._local}|{port}|")
            self._extended = not (reply.refused and self._ipv4)
        if not self._extended:
            reply = self.control.ask(f"PORT {self._local.replace('.', ',')},{port >> 8},{port & 255}")
        if reply.refused:
            raise self.unreachable(reply)
        return listener


class DataTransfer:
    """One command that moves data, with the commands that go before and after it.

    Most servers act on a command that comes during a transfer, so `after` is sent only when it has ended.
    """

    def __init__(self, ports: Ports, command: str, before: Sequence[str] = (), after: Sequence[str] = ()) -> None:
        """Send the command. Replies that were outstanding must be read before `start`."""
        self._ports, self._control = ports, ports.control
        self._link = ports.open()
        self._count_before, self._count_after = len(before), len(after)
        self._following = [*after, *ports.spare_request()]
        self._sent_ahead = self._control.one_at_a_time
        self._broken: LostError | None = None
        self.before: list[FtpReply] = []
        self.after: list[FtpReply] = []
        self.in_step = False  # every reply has been read
        self._control.send(*before, command, *(self._following if self._sent_ahead else ()))
        if ports.passive:
            self._start_tls()

    def start(self) -> None:
        """Wait until data can flow, or raise `TransferRefusedError`."""
        self.before = [self._control.reply() for _ in range(self._count_before)]
        reply = self._control.reply()
        if reply.code >= 200:
            self._conclude(reply)
            raise TransferRefusedError(reply)
        if not self._ports.passive:
            self._link = self._ports.accept(self._link)
            self._start_tls()
        if self._control.tls and not self._broken:
            try:
                self._link.finish_tls()
            except LostError as error:
                self._broken = error

    def send(self, block: bytes) -> bool:
        """False if the server has stopped taking data: `finish` then says why."""
        if not self._broken:
            try:
                self._link.send(block)
            except LostError as error:
                self._broken = error
        return not self._broken

    def blocks(self) -> Iterator[bytes]:
        try:
            while not self._broken and (block := self._link.receive(BLOCK)):
                yield block
        except LostError as error:
            self._broken = error

    def finish(self) -> FtpReply:
        """The server's word that the transfer is complete, or `TransferRefusedError`."""
        if self._broken:
            self._link.close()
        else:
            self._link.end()
        reply = self._last_reply()
        self._conclude(reply)
        if reply.code >= 300:
            raise TransferRefusedError(reply)
        if self._broken:
            raise self._broken
        return reply

    def abandon(self) -> None:
        """Break the transfer off, and keep the login."""
        self._link.close()
        self._last_reply()
        self._follow_up()

    def _start_tls(self) -> None:
        """Servers want the control connection's session resumed, as proof that both come from one client."""
        if self._control.tls:
            try:
                self._link.start_tls(*self._control.tls, self._control.link.use(lambda secured: secured.session))
            except LostError as error:
                self._broken = error

    def _last_reply(self) -> FtpReply:
        while (reply := self._control.reply()).code < 200:
            pass
        return reply

    def _conclude(self, reply: FtpReply) -> None:
        self._link.close()
        self._follow_up()
        if reply.code == 425:
            raise self._ports.unreachable(reply)
        if reply.code in _LINK_FAULTS and not _DISK_FULL.search(reply.text):
            cause = f"{reply} ({self._broken.cause})" if self._broken else reply
            raise HostError(f"the data connection with {self._control.sockets.server} was lost: {cause}")

    def _follow_up(self) -> None:
        if not self._sent_ahead:
            self._control.send(*self._following)
        self.after = [self._control.reply() for _ in range(self._count_after)]
        if len(self._following) > self._count_after:
            self._ports.keep_spare(self._control.reply())
        self.in_step = True
