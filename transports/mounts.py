"""Whether a file is on this machine's own disks, where every writer and every timestamp is this kernel's."""

import os
import re
import time
from functools import lru_cache
from pathlib import Path

# Any other kind may be shared, or like FAT keep its times in a zone of its own.
_LOCAL = frozenset(
    [
        *(b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"bcachefs", b"jfs", b"reiserfs", b"nilfs2"),
        *(b"tmpfs", b"ramfs", b"overlay"),
    ]
)


def is_local(descriptor: int) -> bool:
    """False for NFS, CIFS, FUSE and the like, and wherever the system doesn't say."""
    try:
        about = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
        mount = re.search(rb"^mnt_id:\s*(\d+)", about, re.MULTILINE)
        return mount is not None and _kind(mount[1], os.fstat(descriptor).st_dev, int(time.monotonic())) in _LOCAL
    except OSError:
        return False


@lru_cache(maxsize=16)
def _kind(mount: bytes, _device: int, _second: int) -> bytes | None:
    """A mount's number is given out again, so the answer is kept only for that device and that second."""
    found = re.search(rb"^%s .*? - (\S+)" % mount, Path("/proc/self/mountinfo").read_bytes(), re.MULTILINE)
    return found[1] if found else None
