"""The control connection: commands out, replies in."""

import ftplib
import re
import ssl
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from rules.errors import FileError, HostError
from rules.names import printable
from transports.ftp.sockets import Link, LostError, Sockets
from transports.quoting import concealed

_LONGEST_REPLY = 1 << 20
_LONGEST_PATH = 2000  # bytes; servers hang up on a longer command, or read it as two
_DENIED = re.compile(r"permission|denied|not allowed|not permitted|privileges|forbidden", re.IGNORECASE)
_MISSING = re.compile(r"no such|not found|not exist|n't exist|cannot find|can't find", re.IGNORECASE)


class FtpReply(NamedTuple):
    code: int
    text: str  # all its lines, with their codes

    def __str__(self) -> str:
        return printable(concealed(self.text).replace("\n", " ")[:300].strip())

    @property
    def refused(self) -> bool:
        return self.code >= 400

    @property
    def unsupported(self) -> bool:
        return self.code in (500, 501, 502, 504)

    @property
    def says_missing(self) -> bool:
        return self.refused and not self.unsupported and bool(_MISSING.search(self.text))

    @property
    def may_be_missing(self) -> bool:
        """FTP has one code for all that can be wrong with a name, and many servers don't say which it is."""
        return self.says_missing or (self.code == 550 and not _DENIED.search(self.text))

    @property
    def value(self) -> str:
        """The answer to SIZE or MDTM; empty if there is none."""
        return self.text[4:].strip() if self.code == 213 else ""


class Control(ftplib.FTP):
    """ftplib frames the replies. Its other methods wait out a round trip for each command, and aren't used."""

    def __init__(self, sockets: Sockets, link: Link, charset: str) -> None:
        super().__init__(encoding=charset)
        self.sockets, self.link = sockets, link
        self.pipelining = False  # without it, a command is held back until the one before it is answered
        self.one_at_a_time = False  # the server leaves commands unread until a transfer has ended
        self.features: set[str] = set()
        self.home = ""  # the login directory, if the server tells
        self.tls: tuple[ssl.SSLContext, str] | None = None  # with the name to verify
        self._held: deque[str] = deque()
        self._unanswered = 1  # the greeting
        self._received = bytearray()
        self._reply_size = 0

    @property
    def awaits_replies(self) -> bool:
        return self._unanswered > 0

    def argument(self, path: str) -> str:
        """A path in the form in which no server takes it for anything else, or `FileError`."""
        with suppress(UnicodeError):
            # A stray 0xFF would be a Telnet command, which some servers cut out of the name.
            if not re.search("[\0\r\n\udcff]", path) and len(self._encode(path)) <= _LONGEST_PATH:
                # A leading dash is an option, `~` a home, a blank is trimmed, and `MDTM 2027... x` sets a time.
                return f"./{path}" if re.match(r"[-~\s]|\d[^/ ]* ", path) else path or "."
        raise FileError(f"{printable(path)} is not a possible file name in FTP and {self.encoding}")

    def send(self, *commands: str) -> None:
        self._held.extend(commands)
        count = len(self._held) if self.pipelining else min(len(self._held), not self._unanswered)
        if count:
            self._unanswered += count
            self.link.send(b"".join(self._encode(self._held.popleft()) + b"\r\n" for _ in range(count)))

    def any_reply(self) -> FtpReply:
        self._reply_size = 0
        text = self.getmultiline()
        if not re.match(r"[1-5][0-9][0-9]", text):
            raise HostError(f"{self.sockets.server} did not answer in FTP: {printable(concealed(text)[:80])}")
        reply = FtpReply(int(text[:3]), text)
        if reply.code >= 200:
            self._unanswered -= 1
            self.send()
        return reply

    def reply(self) -> FtpReply:
        """The next reply. One that ends the login is a `HostError`."""
        reply = self.any_reply()
        if reply.code == 421 or reply.text.startswith("500 OOPS"):
            raise HostError(f"{self.sockets.server} closed the connection: {reply}")
        return reply

    def ask(self, command: str) -> FtpReply:
        return self.ask_all(command)[0]

    def ask_all(self, *commands: str) -> list[FtpReply]:
        self.send(*commands)
        return [self.reply() for _ in commands]

    def secure(self, context: ssl.SSLContext, hostname: str) -> None:
        self._received.clear()  # what came in the clear must not pass for a reply under TLS
        self.link.start_tls(context, hostname)
        self.link.finish_tls()
        self.tls = context, hostname

    def getline(self) -> str:
        while (end := self._received.find(b"\n")) < 0 and len(self._received) <= _LONGEST_REPLY:
            if not (data := self.link.receive(1 << 14)):
                raise LostError(self.sockets.server)
            self._received += data
        self._reply_size += end + 1
        if end < 0 or self._reply_size > _LONGEST_REPLY:
            raise HostError(f"{self.sockets.server} sent a reply that does not end")
        line = bytes(self._received[: end + 1])
        del self._received[: end + 1]
        return self.decode(line)

    def decode(self, line: bytes) -> str:
        return line.removesuffix(b"\n").removesuffix(b"\r").decode(self.encoding, "surrogateescape")

    def _encode(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")
