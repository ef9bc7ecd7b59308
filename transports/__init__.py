"""Transfer methods: one small contract, and a module for each protocol."""

from pkgutil import resolve_name

from transports.contract import Endpoint, Transport

# By name, so that a run imports only the libraries that its Hosts need.
_TRANSPORTS = {
    "file": "transports.file:FileTransport",
    "sftp": "transports.sftp:SftpTransport",
}


def connect(endpoint: Endpoint) -> Transport:
    """Connect and log in, or raise `HostError`."""
    transport: type[Transport] = resolve_name(_TRANSPORTS[endpoint.scheme])
    return transport(endpoint)
