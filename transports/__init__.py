"""Transfer methods: one small contract, and a module for each protocol."""

from pkgutil import resolve_name

from transports.contract import Endpoint, Transport
from transports.quoting import withhold_login

# By name, so that a run imports only the libraries that its Hosts need.
_TRANSPORTS = {
    "file": "transports.file:FileTransport",
    "sftp": "transports.sftp:SftpTransport",
    "ssh": "transports.ssh.transport:ShellTransport",
    "ftp": "transports.ftp:FtpTransport",
    "ftps": "transports.ftp:FtpTransport",
    "http": "transports.http:HttpTransport",
    "https": "transports.http:HttpTransport",
    "webdav": "transports.http:WebdavTransport",
    "webdavs": "transports.http:WebdavTransport",
    "s3": "transports.cloud:S3Transport",
    "gs": "transports.cloud:GcsTransport",
    "az": "transports.cloud:AzureTransport",
}


def connect(endpoint: Endpoint) -> Transport:
    """Connect and log in, or raise `HostError`."""
    transport: type[Transport] = resolve_name(_TRANSPORTS[endpoint.scheme])
    withhold_login(endpoint.login)
    return transport(endpoint)


def modules() -> list[str]:
    return sorted({name.partition(":")[0] for name in _TRANSPORTS.values()})
