"""What the server says of its names: listings, and looks at single files."""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from rules.entries import Entry, Kind
from rules.errors import FileError, HostError
from rules.versions import ZONE_STEP
from transports.contract import LARGEST_LISTING
from transports.failures import cant
from transports.ftp.control import FtpReply
from transports.ftp.data import DataTransfer, Ports, TransferRefusedError
from transports.ftp.listing import ListParser, parse_facts, parse_mlsd, parse_size, parse_timestamp

_IN_MEMORY, _LONGEST_LINE = 1 << 20, 1 << 13
_AT_ONCE = 50  # entries whose links are looked at together
_CUT_SHORT = re.compile(r"truncated|failed to open", re.IGNORECASE)  # Pure-FTPd and vsftpd say so under a 226


class _ShutError(FileError):
    """A directory is there, and may not be entered."""


class FileStatus(NamedTuple):
    """The answers to SIZE and MDTM."""

    size: int | None
    time: float | None

    @staticmethod
    def commands(argument: str) -> list[str]:
        return [f"SIZE {argument}", f"MDTM {argument}"]

    @classmethod
    def of(cls, replies: Sequence[FtpReply]) -> "FileStatus":
        return cls(parse_size(replies[0].value), parse_timestamp(replies[1].value))

    @property
    def etag(self) -> str | None:
        """Tells versions apart to the second, whatever the zone and the precision of a listing."""
        return None if None in self else f"{self.size}@{self.time}"

    def differs_from(self, other: "FileStatus") -> bool:
        return any(None not in pair and pair[0] != pair[1] for pair in zip(self, other, strict=True))


