"""One SSH connection: reaching the server, checking its key, logging in and opening channels."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import paramiko

from rules.errors import HostError
from rules.names import printable
from transports.contract import Endpoint
from transports.ssh.internals import Wire, receive_by_packet
from transports.ssh.login import Account

SSH_ERRORS = (paramiko.SSHException, OSError, EOFError)

_KEEPALIVE = 30  # seconds of silence; well under the time after which firewalls forget a connection
_RECEIVE_WINDOW = 16 << 20  # never the bottleneck: what is asked for at once bounds the memory instead
_RSA_ALGORITHMS = ["rsa-sha2-512", "rsa-sha2-256"]

# paramiko logs a traceback for each broken connection, which we report in one line.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class SshSession:
    """A logged-in connection, which can carry several channels."""

    def __init__(self, endpoint: Endpoint, fingerprint: str | None) -> None:
        """`fingerprint` is the only host key to accept; without one the endpoint decides."""
        self._address = (endpoint.hostname, endpoint.port or 22)
        self.server = f"{endpoint.hostname}:{self._address[1]}"
        self._connect_timeout = endpoint.properties.ectrans.connect_timeout
        self._stall_timeout = endpoint.properties.ectrans.stall_timeout
        self._deadline = time.monotonic() + self._connect_timeout
        self._wire: Wire | None = None
        self._ssh: paramiko.Transport | None = None
        account = Account(endpoint.user, endpoint.login)
        with self.connecting():
            if fingerprint:
                ssh = self._shake_hands_with(fingerprint)
            else:
                ssh = self._shake_hands([])
                endpoint.check_host_key(ssh.get_remote_server_key().fingerprint)
            account.log_in(ssh, self.server)
            ssh.set_keepalive(_KEEPALIVE)

    @contextmanager
    def connecting(self) -> Iterator[None]:
        """Count a step against the connect time-out. If it fails, the connection is dropped."""
        watchdog = threading.Timer(self._deadline - time.monotonic(), self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, (HostError, *SSH_ERRORS)) and time.monotonic() >= self._deadline:
                limit = f"{self._connect_timeout:g} s (ectrans.connectTimeOut)"
                raise HostError(f"connecting to {self.server} took more than {limit}") from error
            if isinstance(error, SSH_ERRORS):
                raise HostError(f"can't connect to {self.server}: {_cause(error)}") from error
            raise
        finally:
            watchdog.cancel()

    def open_channel(self) -> paramiko.Channel:
        """A new channel, whose reads and writes time out when the server stalls."""
        assert self._ssh
        channel = self._ssh.open_session(window_size=_RECEIVE_WINDOW, timeout=self._connect_timeout)
        channel.settimeout(self._stall_timeout)
        receive_by_packet(channel)
        return channel

    def lost(self, error: BaseException) -> HostError:
        """Drop the connection after one of `SSH_ERRORS` on a channel, and say what happened."""
        self.close()
        if isinstance(error, TimeoutError) or (self._wire and self._wire.stalled):
            limit = f"{self._stall_timeout:g} s (ectrans.streamTimeout)"
            return HostError(f"{self.server} made no progress for {limit}")
        return HostError(f"the connection to {self.server} was lost")

    def close(self) -> None:
        """Never waits or raises; any thread may call it."""
        if self._wire:
            self._wire.close()
        if self._ssh:
            self._ssh.close()

    def _shake_hands(self, unwanted_keys: list[str]) -> paramiko.Transport:
        remaining = max(self._deadline - time.monotonic(), 0.001)
        try:
            connection = socket.create_connection(self._address, remaining)
        except UnicodeError:
            raise HostError(f"{self._address[0]!r} is not a valid host name") from None
        self._wire = Wire(connection, self._stall_timeout)
        if time.monotonic() >= self._deadline:  # the watchdog found nothing to close
            raise TimeoutError
        self._ssh = ssh = paramiko.Transport(
            cast(socket.socket, self._wire), disabled_algorithms={"keys": unwanted_keys}
        )
        ssh.banner_timeout = ssh.handshake_timeout = ssh.auth_timeout = self._connect_timeout
        ssh.clear_to_send_timeout = self._stall_timeout
        options = ssh.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        ssh.start_client()
        return ssh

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
            self.close()
            if seen in shown:
                break
            shown.append(seen)
            unwanted += _RSA_ALGORITHMS if key.get_name() == "ssh-rsa" else [key.get_name()]
            try:
                ssh = self._shake_hands(unwanted)
            except SSH_ERRORS:  # it has no other
                break
        raise HostError(f"the host key of {self.server} is {shown[0]}, not the expected {fingerprint}")


def _cause(error: BaseException) -> str:
    if isinstance(error, socket.gaierror):
        return f"its name can't be resolved ({error.strerror})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "banner" in str(error):
        return "no SSH greeting came; it may be overloaded, or not an SSH server"
    if isinstance(error, EOFError | paramiko.AuthenticationException):
        return "the server closed the connection"
    return printable(str(error))
