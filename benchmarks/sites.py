"""A real server for each method, and how Tradewind and the peers reach one directory on it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.link import LOOPBACK, link_to
from benchmarks.programs import output_of, rclone
from benchmarks.samples import Digests, Folder, Sample
from deployments.client.credentials import LOGIN_TYPE
from tests.servers.object_stores import azurite, gcs_emulator, minio
from tests.servers.openssh import openssh, shell_only
from tests.servers.vsftpd import RELAY_HOST, vsftpd
from tests.servers.web import apache, nginx

DIRECTORY = "feed"


@dataclass(frozen=True)
class Prefix:
    """What `Folder` is, in a bucket. It is reached without the relay."""

    remote: str

    def fill(self, sample: Sample) -> None:
        self.empty()
        self._run("copy", "--no-check-dest", sample.directory)

    def empty(self) -> None:
        self._run("delete")

    def digests(self) -> Digests:
        lines = self._run("hashsum", "sha256", "--download").splitlines()
        return {name: digest for digest, name in map(str.split, lines)}

    def _run(self, *arguments: object) -> str:
        return output_of(rclone(*arguments, self.remote, "--transfers=8", "--use-server-modtime"))


@dataclass(frozen=True)
class Site:
    method: str
    url: str
    directory: str
    files: Folder | Prefix  # that directory, seen from behind
    remote: str = ""  # the same directory, as rclone names it
    block_type: str = LOGIN_TYPE
    block: dict[str, str] | None = None
    properties: dict[str, str] = field(default_factory=dict)
    ssh_options: tuple[str, ...] = ()


def _remote(backend: str, path: object, **options: object) -> str:
    return ":" + ",".join([backend, *(f"{name}='{value}'" for name, value in options.items())]) + f":{path}"


def _obscured(password: str) -> str:
    return output_of(rclone("obscure", password)).strip()


@contextmanager
def _file(place: Path, round_trip: float) -> Iterator[Site]:
    path = place / DIRECTORY
    yield Site("file", "file:///", str(path), Folder(path), str(path))


@contextmanager
def _ssh(start: Any, place: Path, round_trip: float) -> Iterator[Site]:
    path = place / DIRECTORY
    with start(place / "sshd", MaxStartups=1000) as server, link_to(server.port, round_trip) as port:
        known_hosts = place / "known_hosts"
        known_hosts.write_text(f"[{LOOPBACK}]:{port} {server.host_key.with_suffix('.pub').read_text()}")
        options = {"Port": port, "User": server.user, "IdentityFile": server.private_key, "BatchMode": "yes"}
        options["UserKnownHostsFile"] = known_hosts
        yield Site(
            server.scheme,
            f"{server.scheme}://{server.user}@{LOOPBACK}:{port}",
            str(path),
            Folder(path),
            _remote("sftp", path, host=LOOPBACK, port=port, user=server.user, key_file=server.private_key),
            block={"private_key": server.private_key.read_text()},
            ssh_options=("-F/dev/null", *(f"-o{name}={value}" for name, value in options.items())),
        )


@contextmanager
def _ftp(tls: str | None, place: Path, round_trip: float) -> Iterator[Site]:
    host = RELAY_HOST if round_trip else LOOPBACK
    with (
        vsftpd(place / "vsftpd", tls=tls, pasv_address=host) as server,
        link_to(server.port, round_trip, host, server.passive_ports) as port,
    ):
        path = server.root / DIRECTORY
        login = {"user": server.user, "pass": _obscured(server.password), "explicit_tls": bool(tls)}
        yield Site(
            server.scheme,
            f"{server.scheme}://{server.user}@{host}:{port}",
            str(path),
            Folder(path),
            _remote("ftp", path, host=host, port=port, **login),
            block={"password": server.password},
            properties={"ftps.caFile": str(server.ca_file)} if tls else {},
        )


@contextmanager
def _http(place: Path, round_trip: float) -> Iterator[Site]:
    with nginx() as server, link_to(server.port, round_trip) as port:
        url = f"http://{LOOPBACK}:{port}"
        remote = _remote("http", f"{DIRECTORY}/", url=url)
        yield Site("http", url, f"/{DIRECTORY}", Folder(server.root / DIRECTORY), remote)


@contextmanager
def _webdav(place: Path, round_trip: float) -> Iterator[Site]:
    no_login = "<Location /dav/>\nRequire all granted\n</Location>"  # lftp garbles its password, which isn't ASCII
    with apache(no_login) as server, link_to(server.port, round_trip) as port:
        remote = _remote("webdav", f"{DIRECTORY}/", url=f"http://{LOOPBACK}:{port}/dav")
        yield Site(
            "webdav", f"webdav://{LOOPBACK}:{port}", f"/dav/{DIRECTORY}", Folder(server.root / DIRECTORY), remote
        )


def _s3_remote(server: Any, bucket: str, port: int) -> str:
    keys = {name.removeprefix("aws_"): value for name, value in server.block.items()}
    options = {"provider": "Minio", "endpoint": server.address(port), "region": "us-east-1", "no_check_bucket": True}
    return _remote("s3", f"{bucket}/{DIRECTORY}/", **options, **keys)


def _gcs_remote(server: Any, bucket: str, port: int) -> str:
    endpoint = f"{server.address(port)}/storage/v1/"
    return _remote("gcs", f"{bucket}/{DIRECTORY}/", endpoint=endpoint, anonymous=True, no_check_bucket=True)


def _azure_remote(server: Any, bucket: str, port: int) -> str:
    login = {"use_emulator": True, "account": server.account, "key": server.key, "endpoint": server.address(port)}
    return _remote("azureblob", f"{bucket}/{DIRECTORY}/", no_check_container=True, **login)


@contextmanager
def _store(
    start: Any, remote: Callable[[Any, str, int], str], block_type: str, place: Path, round_trip: float
) -> Iterator[Site]:
    with start(place / "store") as server, link_to(server.port, round_trip) as port:
        bucket = server.bucket()
        yield Site(
            server.prefix,
            bucket.url,
            f"/{DIRECTORY}",
            Prefix(remote(server, bucket.name, server.port)),
            remote(server, bucket.name, port),
            block_type,
            server.block,
            server.properties(port),
        )


_SITES: dict[str, Callable[[Path, float], AbstractContextManager[Site]]] = {
    "sftp": partial(_ssh, openssh),
    "ftp": partial(_ftp, None),
    "http": _http,
    "s3": partial(_store, minio, _s3_remote, "aws-credentials"),
    "webdav": _webdav,
    "ssh": partial(_ssh, shell_only),
    "ftps": partial(_ftp, "explicit"),
    "file": _file,
    "gcs": partial(_store, gcs_emulator, _gcs_remote, "gcp-credentials"),
    "azure": partial(_store, azurite, _azure_remote, "azure-blob-storage-credentials"),
}
METHODS = tuple(_SITES)


@contextmanager
def site_for(method: str, place: Path, round_trip: float = 0.0) -> Iterator[Site]:
    """Its directory is there, and empty."""
    with _SITES[method](place, round_trip) as site:
        site.files.empty()
        yield site
