"""pyftpdlib in a thread: a server with MLSD and accounts, whose answers a test can replace."""

import logging
import threading
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())  # or it sets up logging of its own


class ScriptedFtpServer:
    """Serves `root` as `/`, to `user` and to anonymous readers. Every setting can be changed while it runs."""

    user, password = "feeds", "correct horse"

    def __init__(self, root: Path, host="127.0.0.1"):
        self.root = root
        self.commands = []  # each line received
        self.logins = 0
        # For a verb: a reply to give in its place, or a function of (handler, argument) that may return one.
        self.answers = {}
        self.rewrite = lambda handler, reply: reply  # sees each reply; None swallows it
        self.mlsd = True
        self.drops_queued_commands = False
        authorizer = DummyAuthorizer()
        authorizer.add_user(self.user, self.password, str(root), perm="elradfmwMT")
        authorizer.add_anonymous(str(root))
        self.handler = type("Handler", (_Handler,), {"script": self, "authorizer": authorizer})
        self._server = FTPServer((host, 0), self.handler, ioloop=IOLoop())
        self.port = self._server.address[1]
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def url(self):
        return f"ftp://{self.user}@127.0.0.1:{self.port}"

    @property
    def verbs(self):
        return [line.split()[0] for line in self.commands]

    def lists(self, listing: bytes):
        """Have no MLSD, and give this for every LIST."""
        self.mlsd = False
        self.answers["LIST"] = lambda handler, _: handler.push_dtp_data(listing, cmd="LIST") or ""

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _serve(self):
        while not self._stopped.is_set():
            self._server.ioloop.loop(0.005, blocking=False)
        self._server.close_all()


class _Files(AbstractedFS):
    def chdir(self, path):
        """pyftpdlib's own would move the whole test process."""
        Path(f"{path}/..").stat()
        self.cwd = self.fs2ftp(path)


class _Handler(FTPHandler):
    abstracted_fs = _Files
    auth_failed_timeout = 0
    unicode_errors = "surrogateescape"

    def on_connect(self):
        if not self.script.mlsd:
            self.proto_cmds = {verb: spec for verb, spec in self.proto_cmds.items() if not verb.startswith("MLS")}

    def on_login(self, _):
        self.script.logins += 1

    def recv(self, size):
        data = super().recv(size)
        return b"".join(data.splitlines(keepends=True)[:1]) if self.script.drops_queued_commands else data

    def pre_process_command(self, line, verb, argument):
        self.script.commands.append(line)
        answer = self.script.answers.get(verb)
        if callable(answer):
            answer = answer(self, argument)
        if answer is None:
            super().pre_process_command(line, verb, argument)
        elif answer:  # an empty one means that the function has dealt with the command
            self.respond(answer)

    def respond(self, reply, *arguments, **options):
        if (reply := self.script.rewrite(self, reply)) is not None:
            super().respond(reply, *arguments, **options)
