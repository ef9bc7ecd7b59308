"""A place that a transport can reach, and that a test can look at from behind."""

import io
import itertools
import posixpath
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from rules.errors import FileError, MissingError
from rules.properties import HostProperties, parse_properties
from tests.servers.relay import Relay
from transports import connect
from transports.contract import Endpoint, Secrets, Upload
from transports.directories import make_directories

_attempts = itertools.count()


@dataclass
class Site:
    """A server whose directory `base` is `root` on disk.

    A method whose store isn't a directory overrides `put`, `get` and `names`.
    """

    endpoint: Endpoint
    base: str
    root: Path
    connections: list = field(default_factory=list)

    def put(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content)

    def get(self, name):
        return (self.root / name).read_bytes()

    def names(self):
        """Every file that a recipient could see."""
        return {str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file()}

    def path(self, name):
        return posixpath.join(self.base, name)

    def connect(self, properties=None, **changes):
        properties = parse_properties(HostProperties, properties or {})
        self.connections.append(connect(replace(self.endpoint, properties=properties, **changes)))
        return self.connections[-1]

    @contextmanager
    def relayed(self, properties=None):
        """A connection, and the relay that it runs through."""
        with Relay(self.endpoint.port) as relay:
            yield self.connect(properties, port=relay.port), relay

    def upload(self, name, content, *, in_place=False):
        path = self.path(name)
        temporary = posixpath.join(posixpath.dirname(path), f".{next(_attempts)}.tmp")
        return Upload(path, None if in_place else temporary, len(content), io.BytesIO(content).read)

    def close(self):
        for connection in self.connections:
            connection.close()


def endpoint(scheme, port=None, user=None, **secrets):
    return Endpoint(scheme, "127.0.0.1", port, user, Secrets(**secrets), check_host_key=lambda key: None)


def ssh_site(server, root):
    reach = endpoint(server.scheme, server.port, server.user, private_key=server.private_key.read_text())
    return Site(reach, str(root), root)


def stage(transport, upload):
    """Stage one of `Site.upload`'s as the product does: directories are made only after a refusal."""
    try:
        return transport.stage(upload)
    except MissingError:
        if refusal := make_directories(transport, posixpath.dirname(upload.path)):
            with suppress(MissingError):
                return transport.stage(_afresh(upload))
            raise FileError(str(refusal)) from None
        return transport.stage(_afresh(upload))


def _afresh(upload):
    upload.read.__self__.seek(0)
    return replace(upload)


def deliver(transport, upload):
    verified = stage(transport, upload)
    transport.publish(upload)
    return verified


def download(transport, path, expected_size=None):
    received = io.BytesIO()
    transport.fetch(path, received.write, expected_size)
    return received.getvalue()
