"""The contract, in FTP's commands.

Over distance a small file costs round trips, so commands that don't depend on each other's replies
travel together. An upload takes three: the data; the size check and the next port; then the rename and
the next file's STOR. A download takes two: a look and the data; then a second look and the next port.
A server that leaves commands unread during a transfer saves one more of each.

Nothing is asked of a recipient beyond what a delivery needs, since drop boxes refuse it.
"""

import logging
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rules.entries import Entry
from rules.errors import FileError, HostError
from rules.names import printable
from rules.properties.ftp import FtpOptions
from transports.contract import Begin, Endpoint, Transport, Upload, Verified
from transports.failures import TEMPORARY_GONE, cant, changed, check_source
from transports.ftp.control import FtpReply
from transports.ftp.data import BLOCK, DataTransfer, Ports, TransferRefusedError
from transports.ftp.listing import parse_size
from transports.ftp.login import Dialler
from transports.ftp.remote import FileStatus, Remote

_NO_SUCH_DIRECTORY = (450, 451, 550, 553)  # each is some server's answer to STOR or MKD there

log = logging.getLogger(__name__)


class FtpTransport(Transport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._options: FtpOptions = getattr(endpoint.properties, endpoint.scheme)
        self._dialler = Dialler(endpoint, self._options)
        self._opened_early: tuple[Upload, DataTransfer] | None = None
        self._measured: tuple[Upload, int] | None = None  # the last upload whose size the server confirmed
        self._rename_was_refused = False
        self._log_in(endpoint.properties.ectrans.connect_timeout)

    def list(self, directory: str) -> Iterator[Entry]:
        entries = self._remote.entries(directory)
        while True:
            with self._operation():  # the caller may have used the connection meanwhile
                entry = next(entries, None)
            if entry is None:
                return
            yield entry

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        with self._operation():
            transfer, before, received = self._start_download(path, offset)
            if begin:
                begin(Entry(posixpath.basename(path), before.size, etag=before.etag), received)
            for block in transfer.blocks():
                received += len(block)
                if before.size is not None and received > before.size:
                    transfer.abandon()  # don't chase a file that grows
                    after = FileStatus.of(transfer.after)
                    break
                write(block)
            else:
                after = self._finish_download(path, transfer, before, received)
            if before.differs_from(after):
                raise changed(path)
            if before.size not in (None, received):
                raise cant("read", path, f"the server sent {received} bytes of a file of {before.size}")
            return self._remote.as_listed(path, before)._replace(size=received)

    def stage(self, upload: Upload) -> Verified:
        with self._operation(upload):
            early, self._opened_early = self._opened_early, None
            transfer = early[1] if early else self._request_upload(upload)
            try:
                transfer.start()
            except TransferRefusedError as refusal:
                missing = refusal.reply.code in _NO_SUCH_DIRECTORY and not upload.offset
                raise cant("write", upload.path, refusal, missing=missing) from None
            sent = self._send(upload, transfer)
            try:
                transfer.finish()
            except TransferRefusedError as refusal:
                raise cant("write", upload.path, refusal) from None
            except HostError as error:
                # Only under a name of its own does the size prove anything.
                if sent is None or not upload.temporary or self._options.ignore_check:
                    raise
                with self._reconnected(error):
                    if self._remote.size(upload.temporary) != sent:
                        raise
                    transfer.after = self._control.ask_all(*self._after_upload(upload))
            return self._verify(upload, sent, *transfer.after)

    def staged_size(self, path: str) -> int:
        with self._operation():
            return 0 if self._options.ignore_check else self._remote.size(path) or 0

    def make_directory(self, path: str) -> None:
        with self._operation():
            reply = self._control.ask(f"MKD {self._control.argument(path)}")
            if reply.refused and not self._remote.is_directory(path):
                raise cant("make the directory", path, reply, missing=reply.code in _NO_SUCH_DIRECTORY)

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        if upload.temporary is None:
            return
        with self._operation():
            try:
                refusal = self._rename(upload.temporary, upload.path, upcoming)
            except HostError as error:
                if not self._measured or self._measured[0] is not upload:
                    raise  # sizes can't show whether it was only the reply that was lost
                with self._reconnected(error):
                    if self._remote.size(upload.temporary) is not None:
                        refusal = self._rename(upload.temporary, upload.path)
                    elif self._remote.size(upload.path) == self._measured[1]:
                        return
                    else:
                        raise
            if refusal:
                self._drop_opened_early()
                self._replace(upload.temporary, upload.path, refusal)

    def remove(self, path: str) -> None:
        with self._operation():
            reply = self._control.ask(f"DELE {self._control.argument(path)}")
            if reply.refused and not self._remote.is_gone(path, reply):
                raise cant("remove", path, reply)

    def close(self) -> None:
        self._dialler.sockets.close()

    def _log_in(self, timeout: float) -> None:
        self._opened_early = None
        self._control = self._dialler.dial(timeout)
        self._ports = Ports(self._control, self._options, self._endpoint.scheme)
        zone = self._endpoint.properties.acquisition.server_time_zone
        self._remote = Remote(self._ports, zone, day_first=self._options.date_order == "dmy")

    @contextmanager
    def _operation(self, staging: Upload | None = None) -> Iterator[None]:
        """After anything but a `FileError`, replies may be outstanding, so the connection is dropped."""
        try:
            if self._opened_early and self._opened_early[0] is not staging:
                self._drop_opened_early()
            yield
        except FileError:
            if self._control.awaits_replies and not self._opened_early:  # the caller's `read` or `write` raised it
                self.close()
            raise
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _reconnected(self, error: HostError) -> Iterator[None]:
        """Log in again to see how a step ended whose reply never came. If that fails too, `error` stands."""
        if self._dialler.sockets.closed:
            raise error
        limits = self._endpoint.properties.ectrans
        try:
            self._log_in(min(limits.connect_timeout, limits.stall_timeout))
            yield
        except HostError:
            raise error from None

    def _start_download(self, path: str, offset: int) -> tuple[DataTransfer, FileStatus, int]:
        argument = self._control.argument(path)
        look = FileStatus.commands(argument)
        if offset:
            size = self._remote.size(path)
            if size is None or size < offset or self._control.ask("REST 0").refused:
                offset = 0
        # REST counts only right before RETR.
        transfer = DataTransfer(self._ports, f"RETR {argument}", [*look, f"REST {offset}"] if offset else look, look)
        try:
            transfer.start()
        except TransferRefusedError as refusal:
            if offset:
                self._control.ask("REST 0")  # or the server may apply the offset to the next file
                return self._start_download(path, 0)
            unseen = transfer.before[0].refused
            if unseen and self._remote.is_directory(path):
                raise cant("read", path, "it is a directory") from None
            raise cant("read", path, refusal, missing=unseen and refusal.reply.may_be_missing) from None
        return transfer, FileStatus.of(transfer.before), offset if transfer.before[-1].code == 350 else 0

    def _finish_download(self, path: str, transfer: DataTransfer, before: FileStatus, received: int) -> FileStatus:
        """Returns a second look at the file. That it has changed explains any failure."""
        try:
            transfer.finish()
        except (TransferRefusedError, HostError) as error:
            if transfer.in_step and before.differs_from(FileStatus.of(transfer.after)):
                return FileStatus.of(transfer.after)
            if isinstance(error, TransferRefusedError):
                raise cant("read", path, error) from None
            if received != before.size:
                raise
            with self._reconnected(error):
                return self._remote.look(path)
        return FileStatus.of(transfer.after)

    def _request_upload(self, upload: Upload) -> DataTransfer:
        path = upload.temporary or upload.path
        argument = self._control.argument(path)
        self._control.argument(upload.path)  # an impossible name fails before the bytes are sent
        # Not REST: on a file that was deleted meanwhile it leaves a hole, and the size comes out right.
        if upload.offset and self._remote.size(path) != upload.offset:
            raise cant("resume", upload.path, f"the server no longer holds exactly {upload.offset} bytes of it")
        command = "APPE" if upload.offset else "STOR"
        return DataTransfer(self._ports, f"{command} {argument}", after=self._after_upload(upload))

    def _after_upload(self, upload: Upload) -> tuple[str, ...]:
        argument, options = self._control.argument(upload.temporary or upload.path), self._options
        size = () if options.ignore_check else (f"SIZE {argument}",)
        return (*size, f"SITE CHMOD {options.chmod} {argument}") if options.chmod else size

    def _send(self, upload: Upload, transfer: DataTransfer) -> int | None:
        """The size of the whole file, or None if the server stopped taking it."""
        sent = upload.offset
        while block := upload.read(BLOCK):
            if not transfer.send(block):
                return None
            sent += len(block)
        if upload.size not in (None, sent):
            if upload.temporary:  # some servers never answer a transfer that is broken off early
                with suppress(TransferRefusedError):
                    transfer.finish()
            else:
                transfer.abandon()
        check_source(upload, sent)
        return sent

    def _verify(self, upload: Upload, sent: int | None, *replies: FtpReply) -> Verified:
        if self._options.chmod and replies[-1].refused:
            log.warning("Can't set the mode of %s: %s", printable(upload.path), replies[-1])
        # A drop box refuses SIZE, and a recipient may have taken the file already.
        if self._options.ignore_check or (size := parse_size(replies[0].value)) is None:
            if upload.offset:
                raise cant("resume", upload.path, "the server did not confirm its size")
            return Verified.NOTHING
        if size != sent:
            raise cant("write", upload.path, f"the server holds {size} bytes of the {sent} sent")
        self._measured = upload, size
        return Verified.SIZE

    def _rename(self, old: str, new: str, upcoming: Upload | None = None) -> FtpReply | None:
        """The refusal, if there was one."""
        source, target = f"RNFR {self._control.argument(old)}", f"RNTO {self._control.argument(new)}"
        if self._rename_was_refused or not self._control.pipelining:
            # The server may still hold the refused source, and would rename that if this RNFR failed.
            reply = self._control.ask(source)
            reply = reply if reply.refused else self._control.ask(target)
        else:
            self._control.send(source, target)
            # Never in place: that would empty the recipient's file before its turn.
            if upcoming and upcoming.temporary and not upcoming.offset and self._ports.has_spare:
                with suppress(FileError):  # `stage` meets the bad name again
                    self._opened_early = upcoming, self._request_upload(upcoming)
            first, second = self._control.reply(), self._control.reply()
            reply = first if first.refused else second
        if reply.code // 100 == 2:
            return None
        self._rename_was_refused = True
        return reply

    def _replace(self, temporary: str, path: str, refusal: FtpReply) -> None:
        """Finish a refused rename, if the obstacle is a file that the server won't overwrite.

        That file is moved aside rather than deleted, so that it can be put back if it wasn't the obstacle.
        """
        if self._remote.is_gone(temporary, refusal):
            raise self._rename_error(path, TEMPORARY_GONE)
        if self._remote.is_directory(path):
            raise cant("write", path, "it is a directory")
        directory, name = posixpath.split(temporary)
        aside = posixpath.join(directory, f".old{name}")
        if not self._options.delete_on_rename or self._rename(path, aside):
            raise self._rename_error(path, refusal)
        if not (failure := self._rename(temporary, path)):
            self._control.ask(f"DELE {self._control.argument(aside)}")
        elif self._rename(aside, path):
            raise cant("replace", path, f"{failure}; the earlier file is now {printable(aside)}")
        else:
            raise self._rename_error(path, failure)

    def _rename_error(self, path: str, cause: object) -> FileError:
        hint = f"{self._endpoint.scheme}.usetmp = no writes under the final name"
        return cant("rename the upload to", path, f"{cause} ({hint})")

    def _drop_opened_early(self) -> None:
        if self._opened_early:
            (_, transfer), self._opened_early = self._opened_early, None
            with suppress(TransferRefusedError):
                transfer.start()
                transfer.finish()
