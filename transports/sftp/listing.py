"""Reading one open SFTP directory, with many requests in flight."""

import posixpath
import stat
from collections import deque
from collections.abc import Iterator

from rules.entries import Entry, Kind
from transports.posix import kind_of
from transports.sftp import wire
from transports.sftp.pipeline import Pipeline, StatusError
from transports.sftp.wire import Attributes, Packet, StatusCode

# A reply holds about 100 names. The number of requests in flight doubles each round trip, up to the most.
_FIRST_REQUESTS = 4
_MOST_REQUESTS = 64
_TYPE_BY_LETTER = {"d": stat.S_IFDIR, "l": stat.S_IFLNK}


def entries(pipeline: Pipeline, handle: bytes, directory: str) -> Iterator[Entry]:
    """Every entry, until the server says that there are no more. Closes the handle."""
    requests = deque(pipeline.send(Packet.READDIR, handle) for _ in range(_FIRST_REQUESTS))
    ended = False
    try:
        # Replies after the end are read too: a server may have worked on the requests in another order.
        while requests:
            try:
                names = pipeline.names(requests.popleft())
            except StatusError as refusal:
                if refusal.code != StatusCode.END_OF_FILE and not ended:
                    raise
                names = []
            ended = ended or not names
            if not ended:
                more = min(2, _MOST_REQUESTS - len(requests))
                requests.extend(pipeline.send(Packet.READDIR, handle) for _ in range(more))
            yield from _describe(pipeline, directory, names)
    finally:
        # Only queued, to leave with the next request: this also runs when a listing is garbage-collected.
        pipeline.forget(*requests, pipeline.send(Packet.CLOSE, handle))
    pipeline.flush()


def _describe(pipeline: Pipeline, directory: str, names: list[tuple[str, str, Attributes]]) -> list[Entry]:
    described = []
    links = []
    for name, line, attributes in names:
        if name in (".", ".."):
            continue
        file_type = stat.S_IFMT(attributes.mode or 0) or _TYPE_BY_LETTER.get(line[:1], stat.S_IFREG)
        if file_type == stat.S_IFLNK:
            path = wire.text(posixpath.join(directory, name))
            links.append((name, pipeline.send(Packet.READLINK, path), pipeline.send(Packet.STAT, path)))
        else:
            described.append(_entry(name, file_type, attributes))
    for name, where, what in links:
        try:
            link = next((leads_to for leads_to, _, _ in pipeline.names(where)), "")
        except StatusError:
            link = ""  # a link all the same
        try:
            attributes = pipeline.attributes(what)
        except StatusError:
            described.append(Entry(name, kind=Kind.OTHER, link=link))
        else:
            described.append(_entry(name, stat.S_IFMT(attributes.mode or 0) or stat.S_IFREG, attributes, link))
    return described


def _entry(name: str, file_type: int, attributes: Attributes, link: str | None = None) -> Entry:
    return Entry(name, attributes.size, attributes.time, kind=kind_of(file_type), link=link)
