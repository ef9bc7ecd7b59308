"""MinIO, Azurite and a GCS emulator on loopback, each with a client of its own to look at it from behind."""

import hmac
import itertools
import os
import secrets
import subprocess
import sys
import time
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode
from xml.etree import ElementTree

import httpx
import pytest

from tests.servers import free_port, require

TOOLS = Path(__file__).parents[2] / ".tools/bin"
_numbers = itertools.count()
# As it comes it serves one request at a time, so a stalled one would hold up every other; and it
# writes out its whole index after every upload. It also ignores the header with which Google's Go client, in rclone,
# asks for a 200 in place of each 308.
_THREADED_EMULATOR = """
import http.server, runpy
from gcp_storage_emulator.storage import Storage
Storage._write_config_to_file = lambda self: None
http.server.HTTPServer = http.server.ThreadingHTTPServer
respond = http.server.BaseHTTPRequestHandler.send_response
def send_response(self, code, message=None):
    overridden = code == 308 and "X-GUploader-No-308" in self.headers
    respond(self, 200 if overridden else code, message)
    if overridden:
        self.send_header("X-Http-Status-Code-Override", "308")
http.server.BaseHTTPRequestHandler.send_response = send_response
runpy.run_module("gcp_storage_emulator", run_name="__main__")
"""


@dataclass(frozen=True)
class Bucket:
    server: "Server"
    name: str

    @property
    def url(self):
        """For a Host, whose Properties are `server.properties()` and whose block has the fields `server.block`."""
        return f"{self.server.scheme}://{self.name}"

    def put(self, key, content, **more):
        self.server.put(self.name, key, content, **more)

    def get(self, key):
        return self.server.get(self.name, key)

    def names(self):
        return self.server.names(self.name)


class Server:
    scheme = prefix = path = ""
    block = None

    def __init__(self):
        self.port = free_port()

    def address(self, port=None):
        return f"http://127.0.0.1:{port or self.port}{self.path}"

    def properties(self, port=None):
        """With a `port`, through a relay."""
        return {f"{self.prefix}.url": self.address(port)}

    def bucket(self):
        """A new, empty one."""
        name = f"bucket-{next(_numbers)}"
        self.make(name)
        return Bucket(self, name)


class Minio(Server):
    scheme = prefix = "s3"

    def __init__(self, region):
        import botocore.config
        import botocore.session

        super().__init__()
        self.block = {"aws_access_key_id": "feeds", "aws_secret_access_key": secrets.token_urlsafe(20)}
        config = botocore.config.Config(proxies={}, defaults_mode="standard")
        self.client = botocore.session.Session().create_client(
            "s3", region, endpoint_url=self.address(), config=config, **self.block
        )

    def make(self, bucket):
        self.client.create_bucket(Bucket=bucket)

    def put(self, bucket, key, content, encoding=None):
        self.client.put_object(
            Bucket=bucket, Key=key, Body=content, **({"ContentEncoding": encoding} if encoding else {})
        )

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def names(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return {found["Key"] for page in pages for found in page.get("Contents", ())}


class Azurite(Server):
    scheme, prefix, account, path = "az", "azure", "feeds", "/feeds"

    def __init__(self):
        super().__init__()
        self.key = b64encode(secrets.token_bytes(64)).decode()
        settings = f"AccountName={self.account};AccountKey={self.key};BlobEndpoint={self.address()}"
        self.block = {"connection_string": settings}
        self.client = httpx.Client(base_url=self.address(), params=parse_qsl(self.sas("rwdlc")), trust_env=False)

    def sas(self, permissions):
        """An account's shared access signature, as a query string."""
        fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
        signed = [self.account, permissions, "b", "sco", "", fields["se"], "", "", fields["sv"], ""]
        signature = hmac.digest(b64decode(self.key), "\n".join(signed).encode(), "sha256")
        return urlencode(fields | {"sig": b64encode(signature)})

    def make(self, bucket, **headers):
        self.client.put(bucket, params={"restype": "container"}, headers=headers).raise_for_status()

    def put(self, bucket, key, content, encoding=None):
        headers = {"x-ms-blob-type": "BlockBlob"} | ({"x-ms-blob-content-encoding": encoding} if encoding else {})
        self.client.put(f"{bucket}/{quote(key)}", content=content, headers=headers).raise_for_status()

    def get(self, bucket, key):
        return self.client.get(f"{bucket}/{quote(key)}").raise_for_status().content

    def names(self, bucket):
        names, query = set(), {"restype": "container", "comp": "list"}
        while True:
            page = ElementTree.fromstring(self.client.get(bucket, params=query).raise_for_status().content)
            names |= {name.text for name in page.iterfind("Blobs/Blob/Name")}
            if not (marker := page.findtext("NextMarker")):
                return names
            query["marker"] = marker


class GcsEmulator(Server):
    """It checks no login, and sends no paged listing, generation or time."""

    scheme, prefix = "gs", "gcs"

    def __init__(self):
        super().__init__()
        self.client = httpx.Client(base_url=self.address(), trust_env=False)

    def make(self, bucket):
        self.client.post("storage/v1/b", json={"name": bucket}).raise_for_status()

    def put(self, bucket, key, content, encoding=None):
        about = {"name": key, "contentEncoding": encoding}
        begun = self.client.post(f"upload/storage/v1/b/{bucket}/o?uploadType=resumable", json=about)
        self.client.put(begun.raise_for_status().headers["location"], content=content).raise_for_status()

    def get(self, bucket, key):
        return self.client.get(f"{bucket}/{quote(key)}").raise_for_status().content

    def names(self, bucket):
        return {item["name"] for item in self.client.get(f"storage/v1/b/{bucket}/o").json()["items"]}


@contextmanager
def minio(workdir: Path, region="us-east-1"):
    program, server = require("minio", TOOLS), Minio(region)
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{server.port}"]
    command += ["--certs-dir", workdir / "certs", workdir / "data"]
    settings = {
        "MINIO_ROOT_USER": server.block["aws_access_key_id"],
        "MINIO_ROOT_PASSWORD": server.block["aws_secret_access_key"],
        "MINIO_SITE_REGION": region,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # it would ask its makers for a newer release
    }
    with _running(server, command, workdir, settings, "/minio/health/cluster"):
        yield server


@contextmanager
def azurite(workdir: Path):
    program, server = require("azurite-blob", TOOLS), Azurite()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(server.port), "--silent", "--disableTelemetry"]
    with _running(server, [*command, "--inMemoryPersistence"], workdir, {"AZURITE_ACCOUNTS": f"feeds:{server.key}"}):
        yield server


@contextmanager
def gcs_emulator(workdir: Path):
    pytest.importorskip("gcp_storage_emulator")
    server = GcsEmulator()
    command = [sys.executable, "-c", _THREADED_EMULATOR, "start", "-qM", "-H", "127.0.0.1", f"--port={server.port}"]
    with _running(server, command, workdir, {}):
        yield server


@contextmanager
def _running(server, command, workdir, settings, health="/"):
    workdir.mkdir(parents=True, exist_ok=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(workdir), **settings}
    with (workdir / "log").open("ab") as log:
        process = subprocess.Popen(
            command, cwd=workdir, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        with closing(server.client), httpx.Client(trust_env=False) as client:
            deadline = time.monotonic() + 60
            while not _answers(client, f"http://127.0.0.1:{server.port}{health}"):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {(workdir / 'log').read_text()}")
                time.sleep(0.03)
            yield
    finally:
        process.kill()
        process.wait()


def _answers(client, url):
    with suppress(httpx.TransportError):
        return client.get(url).status_code < 500
    return False
