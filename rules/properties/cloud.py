"""Host Properties for object stores."""

import re
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from rules.errors import InputError
from rules.properties.methods import MethodOptions
from rules.units import Flag, Size

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BUCKET = r"[A-Za-z0-9$][A-Za-z0-9._-]{0,254}"  # $ is for Azure's `$web`
REGION = r"[A-Za-z0-9_-]{1,64}"


def server_url(written: str) -> str:
    """A server's address with no trailing slash. The message never quotes it, since it may hold a secret."""
    url = written.strip().rstrip("/")
    if not re.fullmatch(r"https?://[A-Za-z0-9._:\[\]-]+(/[\w.~%/-]*)?", url, re.ASCII) or urlsplit(url).port == 0:
        raise InputError("expected an http:// or https:// address with no login and no ? part")
    return url


Url = Annotated[str, AfterValidator(server_url)]
Bucket = Annotated[str, Field(pattern=f"^{BUCKET}$")]
Word = Annotated[str, Field(pattern=r"^[!-~]{1,2048}$")]  # safe in a header
PartsAtOnce = Annotated[int, Field(ge=1, le=32)]

_IGNORED = {
    "scheme port": "`url` holds the scheme and the port, and a cloud's own servers are reached over HTTPS",
    "ftpuser ftpgroup": "listings show no owners",
}
_IGNORED_BY_BUCKETS = {
    "protocol": "the newest TLS version that both ends have is used",
    "allowEmptyBucketName": "a Host always has one bucket",
}


class StoreOptions(MethodOptions):
    """What every object store has."""

    url: Url | None = None
    """The server, if it is not the cloud's own or the one that the credentials block names."""

    bucket_name: Bucket | None = Field(default=None, alias="bucketName")
    """The bucket, if the Host's URL names none. If both do, they must agree."""

    make_bucket: Flag = Field(default=False, alias="mkBucket")
    """Make the bucket when connecting, if it does not exist."""

    key_prefix: str | None = Field(default=None, alias="prefix")
    """Put before every path. It ends with `/`."""

    ssl_validation: Flag = Field(default=True, alias="sslValidation")
    """Verify the server's certificate and name."""

    ca_file: str | None = Field(default=None, alias="caFile")
    """A PEM file of the authorities to trust, instead of the system's."""

    proxy: Url | None = None
    """The HTTP proxy to go through. Proxies named in the environment are not used."""

    ignore_check: Flag = Field(default=False, alias="ignoreCheck")
    """Send no checksum and ask for no size. The history then says that nothing was verified."""

    @field_validator("key_prefix")
    @classmethod
    def _directory(cls, written: str | None) -> str | None:
        if written and not written.endswith("/"):
            raise ValueError("it names a directory, so it must end with /")
        return written and written.lstrip("/")

    def bucket(self, in_url: str) -> str:
        """The bucket of a Host whose URL names this one, or none. `InputError` if that is not clear."""
        key = type(self).model_fields["bucket_name"].alias or ""
        noun = key.removesuffix("Name")
        if in_url and self.bucket_name not in (None, in_url):
            raise InputError(f"the URL names the {noun} {in_url!r}, but {key} is {self.bucket_name!r}")
        if not re.fullmatch(BUCKET, name := in_url or self.bucket_name or ""):
            raise InputError(f"the URL or {key} must name a {noun}, in letters, digits and . _ -")
        return name


