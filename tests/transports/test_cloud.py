"""The object stores against MinIO, Azurite and the GCS emulator, beyond what every method must do."""

import gzip
import io
import json
import random
import time
from dataclasses import replace

import pytest

from rules.entries import Kind
from rules.errors import FileError, HostError, InputError, InterruptError
from rules.properties import HostProperties, parse_properties
from rules.versions import same_version
from tests.transports.sites import deliver, download
from transports.contract import Secrets, Verified

MIB = 1 << 20
THREE_PARTS = random.Random(2).randbytes(10 * MIB + 1)
SMALL_PARTS = {"s3.partSize": "5", "gcs.chunkSize": "5MB", "azure.blockSize": "5MB"}


@pytest.fixture(params=["s3_site", "gcs_site", "azure_site"])
def store(request):
    return request.getfixturevalue(request.param)


def option(site, key, value):
    return {f"{site.server.prefix}.{key}": value}


def unfinished(site):
    return site.server.client.list_multipart_uploads(Bucket=site.bucket.name, Prefix="a").get("Uploads", [])


def test_a_file_of_unknown_size_arrives_and_is_verified_by_checksum(store):
    transport = store.connect(SMALL_PARTS)
    for size in 0, 5 * MIB, 10 * MIB:
        assert deliver(transport, replace(store.upload("a", THREE_PARTS[:size]), size=None)) == Verified.CHECKSUM
        assert store.get("a") == THREE_PARTS[:size]


def test_parts_that_are_too_large_for_memory_wait_on_disk(store):
    content = THREE_PARTS * 2
    transport = store.connect({"s3.partSize": "16", "gcs.chunkSize": "16MB", "azure.blockSize": "16MB"})
    assert deliver(transport, store.upload("a", content)) == Verified.CHECKSUM
    assert store.get("a") == content


def test_with_ignore_check_nothing_is_said_to_be_verified(store):
    assert deliver(store.connect(option(store, "ignoreCheck", "yes")), store.upload("a", b"data")) == Verified.NOTHING
    assert store.get("a") == b"data"


def test_a_source_that_fails_at_its_very_end_leaves_the_old_file(store):
    source = io.BytesIO(THREE_PARTS)

    def read(limit):
        if block := source.read(limit):
            return block
        raise InterruptError

    store.put("a", b"old")
    with pytest.raises(InterruptError):
        store.connect(SMALL_PARTS).stage(replace(store.upload("a", THREE_PARTS), read=read))
    assert store.get("a") == b"old"


def test_the_parts_of_an_upload_are_discarded_even_if_the_connection_was_closed(s3_site):
    transport, source, seen = s3_site.connect(SMALL_PARTS), io.BytesIO(THREE_PARTS), []

    def read(limit):
        if source.tell() == 8 * MIB:
            seen.extend(unfinished(s3_site))
            transport.close()
        return source.read(limit)

    with pytest.raises(HostError, match="closed"):
        transport.stage(replace(s3_site.upload("a", THREE_PARTS), read=read))
    deadline = time.monotonic() + 10
    while unfinished(s3_site) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (len(seen), unfinished(s3_site), s3_site.names()) == (1, [], set())


def test_a_download_resumes_at_an_offset_or_says_that_it_starts_again(store):
    store.put("a", b"0123456789")
    transport = store.connect()
    [listed] = transport.list("/")
    cases = {4: (4, b"456789")} | ({} if store.server.prefix == "gcs" else {20: (0, b"0123456789")})
    for offset, (start, rest) in cases.items():
        begun, received = [], io.BytesIO()
        entry = transport.fetch("a", received.write, offset=offset, begin=lambda *told, to=begun: to.append(told))
        assert (begun, received.getvalue(), entry.size) == ([(entry, start)], rest, 10)
        assert same_version(listed, entry)


@pytest.mark.parametrize("name", ["s3_site", "azure_site"])
def test_a_listing_and_a_download_give_the_same_etag_until_the_file_changes(request, name):
    site = request.getfixturevalue(name)
    site.put("a", b"AAAA")
    transport = site.connect()
    [listed] = transport.list("/")
    assert listed.etag
    assert transport.fetch("a", len) == listed._replace(age=None, atomic=False)
    site.put("a", b"BBBB")
    assert not same_version(listed, transport.fetch("a", len))


def test_a_stored_gzip_comes_as_it_is_stored(store):
    packed = gzip.compress(b"grib" * 1000)
    store.put("x.gz", packed, encoding="gzip")
    assert download(store.connect(), "x.gz") == packed


def test_a_listing_is_one_level_with_prefixes_as_directories(store):
    for key in "top", "a b+%20/x", "a b+%20/deep/y", "a b+%20c":
        store.put(key, b"1")
    transport = store.connect()
    for directory in "a b+%20", "/a b+%20/", "./a b+%20":
        assert {(e.name, e.kind) for e in transport.list(directory)} == {("x", Kind.FILE), ("deep", Kind.DIRECTORY)}
    assert {entry.name for entry in transport.list(".")} == {"top", "a b+%20", "a b+%20c"}


def test_a_folder_marker_is_an_empty_directory(s3_site):
    s3_site.put("folder/", b"")
    transport = s3_site.connect()
    assert [(entry.name, entry.kind) for entry in transport.list("")] == [("folder", Kind.DIRECTORY)]
    assert list(transport.list("folder")) == []


def test_directories_need_no_making_and_a_prefix_goes_before_every_path(store):
    transport = store.connect(option(store, "prefix", "in/coming/"))
    transport.make_directory("/x")
    deliver(transport, store.upload("x/a", b"data"))
    assert store.names() == {"in/coming/x/a"}
    assert [entry.name for entry in transport.list("/")] == ["x"]


