"""The `ftp` and `ftps` methods."""

from transports.ftp.transport import FtpTransport

__all__ = ["FtpTransport"]