class S3Options(StoreOptions):
    """For `s3:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        **_IGNORED,
        **_IGNORED_BY_BUCKETS,
        "strict": "`sslValidation` checks the server's name too",
        "crossRegionAccess forceGlobalBucketAccess": "the bucket's own region is always found and used",
        "stsRegion": "a role is assumed in `region`",
        "multipartSize singlepartSize": "a file goes in parts if it is larger than `partSize`",
        "queueCapacity useByteArrayInputStream enableMarkAndReset": "memory is bounded without it",
        "disableChunkedEncoding requestChecksumCalculation responseChecksumValidation": (
            "uploads carry a plain Content-MD5, and never chunk framing or trailers"
        ),
        "disableSdkRetries": "only the Host's and the Destination's retries apply",
    }

    region: Annotated[str, Field(pattern=f"^{REGION}$")] | None = None
    """The region to ask first. The bucket's answer corrects it."""

    path_style: Flag | None = Field(default=None, alias="enablePathStyleAccess")
    """Name the bucket in the path, not in the server's name. The default is `yes` with `url`, and `no` on AWS."""

    dualstack: Flag = False
    """Use AWS's servers that have IPv6 too."""

    acceleration: Flag = False
    """Use AWS's Transfer Acceleration, which the bucket must have turned on."""

    part_size: Size = Field(default=8 * MIB, alias="partSize")
    """Larger files go in parts of this size, or more if the file needs it. A bare number up to 5120 is in MB."""

    parts_at_once: PartsAtOnce = Field(default=4, alias="numUploadThreads")
    """How many parts of one file are sent at once, each on its own socket."""

    recursive_level: int = Field(default=0, alias="recursiveLevel", ge=-1, le=0)
    """-1 is `listRecursive = yes`. Other depths are refused."""

    storage_class: Word | None = Field(default=None, alias="storageClass")
    """The storage class of delivered files, such as `STANDARD_IA`."""

    acl: Word | None = None
    """The canned ACL of delivered files, such as `bucket-owner-full-control`."""

    kms_key: Word | None = Field(default=None, alias="kmsKeyId")
    """The KMS key that the server encrypts delivered files with."""

    requester_pays: Flag = Field(default=False, alias="requesterPays")
    """Accept the charges of a Requester Pays bucket."""

    role_arn: Word | None = Field(default=None, alias="roleArn")
    """The role that the block's identity assumes. This and the next three come before the block's own."""

    role_session_name: Word | None = Field(default=None, alias="roleSessionName")
    """The name that the role's session has in the account's logs."""

    external_id: Word | None = Field(default=None, alias="externalId")
    """The external ID that the role asks for."""

    role_seconds: int | None = Field(default=None, alias="durationSeconds", ge=900, le=43_200)
    """How long the role's keys last. They are renewed before then."""

    @field_validator("part_size")
    @classmethod
    def _possible_part(cls, size: int) -> int:
        size *= MIB if size <= 5120 else 1  # OpenECPDS counts megabytes, and so few bytes can't be meant
        if not 5 * MIB <= size <= 5 * GIB:
            raise ValueError("S3 takes parts of 5MB to 5GB")
        return size

    @model_validator(mode="before")
    @classmethod
    def _any_depth(cls, written: Any) -> Any:
        recursive = isinstance(written, dict) and str(written.get("recursiveLevel")).strip() == "-1"
        return {"listRecursive": True, **written} if recursive else written


class GcsOptions(StoreOptions):
    """For `gs:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        **_IGNORED,
        **_IGNORED_BY_BUCKETS,
        "clientEmail clientId privateKeyId": "the credentials block holds the service account",
    }

    part_size: Size = Field(default=32 * MIB, alias="chunkSize", ge=256 * KIB, le=GIB)
    """Larger files go in chunks of this size, rounded down to a multiple of 256K."""

    project: Word | None = Field(default=None, alias="projectId")
    """The project that `mkBucket` makes the bucket in, if not the block's."""

    bucket_location: Word | None = Field(default=None, alias="bucketLocation")
    """Where `mkBucket` makes the bucket, such as `EU`."""


class AzureOptions(StoreOptions):
    """For `az:` Hosts."""

    ignored: ClassVar[dict[str, str]] = {
        **_IGNORED,
        "multipartSize": "a file goes in blocks if it is larger than `blockSize`",
        "chunkSize": "it tunes Java's streams",
        "useMD5": "an MD5 is sent unless `ignoreCheck` is set",
        "ignoreDelete": "nothing is deleted before an upload",
    }

    url: Url | None = None
    """The account, as `https://ACCOUNT.blob.core.windows.net`, if the credentials block doesn't name it."""

    bucket_name: Bucket | None = Field(default=None, alias="containerName")
    """The container, if the Host's URL names none. If both do, they must agree."""

    make_bucket: Flag = Field(default=False, alias="mkContainer")
    """Make the container when connecting, if it does not exist."""

    part_size: Size = Field(default=8 * MIB, alias="blockSize", ge=KIB, le=4000 * MIB)
    """Larger files go in blocks of this size, or more if the file needs it."""

    parts_at_once: PartsAtOnce = Field(default=4, alias="numBuffers")
    """How many blocks of one file are sent at once, each on its own socket."""

    overwrite: Flag = True
    """With `no`, a file whose name is taken fails."""