def test_a_missing_bucket_is_the_hosts_fault_unless_it_may_be_made(store):
    name = f"{store.bucket.name}-new"
    with pytest.raises(HostError, match=f"can't open {name}: .* 404"):
        store.connect(hostname=name)
    make = option(store, "mkContainer" if store.server.prefix == "azure" else "mkBucket", "yes")
    deliver(store.connect(make, hostname=name), store.upload("a", b"data"))
    assert store.server.get(name, "a") == b"data"


def test_a_bucket_that_vanishes_is_not_an_empty_directory(s3_site):
    transport = s3_site.connect()
    s3_site.server.client.delete_bucket(Bucket=s3_site.bucket.name)
    for attempt in lambda: list(transport.list("x")), lambda: download(transport, "a"), lambda: transport.remove("a"):
        with pytest.raises(HostError, match="NoSuchBucket"):
            attempt()


def test_the_bucket_property_stands_in_for_the_urls_or_agrees_with_it(s3_site):
    s3_site.put("a", b"data")
    assert download(s3_site.connect({"s3.bucketName": s3_site.bucket.name}, hostname=""), "a") == b"data"
    with pytest.raises(HostError, match="but bucketName is 'other'"):
        s3_site.connect({"s3.bucketName": "other"})
    with pytest.raises(HostError, match="must name a bucket"):
        s3_site.connect(hostname="")


def test_a_wrong_secret_shows_when_connecting_and_is_not_shown(s3_site, azure_site):
    wrong = "aHVudGVyMg=="
    with pytest.raises(HostError, match="SignatureDoesNotMatch") as first:
        s3_site.connect(login=Secrets(cloud=s3_site.server.block | {"aws_secret_access_key": wrong}))
    with pytest.raises(HostError, match="403 Auth") as second:
        azure_site.connect(login=Secrets(cloud={"connection_string": f"AccountName=feeds;AccountKey={wrong}"}))
    assert wrong not in f"{first.value}{second.value}"


def test_a_minio_block_names_its_own_server(s3_site):
    user, password = s3_site.server.block.values()
    parameters = {"endpoint_url": s3_site.server.address() + "/", "verify": None, "config": None}
    block = {"minio_root_user": user, "minio_root_password": password, "aws_client_parameters": parameters}
    deliver(s3_site.connect({"s3.url": ""}, login=Secrets(cloud=block)), s3_site.upload("a", b"data"))
    assert s3_site.get("a") == b"data"


def test_a_login_that_may_only_write_delivers_and_verifies(s3_site, azure_site):
    allowed = {"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": ["arn:aws:s3:::*"]}
    role = {
        "region_name": "eu-central-1",
        "assume_role_arn": "arn:minio:iam:::role/drop-box",
        "assume_role_kwargs": {"Policy": json.dumps({"Version": "2012-10-17", "Statement": [allowed]}), "Tags": None},
    }
    signature = f"BlobEndpoint={azure_site.server.address()};SharedAccessSignature={azure_site.server.sas('cw')}"
    for site, block in (s3_site, s3_site.server.block | role), (azure_site, {"connection_string": signature}):
        transport = site.connect(SMALL_PARTS, login=Secrets(cloud=block))
        for content in b"small", THREE_PARTS[: 6 * MIB]:
            assert deliver(transport, site.upload("a", content)) == Verified.CHECKSUM
            assert site.get("a") == content
        with pytest.raises(FileError, match="403"):
            list(transport.list("/"))


def test_a_public_bucket_needs_no_block(s3_site, azure):
    reading = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    reading["Resource"] = [f"arn:aws:s3:::{s3_site.bucket.name}{keys}" for keys in ("", "/*")]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [reading]})
    s3_site.server.client.put_bucket_policy(Bucket=s3_site.bucket.name, Policy=policy)
    s3_site.put("a", b"data")
    azure.make("public", **{"x-ms-blob-public-access": "container"})
    azure.put("public", "a", b"data")
    for changes in {}, {"scheme": "az", "hostname": "public"}:
        transport = s3_site.connect(azure.properties(), login=Secrets(), **changes)
        assert [download(transport, entry.name) for entry in transport.list("/")] == [b"data"]
    with pytest.raises(FileError, match="AccessDenied"):
        deliver(s3_site.connect(login=Secrets()), s3_site.upload("b", b"data"))


def test_without_overwrite_a_taken_name_fails_the_file(azure_site):
    transport = azure_site.connect({"azure.overwrite": "no", "azure.blockSize": "1K"})
    deliver(transport, azure_site.upload("a", b"first"))
    for content in b"second", bytes(2000):
        with pytest.raises(FileError, match=r"BlobAlreadyExists|ConditionNotMet"):
            deliver(transport, azure_site.upload("a", content))
    assert azure_site.get("a") == b"first"


def test_pasted_openecpds_properties_are_taken_or_reported():
    pasted = 's3.partSize = "25"\ns3.recursiveLevel = "-1"\ns3.scheme = "https"\nazure.useMD5 = "yes"'
    properties = parse_properties(HostProperties, pasted)
    assert (properties.s3.part_size, properties.s3.list_recursive, len(properties.notices)) == (25 * MIB, True, 2)


@pytest.mark.parametrize(
    "written",
    [{"s3.partSize": "1MB"}, {"s3.recursiveLevel": "2"}, {"gcs.prefix": "in"}, {"azure.url": "https://a/?sig=hunter2"}],
)
def test_properties_that_cannot_work_are_refused(written):
    with pytest.raises(InputError, match=next(iter(written))) as raised:
        parse_properties(HostProperties, written)
    assert "hunter2" not in str(raised.value)
