"""Host Properties for FTP and FTPS."""

from rules.properties.methods import RenamingOptions, ServerOptions


class FtpOptions(RenamingOptions, ServerOptions):
    """For `ftp:` Hosts."""


class FtpsOptions(FtpOptions):
    """For `ftps:` Hosts."""
