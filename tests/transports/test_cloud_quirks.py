"""The object stores against scripted servers: quirks, and logins that no emulator checks."""

import gzip
import hashlib
import io
import json
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from rules.entries import Kind
from rules.errors import BusyError, FileError, HostError, MissingError
from rules.properties import HostProperties, parse_properties
from tests.servers.scripted_store import ScriptedStore, refusal
from tests.transports.sites import download
from transports import connect
from transports.cloud import AzureTransport, S3Transport
from transports.cloud.s3 import aws_server, bucket_url
from transports.contract import Endpoint, Secrets, Upload, Verified

MIB = 1 << 20
KEYS = {"aws_access_key_id": "KEYID", "aws_secret_access_key": "hunter2"}
TWO_PARTS = bytes(range(256)) * (6 * MIB // 256)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """The clouds' login libraries can't get past this, whatever a test gets wrong."""
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **named):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def server():
    with ScriptedStore() as scripted:
        yield scripted


@pytest.fixture
def reach(server):
    with ExitStack() as opened:

        def reach(scheme="s3", cloud=None, properties=None, url=None, **more):
            written = dict.fromkeys(["s3.url", "gcs.url", "azure.url"], url or server.url)
            written |= {"s3.partSize": "5", "gcs.chunkSize": "256K", **(properties or {})}
            options = parse_properties(HostProperties, written)
            endpoint = Endpoint(
                scheme, "b", login=Secrets(cloud=cloud), properties=options, check_host_key=print, **more
            )
            return opened.enter_context(closing(connect(endpoint)))

        yield reach


def upload(content, path="a"):
    return Upload(path, None, len(content), io.BytesIO(content).read)


def content_md5(content):
    return b64encode(hashlib.md5(content).digest()).decode()


def aborts(server):
    """They are sent from another thread."""
    deadline = time.monotonic() + 10
    while not (seen := [a.query for a in server.asked if a.method == "DELETE"]) and time.monotonic() < deadline:
        time.sleep(0.01)
    return seen


def listing(*keys, prefixes=(), more=""):
    files = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    directories = "".join(f"<CommonPrefixes><Prefix>{prefix}</Prefix></CommonPrefixes>" for prefix in prefixes)
    return 200, {}, f"<ListBucketResult>{files}{directories}{more}</ListBucketResult>"


def test_a_small_file_costs_one_request_each_way_and_only_further_ones_are_paced(server, reach):
    paces = []
    transport = reach(pace=lambda: paces.append(len(server.asked)))
    md5 = {"ETag": hashlib.md5(b"data").hexdigest()}
    server.answer = lambda asked: (200, md5, b"data") if asked.body == b"data" or asked.method == "GET" else None
    assert transport.stage(upload(b"data")) == Verified.CHECKSUM
    assert download(transport, "a") == b"data"
    assert ([asked.method for asked in server.asked], paces) == (["GET", "PUT", "GET"], [])
    transport.stage(upload(TWO_PARTS))
    assert len(paces) == len(server.asked) - 4 == 4


