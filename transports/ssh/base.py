"""What delivering over SSH is, whether through SFTP or a shell."""

from abc import abstractmethod
from typing import NamedTuple

from rules.commands import command_script, command_values
from rules.errors import FileError, HostError
from rules.names import printable
from rules.properties.ssh import SshOptions
from transports.contract import Endpoint, Transport, Upload, Verified
from transports.failures import cant
from transports.posix import Chmod
from transports.quoting import concealed
from transports.ssh.session import SshSession
from transports.ssh.shell import Shell


class FileIdentity(NamedTuple):
    """What a file keeps when it is renamed."""

    size: int
    time: int | None


class SshTransport(Transport):
    _shell: Shell  # needed only if there is a command to run

    def __init__(self, endpoint: Endpoint, options: SshOptions) -> None:
        self._options = options
        self._check_size = not options.ignore_check
        self._chmod = Chmod(options.mode)
        self._staged: tuple[Upload, FileIdentity] | None = None
        self._session = SshSession(endpoint, options)
        self._session.connect(self._start)

    @abstractmethod
    def _start(self) -> None:
        """Open the channels of a new connection."""

    @abstractmethod
    def _version(self, path: str) -> FileIdentity | None:
        """None if there is no such file, or the server won't say."""

    @abstractmethod
    def _rename(self, temporary: str, path: str, upcoming: Upload | None) -> None:
        """Replace `path`, which must survive if the temporary file is gone."""

    def _tidy(self, temporary: str) -> None:
        """Remove what a `_rename` that was cut short may have left."""

    def _held(self, path: str) -> int:
        version = self._version(path)
        return version.size if version else 0

    def staged_size(self, path: str) -> int:
        # Only the size check shows that the server put the rest where it belongs.
        return self._held(path) if self._check_size else 0

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is not None:
            try:
                self._rename(upload.temporary, upload.path, upcoming)
            except HostError:
                if not self._renamed_after_all(upload, upload.temporary):
                    raise
        if self._options.command:
            self._run(self._options.command, upload.path)

    def close(self) -> None:
        self._session.close()

    def _verify(self, upload: Upload, held: FileIdentity, sent: int) -> Verified:
        if held.size != sent:
            raise cant("write", upload.path, f"the server holds {held.size} bytes of the {sent} sent")
        self._staged = upload, held
        return Verified.SIZE

    def _renamed_after_all(self, upload: Upload, temporary: str) -> bool:
        """The reply to a rename was lost. Connect again and settle it, so that the file is not sent twice."""
        try:
            self._session.connect(self._start)
            try:
                self._rename(temporary, upload.path, None)
            except FileError:
                # An older file can have the size, but not also the time.
                found = self._version(upload.path)
                if not (found and found.time and self._staged == (upload, found)) or self._version(temporary):
                    return False
            self._tidy(temporary)
        except HostError:
            return False
        return True

    def _run(self, command: str, path: str) -> None:
        reply = self._shell.call("run", command_script(command), *command_values(path))
        output, _, status = reply.text.rstrip().rpartition("\n")
        if status != str(self._options.command_status):
            said = f": {printable(' '.join(concealed(output).split()))}" if output.strip() else ""
            raise FileError(
                f"{printable(path)} is in place, but execCmd ended with status {printable(status)},"
                f" not {self._options.command_status}{said}"
            )