class Remote:
    def __init__(self, ports: Ports, zone: tzinfo | None, *, day_first: bool) -> None:
        self._ports, self._control = ports, ports.control
        self._zone, self._day_first = zone or UTC, day_first
        self._mlsd = bool({"MLST", "MLSD"} & self._control.features)
        self._samples: dict[float, tuple[float, Entry]] = {}
        self._describes = True

    def look(self, path: str) -> FileStatus:
        return FileStatus.of(self._control.ask_all(*FileStatus.commands(self._control.argument(path))))

    def size(self, path: str) -> int | None:
        return parse_size(self._control.ask(f"SIZE {self._control.argument(path)}").value)

    def is_directory(self, path: str) -> bool:
        if not self._control.home or self._control.ask(f"CWD {self._control.argument(path)}").refused:
            return False
        self._go_home()
        return True

    def is_gone(self, path: str, refusal: FtpReply) -> bool:
        """Whether a command was refused because there is no such name."""
        if not refusal.may_be_missing:
            return False
        size = self._control.ask(f"SIZE {self._control.argument(path)}")
        return size.refused and (refusal.says_missing or size.may_be_missing) and not self.is_directory(path)

    def entries(self, directory: str) -> Iterator[Entry]:
        """The listing is taken whole first: nothing else can be asked while it flows, and it may yet fail."""
        with SpooledTemporaryFile(_IN_MEMORY) as spool:
            command, ending = self._take_listing(directory, spool)
            spool.seek(0)
            lines = map(self._control.decode, iter(lambda: spool.readline(_LONGEST_LINE), b""))
            entries = parse_mlsd(lines) if command == "MLSD" else self._parser().parse(lines)
            # Where MLSD is offered and then refused, a fetch can't know to match the times of LIST.
            doubted = self._mlsd and command != "MLSD"
            while batch := list(islice(entries, _AT_ONCE)):
                yield from self._completed(directory, batch, doubted=doubted)
        if _CUT_SHORT.search(ending.text):
            raise cant("finish listing", directory, ending)

    def as_listed(self, path: str, look: FileStatus) -> Entry:
        """Describe a file with the time that a listing shows, which can differ from MDTM's by any zone.

        Zones change only on the quarter hour, so one file's listed time gives those of all in its quarter.
        """
        entry = Entry(posixpath.basename(path), look.size, etag=look.etag)
        if look.time is None:
            listed = self._describe(path, look)
            return entry._replace(time=listed.time, precision=listed.precision, zoned=listed.zoned) if listed else entry
        quarter = look.time // ZONE_STEP
        if quarter not in self._samples:
            if not (listed := self._describe(path, look)):
                return entry
            self._samples[quarter] = look.time, listed
        sampled, listed = self._samples[quarter]
        assert listed.time is not None
        step = min(listed.precision, ZONE_STEP)
        shown = listed.time // 1 + (look.time // step - sampled // step) * step
        return entry._replace(time=shown, precision=listed.precision, zoned=listed.zoned)

    def _describe(self, path: str, look: FileStatus) -> Entry | None:
        """A file's line of a listing, if it has a time and is of the version that was looked at."""
        if not self._describes:
            return None
        argument = self._control.argument(path)
        reply, *again = self._control.ask_all(
            f"{'MLST' if self._mlsd else 'STAT'} {argument}", *FileStatus.commands(argument)
        )
        self._describes = not reply.unsupported
        if reply.refused or FileStatus.of(again) != look:
            return None
        parse = parse_facts if self._mlsd else self._parser().parse_line
        for line in reply.text.split("\n")[1:-1]:
            entry = parse(line.removeprefix(f"{reply.code}-").lstrip(" "))
            is_it = entry and posixpath.basename(entry.name) == posixpath.basename(path)
            if entry and is_it and entry.kind is Kind.FILE and entry.time is not None:
                return entry
        return None

    def _take_listing(self, directory: str, spool: IO[bytes]) -> tuple[str, FtpReply]:
        """From within the directory: LIST takes an argument for a pattern, and one that matches nothing for empty."""
        moves = directory not in ("", ".")
        if moves and (reply := self._control.ask(f"CWD {self._control.argument(directory)}")).refused:
            if reply.may_be_missing and not reply.says_missing and self._is_shut(directory):
                raise _ShutError(*cant("list", directory, f"it, or one above it, may not be entered ({reply})").args)
            raise cant("list", directory, reply, missing=reply.may_be_missing)
        try:
            result = self._list_here(spool)
        except TransferRefusedError as refusal:
            if moves:
                self._go_home()
            raise cant("list", directory, refusal) from None
        except OSError as error:
            raise cant("keep the listing of", directory, error.strerror) from None
        if moves:
            self._go_home()
        return result

    def _is_shut(self, directory: str) -> bool:
        """Many servers have one answer for a missing directory and for one that is shut. Its parent knows."""
        parent, name = posixpath.split(directory.rstrip("/"))
        try:
            listed = bool(name) and any(
                each.name == name and each.kind is Kind.DIRECTORY for each in self.entries(parent)
            )
        except FileError as error:
            return isinstance(error, _ShutError)
        return listed and not self.is_directory(directory)  # it may have been made just now

    def _list_here(self, spool: IO[bytes]) -> tuple[str, FtpReply]:
        # `-a` shows dot-files, but some servers refuse it, and some look for a file of that name.
        commands = ["MLSD"] * self._mlsd + ["LIST -a", "LIST"]
        while True:
            command = commands.pop(0)
            transfer = DataTransfer(self._ports, command)
            try:
                transfer.start()
                for block in transfer.blocks():
                    spool.write(block)
                    if spool.tell() > LARGEST_LISTING:
                        raise HostError(f"{self._control.sockets.server} sent a listing that does not end")
                ending = transfer.finish()
            except TransferRefusedError as refusal:
                if spool.tell():
                    raise
                if not commands:
                    # Some servers answer so for an empty directory, and we are in it.
                    if refusal.reply.refused and "no files found" not in refusal.reply.text.lower():
                        raise
                    return command, refusal.reply
            else:
                if spool.tell() or command != "LIST -a":
                    return command, ending

    def _completed(self, directory: str, batch: list[Entry], *, doubted: bool) -> list[Entry]:
        """Give links the facts of what they lead to."""
        paths, commands = {}, []
        for index, entry in enumerate(batch):
            if entry.link is not None or (doubted and entry.kind is Kind.FILE):
                path = posixpath.join(directory, entry.name)
                try:
                    commands += FileStatus.commands(self._control.argument(path))
                except FileError:
                    continue
                paths[index] = path
        replies = iter(self._control.ask_all(*commands))
        for index, path in paths.items():
            entry, look = batch[index], FileStatus.of([next(replies), next(replies)])
            if entry.link is None:
                batch[index] = entry._replace(etag=look.etag)
            elif look.size is not None:
                batch[index] = Entry(entry.name, look.size, look.time, etag=look.etag, link=entry.link)
            else:
                kind = Kind.DIRECTORY if self.is_directory(path) else Kind.OTHER
                batch[index] = Entry(entry.name, kind=kind, link=entry.link)
        return batch

    def _go_home(self) -> None:
        """Relative paths start there, so a connection that can't return is of no more use."""
        if (reply := self._control.ask(f"CWD {self._control.home or '/'}")).refused:
            raise HostError(f"can't return to the login directory of {self._control.sockets.server}: {reply}")

    def _parser(self) -> ListParser:
        return ListParser(time.time(), self._zone, self._day_first)
