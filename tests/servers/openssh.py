"""A real OpenSSH server, run as the current user, that sees the real file system."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from tests.servers import free_port, require


@dataclass(frozen=True)
class OpenSsh:
    port: int
    user: str
    private_key: Path
    authorized_keys: Path  # read at each login, so a test can add to it
    host_key: Path
    log: Path
    scheme: str = "sftp"

    @property
    def url(self):
        return f"{self.scheme}://{self.user}@127.0.0.1:{self.port}"


def make_key(path: Path, kind="ed25519", *options, passphrase="") -> Path:
    """A key pair at `path` and `path.pub`, kept if it is already there."""
    if not path.exists():
        command = [require("ssh-keygen"), "-q", "-t", kind, "-N", passphrase, "-f", path, *options]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return path


@contextmanager
def openssh(workdir: Path, **sshd_options):
    """Options are those of sshd_config: None leaves one out, and a list repeats it.

    Started again with the same `workdir` and `Port`, it is the same server.
    """
    sshd = require("sshd", "/usr/sbin", "/usr/local/sbin")
    workdir = workdir.resolve()
    workdir.mkdir(parents=True, exist_ok=True)
    server = OpenSsh(
        port=int(sshd_options.get("Port") or free_port()),
        user=getpass.getuser(),
        private_key=make_key(workdir / "client_key"),
        authorized_keys=workdir / "authorized_keys",
        host_key=make_key(workdir / "host_key"),
        log=workdir / "sshd.log",
    )
    server.authorized_keys.write_text((workdir / "client_key.pub").read_text())
    options = {
        "Port": server.port,
        "ListenAddress": "127.0.0.1",
        "HostKey": server.host_key,
        "AuthorizedKeysFile": server.authorized_keys,
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "PermitUserRC": "no",
        "SetEnv": f"HOME={workdir}",  # so that shells read none of the user's own start-up files
        "MaxStartups": 100,
        "Subsystem": "sftp internal-sftp",
    } | sshd_options
    config = workdir / "sshd_config"
    config.write_text(
        "".join(
            f"{name} {value}\n"
            for name, values in options.items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        )
    )
    if os.geteuid() == 0:
        # As root, sshd needs this empty directory, which its service would have made at boot.
        Path("/run/sshd").mkdir(mode=0o755, parents=True, exist_ok=True)
    with server.log.open("ab") as log:
        process = subprocess.Popen([sshd, "-D", "-e", "-f", config], stdin=subprocess.DEVNULL, stderr=log)
    try:
        _wait_until_listening(process, server)
        yield server
    finally:
        _end_with_its_sessions(process)


@contextmanager
def shell_only(workdir: Path, userland="system", **sshd_options):
    """A server with no SFTP subsystem, for `ssh://`. Its `sh` is the system's, "bash", or "busybox" with its tools."""
    programs = workdir.resolve() / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    path = f"{programs}:{os.defpath}"
    if userland == "busybox":
        subprocess.run([require("busybox"), "--install", "-s", programs], check=True)
        path = programs
    elif userland == "bash":
        (programs / "sh").symlink_to(require("bash"))
    options = {"Subsystem": None, "SetEnv": f"HOME={programs.parent} PATH={path}"} | sshd_options
    with openssh(workdir, **options) as server:
        yield replace(server, scheme="ssh")


def _wait_until_listening(process, server):
    deadline = time.monotonic() + 20
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", server.port)):
            return
        time.sleep(0.01)
    raise RuntimeError(f"sshd did not start: {server.log.read_text()}")


def _end_with_its_sessions(process):
    sessions = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.kill()
    process.wait()
    for session in sessions:
        with suppress(psutil.NoSuchProcess):
            session.kill()
