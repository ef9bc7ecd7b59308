"""The `az` method, for block blobs in Azure Blob Storage.

Azure has no way to abort an upload: blocks that were never committed stay unseen, and are discarded
at the next delivery of that name or after a week.
"""

import hmac
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from email.utils import formatdate
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import Element

from rules.entries import Entry
from rules.errors import HostError
from rules.properties.cloud import MIB, server_url
from rules.web.facts import http_time
from transports.cloud.parts import Limits, Part, PartBody
from transports.cloud.refusals import xml
from transports.cloud.store import ObjectStore, Page, bare, block_of, misconfigured
from transports.cloud.tokens import azure_token
from transports.cloud.wire import CloudRequest
from transports.contract import Endpoint, Verified

_VERSION = "2021-08-06"
# The headers that a Shared Key signature covers, in its order.
_SIGNED = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type", "date"),
    *("if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)


class AzureTransport(ObjectStore):
    limits = Limits(50_000, 4000 * MIB)

    def __init__(self, endpoint: Endpoint) -> None:
        self._azure = options = endpoint.properties.azure
        super().__init__(endpoint, options, options.part_size)
        block = block_of(endpoint)
        settings = _settings(block)
        address, _, query = _address(block, settings).partition("?")
        if not (options.url or address):
            raise HostError("azure.url or the credentials block must name the storage account")
        with misconfigured("the block's account address"):
            self._base = f"{options.url or server_url(address)}/{self._bucket}"
        with misconfigured("the block's AccountKey"):
            self._account, self._secret = settings.get("accountname"), b64decode(settings.get("accountkey", ""))
        if self._secret and not self._account:
            raise HostError("the block's connection string has an AccountKey but no AccountName")
        signature = settings.get("sharedaccesssignature", query).lstrip("?")
        self._sas = {name: unquote(value) for name, _, value in (p.partition("=") for p in signature.split("&") if p)}
        by_token = block.get("account_url") and not block.get("connection_string") and not self._sas
        self._token = azure_token(block, self._route) if by_token else None
        self._log_in()

    def _sign(self, request: CloudRequest) -> CloudRequest:
        request.headers |= {"x-ms-version": _VERSION, "x-ms-date": formatdate(usegmt=True)}
        if self._secret:
            signature = hmac.digest(self._secret, _to_sign(request, self._account or "").encode(), "sha256")
            request.headers["authorization"] = f"SharedKey {self._account}:{b64encode(signature).decode()}"
        elif self._token:
            request.headers["authorization"] = f"Bearer {self._token()}"
        else:
            request.query |= self._sas
        return request

    def _object(self, method: str, key: str) -> CloudRequest:
        return CloudRequest(method, f"{self._base}/{quote(key)}")

    def _listing(self, prefix: str, after: str | None, most: int | None = None) -> CloudRequest:
        query = {"restype": "container", "comp": "list", "include": "metadata"}
        # A look at the first name spares the server the grouping of the others.
        optional = {"prefix": prefix, "marker": after, "maxresults": most, "delimiter": None if most else "/"}
        return CloudRequest("GET", self._base, query | {name: str(value) for name, value in optional.items() if value})

    def _page(self, body: bytes) -> Page:
        if (root := xml(body, "EnumerationResults")) is None:
            raise ValueError
        entries = [Entry(_name(found)) for found in root.iterfind("Blobs/BlobPrefix")]
        for blob in root.iterfind("Blobs/Blob"):
            if blob.findtext("Metadata/hdi_isfolder") != "true":  # Hadoop's marker, beside its directory's prefix
                size = int(blob.findtext("Properties/Content-Length", ""))
                time = http_time(blob.findtext("Properties/Last-Modified"))
                etag = bare(blob.findtext("Properties/Etag"))
                entries.append(Entry(_name(blob), size, time, etag=etag, atomic=_appears_whole(blob, size)))
        return Page(entries, root.findtext("NextMarker"))

    def _new_bucket(self) -> CloudRequest:
        return CloudRequest("PUT", self._base, {"restype": "container"}, body=PartBody())

    def _put_whole(self, key: str, part: Part) -> Verified:
        request = self._put(key, {}, part)
        request.headers["x-ms-blob-type"] = "BlockBlob"
        return self._commit(key, request)

    def _put_parts(self, key: str, parts: Iterator[Part]) -> Verified:
        attempt = secrets.token_hex(13)  # so that two writers of one name can't commit each other's blocks

        def block_id(part: Part) -> str:
            return b64encode(f"{attempt}{part.number:06}".encode()).decode()

        def request(part: Part) -> CloudRequest:
            return self._put(key, {"comp": "block", "blockid": block_id(part)}, part)

        sent = self._send_parts(key, parts, request, self._azure.parts_at_once)
        listed = [f"<Latest>{block_id(part)}</Latest>" for part, _ in sent]
        body = PartBody(f'<?xml version="1.0" encoding="utf-8"?><BlockList>{"".join(listed)}</BlockList>'.encode())
        return self._commit(key, CloudRequest("PUT", self._object("PUT", key).url, {"comp": "blocklist"}, body=body))

    def _put(self, key: str, query: dict[str, str], part: Part) -> CloudRequest:
        headers = {"content-md5": part.content_md5} if part.content_md5 else {}
        return CloudRequest("PUT", self._object("PUT", key).url, query, headers, part.body)

    def _commit(self, key: str, request: CloudRequest) -> Verified:
        if not self._azure.overwrite:
            request.headers["if-none-match"] = "*"
        self._ask(request, f"write {key}")
        # Azure refuses a blob or a block that differs from its Content-MD5.
        return Verified.NOTHING if self._azure.ignore_check else Verified.CHECKSUM


def _settings(block: Mapping[str, Any]) -> dict[str, str]:
    pairs = (setting.partition("=") for setting in (block.get("connection_string") or "").split(";"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _address(block: Mapping[str, Any], settings: Mapping[str, str]) -> str:
    if "blobendpoint" not in settings and "accountname" in settings:
        scheme, suffix = settings.get("defaultendpointsprotocol", "https"), settings.get("endpointsuffix")
        return f"{scheme}://{settings['accountname']}.blob.{suffix or 'core.windows.net'}"
    return settings.get("blobendpoint") or block.get("account_url") or ""


def _to_sign(request: CloudRequest, account: str) -> str:
    headers = request.headers | {"content-length": str(request.body.size) if request.body and request.body.size else ""}
    lines = [request.method, *(headers.get(name, "") for name in _SIGNED)]
    lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
    lines += [f"/{account}{urlsplit(request.url).path}"]
    lines += [f"{name}:{value}" for name, value in sorted(request.query.items())]
    return "\n".join(lines)


def _appears_whole(blob: Element, size: int) -> bool:
    """Append and page blobs are written in place, as are the files of a hierarchical account.

    Only such an account gives a ResourceType. An empty blob may stand for a copy or a stream that is under way.
    """
    flat = blob.find("Properties/ResourceType") is None
    return flat and blob.findtext("Properties/BlobType") == "BlockBlob" and size > 0


def _name(listed: Element) -> str:
    """A name that XML can't carry comes percent-encoded."""
    if (name := listed.find("Name")) is None or not name.text:
        raise ValueError
    return unquote(name.text) if name.get("Encoded") == "true" else name.text
