"""What the three object stores have in common.

A small file costs one request each way. An upload appears under its name, whole, with its last request,
so there are no temporary names; and nothing is asked beforehand, which a login that may only write would refuse.
"""

import posixpath
import re
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from rules.entries import NOT_WITHIN, Entry, Kind
from rules.errors import FileError, HostError, MissingError, TradewindError
from rules.names import printable
from rules.properties.cloud import StoreOptions
from rules.web.facts import http_time, server_clock
from transports.cloud.parts import Cutter, Limits, Part
from transports.cloud.refusals import Refusal
from transports.cloud.wire import CloudReply, CloudRequest, SocketPool
from transports.contract import Begin, Endpoint, Transport, Upload, Verified
from transports.curl import NetworkRoute

_ABORT_GRACE = 0.5  # seconds that a failed upload waits for its parts to be discarded; that goes on afterwards
_MOST_EMPTY_PAGES = 10_000  # in a row: a run of deleted objects makes a few
_UNREACHABLE = "has keys with an empty, `.` or `..` segment, which can't be discovered"


class Page(NamedTuple):
    entries: list[Entry]  # named by their whole keys
    next: str | None


class ObjectStore(Transport):
    """A subclass sets itself up after this constructor, and then calls `_log_in`."""

    limits: ClassVar[Limits]
    running_md5: ClassVar[bool] = False  # whether the store checks the whole file rather than each part
    encodings: ClassVar[tuple[str, ...]] = ("identity", "gzip")  # to ask for, until the stored bytes come

    def __init__(
        self, endpoint: Endpoint, options: StoreOptions, part_size: int, *, verify: bool | str | None = None
    ) -> None:
        """`verify` is the block's word on certificates, or its CA file. The Properties come first."""
        login, ectrans = endpoint.login, endpoint.properties.ectrans
        if login.cloud is None and (login.password or login.private_key or login.token):
            raise HostError("an object store takes an aws, gcp or azure credentials block, not a password or key")
        if endpoint.port is not None:
            raise HostError("the URL of an object store names a bucket; its server and port go in the url property")
        with misconfigured():
            self._bucket = options.bucket(endpoint.hostname)
        self._options, self._part_size, self._pace = options, part_size, endpoint.pace
        said = options.model_fields_set & {"ssl_validation", "ca_file"}
        self._route = NetworkRoute(
            options.ssl_validation if said else verify is not False,
            options.ca_file or (verify if isinstance(verify, str) else None),
            options.proxy,
            ectrans.connect_timeout,
            ectrans.stall_timeout,
        )
        self._wire = SocketPool(self._route)
        self._paced = True  # whether the caller's pacing still covers the next request

    @abstractmethod
    def _sign(self, request: CloudRequest) -> CloudRequest:
        """Add the login, just before the request is sent."""

    @abstractmethod
    def _object(self, method: str, key: str) -> CloudRequest:
        """A GET, HEAD or DELETE of one object."""

    @abstractmethod
    def _listing(self, prefix: str, after: str | None, most: int | None = None) -> CloudRequest: ...

    @abstractmethod
    def _page(self, body: bytes) -> Page:
        """`ValueError` if it is not a page of a listing."""

    @abstractmethod
    def _new_bucket(self) -> CloudRequest: ...

    @abstractmethod
    def _put_whole(self, key: str, part: Part) -> Verified: ...

    @abstractmethod
    def _put_parts(self, key: str, parts: Iterator[Part]) -> Verified: ...

    def _redirected(self, reply: CloudReply) -> bool:
        """Whether a refusal of the first request showed where to ask instead."""
        return False

    def _version(self, headers: Mapping[str, str]) -> str | None:
        """A download's ETag, in the form that listings have."""
        return bare(headers.get("etag"))

    def list(self, directory: str) -> Iterator[Entry]:
        prefix = self._key(directory, "list")
        prefix += "/" if prefix and not prefix.endswith("/") else ""
        doing, after, found, empty = f"list {directory or '/'}", None, not prefix, 0
        faulty: set[bool] = set()
        while True:
            with self._operation(paced=after is None):
                reply = self._ask(self._listing(prefix, after), doing)
            page, clock = self._read_page(reply, doing), server_clock(reply.headers)
            for entry in page.entries:
                found = True
                if named := _relative(entry, prefix):
                    faulty.add(bool(named.fault))
                    yield named.aged(clock)
            if not page.next:
                break
            if page.next == after:
                raise HostError(printable(f"can't {doing}: the server sends the same page again"))
            if (empty := 0 if page.entries else empty + 1) > _MOST_EMPTY_PAGES:
                raise HostError(printable(f"can't {doing}: the server sends empty pages without end"))
            after = page.next
        if not found:
            raise MissingError(printable(f"can't {doing}: there is nothing under that name"))
        if faulty == {True}:
            raise FileError(printable(f"can't {doing}: it only {_UNREACHABLE}"))

    def fetch(
        self,
        path: str,
        write: Callable[[bytes], object],
        expected_size: int | None = None,
        *,
        offset: int = 0,
        begin: Begin | None = None,
    ) -> Entry:
        # One request reads one version from end to end, so nothing can change on the way.
        with self._operation():
            reply, position, size = self._open(path, offset)
            modified = http_time(reply.headers.get("last-modified"))
            entry = Entry(posixpath.basename(path), size, modified, etag=self._version(reply.headers))
            if begin:
                begin(entry, position)
            for block in self._wire.stream(reply):
                write(block)
                position += len(block)
        if position != size:
            raise FileError(f"can't read {printable(path)}: the server sent {position} bytes of a file of {size}")
        return entry

    def stage(self, upload: Upload) -> Verified:
        key = self._file_key(upload.path, "write")
        cutter = Cutter(upload, self._part_size, self.limits, checked=not self._options.ignore_check)
        with closing(cutter), self._operation():
            parts = cutter.parts(self._wire.advance, running_md5=self.running_md5)
            first = next(parts)
            return self._put_whole(key, first) if first.last else self._put_parts(key, chain([first], parts))

    def make_directory(self, path: str) -> None:
        """A directory is there as soon as a file is in it."""

    def publish(self, upload: Upload, upcoming: Upload | None = None) -> None:
        """`stage` has given the file its name."""

    def remove(self, path: str) -> None:
        with self._operation(), suppress(MissingError):
            self._ask(self._object("DELETE", self._file_key(path, "remove")), f"remove {path}", missing=MissingError)

    def close(self) -> None:
        self._wire.close()

    def _log_in(self) -> None:
        """List one name. Being denied that is fine: the store knows the login, which may be one that only writes."""
        doing = f"open {self._bucket}"

        def look() -> CloudReply:
            request = self._listing(self._options.key_prefix or "", None, 1)
            return self._wire.finish(self._start(request), self._route.connect_timeout)

        try:
            reply = look()
            if reply.status != 200 and self._redirected(reply):
                reply = look()
            if reply.status == 200:
                self._read_page(reply, doing)
            elif reply.status == 404 and self._options.make_bucket:
                made = self._wire.finish(self._start(self._new_bucket()))
                if made.status >= 300 and look().status != 200:  # another lane may have been first
                    raise Refusal.of(made).error(f"make {self._bucket}")
            else:
                refusal = Refusal.of(reply)
                error = refusal.error(doing)
                if not (isinstance(error, FileError) and refusal.status == 403 and refusal.code):
                    raise error
        except BaseException as error:
            self.close()
            if isinstance(error, FileError):
                raise HostError(str(error)) from None
            raise

    @contextmanager
    def _operation(self, *, paced: bool = True) -> Iterator[None]:
        self._paced = paced
        try:
            yield
        finally:
            self._wire.cancel()

    def _start(self, request: CloudRequest) -> CloudReply:
        if not self._paced:
            self._pace()
        self._paced = False
        return self._wire.start(self._sign(request))

    def _ask(
        self, request: CloudRequest, doing: str, *, missing: type[MissingError | HostError] = HostError
    ) -> CloudReply:
        return self._accepted(self._start(request), doing, missing=missing)

    def _accepted(
        self, reply: CloudReply, doing: str, *, missing: type[MissingError | HostError] = HostError
    ) -> CloudReply:
        if not 200 <= self._wire.finish(reply).status < 300:
            raise Refusal.of(reply).error(doing, missing=missing)
        return reply

    def _read_page(self, reply: CloudReply, doing: str) -> Page:
        try:
            return self._page(reply.body)
        except (ValueError, LookupError, TypeError):
            raise HostError(printable(f"can't {doing}: {reply.server} did not answer with a whole listing")) from None

    def _open(self, path: str, offset: int) -> tuple[CloudReply, int, int]:
        """A reply that carries the stored bytes, where they start, and the size of the file.

        Some stores and gateways expand a stored gzip unless it is asked for, and others compress if it is.
        """
        for encoding in self.encodings:
            request = self._object("GET", self._file_key(path, "read"))
            request.headers |= {"accept-encoding": encoding} | ({"range": f"bytes={offset}-"} if offset else {})
            reply = self._wire.headers(self._start(request))
            if reply.status == 416 and offset:  # the file is shorter now
                self._wire.finish(reply)
                return self._open(path, 0)
            if reply.status not in (200, 206):
                raise Refusal.of(self._wire.finish(reply)).error(f"read {path}", missing=MissingError)
            if (extent := stored_extent(reply)) and extent[0] in (0, offset):
                return reply, *extent
            self._wire.cancel()
        raise FileError(f"can't read {printable(path)}: the server won't send the bytes as stored, with their size")

    def _send_parts(
        self, key: str, parts: Iterable[Part], request: Callable[[Part], CloudRequest], at_once: int
    ) -> Iterator[tuple[Part, CloudReply]]:
        """Each part with the reply that accepted it, in order."""
        flying: deque[tuple[Part, CloudReply]] = deque()
        for part in chain(parts, [None]):
            while flying and (part is None or len(flying) >= at_once or flying[0][1].done):
                sent, reply = flying.popleft()
                yield sent, self._accepted(reply, f"write {key}")
            if part:
                flying.append((part, self._start(request(part))))

    @contextmanager
    def _or_abort(self, abort: CloudRequest) -> Iterator[None]:
        """Discard the parts of an upload that fails, over a socket of its own, since ours may be closed or stalled."""

        def send() -> None:
            with suppress(TradewindError):
                self._pace()
            with suppress(HostError), closing(SocketPool(self._route)) as wire:
                wire.finish(wire.start(self._sign(abort)))

        try:
            yield
        except BaseException:
            self._wire.cancel()
            aborting = threading.Thread(target=send, name="abort-upload", daemon=True)
            aborting.start()
            aborting.join(_ABORT_GRACE)
            raise

    def _damaged(self, key: str, cause: str) -> FileError:
        """Take back an object that is not what was sent, if the login may."""
        self._wire.finish(self._start(self._object("DELETE", key)))
        return FileError(f"can't write {printable(key)}: {cause}")

    def _key(self, path: str, action: str) -> str:
        relative = re.sub(r"\A(?:\.?/)*(?:\.\Z)?", "", path)
        key = (self._options.key_prefix or "") + relative
        # Whatever is on the way to the store may resolve dots, and so reach another key or bucket.
        if {".", ".."} & set(re.split(r"[/\\]", key)) or re.search(r"[\0\ud800-\udfff]", key):
            raise FileError(f"can't {action} {printable(path)}: it is not a possible name in an object store")
        return key

    def _file_key(self, path: str, action: str) -> str:
        key = self._key(path, action)
        if not key or key.endswith("/"):  # an empty key would address the bucket itself
            raise FileError(f"can't {action} {printable(path or '/')}: it is a directory")
        return key


