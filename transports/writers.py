"""Whether a program on this machine has a file open for writing, or mapped so that it can write.

The kernel refuses a read lease on such a file, which is exact and takes microseconds. But only the file's owner
or a holder of CAP_LEASE may ask, and NFS and CIFS refuse leases for reasons of their own. There /proc is read
instead, which shows only this user's programs unless we are root. A writer on another machine is never seen.
"""

import fcntl
import os
import re
import signal
import stat
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from transports.mounts import is_local

_SHARED_MAPPING = re.compile(rb"^\S+ .w.s \S+ \S+ (\d+) +(/.*)", re.MULTILINE)  # its inode and path
_SCAN_LASTS = 1.0  # seconds, or longer if scans would take over a twentieth of the time


def is_open_for_writing(descriptor: int) -> bool:
    """`descriptor` is a regular file's, opened only for reading. False if it can't be known. Never raises."""
    try:
        # A writer that opens the file during the lease has us signalled. SIGIO would kill; SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as refusal:
        return (isinstance(refusal, BlockingIOError) and is_local(descriptor)) or _processes.write_to(descriptor)
    with suppress(OSError):  # the kernel has taken it back already
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # at once, since such a writer waits for this
    return False


class _Processes:
    """One scan of /proc serves many files. It goes by their paths, so as to touch no mount that may hang."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._good_until = 0.0
        self._opened: dict[Path, list[Path]] = {}  # by path, its links in /proc
        self._mapped: dict[Path, list[Path]] = {}  # by path, the processes

    def write_to(self, descriptor: int) -> bool:
        """What the scan found is looked at again, since the writer may have finished meanwhile."""
        try:
            with self._lock:
                if (started := time.monotonic()) > self._good_until:
                    self._scan()
                    self._good_until = started + max(_SCAN_LASTS, 20 * (time.monotonic() - started))
            path, file = Path(f"/proc/self/fd/{descriptor}").readlink(), os.fstat(descriptor)
        except OSError:
            return False
        for link in self._opened.get(path, ()):
            with suppress(OSError):
                if _is_writable(link) and os.path.samestat(link.stat(), file):
                    return True
        return any(_mappings(process).get(path) == file.st_ino for process in self._mapped.get(path, ()))

    def _scan(self) -> None:
        opened, mapped = defaultdict(list), defaultdict(list)
        for process in (each for each in Path("/proc").iterdir() if each.name.isdigit()):
            with suppress(OSError):  # it has ended, or is another user's
                for link in (process / "fd").iterdir():
                    with suppress(OSError):
                        if _is_writable(link):
                            opened[link.readlink()].append(link)
                for path in _mappings(process):
                    mapped[path].append(process)
        self._opened, self._mapped = opened, mapped


def _is_writable(link: Path) -> bool:
    """The link's own mode says how the file was opened."""
    return bool(link.lstat().st_mode & stat.S_IWUSR)


def _mappings(process: Path) -> dict[Path, int]:
    try:
        found = _SHARED_MAPPING.findall((process / "maps").read_bytes())
    except OSError:
        return {}
    return {Path(os.fsdecode(path)): int(inode) for inode, path in found}


_processes = _Processes()
os.register_at_fork(after_in_child=_processes.forget)  # another thread may have held its lock
