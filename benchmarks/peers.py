"""The tools that Tradewind is compared with, each with the fastest settings that we know."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.link import LOOPBACK
from benchmarks.programs import Command, TooSlowError, rclone, seconds_for
from benchmarks.samples import Folder, Sample, settle
from benchmarks.sites import Site
from tests.servers import require

CIPHER = "aes128-gcm@openssh.com"
STREAMS = (4, 8)  # connections for each large file, where a peer can split one
TEMPORARY_NAME, SIZE_CHECK = "temporary name", "size check"


@dataclass(frozen=True)
class Job:
    case: Case
    site: Site
    sample: Sample
    place: Path
    pause: float = 0  # see `settle`

    @property
    def retrieved(self) -> Folder:
        return Folder(self.place / "retrieved")

    @property
    def shares(self) -> list[list[str]]:
        """The names, dealt out for a tool that needs a process for each connection."""
        names, hands = list(self.sample.digests), self.case.parallel
        return [names[first::hands] for first in range(min(hands, len(names)))]

    def share_directories(self) -> Iterator[Path]:
        """Each share as a directory on the server. Fetching one whole spares a request for each file's size."""
        for share in self.shares:
            directory = Path(tempfile.mkdtemp(dir=self.place))
            self.sample.link_into(directory, share)
            yield directory

    def script(self, text: str) -> str:
        with tempfile.NamedTemporaryFile("w", dir=self.place, delete=False) as file:
            file.write(text)
        return file.name


@dataclass(frozen=True)
class Peer:
    name: str
    commands: Callable[[Job], list[Command]]  # run together
    skips: tuple[str, ...]  # of what Tradewind does, besides its ledger and its SHA-256 of each file

    def seconds(self, job: Job, limit: float) -> float:
        """Move the files, check their bytes and delete them. Only the moving is timed."""
        arrived = job.site.files if job.case.delivers else job.retrieved
        job.retrieved.empty()
        commands = self.commands(job)
        settle(job.pause)
        try:
            seconds = seconds_for(commands, limit)
            job.sample.check(arrived.digests(), self.name)
        except TooSlowError:
            time.sleep(1 + job.case.round_trip)  # for what it had sent before it was cut short
            raise
        finally:
            arrived.empty()
        return seconds


def peers_for(case: Case) -> Iterator[Peer]:
    """The likeliest winner comes first, because its time cuts the others' trials short."""
    method, delivers = case.method, case.delivers
    by_all = ("fsync",) if method == "file" or not delivers else ()
    if not delivers and (method in ("sftp", "ssh", "ftp", "ftps") or (method in ("http", "webdav") and case.is_large)):
        by_all += ("change check",)
    splits = case.is_large and method != "ssh" and (not delivers or method in ("s3", "azure"))

    def peer(name: str, commands: Callable[[Job], list[Command]], *skips: str) -> Peer:
        return Peer(name, commands, (*skips, *by_all))

    unmeasured = (SIZE_CHECK,) if delivers else ()
    rclone_skips = _RCLONE_DELIVERY_SKIPS.get(method, ()) if delivers else ()
    for streams in STREAMS if splits else ():
        yield peer(f"rclone with {streams} streams a file", partial(_rclone, streams), *rclone_skips)
    if method == "sftp":
        yield peer("sftp", _sftp, SIZE_CHECK if delivers else TEMPORARY_NAME)
    if method == "ssh":
        yield peer("scp", _scp, TEMPORARY_NAME, *unmeasured)
    if method in _LFTP_SCHEMES:
        yield peer("lftp", partial(_lftp, 1), *unmeasured)
        if splits:
            yield peer(f"lftp with {STREAMS[0]} streams a file", partial(_lftp, STREAMS[0]))
    if method != "ssh" and (method, delivers) != ("http", True):
        unsized = [SIZE_CHECK] if method == "http" else []
        yield peer("rclone", partial(_rclone, 1), *rclone_skips, *unsized)


def _sftp(job: Job) -> list[Command]:
    if job.case.delivers:
        start = f"lcd {job.sample.directory}\ncd {job.site.directory}\n"
        scripts = [start + "".join(f"put {n} .{n}.tmp\nrename .{n}.tmp {n}\n" for n in share) for share in job.shares]
    else:
        scripts = [f"lcd {job.retrieved.path}\ncd {share}\nget -r .\n" for share in job.share_directories()]
    command = [require("sftp"), "-q", "-c", CIPHER, "-R", 256, *job.site.ssh_options]
    return [[*command, "-b", job.script(script), LOOPBACK] for script in scripts]


