"""A real vsftpd, run as the current user, that sees the real file system and starts in `root`.

Without system accounts it has only the anonymous one, for which it can still demand a password.
"""

import random
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trustme

from tests.servers import free_port, require
from tests.servers.openssh import _end_with_its_sessions, _wait_until_listening
from tests.servers.relay import Relay

RELAY_HOST = "127.0.0.2"


@dataclass(frozen=True)
class Vsftpd:
    port: int
    password: str
    root: Path
    passive_ports: range
    ca_file: Path | None
    log: Path
    user: str = "ftp"

    @property
    def scheme(self):
        return "ftps" if self.ca_file else "ftp"

    @property
    def url(self):
        return f"{self.scheme}://{self.user}@127.0.0.1:{self.port}"

    def relay(self, round_trip=0.0):
        """A relay at its own `host` and `port` that carries the data connections too. One at a time.

        For a client that believes the address in a PASV reply, start the server with `pasv_address=RELAY_HOST`.
        """
        return Relay(self.port, round_trip=round_trip, host=RELAY_HOST, same_ports=self.passive_ports)


@contextmanager
def vsftpd(
    workdir: Path, *, tls=None, password=None, certified_for=("127.0.0.1", RELAY_HOST), environment=None, **settings
):
    """`tls` is "explicit" or "implicit". Settings are those of vsftpd.conf."""
    program = require("vsftpd", "/usr/sbin", "/usr/local/sbin")
    workdir = workdir.resolve()
    (workdir / "root").mkdir(parents=True, exist_ok=True)
    server = Vsftpd(
        port=int(settings.get("listen_port") or free_port()),
        password=password or secrets.token_hex(8),
        root=workdir / "root",
        passive_ports=_free_range(48),
        ca_file=workdir / "ca.pem" if tls else None,
        log=workdir / "vsftpd.log",
    )
    (workdir / "passwords").write_text(f"{server.password}\n")
    defaults = {
        "listen_address": "127.0.0.1",
        "listen_port": server.port,
        "pasv_min_port": server.passive_ports[0],
        "pasv_max_port": server.passive_ports[-1],
        "anon_root": server.root,
        "anon_umask": "022",
        "email_password_file": workdir / "passwords",
        "max_per_ip": 0,
        "delay_failed_login": 0,
    }
    on = "listen run_as_launching_user anonymous_enable secure_email_list_enable write_enable anon_upload_enable"
    on += " anon_mkdir_write_enable anon_other_write_enable"
    if tls:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(server.ca_file)
        authority.issue_cert(*certified_for).private_key_and_cert_chain_pem.write_to_path(workdir / "server.pem")
        defaults |= {"rsa_cert_file": workdir / "server.pem", "ssl_ciphers": "HIGH", "implicit_ssl": tls == "implicit"}
        on += " ssl_enable allow_anon_ssl force_anon_logins_ssl force_anon_data_ssl require_ssl_reuse"
        on += " strict_ssl_read_eof"
    off = "background seccomp_sandbox isolate isolate_network"
    settings = defaults | dict.fromkeys(on.split(), True) | dict.fromkeys(off.split(), False) | settings
    config = workdir / "vsftpd.conf"
    config.write_text("".join(f"{name}={_written(value)}\n" for name, value in settings.items()))
    with server.log.open("ab") as log:
        process = subprocess.Popen([program, config], stdin=log, stdout=log, stderr=log, env=environment)
    try:
        _wait_until_listening(process, server)
        yield server
    finally:
        _end_with_its_sessions(process)


def _written(value):
    return ("YES" if value else "NO") if isinstance(value, bool) else value


def _free_range(count):
    """Below the ports that the system hands out, so that they stay free."""
    while True:
        first = random.SystemRandom().randrange(10_000, 32_000, count)
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + count):
                for host in "127.0.0.1", RELAY_HOST:
                    held.enter_context(socket.create_server((host, port)))
            return range(first, first + count)
