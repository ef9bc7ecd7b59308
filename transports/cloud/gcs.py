"""The `gs` method, over Google Cloud Storage's JSON API.

The server is given the file's MD5 with its last bytes, and makes no object if that is wrong.
"""

import json
import secrets
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from rules.entries import Entry
from rules.errors import HostError
from rules.names import printable
from rules.properties.cloud import GIB, KIB
from transports.cloud.parts import Limits, Part, PartBody
from transports.cloud.refusals import Refusal
from transports.cloud.store import ObjectStore, Page, block_of, iso_time
from transports.cloud.tokens import google_token
from transports.cloud.wire import CloudReply, CloudRequest
from transports.contract import Endpoint, Verified

_SERVER = "https://storage.googleapis.com"
_CHUNK_UNIT = 256 * KIB
_LISTED = "kind,nextPageToken,prefixes,items(name,size,updated,generation,storageClass)"
_APPENDABLE = "RAPID"  # the storage class of zonal buckets, whose objects grow within one generation
_BINARY = "application/octet-stream"
_INCOMPLETE = 308


class GcsTransport(ObjectStore):
    limits = Limits(GIB, GIB)  # there is no limit on the number of chunks, so they never need to grow
    running_md5 = True
    encodings = ("gzip", "identity")  # a stored gzip is expanded unless gzip is asked for

    def __init__(self, endpoint: Endpoint) -> None:
        self._gcs = options = endpoint.properties.gcs
        super().__init__(endpoint, options, options.part_size // _CHUNK_UNIT * _CHUNK_UNIT)
        self._server = options.url or _SERVER
        self._objects = f"storage/v1/b/{self._bucket}/o"
        self._project = options.project or block_of(endpoint).get("project") or ""
        block = endpoint.login.cloud
        self._token = None if block is None else google_token(block, self._route)
        self._log_in()

    def _sign(self, request: CloudRequest) -> CloudRequest:
        if self._token:
            request.headers["authorization"] = f"Bearer {self._token()}"
        return request

    def _version(self, headers: Mapping[str, str]) -> str | None:
        # The ETags of a listing and of a download differ, and both change with the metadata.
        return headers.get("x-goog-generation")

    def _object(self, method: str, key: str) -> CloudRequest:
        path = f"{self._objects}/{quote(key, safe='')}"
        if method == "DELETE":
            return CloudRequest(method, f"{self._server}/{path}")
        return CloudRequest(method, f"{self._server}/download/{path}", {"alt": "media"})

    def _listing(self, prefix: str, after: str | None, most: int | None = None) -> CloudRequest:
        query = {"delimiter": "/", "prefix": prefix, "fields": _LISTED}
        query |= ({"pageToken": after} if after else {}) | ({"maxResults": str(most)} if most else {})
        return CloudRequest("GET", f"{self._server}/{self._objects}", query)

    def _page(self, body: bytes) -> Page:
        page = json.loads(body)
        if page["kind"] != "storage#objects":
            raise ValueError
        entries = [Entry(prefix) for prefix in page.get("prefixes", ())]
        for item in page.get("items", ()):
            entry = Entry(item["name"], int(item["size"]), iso_time(item["updated"]))
            grows = item.get("storageClass") == _APPENDABLE
            entries.append(entry if grows else entry._replace(etag=item["generation"], atomic=True))
        return Page(entries, page.get("nextPageToken"))

    def _new_bucket(self) -> CloudRequest:
        bucket = _json(name=self._bucket, location=self._gcs.bucket_location)
        headers = {"content-type": "application/json"}
        return CloudRequest(
            "POST", f"{self._server}/storage/v1/b", {"project": self._project}, headers, PartBody(bucket)
        )

    def _put_whole(self, key: str, part: Part) -> Verified:
        boundary = secrets.token_hex(16)
        about = _json(name=key, md5Hash=part.content_md5).decode()
        head = f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{about}\r\n"
        part.body.prepend(f"{head}--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n".encode())
        part.body.append(f"\r\n--{boundary}--".encode())
        headers = {"content-type": f"multipart/related; boundary={boundary}"}
        request = self._upload("POST", {"uploadType": "multipart"}, headers, part.body)
        return self._confirmed(key, part, self._ask(request, f"write {key}"))

    def _put_parts(self, key: str, parts: Iterator[Part]) -> Verified:
        doing = f"write {key}"
        headers = {"content-type": "application/json", "x-upload-content-type": _BINARY}
        begun = self._ask(self._upload("POST", {"uploadType": "resumable"}, headers, PartBody(_json(name=key))), doing)
        # Only its query is taken, so that the token goes to no other server.
        session = dict(parse_qsl(urlsplit(begun.headers.get("location", "")).query))
        if "upload_id" not in session:
            raise HostError(printable(f"can't {doing}: {begun.server} began no upload"))
        with self._or_abort(self._upload("DELETE", session, {}, PartBody())):
            part = next(parts)
            while not part.last:  # chunks go in order, but the next is read while this one is sent
                reply, end = self._start(self._chunk(session, part)), part.offset + part.size
                part = next(parts)
                if self._wire.finish(reply).status != _INCOMPLETE:
                    raise Refusal.of(reply).error(doing)
                if reply.headers.get("range") != f"bytes=0-{end - 1}":
                    raise HostError(printable(f"can't {doing}: {reply.server} kept only some of a chunk"))
            reply = self._ask(self._chunk(session, part), doing)
        return self._confirmed(key, part, reply)

    def _chunk(self, session: dict[str, str], part: Part) -> CloudRequest:
        end = part.offset + part.size
        headers = {"content-range": f"bytes {part.offset}-{end - 1}/{end if part.last else '*'}"}
        if part.last and part.md5:
            headers["x-goog-hash"] = f"md5={part.content_md5}"
        return self._upload("PUT", session, headers, part.body)

    def _upload(self, method: str, query: dict[str, str], headers: dict[str, str], body: PartBody) -> CloudRequest:
        return CloudRequest(method, f"{self._server}/upload/{self._objects}", query, headers, body)

    def _confirmed(self, key: str, last: Part, reply: CloudReply) -> Verified:
        """The last reply describes the object, so there is never a need to look."""
        try:
            stored = json.loads(reply.body)
            held, md5 = int(stored["size"]), stored.get("md5Hash")
        except (ValueError, LookupError, TypeError):
            raise HostError(f"can't write {printable(key)}: {reply.server} did not confirm it") from None
        if self._gcs.ignore_check:
            return Verified.NOTHING
        if held != last.offset + last.size or md5 not in (None, last.content_md5):
            raise self._damaged(key, "what the server holds is not what was sent")
        return Verified.CHECKSUM if md5 else Verified.SIZE


def _json(**fields: Any) -> bytes:
    return json.dumps({name: value for name, value in fields.items() if value is not None}).encode()