def _scp(job: Job) -> list[Command]:
    command = [require("scp"), "-O", "-q", "-c", CIPHER, *job.site.ssh_options]  # -O: through the shell, without SFTP
    if job.case.delivers:
        there = f"{LOOPBACK}:{job.site.directory}"
        return [[*command, *(job.sample.directory / name for name in share), there] for share in job.shares]
    return [[*command, f"{LOOPBACK}:{share}/*", job.retrieved.path] for share in job.share_directories()]


_LFTP_SCHEMES = {"sftp": "sftp", "ssh": "fish", "ftp": "ftp", "ftps": "ftp", "http": "http", "webdav": "http"}


def _lftp(streams: int, job: Job) -> list[Command]:
    case, site = job.case, job.site
    ssh = " ".join(["ssh -a -x -c", CIPHER, *site.ssh_options])
    settings = {
        "cmd:fail-exit": "yes",
        "net:max-retries": 2,
        "xfer:use-temp-file": "no" if (site.method, case.delivers) == ("http", True) else "yes",  # PUT can't rename
        "xfer:buffer-size": 1 << 20,
        "mirror:set-permissions": "no",
        "ftp:sync-mode": "off",
        "ftp:use-mdtm": "no",
        "ftp:use-site-utime": "no",
        "ftp:use-site-utime2": "no",
        "ftp:ssl-allow": "yes" if site.method == "ftps" else "no",
        "ftp:ssl-protect-data": "yes",
        "ssl:ca-file": site.properties.get("ftps.caFile", ""),
        "http:use-propfind": "yes" if site.method == "webdav" else "no",
        "sftp:connect-program": ssh,
        "sftp:max-packets-in-flight": 256,
        "fish:connect-program": ssh,
    }
    user, _, server = site.url.partition("://")[2].rpartition("@")
    if case.delivers:  # mirror would list first, and set each file's mode and time
        move = f"lcd {job.sample.directory}\nmput -P {case.parallel} -O {site.directory}/ *"
    else:
        move = f"mirror --no-perms -P {case.parallel} --use-pget-n={streams} {site.directory}/ {job.retrieved.path}"
    lines = [f'set {name} "{value}"' for name, value in settings.items()]
    lines += [f"open {_LFTP_SCHEMES[site.method]}://{server}"]
    lines += [f'user {user} "{(site.block or {}).get("password", "")}"', move] if user else [move]
    return [[require("lftp"), "--norc", "-f", job.script("\n".join(lines) + "\n")]]


_RCLONE_DELIVERY_SKIPS = {
    "ftp": (SIZE_CHECK,),
    "ftps": (SIZE_CHECK,),
    "webdav": (TEMPORARY_NAME,),
    "s3": ("MD5 check",),
    "gcs": ("MD5 check",),
    "azure": ("MD5 check",),
}
_RCLONE_FLAGS = {
    "sftp": f"""--sftp-disable-hashcheck --sftp-set-modtime=false --sftp-shell-type=none --sftp-chunk-size=255k
        --sftp-concurrency=128 --sftp-ciphers={CIPHER}""",
    "ftp": "--ftp-no-check-upload",
    "ftps": "--ftp-no-check-upload --ftp-disable-tls13",
    "webdav": "--webdav-pacer-min-sleep=0",
    "s3": "--s3-no-head --s3-disable-checksum --s3-use-unsigned-payload=true",
    "azure": "--azureblob-disable-checksum",
}


def rclone_copy(site: Site, source: object, target: object, parallel: int, *flags: str) -> Command:
    always = "--no-check-dest --ignore-checksum --use-server-modtime --local-no-set-modtime --no-update-dir-modtime"
    tuned = f"{always} {_RCLONE_FLAGS.get(site.method, '')}".split()
    return rclone("copy", source, target, f"--transfers={parallel}", *tuned, *flags)


def _rclone(streams: int, job: Job) -> list[Command]:
    case, site = job.case, job.site
    flags = [f"--ca-cert={site.properties['ftps.caFile']}"] if site.method == "ftps" else []
    if streams > 1:
        flags += [
            f"--multi-thread-streams={streams}",
            "--multi-thread-cutoff=1M",
            "--multi-thread-write-buffer-size=1M",
        ]
        flags += [f"--multi-thread-chunk-size={-(-case.size // streams)}B", "--s3-upload-cutoff=5M"]
        flags += ["--s3-chunk-size=16M", f"--s3-upload-concurrency={streams}"]
        flags += ["--azureblob-chunk-size=16M", f"--azureblob-upload-concurrency={streams}"]
    else:  # splitting needs the sizes that HEAD gives
        flags += ["--multi-thread-streams=0", "--http-no-head", "--s3-upload-cutoff=4G"]
    ends = (job.sample.directory, site.remote) if case.delivers else (site.remote, job.retrieved.path)
    return [rclone_copy(site, *ends, case.parallel, *flags)]
