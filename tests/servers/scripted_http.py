"""An HTTP server that says what a test tells it to, and remembers what it was asked."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)  # None leaves Content-Length out
    hang_up: bool = False


@dataclass
class Asked:
    method: str
    target: str
    headers: dict  # by names in lower case
    body: bytes


class ScriptedHttpServer(ThreadingHTTPServer):
    """`answers` is by `METHOD /path` or `/path`, with no query. A list gives its answers in turn. The rest is 404."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.answers = {}
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def methods(self):
        return [each.method for each in self.asked]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.asked.append(Asked(self.command, self.path, headers, body))
        path, answers = self.path.partition("?")[0], self.server.answers
        answer = answers.get(f"{self.command} {path}") or answers.get(path) or Answer(404)
        if isinstance(answer, list):
            answer = answer.pop(0)
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)
        self.close_connection = answer.hang_up

    do_GET = do_HEAD = do_PUT = do_DELETE = do_PROPFIND = do_MOVE = do_MKCOL = answer
