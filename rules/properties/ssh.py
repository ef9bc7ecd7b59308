"""Host Properties for local directories and for the methods over SSH."""

import re

from pydantic import Field, field_validator

from rules.properties.methods import RenamingOptions, ServerOptions
from rules.units import Flag


class FileOptions(RenamingOptions):
    """For `file:` Hosts."""


class SftpOptions(RenamingOptions, ServerOptions):
    """For `sftp:` Hosts."""

    fingerprint: str | None = Field(default=None, alias="fingerPrint")
    """The only host key to accept: `SHA256:...`, or MD5 as `ab:cd:...`. Without it, the first is pinned."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Don't ask the server for the size of an upload. The history then says that nothing was verified."""

    @field_validator("fingerprint")
    @classmethod
    def _bare_fingerprint(cls, written: str | None) -> str | None:
        """Also takes the whole line that `ssh-keygen -l` prints."""
        if written is None:
            return None
        for word in written.split():
            if found := re.fullmatch(r"(?i:SHA256):([A-Za-z0-9+/]{43})=?", word):
                return f"SHA256:{found[1]}"
            if found := re.fullmatch(r"(?:md5:)?((?:[0-9a-f]{2}:){15}[0-9a-f]{2})", word.lower()):
                return found[1]
        raise ValueError("expected SHA256:... as `ssh-keygen -l` prints it, or 16 hex pairs joined by colons")


class SshOptions(SftpOptions):
    """For `ssh:` Hosts."""
