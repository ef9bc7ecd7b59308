"""What the web and cloud methods ask of libcurl alike."""

import os
import socket
from contextlib import suppress
from typing import NamedTuple

import pycurl

from rules.errors import HostError
from rules.names import printable
from rules.units import format_duration

BLOCK = 512 << 10

_LOST = (
    pycurl.E_PARTIAL_FILE,
    pycurl.E_GOT_NOTHING,
    pycurl.E_SEND_ERROR,
    pycurl.E_RECV_ERROR,
    pycurl.E_SEND_FAIL_REWIND,
)


class NetworkRoute(NamedTuple):
    """How a server is reached."""

    verify: bool
    ca_file: str | None
    proxy: str | None
    connect_timeout: float
    stall_timeout: float

    def handle(self) -> pycurl.Curl:
        handle = pycurl.Curl()
        handle.setopt(pycurl.NOSIGNAL, True)
        # Over distance HTTP/2's windows hold a transfer back. This way each request has a socket, and so a window.
        handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        handle.setopt(pycurl.CONNECTTIMEOUT_MS, max(round(self.connect_timeout * 1000), 1))
        handle.setopt(pycurl.PROXY, self.proxy or "")
        handle.setopt(pycurl.NOPROXY, "")
        handle.setopt(pycurl.TCP_KEEPALIVE, True)
        handle.setopt(pycurl.SOCKOPTFUNCTION, _keep_little_unsent)
        handle.setopt(pycurl.BUFFERSIZE, BLOCK)
        handle.setopt(pycurl.UPLOAD_BUFFERSIZE, BLOCK)
        handle.setopt(pycurl.SSL_VERIFYPEER, self.verify)
        handle.setopt(pycurl.SSL_VERIFYHOST, 2 * self.verify)
        if self.ca_file:
            handle.setopt(pycurl.CAINFO, os.fsencode(self.ca_file))
            handle.unsetopt(pycurl.CAPATH)
        return handle

    def failure(self, server: str, handle: pycurl.Curl, code: int, detail: str) -> HostError:
        """One of libcurl's errors, in an operator's words."""
        if code == pycurl.E_OPERATION_TIMEDOUT:
            detail = f"no answer within {format_duration(self.connect_timeout)}"
        elif code == pycurl.E_COULDNT_CONNECT and (number := handle.getinfo(pycurl.OS_ERRNO)):
            detail = os.strerror(number).lower()
        through = f" through the proxy {self.proxy}" if self.proxy else ""
        if code in _LOST:
            message = f"the connection to {server} was lost: {detail}"
        elif code == pycurl.E_PEER_FAILED_VERIFICATION:
            message = f"the certificate of {server} is not trusted: {detail} (caFile names its authority)"
        elif code == pycurl.E_SSL_CACERT_BADFILE:
            message = f"can't read the certificate authorities in {self.ca_file or 'the system store'}"
        else:
            message = f"can't talk to {server}{through}: {detail}"
        return HostError(printable(message))


class Heading:
    """A reply's status and headers, as far as they have come."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # names in lower case

    def take_header(self, line: bytes) -> None:
        text = line.decode("latin-1").strip()
        if text.startswith("HTTP/"):  # a proxy's answer, or a `100 Continue`, may have come before it
            self.status, self.headers = int(text.split()[1][:3]), {}
        elif text:
            name, _, value = text.partition(":")
            self.headers[name.lower()] = value.strip()


def _keep_little_unsent(descriptor: int, _purpose: int) -> int:
    """Else the kernel takes megabytes at once, and a slow link then looks stalled while they drain."""
    with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as end:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, BLOCK // 4)
    return 0
