"""A POSIX shell on the server, which stays for the whole connection and carries out the functions of remote.sh.

The account's own shell, of whatever kind, is given only the word `sh`. Each request is one line and each reply
ends with one, both led by a random mark, so neither a login banner nor a file's bytes can pass for either.
"""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple

import paramiko

from rules.errors import HostError
from rules.names import printable
from transports.posix import raw_path
from transports.quoting import concealed
from transports.ssh.session import SSH_ERRORS, SshSession

_PROGRAM = files(__package__).joinpath("remote.sh").read_bytes()
_RECEIVE_WINDOW = 6 << 20  # bounds the memory of a download, and its speed: 110 MB/s at 50 ms
_KEPT = 4096  # bytes at the end of what a request prints
_ABSENT = re.compile(r"no such file|nonexistent directory|directory nonexistent|not a directory", re.IGNORECASE)


class ShellReply(NamedTuple):
    failed: bool
    text: str  # what was asked for, or the complaint

    @property
    def cause(self) -> str:
        """The end of the complaint. Each program words the start differently, and repeats the name there."""
        return printable(concealed(self.text).strip().rpartition(": ")[2][-200:]) or "the command failed"

    @property
    def missing(self) -> bool:
        return self.failed and bool(_ABSENT.match(self.cause))


class Shell:
    """One request at a time: its replies are read before the next is sent. Methods raise `HostError`."""

    def __init__(self, session: SshSession) -> None:
        self._session = session
        self._mark = secrets.token_hex(16).encode()
        self._unread = b""
        try:
            self._channel = session.open_channel(_RECEIVE_WINDOW)
            self._channel.set_combine_stderr(True)
            self._channel.exec_command("sh")
        except paramiko.SSHException as error:
            if not session.connected:
                raise
            raise HostError(f"{session.server} accepted the login, but refuses to start a shell") from error
        banner = bytearray()
        try:
            with suppress(*SSH_ERRORS):  # a shell that has ended may have said why
                self._channel.sendall(b"mark=%s\n%s" % (self._mark, _PROGRAM))
            self.reply(lambda data: _keep(banner, data))
        except HostError as error:
            said = banner + self._unread
            cause = printable(" ".join(concealed(said.decode(errors="replace")).split())[-200:]) or error
            raise HostError(f"{session.server} accepted the login, but its shell did not start: {cause}") from error

    def call(self, function: str, *arguments: str | int) -> ShellReply:
        self.request(function, *arguments)
        return self.reply()

    def request(self, function: str, *arguments: str | int, data: Sequence[bytes] = ()) -> None:
        words = [_quote(str(argument)) for argument in arguments]
        # The first newline ends whatever a failed write left unread.
        line = b"\n%s do_%s %s\n" % (self._mark, function.encode(), b" ".join(words))
        try:
            for block in b"".join((line, *data[:1])), *data[1:]:
                unsent = memoryview(block)
                while unsent:
                    unsent = self._session.send(self._channel, unsent)
        except SSH_ERRORS as error:
            raise self._session.lost(error) from error

    def reply(self, write: Callable[[bytes], object] | None = None) -> ShellReply:
        """The next reply. With `write`, what it prints goes there instead."""
        printed = bytearray()
        write = write or (lambda data: _keep(printed, data))
        ending = len(self._mark) + len(b"0\n")
        data = self._unread
        while (at := data.find(self._mark)) < 0 or len(data) < at + ending:
            if len(data) > ending:  # the rest may be the start of the mark
                write(data[:-ending])
            self._unread = data[-ending:]
            data = self._unread + self._session.receive(self._channel)
        self._unread = data[at + ending :]
        if at:
            write(data[:at])
        return ShellReply(data[at + ending - 2] != ord("0"), printed.decode(errors="surrogateescape"))


def _quote(word: str) -> bytes:
    """One word on one line."""
    return b"'%s'" % raw_path(word).replace(b"'", b"'\\''").replace(b"\n", b"'\"$nl\"'")


def _keep(kept: bytearray, data: bytes) -> None:
    kept += data
    del kept[:-_KEPT]
