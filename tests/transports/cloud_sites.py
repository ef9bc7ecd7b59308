"""The object stores as sites of the conformance suite."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from tests.servers.object_stores import azurite, gcs_emulator, minio
from tests.servers.relay import Relay
from tests.transports.sites import Site, endpoint

_NO_RENAME = dict.fromkeys(
    [
        "test_the_old_file_stays_until_the_new_one_is_published",
        "test_an_attempt_whose_temporary_file_was_deleted_cannot_publish",
        "test_an_upcoming_file_that_is_given_up_leaves_nothing",
    ],
    "an object store has no temporary names",
)
_ONE_PAGE = {"test_a_long_listing_is_whole_and_the_connection_can_be_used_meanwhile": "it would be one page here"}
_NO_TIME = {"test_a_listing_and_a_fetch_describe_a_file_alike": "the emulator's downloads have no time"}
INAPPLICABLE = {
    "s3_site": _NO_RENAME,
    "gcs_site": _NO_RENAME | _ONE_PAGE | _NO_TIME,
    "azure_site": _NO_RENAME | _ONE_PAGE,
}


class StoreSite(Site):
    def __init__(self, bucket):
        super().__init__(
            replace(endpoint(bucket.server.scheme, cloud=bucket.server.block), hostname=bucket.name), "/", None
        )
        self.bucket, self.server = bucket, bucket.server
        self.put, self.get, self.names = bucket.put, bucket.get, bucket.names

    def connect(self, properties=None, port=None, **changes):
        return super().connect(self.server.properties(port) | (properties or {}), **changes)

    @contextmanager
    def relayed(self, properties=None):
        with Relay(self.server.port) as relay:
            yield self.connect(properties, relay.port), relay

    def upload(self, name, content, *, in_place=True):
        return super().upload(name, content, in_place=True)


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio"), "eu-central-1") as server:
        yield server


@pytest.fixture(scope="package")
def gcs(tmp_path_factory):
    with gcs_emulator(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="package")
def azure(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def s3_site(s3):
    with closing(StoreSite(s3.bucket())) as site:
        yield site


@pytest.fixture
def gcs_site(gcs):
    with closing(StoreSite(gcs.bucket())) as site:
        yield site


@pytest.fixture
def azure_site(azure):
    with closing(StoreSite(azure.bucket())) as site:
        yield site
