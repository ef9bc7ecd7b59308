"""A small SFTP server for the demo: loopback only, one password, one directory served as `/`."""

import errno
import hmac
import itertools
import logging
import os
import posixpath
import socket
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import paramiko
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_FAILED_UNKNOWN_CHANNEL_TYPE, OPEN_SUCCEEDED

from transports.sftp import wire
from transports.sftp.wire import Fields, Packet, StatusCode

Reply = tuple[Packet, bytes]

# paramiko logs an error for each client that just hangs up.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False

_NAMES_PER_REPLY = 100
_LONGEST_READ = 256 << 10
_OPEN_FLAGS = {wire.OPEN_CREATE: os.O_CREAT, wire.OPEN_TRUNCATE: os.O_TRUNC, wire.OPEN_EXCLUSIVE: os.O_EXCL}
_STATUS_BY_ERRNO: dict[int | None, StatusCode] = {
    errno.ENOENT: StatusCode.NO_SUCH_FILE,
    errno.ENOTDIR: StatusCode.NO_SUCH_FILE,
    errno.EACCES: StatusCode.PERMISSION_DENIED,
    errno.EPERM: StatusCode.PERMISSION_DENIED,
    errno.ENOSYS: StatusCode.UNSUPPORTED,
}


class SftpServer:
    """Can be stopped and started again, as the same server: its port and host key stay."""

    def __init__(self, root: Path, *, user: str, password: str, port: int = 0) -> None:
        self.root = root.resolve()
        self.user = user
        self.password = password
        self.port = port  # 0 until the first start has chosen one
        self.host_key = paramiko.ECDSAKey.generate()
        self._listening: tuple[socket.socket, threading.Thread] | None = None
        self._connections: list[paramiko.Transport] = []

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._listening:
            return
        self.root.mkdir(parents=True, exist_ok=True)
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.settimeout(0.1)  # not every system wakes `accept` at a shutdown
        self.port = listener.getsockname()[1]
        acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._listening = listener, acceptor
        acceptor.start()

    def stop(self) -> None:
        """Go away as a crashed server does: refuse new connections and cut the live ones."""
        if not self._listening:
            return
        (listener, acceptor), self._listening = self._listening, None
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
        acceptor.join()
        listener.close()
        for connection in self._connections:
            with suppress(OSError):
                connection.sock.shutdown(socket.SHUT_RDWR)
            connection.close()
        self._connections.clear()

    def new_login(self, connection: paramiko.Transport) -> paramiko.ServerInterface:
        """Who may do what on one connection. For subclasses to replace."""
        return PasswordLogin(self)

    def new_session(self, channel: paramiko.Channel) -> "SftpSession":
        """What serves one channel. For subclasses to replace."""
        return SftpSession(self.root, channel)

    def _accept(self, listener: socket.socket) -> None:
        while self._listening:
            try:
                client, _ = listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError:
                continue
            connection = paramiko.Transport(client)
            connection.add_server_key(self.host_key)
            connection.set_subsystem_handler("sftp", _Subsystem, self)
            connection.start_server(threading.Event(), self.new_login(connection))
            self._connections = [*(live for live in self._connections if live.is_active()), connection]


class PasswordLogin(paramiko.ServerInterface):
    def __init__(self, server: SftpServer) -> None:
        self.server = server

    def get_allowed_auths(self, username: str) -> str:
        return "password"

    def check_auth_password(self, username: str, password: str | bytes) -> int:
        given = password.encode() if isinstance(password, str) else password
        right = hmac.compare_digest(given, self.server.password.encode()) and username == self.server.user
        return AUTH_SUCCESSFUL if right else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_UNKNOWN_CHANNEL_TYPE


