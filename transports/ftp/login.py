"""Reaching an FTP server, securing the connection, logging in, and finding out what the server can do."""

import re
import socket
import ssl
import time

from rules.errors import BusyError, HostError
from rules.names import printable
from rules.properties.ftp import FtpOptions, FtpsOptions
from transports.contract import Endpoint
from transports.ftp.control import Control, FtpReply
from transports.ftp.sockets import Link, LostError, Sockets, StalledError, describe

_PORT, _IMPLICIT_PORT = 21, 990
_CROWDED = re.compile(r"too many (?!.*(?:fail|attempt))|maximum number|(?:connection|user) limit", re.IGNORECASE)


class _NoPipeliningError(Exception):
    """The server mishandled commands that came together, so the connection is out of step."""


class Dialler:
    """Makes the logged-in connections to one Host."""

    def __init__(self, endpoint: Endpoint, options: FtpOptions) -> None:
        self._endpoint, self._options = endpoint, options
        self._pipelining = options.pipelining
        self._context, self._implicit = None, False
        port = endpoint.port
        if isinstance(options, FtpsOptions):
            self._context = _tls_context(options)
            self._implicit = options.connection_type == "FTPS" or (
                port == _IMPLICIT_PORT and not options.connection_type
            )
        self._port = port or (_IMPLICIT_PORT if self._implicit else _PORT)
        self.sockets = Sockets(f"{endpoint.hostname}:{self._port}", endpoint.properties.ectrans.stall_timeout)

    def dial(self, timeout: float) -> Control:
        """Log in, in place of any earlier connection."""
        sockets, deadline = self.sockets, time.monotonic() + timeout
        try:
            try:
                return self._log_in(deadline)
            except _NoPipeliningError:
                self._pipelining = False
                return self._log_in(deadline)
        except BaseException as error:
            sockets.close()
            if isinstance(error, StalledError):
                limit = f"{timeout:g} s (ectrans.connectTimeOut)"
                raise HostError(f"connecting to {sockets.server} took more than {limit}") from None
            if isinstance(error, LostError):
                raise HostError(f"can't connect to {sockets.server}: {error.cause}") from None
            raise
        finally:
            sockets.deadline = None

    def _log_in(self, deadline: float) -> Control:
        for earlier in self.sockets.open.copy():
            earlier.close()
        control = Control(self.sockets, self._connect(deadline), self._options.charset)
        if self._context and self._implicit:
            control.secure(self._context, self._endpoint.hostname)
        while (greeting := control.any_reply()).code < 200:
            pass
        self._require(greeting, "the connection")
        if self._context and not self._implicit:
            self._require(_exchange(control, "AUTH TLS"), "TLS")
            control.secure(self._context, self._endpoint.hostname)
        asked_at = time.monotonic()
        self._identify(control)
        patience = 1 + 2 * (time.monotonic() - asked_at)
        for command in filter(None, map(str.strip, (self._options.post_connect_commands or "").splitlines())):
            self._require(self._say(control, command, "postConnectCmd"), f"{command.split()[0]} (postConnectCmd)")
        self._set_up(control, min(deadline, time.monotonic() + patience))
        self.sockets.deadline = deadline
        if "UTF8" in control.features and self._options.charset == "utf-8":
            control.ask("OPTS UTF8 ON")
        control.one_at_a_time = control.pipelining and "(vsFTPd " in greeting.text
        return control

    def _connect(self, deadline: float) -> Link:
        hostname = self._endpoint.hostname
        try:
            addresses = socket.getaddrinfo(hostname, self._port, type=socket.SOCK_STREAM)
        except UnicodeError:
            raise HostError(f"{hostname!r} is not a valid host name") from None
        except OSError as error:
            raise LostError(self.sockets.server, error) from None
        while True:
            # Each address gets a share of the time, so that a dead one leaves some for the next.
            self.sockets.deadline = time.monotonic() + (deadline - time.monotonic()) / len(addresses)
            family, *_, address = addresses.pop(0)
            link = None
            try:
                link = self.sockets.connect(family, address)
                link.await_connection()
            except HostError:
                if not addresses:
                    raise
                if link:
                    link.close()
            else:
                self.sockets.deadline = deadline
                link.keep_alive()
                return link

    def _identify(self, control: Control) -> None:
        user, password = self._endpoint.user or "anonymous", self._endpoint.login.password
        reply = self._say(control, f"USER {user}", "the user")
        if reply.code != 331:
            self._require(reply, f"the user {printable(user)}")
            return
        reply = self._say(control, f"PASS {password or 'anonymous@'}", "the password")
        if password:  # some servers quote a command that they refuse
            reply = reply._replace(text=reply.text.replace(password, "***"))
        self._require(
            reply, f"the password of {printable(user)}" if password else f"{printable(user)} with no password"
        )

    def _set_up(self, control: Control, deadline: float) -> None:
        """These commands are harmless, so they are also the test of whether several can be sent at once."""
        required = ["TYPE I", *(["PBSZ 0", "PROT P"] if control.tls else [])]
        control.pipelining = self._pipelining
        if self._pipelining:
            self.sockets.deadline = deadline
        try:
            *answers, features, where = control.ask_all(*required, "FEAT", "PWD")
            for command, answer in zip(required, answers, strict=True):
                self._require(answer, command)
        except HostError:
            if self._pipelining:
                raise _NoPipeliningError from None
            raise
        if not features.refused:
            lines = features.text.upper().split("\n")[1:-1]
            control.features = {word for line in lines for word in line.removeprefix("211-").split()[:1]}
        if where.code == 257 and (quoted := re.search(r'"((?:[^"\r\n]|"")+)"', where.text)):
            control.home = quoted[1].replace('""', '"')

    def _say(self, control: Control, command: str, what: str) -> FtpReply:
        try:
            if not re.search("[\0\r\n]", command):
                return _exchange(control, command)
        except UnicodeError:
            pass
        raise HostError(f"{what} holds a character that can't be sent in FTP and {self._options.charset}")

    def _require(self, reply: FtpReply, what: str) -> None:
        if reply.code == 421 or (reply.refused and _CROWDED.search(reply.text)):
            raise BusyError(f"{self.sockets.server} is busy: {reply}")
        if reply.code // 100 != 2:
            raise HostError(f"{self.sockets.server} refused {what}: {reply}")


def _exchange(control: Control, command: str) -> FtpReply:
    control.send(command)
    return control.any_reply()


def _tls_context(options: FtpsOptions) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not options.strict:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif options.ca_file:
        try:
            context.load_verify_locations(options.ca_file)
        except OSError as error:
            raise HostError(f"can't read {printable(options.ca_file)} (ftps.caFile): {describe(error)}") from None
    else:
        context.load_default_certs()
    if options.protocol == "tlsv1.2":
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    return context
