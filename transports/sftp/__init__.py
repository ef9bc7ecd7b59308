"""The `sftp` method."""

from transports.sftp.transport import SftpTransport

__all__ = ["SftpTransport"]