def test_a_store_that_saves_bodies_as_they_come_gets_the_bare_bytes_over_tls(reach, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ScriptedStore(authority.issue_cert("127.0.0.1")) as naive:
        transport = reach(cloud=KEYS, properties={"s3.caFile": str(tmp_path / "ca.pem")}, url=naive.url)
        for content in b"12345", TWO_PARTS:
            assert transport.stage(upload(content)) == Verified.SIZE
            assert naive.objects["/b/a"] == content
        for asked in naive.asked:
            if asked.method == "PUT":
                assert asked.headers["content-md5"] == content_md5(asked.body)


def test_certificates_are_verified_unless_the_host_or_its_block_says_otherwise(reach, tmp_path):
    authority, file = trustme.CA(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(file)
    with ScriptedStore(authority.issue_cert("127.0.0.1")) as secure:
        for scheme in "s3", "gs", "az":
            with pytest.raises(HostError, match=r"certificate of 127.0.0.1:\d+ is not trusted"):
                reach(scheme, url=secure.url)
        reach("gs", properties={"gcs.sslValidation": "no"}, url=secure.url)
        for parameters in {"verify": False}, {"verify_cert_path": file}:
            reach(cloud=KEYS | {"aws_client_parameters": parameters}, url=secure.url)
        lax = KEYS | {"aws_client_parameters": {"verify": False}}
        with pytest.raises(HostError, match="not trusted"):
            reach(cloud=lax, properties={"s3.sslValidation": "yes"}, url=secure.url)
    with ScriptedStore(authority.issue_cert("other.test")) as misnamed, pytest.raises(HostError, match="not trusted"):
        reach(properties={"s3.caFile": file}, url=misnamed.url)


def test_an_object_of_the_wrong_size_is_taken_back(server, reach):
    server.answer = lambda asked: (200, {"ETag": "opaque"}, b"123") if asked.method == "HEAD" else None
    with pytest.raises(FileError, match="holds 3 bytes of the 5 sent"):
        reach().stage(upload(b"12345"))
    assert server.objects == {}


@pytest.mark.parametrize("look", [(403, {}, ""), (404, {}, ""), (200, {"ETag": "anothers"}, "123")])
def test_an_upload_that_cannot_be_looked_at_is_delivered_unverified(server, reach, look):
    server.answer = lambda asked: look if asked.method == "HEAD" else None
    assert reach().stage(upload(b"12345")) == Verified.NOTHING
    assert server.objects == {"/b/a": b"12345"}


@pytest.mark.parametrize(
    ("step", "answer", "error"),
    [("PUT", refusal(400, "BadDigest"), FileError), ("POST", refusal(200, "InternalError"), HostError)],
)
def test_a_refused_part_or_a_failure_inside_a_200_aborts_the_upload(server, reach, step, answer, error):
    server.answer = lambda asked: answer if asked.method == step and "uploadId" in asked.query else None
    transport = reach()
    with pytest.raises(error, match=r"BadDigest No.$|InternalError No.$"):
        transport.stage(upload(TWO_PARTS))
    assert (aborts(server), server.objects) == ([{"uploadId": "a+b/c"}], {})
    assert transport.stage(upload(b"next")) == Verified.SIZE


@pytest.mark.parametrize("stored", [{"size": "3"}, {"size": "4", "md5Hash": "other"}])
def test_a_gcs_object_that_is_not_what_was_sent_is_taken_back(server, reach, stored):
    server.answer = lambda asked: (200, {}, json.dumps(stored)) if asked.method == "POST" else None
    with pytest.raises(FileError, match="not what was sent"):
        reach("gs").stage(upload(b"data"))
    assert server.asked[-1][:2] == ("DELETE", "/storage/v1/b/b/o/a")


def test_azure_is_given_the_checksum_of_every_blob_and_block(server, reach):
    transport = reach("az", properties={"azure.blockSize": "1K"})
    for size in 1024, 1025:
        assert transport.stage(upload(TWO_PARTS[:size])) == Verified.CHECKSUM
    carriers = [asked for asked in server.asked[1:] if asked.query.get("comp") != "blocklist"]
    assert [asked.headers["content-md5"] for asked in carriers] == [content_md5(asked.body) for asked in carriers]
    assert len(carriers) == 3


def test_gcs_chunks_stay_with_our_server_and_one_that_is_partly_kept_fails(server, reach):
    transport = reach("gs")
    answers = {
        "POST": (200, {"Location": "http://127.0.0.1:1/?upload_id=7"}, ""),
        "PUT": (308, {"Range": "bytes=0-9"}, ""),
    }
    server.answer = lambda asked: answers.get(asked.method)
    with pytest.raises(HostError, match="kept only some"):
        transport.stage(upload(bytes(MIB)))
    assert [asked.query for asked in server.asked if asked.method == "PUT"] == aborts(server) == [{"upload_id": "7"}]


@pytest.mark.parametrize(("transport", "largest"), [(S3Transport, 50 * 10**12), (AzureTransport, 190 << 40)])
def test_parts_grow_to_reach_the_largest_object(transport, largest):
    limits = transport.limits
    assert limits.size_of_part(1, 8 * MIB, largest) * limits.parts >= largest
    unknown = [limits.size_of_part(number, 8 * MIB, None) for number in range(1, limits.parts + 1)]
    assert (unknown[0], max(unknown)) == (8 * MIB, limits.part_size)
    assert sum(unknown) > largest / 2


def test_a_file_beyond_the_largest_object_is_refused_before_anything_is_sent(server, reach):
    with pytest.raises(FileError, match="largest object"):
        reach().stage(Upload("a", None, 1 << 50, bytes))
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    "ending", [{"Content-Length": 200}, {"Content-Length": None, "Content-Range": "bytes 0-99/200"}]
)
def test_a_download_that_ends_early_is_never_taken_for_the_file(server, reach, ending):
    transport = reach()
    server.answer = lambda _: (206 if "Content-Range" in ending else 200, ending, bytes(100))
    with pytest.raises((HostError, FileError), match=r"was lost|sent 100 bytes of a file of 200"):
        download(transport, "a")


def test_a_server_that_ignores_the_range_is_read_from_the_start(server, reach):
    server.objects["/b/a"], told = b"whole", []
    reach().fetch("a", told.append, offset=2, begin=lambda _, start: told.append(start))
    assert told == [0, b"whole"]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("gateway", ["expands", "compresses", "always compresses"])
def test_only_the_stored_bytes_come_through_a_gateway_that_recodes(server, reach, scheme, gateway):
    plain, packed = b"text" * 100, gzip.compress(b"text" * 100)
    recoded, label = {"Content-Length": None, "ETag": 'W/"1"'}, {"Content-Encoding": "gzip"}
    answers = {
        "expands": {"identity": (200, recoded, plain), "gzip": (200, label, packed)},
        "compresses": {"identity": (200, {}, plain), "gzip": (200, recoded | label, packed)},
        "always compresses": dict.fromkeys(["identity", "gzip"], (200, recoded | label, packed)),
    }[gateway]
    transport = reach(scheme)
    server.answer = lambda asked: answers[asked.headers["accept-encoding"]]
    if gateway == "always compresses":
        with pytest.raises(FileError, match="as stored"):
            transport.fetch("a", pytest.fail)
    else:
        assert download(transport, "a") == (packed if gateway == "expands" else plain)


def test_gcs_pages_are_followed_and_a_download_is_described_as_it_is_listed(server, reach):
    item = {"name": "a", "size": "4", "updated": "2027-01-01T00:00:00.900Z", "generation": "17"}
    pages = {None: {"nextPageToken": "2"}, "2": {"items": [item]}}
    headers = {"x-goog-generation": "17", "ETag": "other", "Last-Modified": "Fri, 01 Jan 2027 00:00:00 GMT"}
    transport = reach("gs")
    server.answer = lambda asked: (
        200,
        {},
        json.dumps({"kind": "storage#objects"} | pages[asked.query.get("pageToken")]),
    )
    [listed] = transport.list("")
    server.answer = lambda _: (200, headers, b"data")
    assert transport.fetch("a", len)[:6] == listed[:6]


def test_azure_pages_are_followed_with_encoded_names_and_without_folder_markers(server, reach):
    size = "<Properties><Content-Length>0</Content-Length></Properties>"
    marker = f"<Blob><Name>d</Name>{size}<Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob>"
    pages = {
        None: f"<Blobs>{marker}<BlobPrefix><Name>d/</Name></BlobPrefix></Blobs><NextMarker>2</NextMarker>",
        "2": f'<Blobs><Blob><Name Encoded="true">x%EF%BF%BF</Name>{size}</Blob></Blobs><NextMarker/>',
    }
    transport = reach("az")
    server.answer = lambda asked: (
        200,
        {},
        f"<EnumerationResults>{pages[asked.query.get('marker')]}</EnumerationResults>",
    )
    assert [(entry.name, entry.kind) for entry in transport.list("")] == [("d", Kind.DIRECTORY), ("x\uffff", Kind.FILE)]


def test_empty_and_dot_segments_neither_end_a_listing_nor_lead_back_into_it(server, reach):
    transport = reach()
    server.objects["/b/d//x"] = b"data"
    assert download(transport, "d//x") == b"data"
    server.answer = lambda _: listing("d/", "d/ok", prefixes=["d//", "d/../"])
    assert {entry.name: bool(entry.fault) for entry in transport.list("d")} == {"/": True, "../": True, "ok": False}


def test_names_that_would_address_something_else_are_never_sent(server, reach):
    transport = reach()
    for path in "", "/", "d/", "../other/a", "d/./a", "a\0b", "caf\udce9":
        with pytest.raises(FileError, match="can't remove"):
            transport.remove(path)
    assert len(server.asked) == 1
    transport.stage(upload(b"data", "a\r\nx-amz-acl: public"))
    assert list(server.objects) == ["/b/a\r\nx-amz-acl: public"]


@pytest.mark.parametrize(
    "page",
    [
        (200, {}, "<html>Please log in</html>"),
        (200, {}, listing("a")[2][:-5]),
        listing("a", more="<IsTruncated>true</IsTruncated>"),
        listing("a", more="<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"),
    ],
)
def test_a_listing_that_cannot_be_finished_raises(server, reach, page):
    transport = reach()
    server.answer = lambda _: page
    with pytest.raises(HostError, match="can't list"):
        list(transport.list(""))


@pytest.mark.parametrize(
    ("answer", "error", "retry_after"),
    [
        (refusal(503, "SlowDown"), BusyError, None),
        ((429, {"Retry-After": "7"}, ""), BusyError, 7),
        ((503, {"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT", "x-ms-error-code": "ServerBusy"}, ""), BusyError, 0),
        ((403, {}, '{"error": {"message": "", "errors": [{"reason": "rateLimitExceeded"}]}}'), BusyError, None),
        (refusal(500, "InternalError"), HostError, None),
        (refusal(400, "ExpiredToken"), HostError, None),
        (refusal(403, "InvalidObjectState"), FileError, None),
        (refusal(404, "NoSuchKey"), MissingError, None),
    ],
)
def test_a_refusal_says_what_to_do_next_and_is_not_retried(server, reach, answer, error, retry_after):
    transport = reach()
    server.answer = lambda _: answer
    with pytest.raises(error) as raised:
        transport.fetch("a", pytest.fail)
    assert (type(raised.value), getattr(raised.value, "retry_after", None)) == (error, retry_after)
    assert len(server.asked) == 2


def test_a_redirect_takes_the_login_nowhere(server, reach):
    transport = reach(cloud=KEYS)
    with ScriptedStore() as elsewhere:
        server.answer = lambda _: (307, {"Location": f"{elsewhere.url}/b/a?signature=hunter2"}, "")
        with pytest.raises(HostError, match="redirects are not followed") as raised:
            download(transport, "a")
        assert elsewhere.asked == []
    assert "hunter2" not in str(raised.value)


def test_the_region_is_learnt_from_the_buckets_answer(server, reach):
    moved = refusal(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-2"})
    server.answer = lambda asked: None if "/eu-west-2/s3/" in asked.headers["authorization"] else moved
    assert reach(cloud=KEYS).stage(upload(b"data")) == Verified.SIZE


def test_the_addresses_of_aws_are_built_from_the_region_and_the_bucket():
    assert bucket_url(aws_server("eu-west-2"), "b", path_style=False) == "https://b.s3.eu-west-2.amazonaws.com"
    assert bucket_url(aws_server("cn-north-1"), "b.c", path_style=False) == "https://s3.cn-north-1.amazonaws.com.cn/b.c"
    assert aws_server("us-east-1", dualstack=True, fast=True) == "https://s3-accelerate.dualstack.amazonaws.com"


def test_a_virtual_host_is_reached_through_the_hosts_proxy(server, reach):
    reach(properties={"s3.enablePathStyleAccess": "no", "s3.proxy": server.url}, url="http://localhost:1")
    assert [(asked.headers["host"], asked.path) for asked in server.asked] == [("b.localhost:1", "/")]


def test_delivered_objects_get_the_hosts_class_acl_and_key(server, reach):
    chosen = {"s3.storageClass": "GLACIER_IR", "s3.acl": "private", "s3.kmsKeyId": "k-1", "s3.requesterPays": "yes"}
    transport = reach(cloud=KEYS | {"aws_session_token": "session"}, properties=chosen)
    transport.stage(upload(b"data"))
    transport.stage(upload(TWO_PARTS))
    for asked in server.asked[1], server.asked[3]:
        assert {"GLACIER_IR", "private", "k-1", "aws:kms", "requester", "session"} <= set(asked.headers.values())


def test_with_no_block_the_environment_is_not_read_and_no_cloud_library_is_loaded(server):
    script = f"""
import sys, transports
from rules.properties import HostProperties, parse_properties
from transports.contract import Endpoint
properties = parse_properties(HostProperties, dict.fromkeys(["s3.url", "gcs.url", "azure.url"], "{server.url}"))
for scheme in "s3", "gs", "az":
    transports.connect(Endpoint(scheme, "b", properties=properties, check_host_key=print))
assert not {{"botocore", "google.auth", "azure.identity", "prefect"}} & set(sys.modules)
"""
    with ScriptedStore() as elsewhere:
        environment = dict.fromkeys(["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "http_proxy"], elsewhere.url)
        environment |= {name.upper(): value for name, value in KEYS.items()}
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2], check=True)
        assert elsewhere.asked == []
    assert [asked.headers.get("authorization") for asked in server.asked] == [None] * 3


def test_only_an_aws_block_without_keys_asks_for_the_machines_identity(server, reach, monkeypatch):
    profiles = []
    found = SimpleNamespace(get_frozen_credentials=lambda: ("AMBIENT", "secret", None))

    def session(profile):
        profiles.append(profile)
        region = {"get_config_variable": lambda _: "eu-north-1"}
        return SimpleNamespace(set_default_client_config=id, get_credentials=lambda: found, **region)

    monkeypatch.setattr("botocore.session.Session", session)
    reach(cloud=KEYS)
    reach(cloud={"aws_client_parameters": {"config": {"signature_version": "unsigned"}}})
    with pytest.raises(HostError, match="both an access key ID and its secret"):
        reach(cloud={"aws_access_key_id": "KEYID"})
    assert profiles == []
    reach(cloud={"profile_name": "feeds"})
    assert profiles == ["feeds"]
    assert "AMBIENT/" in server.asked[-1].headers["authorization"]
    assert "/eu-north-1/" in server.asked[-1].headers["authorization"]


def test_a_service_account_gets_a_token_and_keeps_it(server, reach, tmp_path):
    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"client_email": "feeds@example.test", "private_key": key, "token_uri": f"{server.url}/token"}
    (tmp_path / "account.json").write_text(json.dumps(account))
    granted = 200, {}, '{"access_token": "granted", "expires_in": 3600}'
    server.answer = lambda asked: granted if asked.path == "/token" else None
    for block in {"service_account_info": account}, {"service_account_file": str(tmp_path / "account.json")}:
        server.asked.clear()
        assert list(reach("gs", block).list("")) == []
        assert [asked.headers.get("authorization") for asked in server.asked] == [None, *["Bearer granted"] * 2]
    server.answer = lambda _: (400, {}, '{"error": "invalid_grant", "error_description": "Invalid JWT Signature."}')
    with pytest.raises(HostError, match=r"can't log in to Google Cloud: .*invalid_grant"):
        reach("gs", {"service_account_info": account})


def test_a_gcp_block_without_a_service_account_asks_for_the_machines_identity(server, reach, monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda scopes: (SimpleNamespace(valid=True, token="ambient"), None))
    reach("gs", {"project": "feeds"})
    assert server.asked[0].headers["authorization"] == "Bearer ambient"


def test_an_azure_account_url_logs_in_by_signature_principal_or_the_machines_identity(server, reach, monkeypatch):
    def credential(*principal, **_):
        token = SimpleNamespace(token="-".join(principal) or "ambient", expires_on=time.time() + 3600)
        return SimpleNamespace(get_token=lambda *_, **__: token)

    monkeypatch.setattr("azure.identity.ClientSecretCredential", credential)
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", credential)
    principal = {"tenant_id": "t", "client_id": "c", "client_secret": "s"}
    for block in (
        {"account_url": f"{server.url}?sig=a%2Bb"},
        {"account_url": server.url} | principal,
        {"account_url": server.url},
    ):
        reach("az", block, {"azure.url": ""})
    logins = [(asked.query.get("sig"), asked.headers.get("authorization")) for asked in server.asked]
    assert logins == [("a+b", None), (None, "Bearer t-c-s"), (None, "Bearer ambient")]


def test_a_directory_of_only_unreachable_keys_is_not_an_empty_one(server, reach):
    transport = reach()
    server.answer = lambda _: listing(prefixes=["d//"])
    with pytest.raises(FileError, match="only has keys with an empty"):
        list(transport.list("d"))


@pytest.mark.parametrize(
    ("size", "properties", "atomic"),
    [
        (4, "<BlobType>BlockBlob</BlobType>", True),
        (0, "<BlobType>BlockBlob</BlobType>", False),
        (4, "<BlobType>AppendBlob</BlobType>", False),
        (512, "<BlobType>PageBlob</BlobType>", False),
        (4, "<ResourceType>file</ResourceType><BlobType>BlockBlob</BlobType>", False),
    ],
)
def test_a_blob_that_is_written_in_place_is_not_known_to_be_finished(server, reach, size, properties, atomic):
    blob = f"<Blob><Name>a</Name><Properties><Content-Length>{size}</Content-Length>{properties}</Properties></Blob>"
    transport = reach("az")
    server.answer = lambda _: (200, {}, f"<EnumerationResults><Blobs>{blob}</Blobs></EnumerationResults>")
    assert [entry.atomic for entry in transport.list("")] == [atomic]


def test_an_appendable_object_is_not_known_to_be_finished(server, reach):
    s3, gcs = reach(), reach("gs")
    found = "<Contents><Key>a</Key><Size>1</Size><StorageClass>EXPRESS_ONEZONE</StorageClass></Contents>"
    server.answer = lambda _: (200, {}, f"<ListBucketResult>{found}</ListBucketResult>")
    assert [entry.atomic for entry in s3.list("")] == [False]
    item = {"name": "a", "size": "4", "updated": "2027-01-01T00:00:00Z", "generation": "17", "storageClass": "RAPID"}
    server.answer = lambda _: (200, {}, json.dumps({"kind": "storage#objects", "items": [item]}))
    assert [(entry.atomic, entry.etag) for entry in gcs.list("")] == [(False, None)]
