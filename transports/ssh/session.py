"""One SSH connection: reaching the server, checking its key, logging in and opening channels."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import paramiko

from rules.errors import HostError
from rules.names import printable
from rules.properties.ssh import SshOptions
from transports.contract import Endpoint
from transports.quoting import concealed
from transports.ssh.internals import WatchedSocket, receive_by_packet, window
from transports.ssh.login import SshAccount

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)

_LARGEST_PACKET = 128 << 10  # that a server may send us. Each costs paramiko the same, whatever its size
_RSA_ALGORITHMS = ["rsa-sha2-512", "rsa-sha2-256"]

# paramiko logs a traceback for each broken connection, which we report in one line.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class SshSession:
    """A logged-in connection, which can carry several channels."""

    def __init__(self, endpoint: Endpoint, options: SshOptions) -> None:
        """Nothing is sent until `connect`."""
        self._address = (endpoint.hostname, endpoint.port or 22)
        self.server = f"{endpoint.hostname}:{self._address[1]}"
        self._options = options
        self._check_host_key = endpoint.check_host_key
        self._connect_timeout = endpoint.properties.ectrans.connect_timeout
        self._stall_timeout = endpoint.properties.ectrans.stall_timeout
        self._account = SshAccount(endpoint.user, endpoint.login)
        self._deadline = 0.0
        self._wire: WatchedSocket | None = None
        self._ssh: paramiko.Transport | None = None
        self._closed = False

    def connect(self, start: Callable[[], None]) -> None:
        """Log in and `start` the channels, all within the connect time-out. It can be done again after a loss."""
        self._deadline = time.monotonic() + self._connect_timeout
        with self._connecting():
            if self._options.fingerprint:
                ssh = self._shake_hands_with(self._options.fingerprint)
            else:
                ssh = self._shake_hands([])
                self._check_host_key(ssh.get_remote_server_key().fingerprint)
            self._account.log_in(ssh, self.server)
            ssh.set_keepalive(math.ceil(self._options.keepalive))
            start()

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        watchdog = threading.Timer(self._connect_timeout, self.drop)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        except BaseException as error:
            self.drop()
            if isinstance(error, (HostError, *SSH_ERRORS)) and time.monotonic() >= self._deadline:
                limit = f"{self._connect_timeout:g} s (ectrans.connectTimeOut)"
                raise HostError(f"connecting to {self.server} took more than {limit}") from error
            if isinstance(error, SSH_ERRORS):
                raise HostError(f"can't connect to {self.server}: {_cause(error)}") from error
            raise
        finally:
            watchdog.cancel()

    def open_channel(self, receive_window: int) -> paramiko.Channel:
        """A new channel, whose reads and writes time out when the server stalls."""
        assert self._ssh
        channel = self._ssh.open_session(receive_window, _LARGEST_PACKET, self._connect_timeout)
        channel.settimeout(self._stall_timeout)
        receive_by_packet(channel)
        return channel

    def send(self, channel: paramiko.Channel, data: memoryview) -> memoryview:
        """Send what the server's window takes, waiting if it is shut, and return the rest. Raises `SSH_ERRORS`."""
        assert self._wire
        with self._wire.gathering():
            while data:
                # A packet's worth at most, because paramiko wants bytes and that means a copy.
                if not (sent := channel.send(bytes(data[: channel.out_max_packet_size]))):
                    raise EOFError
                data = data[sent:]
                if not window(channel):
                    break
        return data

    def receive(self, channel: paramiko.Channel) -> bytes:
        """The next bytes, or `HostError`. A server that is still taking in what was sent has not stalled."""
        while True:
            before = window(channel)
            try:
                if data := channel.recv(1 << 20):
                    return data
                raise EOFError
            except SSH_ERRORS as error:
                if not (isinstance(error, TimeoutError) and window(channel) > before):
                    raise self.lost(error) from error

    @property
    def connected(self) -> bool:
        return bool(self._ssh and self._ssh.is_active())

    @property
    def is_openssh(self) -> bool:
        return bool(self._ssh and self._ssh.remote_version.startswith("SSH-2.0-OpenSSH"))

    def lost(self, error: BaseException) -> HostError:
        """Drop the connection after one of `SSH_ERRORS` on a channel, and say what happened."""
        self.drop()
        if isinstance(error, TimeoutError) or (self._wire and self._wire.stalled):
            limit = f"{self._stall_timeout:g} s (ectrans.streamTimeout)"
            return HostError(f"{self.server} made no progress for {limit}")
        return HostError(f"the connection to {self.server} was lost")

    def close(self) -> None:
        """Drop the connection for good."""
        self._closed = True
        self.drop()

    def drop(self) -> None:
        """Never waits or raises; any thread may call it."""
        if self._wire:
            self._wire.close()
        if self._ssh:
            self._ssh.close()

    def _shake_hands(self, unwanted_keys: list[str]) -> paramiko.Transport:
        remaining = max(self._deadline - time.monotonic(), 0.001)
        source = (self._options.source_address, 0) if self._options.source_address else None
        self._check_open()
        try:
            connection = socket.create_connection(self._address, remaining, source)
        except UnicodeError:
            raise HostError(f"{self._address[0]!r} is not a valid host name") from None
        self._wire = WatchedSocket(connection, self._stall_timeout)
        self._check_open()
        if time.monotonic() >= self._deadline:  # the watchdog found nothing to close
            raise TimeoutError
        self._ssh = ssh = paramiko.Transport(
            cast(socket.socket, self._wire), disabled_algorithms={"keys": unwanted_keys}
        )
        ssh.banner_timeout = ssh.handshake_timeout = ssh.auth_timeout = self._connect_timeout
        ssh.clear_to_send_timeout = self._stall_timeout
        self._choose_algorithms(ssh)
        ssh.start_client()
        return ssh

    def _check_open(self) -> None:
        if self._closed:
            raise HostError(f"the connection to {self.server} was closed")

    def _choose_algorithms(self, ssh: paramiko.Transport) -> None:
        options, offer = self._options, ssh.get_security_options()
        ciphers = sorted(offer.ciphers, key=lambda name: "gcm" not in name)
        offer.ciphers = _narrowed("cipher", options.ciphers, ciphers)
        offer.digests = _narrowed("mac", options.macs, offer.digests)
        offer.kex = _narrowed("kex", options.key_exchanges, offer.kex)
        offer.key_types = _narrowed("serverHostKey", options.host_key_types, offer.key_types)
        ssh.use_compression(bool(options.compression))

    def _shake_hands_with(self, fingerprint: str) -> paramiko.Transport:
        """A server shows one of its keys a connection, and the fingerprint may be that of another."""
        unwanted: list[str] = []
        shown: list[str] = []
        ssh = self._shake_hands(unwanted)
        while True:
            key = ssh.get_remote_server_key()
            seen = key.fingerprint if fingerprint.startswith("SHA256:") else key.get_fingerprint().hex(":")
            if seen == fingerprint:
                return ssh
            self.drop()
            if seen in shown:
                break
            shown.append(seen)
            unwanted += _RSA_ALGORITHMS if key.get_name() == "ssh-rsa" else [key.get_name()]
            try:
                ssh = self._shake_hands(unwanted)
            except SSH_ERRORS:  # it has no other
                break
        raise HostError(f"the host key of {self.server} is {shown[0]}, not the expected {fingerprint}")


def _narrowed(key: str, wanted: Sequence[str], supported: Sequence[str]) -> Sequence[str]:
    if chosen := [name for name in wanted or supported if name in supported]:
        return chosen
    raise HostError(f"the Host's {key} property names none of {', '.join(supported)}")


def _cause(error: BaseException) -> str:
    if isinstance(error, socket.gaierror):
        return f"its name can't be resolved ({error.strerror})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "banner" in str(error):
        return "no SSH greeting came; it may be overloaded, or not an SSH server"
    if isinstance(error, EOFError | paramiko.AuthenticationException):
        return "the server closed the connection"
    return printable(concealed(str(error)))