class _Subsystem(paramiko.SubsystemHandler):
    def __init__(
        self, channel: paramiko.Channel, name: str, login: paramiko.ServerInterface, server: SftpServer
    ) -> None:
        super().__init__(channel, name, login)
        self.daemon = True
        self._session = server.new_session(channel)

    def start_subsystem(self, name: str, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._session.serve()


class SftpSession:
    """Serves one channel's requests in turn.

    The public methods are the operations, for subclasses to wrap. They take paths as the client sees them,
    made absolute, and refuse by raising `OSError`. paramiko's own SFTP server is not used, because it can't
    serve a name that isn't UTF-8 or announce `posix-rename`.
    """

    def __init__(self, root: Path, channel: paramiko.Channel) -> None:
        self.root = root
        self.channel = channel
        self.extensions = [wire.POSIX_RENAME]
        self._handles = (str(number).encode() for number in itertools.count())
        self._files: dict[bytes, int] = {}
        self._listings: dict[bytes, Iterator[tuple[str, os.stat_result]]] = {}

    def serve(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while not self.channel.closed:
                    length, kind, number = wire.HEADER.unpack(self._receive(wire.HEADER.size))
                    if not 5 <= length <= wire.LONGEST_PACKET:
                        return
                    reply, body = self.answer(kind, Fields(self._receive(length - 5)))
                    number = wire.VERSION if kind == Packet.INIT else number
                    self.channel.sendall(wire.packet(reply, number, body))
        finally:
            for file in self._files.values():
                os.close(file)

    def answer(self, kind: int, request: Fields) -> Reply:
        try:
            return self._carry_out(kind, request) or _status(StatusCode.OK, "Success")
        except OSError as error:
            return _status(_STATUS_BY_ERRNO.get(error.errno, StatusCode.FAILURE), error.strerror or "Failure")
        except (wire.MalformedError, KeyError, ValueError, OverflowError):
            return _status(StatusCode.BAD_MESSAGE, "Bad request")

    def open(self, path: str, flags: int) -> int:
        return os.open(self._local(path), flags | os.O_NONBLOCK, 0o666)

    def read(self, file: int, offset: int, length: int) -> bytes:
        return os.pread(file, min(length, _LONGEST_READ), offset)

    def write(self, file: int, offset: int, data: bytes) -> None:
        while data:
            written = os.pwrite(file, data, offset)
            data, offset = data[written:], offset + written

    def fstat(self, file: int) -> os.stat_result:
        return os.fstat(file)

    def close(self, file: int) -> None:
        os.close(file)

    def listing(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        children = list(self._local(path).iterdir())

        def still_there() -> Iterator[tuple[str, os.stat_result]]:
            for child in children:
                with suppress(FileNotFoundError):
                    yield child.name, child.lstat()

        return still_there()

    def rename(self, old: str, new: str, *, overwrite: bool) -> None:
        source, target = self._local(old, follow=False), self._local(new, follow=False)
        if not overwrite and os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists")
        source.replace(target)

    def remove(self, path: str) -> None:
        self._local(path, follow=False).unlink()

    def _carry_out(self, kind: int, request: Fields) -> Reply | None:
        """None is plain success."""

        def path() -> str:
            return posixpath.normpath("/" + request.text().lstrip("/"))

        match kind:
            case Packet.INIT:
                return Packet.VERSION, b"".join(wire.string(name) + wire.text("1") for name in self.extensions)
            case Packet.OPEN:
                handle = next(self._handles)
                self._files[handle] = self.open(path(), _open_flags(request.uint32()))
                return Packet.HANDLE, wire.string(handle)
            case Packet.OPENDIR:
                handle = next(self._handles)
                self._listings[handle] = self.listing(path())
                return Packet.HANDLE, wire.string(handle)
            case Packet.READ:
                data = self.read(self._files[request.string()], request.uint64(), request.uint32())
                return (Packet.DATA, wire.string(data)) if data else _status(StatusCode.END_OF_FILE, "End of file")
            case Packet.READDIR:
                found = itertools.islice(self._listings[request.string()], _NAMES_PER_REPLY)
                names = [_name(name, status) for name, status in found]
                return _names(names) if names else _status(StatusCode.END_OF_FILE, "End of file")
            case Packet.FSTAT:
                return Packet.ATTRS, _attributes(self.fstat(self._files[request.string()]))
            case Packet.STAT | Packet.LSTAT:
                return Packet.ATTRS, _attributes(self._local(path(), follow=kind == Packet.STAT).lstat())
            case Packet.REALPATH:
                return _names([_name(path())])
            case Packet.READLINK:
                return _names([_name(str(self._local(path(), follow=False).readlink()))])
            case Packet.WRITE:
                self.write(self._files[request.string()], request.uint64(), request.string())
            case Packet.CLOSE:
                handle = request.string()
                if self._listings.pop(handle, None) is None:
                    self.close(self._files.pop(handle))
            case Packet.FSETSTAT:
                file, mode = self._files[request.string()], request.attributes().mode
                if mode is not None:
                    os.fchmod(file, mode & 0o777)
            case Packet.MKDIR:
                self._local(path()).mkdir()
            case Packet.REMOVE:
                self.remove(path())
            case Packet.RENAME:
                self.rename(path(), path(), overwrite=False)
            case Packet.EXTENDED if request.string() in self.extensions:
                self.rename(path(), path(), overwrite=True)
            case _:
                raise OSError(errno.ENOSYS, "Not supported")
        return None

    def _local(self, path: str, *, follow: bool = True) -> Path:
        """Where a client's path is on disk. No link leads out of the root."""
        local = self.root / path.lstrip("/")
        if follow or local == self.root:
            local = Path(os.path.realpath(local))
        else:
            local = Path(os.path.realpath(local.parent), local.name)
        if not local.is_relative_to(self.root):
            raise PermissionError(errno.EACCES, "Permission denied")
        return local

    def _receive(self, count: int) -> bytes:
        received = b""
        while len(received) < count:
            if not (more := self.channel.recv(count - len(received))):
                raise EOFError
            received += more
        return received


def _open_flags(requested: int) -> int:
    access = os.O_RDONLY
    if requested & wire.OPEN_WRITE:
        access = os.O_RDWR if requested & wire.OPEN_READ else os.O_WRONLY
    return access | sum(flag for bit, flag in _OPEN_FLAGS.items() if requested & bit)


def _status(code: StatusCode, message: str) -> Reply:
    return Packet.STATUS, wire.uint32(code) + wire.text(message) + wire.text("en")


def _attributes(status: os.stat_result) -> bytes:
    return wire.attributes(status.st_size, status.st_mode, min(max(int(status.st_mtime), 0), 0xFFFF_FFFF))


def _name(name: str, status: os.stat_result | None = None) -> bytes:
    if status is None:
        return wire.text(name) + wire.text(name) + wire.NO_ATTRIBUTES
    line = f"{stat.filemode(status.st_mode)} {status.st_size:>12} {name}"
    return wire.text(name) + wire.text(line) + _attributes(status)


def _names(names: list[bytes]) -> Reply:
    return Packet.NAME, wire.uint32(len(names)) + b"".join(names)
