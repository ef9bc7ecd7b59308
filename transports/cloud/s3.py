"""The `s3` method, for AWS and the stores that imitate it.

Uploads are plain bodies with a Content-MD5. The chunk framing and trailing checksums of AWS's own
libraries are refused by some stores, and saved inside the file by others.
"""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote_plus, urlsplit
from xml.sax.saxutils import escape

from rules.entries import Entry
from rules.errors import HostError
from rules.properties.cloud import GIB, REGION, server_url
from transports.cloud.aws_login import aws_login
from transports.cloud.parts import Limits, Part, PartBody
from transports.cloud.refusals import Refusal, xml
from transports.cloud.store import ObjectStore, Page, bare, block_of, iso_time, misconfigured, stored_extent
from transports.cloud.wire import CloudReply, CloudRequest
from transports.contract import Endpoint, Verified

_FIRST_REGION = "us-east-1"  # it knows where every bucket is, and other stores take it for "no region"
_APPENDABLE = "EXPRESS_ONEZONE"  # the storage class of directory buckets whose objects can grow


class S3Transport(ObjectStore):
    limits = Limits(10_000, 5 * GIB)

    def __init__(self, endpoint: Endpoint) -> None:
        self._s3 = options = endpoint.properties.s3
        client = block_of(endpoint).get("aws_client_parameters") or {}
        verify = client.get("verify") is not False and (client.get("verify_cert_path") or client.get("verify") or True)
        super().__init__(endpoint, options, options.part_size, verify=verify)
        with misconfigured("the block's endpoint_url"):
            self._server = options.url or (server_url(client["endpoint_url"]) if client.get("endpoint_url") else None)
        style = ((client.get("config") or {}).get("s3") or {}).get("addressing_style")
        self._path_style = {"path": True, "virtual": False}.get(style or "")
        if options.path_style is not None:
            self._path_style = options.path_style
        if self._server and (options.acceleration or options.dualstack):
            raise HostError("s3.acceleration and s3.dualstack choose among AWS's servers, but another is named")
        self._keys, region = aws_login(endpoint.login.cloud, options, self._server, self._route)
        if not self._move_to(region or _FIRST_REGION):
            raise HostError("the block's region_name is not the name of a region")
        self._may_look = True
        self._log_in()

    def _move_to(self, region: str) -> bool:
        if not re.fullmatch(REGION, region):
            return False
        self._region = _FIRST_REGION if region == "auto" and not self._server else region
        server = self._server or aws_server(self._region, dualstack=self._s3.dualstack, fast=self._s3.acceleration)
        path_style = self._path_style
        if path_style is None:
            path_style = self._server is not None
        self._base = bucket_url(server, self._bucket, path_style=path_style)
        return True

    def _redirected(self, reply: CloudReply) -> bool:
        error = xml(reply.body, "Error")
        region = reply.headers.get("x-amz-bucket-region") or (None if error is None else error.findtext("Region"))
        return bool(region and region != self._region and self._move_to(region))

    def _sign(self, request: CloudRequest) -> CloudRequest:
        if self._s3.requester_pays:
            request.headers["x-amz-request-payer"] = "requester"
        if self._keys:
            keys = self._keys()
            request.sigv4 = self._region, keys.key_id, keys.secret
            request.headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"  # the Content-MD5 is signed
            if keys.token:
                request.headers["x-amz-security-token"] = keys.token
        return request

    def _object(self, method: str, key: str) -> CloudRequest:
        return CloudRequest(method, f"{self._base}/{quote(key)}")

    def _listing(self, prefix: str, after: str | None, most: int | None = None) -> CloudRequest:
        query = {"list-type": "2", "delimiter": "/", "encoding-type": "url", "prefix": prefix}
        query |= ({"continuation-token": after} if after else {}) | ({"max-keys": str(most)} if most else {})
        return CloudRequest("GET", f"{self._base}/", query)

    def _page(self, body: bytes) -> Page:
        if (root := xml(body, "ListBucketResult")) is None:
            raise ValueError
        decode = unquote_plus if root.findtext("EncodingType") == "url" else str
        entries = [Entry(decode(found.text or "")) for found in root.iterfind("CommonPrefixes/Prefix")]
        for found in root.iterfind("Contents"):
            size, time = int(found.findtext("Size", "")), iso_time(found.findtext("LastModified"))
            key, etag = decode(found.findtext("Key", "")), bare(found.findtext("ETag"))
            entries.append(Entry(key, size, time, etag=etag, atomic=found.findtext("StorageClass") != _APPENDABLE))
        if root.findtext("IsTruncated") != "true":
            return Page(entries, None)
        if not (after := root.findtext("NextContinuationToken")):
            raise ValueError
        return Page(entries, after)

    def _new_bucket(self) -> CloudRequest:
        where = f"<LocationConstraint>{self._region}</LocationConstraint>"
        document = f"<CreateBucketConfiguration>{where}</CreateBucketConfiguration>"
        return CloudRequest(
            "PUT", f"{self._base}/", body=PartBody(b"" if self._region == _FIRST_REGION else document.encode())
        )

    def _put_whole(self, key: str, part: Part) -> Verified:
        reply = self._ask(self._write("PUT", key, {}, part, creates=True), f"write {key}")
        return self._verdict(key, part.size, self._version(reply.headers), checksum_matched=_matches(part, reply))

    def _put_parts(self, key: str, parts: Iterator[Part]) -> Verified:
        doing = f"write {key}"
        begun = self._ask(self._write("POST", key, {"uploads": ""}, None, creates=True), doing)
        upload = {"uploadId": _result(begun, "InitiateMultipartUploadResult", "UploadId", doing)}
        abort = self._object("DELETE", key)
        abort.query = upload

        def request(part: Part) -> CloudRequest:
            return self._write("PUT", key, {"partNumber": str(part.number), **upload}, part)

        listed, size, matched = [], 0, True
        with self._or_abort(abort):
            for part, reply in self._send_parts(key, parts, request, self._s3.parts_at_once):
                etag = escape(reply.headers.get("etag", ""))
                listed.append(f"<Part><PartNumber>{part.number}</PartNumber><ETag>{etag}</ETag></Part>")
                size, matched = size + part.size, matched and _matches(part, reply)
            complete = self._write("POST", key, upload, None)
            complete.headers["content-type"] = "application/xml"
            complete.body = PartBody(f"<CompleteMultipartUpload>{''.join(listed)}</CompleteMultipartUpload>".encode())
            written = _result(self._ask(complete, doing), "CompleteMultipartUploadResult", "ETag", doing)
        return self._verdict(key, size, bare(written), checksum_matched=matched)

    def _verdict(self, key: str, size: int, written: str | None, *, checksum_matched: bool) -> Verified:
        """An ETag need not be an MD5, so one that differs proves nothing: the size of version `written` is asked."""
        if self._options.ignore_check:
            return Verified.NOTHING
        if checksum_matched:
            return Verified.CHECKSUM
        if not self._may_look:
            return Verified.NOTHING
        look = self._object("HEAD", key)
        look.headers["accept-encoding"] = "identity"
        reply = self._wire.finish(self._start(look))
        self._may_look = reply.status != 403
        extent = stored_extent(reply) if reply.status == 200 else None
        if not extent or written not in (None, self._version(reply.headers)):
            return Verified.NOTHING  # the recipient may have taken or replaced it
        if extent[1] != size:
            raise self._damaged(key, f"the server holds {extent[1]} bytes of the {size} sent")
        return Verified.SIZE

    def _write(
        self, method: str, key: str, query: dict[str, str], part: Part | None, *, creates: bool = False
    ) -> CloudRequest:
        headers = {"content-md5": part and part.content_md5}
        if creates:
            headers |= {
                "content-type": "application/octet-stream",
                "x-amz-acl": self._s3.acl,
                "x-amz-storage-class": self._s3.storage_class,
                "x-amz-server-side-encryption": self._s3.kms_key and "aws:kms",
                "x-amz-server-side-encryption-aws-kms-key-id": self._s3.kms_key,
            }
        given = {name: value for name, value in headers.items() if value}
        return CloudRequest(method, self._object(method, key).url, query, given, part.body if part else PartBody())


def aws_server(region: str, *, dualstack: bool = False, fast: bool = False) -> str:
    labels = ["s3-accelerate" if fast else "s3", dualstack and "dualstack", not fast and region, "amazonaws.com"]
    return "https://" + ".".join(label for label in labels if label) + ".cn" * region.startswith("cn-")


def bucket_url(server: str, bucket: str, *, path_style: bool) -> str:
    """A bucket whose name is no DNS label, or has dots that no wildcard certificate covers, goes in the path."""
    parts = urlsplit(server)
    if path_style or not re.fullmatch(r"[a-z0-9-]{1,63}", bucket):
        return f"{server}/{bucket}"
    return parts._replace(netloc=f"{bucket}.{parts.netloc}").geturl()


def _matches(part: Part, reply: CloudReply) -> bool:
    return part.md5 is not None and part.md5.hex() == (bare(reply.headers.get("etag")) or "").lower()


def _result(reply: CloudReply, document: str, field: str, doing: str) -> str:
    """S3 may answer 200 at once, and only then find that it has failed."""
    if (root := xml(reply.body, document)) is None:
        raise Refusal.of(reply).error(doing)
    return root.findtext(field, "")
