"""The demo's SFTP server, with hooks to slow it, block it and make it misbehave, and its own measurements.

Paths are as the client sees them, made absolute: `/in/a.grib`. An upload is opened under its temporary name.
"""

import errno
import os
import tempfile
import threading
import time

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_PARTIALLY_SUCCESSFUL, AUTH_SUCCESSFUL

from tradewind.demo.sftp_server import PasswordLogin, SftpServer, SftpSession
from transports.sftp import wire
from transports.sftp.wire import Packet, StatusCode


class ScriptedSftpServer(SftpServer):
    def __init__(self, root, user="feeds", password="secret", port=0):
        super().__init__(root, user=user, password=password, port=port)
        self.delay = 0.0  # seconds that each upload or download takes, while the file is open
        self.refuse = lambda path: False  # True answers an open with "permission denied"
        self.gate = threading.Event()  # while it is cleared, reads and writes block mid-file
        self.gate.set()

        self.peak = 0  # the most files in flight at once
        self.opened = []
        self.refused = []
        self.published = []
        self.logins = 0
        self.passwords_seen = []
        self.requests = []  # the type of each

        # Quirks.
        self.login_steps = ["password"]  # each of password, keyboard-interactive and publickey, in turn
        self.authorized_key = None  # in base64
        self.posix_rename = "works"  # or "absent", or "broken": offered, but it fails
        self.denied = set()  # request types that are answered with "permission denied"
        self.before = lambda kind: None  # called before each request; may raise OSError to refuse it
        self.window = 2 << 20  # bytes that a client may send ahead
        self.longest_read = None  # replies are capped at this many bytes
        self.ends_at = None  # reads find the end of every file here
        self.capacity = None  # writes beyond this offset find the disk full
        self.drops_writes = False  # they are acknowledged all the same
        self.out_of_order = "works"  # or such a write is "refused", "appended", or it "hangs up"
        self.stuck_at = None  # the write that covers this offset never ends
        self.shares_files = True  # if not, each open for writing is an upload of its own, stored when it is closed
        self.size_while_open = None  # what fstat says, whatever was written
        self.takes_on = None  # "close" or "rename": the recipient moves the file to `taken` at once
        self.taken = {}

        self.lock = threading.Lock()
        self.flying = {}  # the session, by descriptor for a download and by path for an upload

    @property
    def url(self):
        return f"sftp://{self.user}@127.0.0.1:{self.port}"

    @property
    def in_flight(self):
        """Files open for reading, and uploads from their open until renamed, removed or disconnected."""
        with self.lock:
            return self.count_flying()

    def count_flying(self):
        return sum(not session.channel.closed for session in self.flying.values())

    def new_login(self, connection):
        connection.default_window_size = self.window
        return _Login(self)

    def new_session(self, channel):
        return _Session(self, channel)


class _Login(PasswordLogin):
    def __init__(self, server):
        super().__init__(server)
        self.steps = list(server.login_steps)

    def get_allowed_auths(self, username):
        return self.steps[0]

    def check_auth_password(self, username, password):
        self.server.passwords_seen.append(password)
        return self._step("password", super().check_auth_password(username, password) == AUTH_SUCCESSFUL)

    def check_auth_publickey(self, username, key):
        return self._step("publickey", key.get_base64() == self.server.authorized_key)

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Password: ", False))

    def check_auth_interactive_response(self, responses):
        return self._step("keyboard-interactive", responses == [self.server.password])

    def _step(self, method, right):
        if method != self.steps[0] or not right:
            return AUTH_FAILED
        if len(self.steps) > 1:
            del self.steps[0]
            return AUTH_PARTIALLY_SUCCESSFUL
        with self.server.lock:
            self.server.logins += 1
        return AUTH_SUCCESSFUL


