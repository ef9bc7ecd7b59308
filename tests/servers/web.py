"""Real nginx and Apache servers, each run from a configuration of its own in a temporary directory.

Both serve one tree, `root`, in several ways, by the first segment of the path. Started by root, they serve as `nobody`.
"""

import base64
import hashlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trustme

from tests.servers import free_port, require

_APACHE_MODULES = (
    "mpm_event alias dir mime autoindex dav dav_fs ssl authn_core authn_file authz_core authz_user auth_basic"
)


@dataclass(frozen=True)
class WebServer:
    workdir: Path
    port: int
    tls_port: int
    user: str = "feeds"
    password: str = "pass: wörd"
    token: str = "t0ken.42"

    @property
    def root(self):
        return self.workdir / "root"

    @property
    def ca_file(self):
        return self.workdir / "ca.pem"

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def tls_url(self):
        return f"https://127.0.0.1:{self.tls_port}"

    def directory(self, name):
        """Make a directory under `root` that the server may write to."""
        path = self.root
        for part in Path(name).parts:
            path /= part
            if not path.exists():
                path.mkdir()
                path.chmod(0o777)
        return path

    def put(self, name, content):
        (self.directory(Path(name).parent) / Path(name).name).write_bytes(content)
        (self.root / name).chmod(0o666)


@contextmanager
def nginx(directives=""):
    """`/` is an open index; `/rounded/` has rounded sizes; `/local/` has Tokyo's time; `/json/` is JSON.

    `/basic/` wants the password and `/bearer/` the token. All of them take PUT and DELETE.
    `directives` are added to the server's block. Requests are logged, a line each, in `workdir / "requests"`.
    """
    program = require("nginx", "/usr/sbin")
    with _workplace() as server:
        work, root = server.workdir, server.root
        buffers = "".join(f"{kind}_temp_path {work}/{kind};" for kind in ("proxy", "fastcgi", "uwsgi", "scgi"))
        (work / "nginx.conf").write_text(f"""
            daemon off; pid {work}/pid; env TZ;
            events {{}}
            http {{
                {buffers} client_body_temp_path {work}/body; client_max_body_size 0;
                log_format brief '$request_method $request_uri $status'; access_log {work}/requests brief;
                types {{ text/html html; }} default_type application/octet-stream;
                sendfile on; absolute_redirect off;
                server {{
                    listen 127.0.0.1:{server.port}; listen 127.0.0.1:{server.tls_port} ssl;
                    ssl_certificate {work}/server.pem; ssl_certificate_key {work}/server.pem;
                    root {root}; autoindex on;
                    dav_methods PUT DELETE; create_full_put_path on; dav_access user:rw group:rw all:rw;
                    location /rounded/ {{ alias {root}/; autoindex_exact_size off; }}
                    location /local/ {{ alias {root}/; autoindex_localtime on; }}
                    location /json/ {{ alias {root}/; autoindex_format json; }}
                    location /basic/ {{ alias {root}/; auth_basic feeds; auth_basic_user_file {work}/users; }}
                    location /bearer/ {{
                        alias {root}/;
                        if ($http_authorization != "Bearer {server.token}") {{ return 401; }}
                    }}
                    {directives}
                }}
            }}""")
        with _running([program, "-e", "stderr", "-p", work, "-c", work / "nginx.conf"], server, TZ="JST-9"):
            yield server


@contextmanager
def apache(directives=""):
    """`/` is an open index as a table, `/pre/` as text and `/bare/` as a list. `/dav/` is WebDAV, with the password."""
    program = require("apache2", "/usr/sbin")
    modules = Path(program).resolve().parent.parent / "lib/apache2/modules"
    with _workplace() as server:
        work, root = server.workdir, server.root
        lines = [
            *(f"LoadModule {name}_module {modules}/mod_{name}.so" for name in _APACHE_MODULES.split()),
            *(["User nobody", "Group #65534"] if os.geteuid() == 0 else []),
            *(f"Alias /{view}/ {root}/" for view in ("pre", "bare", "dav")),
        ]
        (work / "locks").mkdir()
        (work / "locks").chmod(0o777)
        (work / "apache.conf").write_text(
            "\n".join(lines)
            + f"""
            ServerName 127.0.0.1
            Listen 127.0.0.1:{server.port}
            Listen 127.0.0.1:{server.tls_port}
            PidFile {work}/pid
            DefaultRuntimeDir {work}
            ErrorLog {work}/log
            TypesConfig /dev/null
            StartServers 1
            MaxKeepAliveRequests 0
            LimitRequestBody 0
            DavLockDB {work}/locks/db
            DocumentRoot {root}
            <Location />
                Options Indexes FollowSymLinks
                IndexOptions FancyIndexing HTMLTable
            </Location>
            <Location /pre/>
                IndexOptions FancyIndexing IconsAreLinks
                DefaultIcon /icon.gif
            </Location>
            <Location /bare/>
                IndexOptions None
            </Location>
            <Location /dav/>
                Dav On
                AuthType Basic
                AuthName feeds
                AuthUserFile {work}/users
                Require valid-user
            </Location>
            <VirtualHost 127.0.0.1:{server.tls_port}>
                SSLEngine on
                SSLCertificateFile {work}/server.pem
            </VirtualHost>
            {directives}
            """
        )
        with _running([program, "-d", work, "-f", work / "apache.conf", "-DFOREGROUND"], server, TZ="UTC"):
            yield server


@contextmanager
def _workplace():
    # Not pytest's directory, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="tradewind-web-") as name:
        server = WebServer(Path(name), free_port(), free_port())
        server.workdir.chmod(0o755)
        server.root.mkdir()
        server.root.chmod(0o777)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(server.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server.workdir / "server.pem")
        hashed = base64.b64encode(hashlib.sha1(server.password.encode()).digest()).decode()
        (server.workdir / "users").write_text(f"{server.user}:{{SHA}}{hashed}\n")
        (server.workdir / "users").chmod(0o644)
        yield server


@contextmanager
def _running(command, server, **environment):
    with (server.workdir / "log").open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=log, env=os.environ | environment, start_new_session=True
        )
    try:
        _wait_until_listening(process, server)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()


def _wait_until_listening(process, server):
    deadline = time.monotonic() + 20
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", server.tls_port)):
            return
        time.sleep(0.01)
    raise RuntimeError(f"{process.args[0]} did not start: {(server.workdir / 'log').read_text()}")
