"""A web server on loopback that answers as a test tells it to, for what no real object store can be made to do."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Asked(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class ScriptedStore:
    """`answer(asked)` gives `(status, headers, body)`, or None for what a naive S3 would say.

    That one stores bodies as they come, checks nothing, and gives ETags that are no MD5.
    A header of None is left out; without a Content-Length, hanging up ends the body.
    """

    def __init__(self, certificate=None):
        self.answer = lambda asked: None
        self.asked = []
        self.objects = {}
        self._parts = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.store = self
        self._server.handle_error = lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def naive(self, asked):
        method, path, query, _, body = asked
        etag = {"ETag": '"opaque"'}
        if "delimiter" in query or query.get("comp") == "list":
            if "/storage/v1/" in path:
                return 200, {}, '{"kind": "storage#objects"}'
            return 200, {}, "<EnumerationResults/>" if "comp" in query else "<ListBucketResult/>"
        if "uploads" in query:
            return 200, {}, "<InitiateMultipartUploadResult><UploadId>a+b/c</UploadId></InitiateMultipartUploadResult>"
        if "partNumber" in query:
            self._parts[int(query["partNumber"])] = body
        elif method == "POST":
            self.objects[path] = b"".join(self._parts.pop(number) for number in sorted(self._parts))
            return 200, {}, "<CompleteMultipartUploadResult><ETag>opaque</ETag></CompleteMultipartUploadResult>"
        elif method == "PUT":
            self.objects[path] = body
        elif method == "DELETE":
            self.objects.pop(path, None)
        else:
            return (200, etag, self.objects[path]) if path in self.objects else refusal(404, "NoSuchKey")
        return 200, etag, b""


def refusal(status, code, headers=None):
    return status, headers or {}, f"<Error><Code>{code}</Code><Message>No.\nRequestId:1</Message></Error>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        store, url = self.server.store, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers.get("content-length", 0))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        asked = Asked(self.command, unquote(url.path), query, headers, self.rfile.read(size))
        store.asked.append(asked)
        status, headers, body = store.answer(asked) or store.naive(asked)
        body = body.encode() if isinstance(body, str) else body
        headers = {"Content-Length": len(body), **headers}
        self.close_connection = headers["Content-Length"] != len(body)
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