class _Session(SftpSession):
    def __init__(self, server, channel):
        super().__init__(server.root, channel)
        self.server = server
        self.uploads = {}  # the path, by descriptor
        self.undelayed = set()
        if server.posix_rename == "absent":
            self.extensions = []

    def serve(self):
        try:
            super().serve()
        finally:
            with self.server.lock:
                self.server.flying = {key: by for key, by in self.server.flying.items() if by is not self}

    def answer(self, kind, request):
        self.server.requests.append(kind)
        try:
            self.server.before(kind)
        except OSError as error:
            return Packet.STATUS, wire.uint32(StatusCode.FAILURE) + wire.text(str(error))
        if kind in self.server.denied:
            return Packet.STATUS, wire.uint32(StatusCode.PERMISSION_DENIED) + wire.text("Permission denied")
        return super().answer(kind, request)

    def open(self, path, flags):
        server = self.server
        if server.refuse(path):
            server.refused.append(path)
            raise PermissionError(errno.EACCES, "Permission denied")
        file = super().open(path, flags)
        self.undelayed.add(file)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self.uploads[file] = path
            if not server.shares_files:
                with tempfile.TemporaryFile() as apart:
                    os.dup2(apart.fileno(), file)
        with server.lock:
            server.opened.append(path)
            server.flying[self.uploads.get(file, file)] = self
            server.peak = max(server.peak, server.count_flying())
        return file

    def read(self, file, offset, length):
        self._spend_delay(file)
        self._pass_gate()
        if self.server.ends_at is not None:
            length = max(0, min(length, self.server.ends_at - offset))
        return super().read(file, offset, min(length, self.server.longest_read or length))

    def write(self, file, offset, data):
        if self.server.capacity is not None and offset + len(data) > self.server.capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        while self.server.stuck_at is not None and offset <= self.server.stuck_at < offset + len(data):
            time.sleep(0.02)
            self._check_connected()
        if self.server.drops_writes:
            return
        if self.server.out_of_order != "works" and offset != (end := os.fstat(file).st_size):
            if self.server.out_of_order == "hangs up":
                self.channel.get_transport().close()
            if self.server.out_of_order != "appended":
                raise OSError(errno.ESPIPE, "Writes must be sequential")
            offset = end
        half = len(data) // 2
        super().write(file, offset, data[:half])
        self._spend_delay(file)
        self._pass_gate()
        super().write(file, offset + half, data[half:])

    def fstat(self, file):
        status = super().fstat(file)
        if self.server.size_while_open is None or file not in self.uploads:
            return status
        return os.stat_result((*status[:6], self.server.size_while_open, *status[7:]))

    def close(self, file):
        path = self.uploads.pop(file, None)
        try:
            if path:
                self._spend_delay(file)  # an empty file had no write to spend it in
                if not self.server.shares_files:
                    (self.root / path[1:]).write_bytes(os.pread(file, os.fstat(file).st_size, 0))
        finally:
            self.undelayed.discard(file)
            self._land(file)
            super().close(file)
        if path and self.server.takes_on == "close":
            self._take(path)

    def rename(self, old, new, *, overwrite):
        if overwrite and self.server.posix_rename == "broken":
            raise OSError(errno.EIO, "Failure")
        with self.server.lock:
            super().rename(old, new, overwrite=overwrite)
            self.server.flying.pop(old, None)
            self.server.published.append(new)
        if self.server.takes_on == "rename":
            self._take(new)

    def remove(self, path):
        super().remove(path)
        self._land(path)

    def _land(self, key):
        with self.server.lock:
            self.server.flying.pop(key, None)

    def _take(self, path):
        self.server.taken[path] = (self.root / path[1:]).read_bytes()
        self.remove(path)

    def _spend_delay(self, file):
        if file in self.undelayed:
            self.undelayed.remove(file)
            until = time.monotonic() + self.server.delay
            while (left := until - time.monotonic()) > 0:
                time.sleep(min(left, 0.02))
                self._check_connected()

    def _pass_gate(self):
        while not self.server.gate.wait(0.02):
            self._check_connected()

    def _check_connected(self):
        if self.channel.closed:
            raise EOFError