@contextmanager
def misconfigured(what: str = "") -> Iterator[None]:
    """A mistake in the Host or its block fails every file."""
    try:
        yield
    except ValueError as error:
        raise HostError(f"{what}: {error}" if what else str(error)) from None


def block_of(endpoint: Endpoint) -> Mapping[str, Any]:
    return endpoint.login.cloud or {}


def bare(etag: str | None) -> str | None:
    return etag.strip('"') if etag else None


def iso_time(text: str | None) -> float | None:
    """In whole seconds, which is all that a download's headers have."""
    return datetime.fromisoformat(text).timestamp() // 1 if text else None


def _relative(entry: Entry, prefix: str) -> Entry | None:
    """None for the marker that stands for the directory itself."""
    if not entry.name.startswith(prefix):
        raise HostError(f"the server listed {printable(entry.name)} under {printable(prefix)}")
    name = entry.name.removeprefix(prefix)
    if name in ("/", "./", "../"):  # as a directory, it would be taken for another
        return Entry(name, kind=Kind.DIRECTORY, fault=_UNREACHABLE)
    if name in (".", ".."):
        return Entry(name, kind=Kind.OTHER, fault=NOT_WITHIN)
    if name.endswith("/"):
        entry, name = Entry(name, kind=Kind.DIRECTORY), name[:-1]
    return entry._replace(name=name) if name else None


def stored_extent(reply: CloudReply) -> tuple[int, int] | None:
    """Where a reply's bytes start and the size of the object. None if they were recoded, or may have been."""
    headers = reply.headers
    encoding = headers.get("content-encoding", "identity")
    if headers.get("etag", "").startswith("W/") or headers.get("x-goog-stored-content-encoding", encoding) != encoding:
        return None
    if reply.status == 206:
        span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("content-range", ""))
        return (int(span[1]), int(span[2])) if span else None
    size = headers.get("x-goog-stored-content-length") or headers.get("content-length", "")
    return (0, int(size)) if size.isdecimal() else None
