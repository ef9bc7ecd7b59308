"""WebDAV's answer to PROPFIND, read as it arrives."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from rules.entries import NOT_WITHIN, Entry, Kind
from rules.errors import FileError
from rules.web.facts import bare_etag, http_facts, whole_number
from rules.web.urls import is_name, segments

QUESTION = (
    b'<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:"><prop>'
    b"<resourcetype/><getcontentlength/><getlastmodified/><getetag/></prop></propfind>"
)
_LONGEST_RESPONSE = 1 << 20


class Multistatus:
    """Feed it the reply, then ask. It raises `FileError` if the reply is malformed or unfinished."""

    def __init__(self, *, etags: bool = True) -> None:
        self._etags = etags
        self._parser: XMLPullParser[Element] = XMLPullParser()
        self._last_tag = ""
        self._unfinished = 0  # bytes since the last whole response, which are held as a tree
        self._by_parent: defaultdict[tuple[str, ...], list[Entry]] = defaultdict(list)
        self._has_rows = False
        self._missing = 0  # responses that say 404

    def feed(self, data: bytes) -> None:
        with _well_formed():
            self._unfinished += len(data)
            self._parser.feed(data)
            self._take()
        if self._unfinished > _LONGEST_RESPONSE:
            raise FileError(f"the server's listing says over {_LONGEST_RESPONSE >> 20} MiB of one entry")

    def subject(self) -> Entry | None:
        """What a reply of depth 0 is about."""
        self._finish()
        return next((entries[0] for entries in self._by_parent.values()), None)

    def members(self, url: str) -> list[Entry]:
        """What is in the collection that was asked for at `url`."""
        self._finish()
        directory = segments(url)
        if directory not in self._by_parent and self._by_parent:
            # It is empty, or a gateway has changed the paths. Either way its own comes first in depth.
            parent = min(self._by_parent, key=len)
            own, *others = self._by_parent[parent]
            if others:
                raise FileError("the server's listing is of another directory")
            if own.kind is not Kind.DIRECTORY:
                raise FileError("it is not a directory")
            directory = (*parent, own.name)
        members = list(self._members(directory))
        if not members and self._missing:
            raise FileError("the server says of all that it lists that it is missing")
        if self._has_rows and not self._by_parent:
            raise FileError("the server's listing has no entry that can be read")
        return members

    def _members(self, directory: tuple[str, ...]) -> Iterator[Entry]:
        """Some servers list deeper than they were asked to, which loses nothing if they list the way there."""
        below = {(*directory, entry.name) for entry in self._by_parent.get(directory, ())}
        for parent, entries in self._by_parent.items():
            if parent[: len(directory) + 1] in below:
                continue
            for entry in entries:
                if parent == directory and is_name(entry.name):
                    yield entry
                elif not entry.name and entry.kind is Kind.FILE:
                    yield Entry("(a response with no href)", kind=Kind.UNREAD)
                elif entry.name and (*parent, entry.name) != directory[: len(parent) + 1]:
                    yield entry._replace(fault=NOT_WITHIN)

    def _finish(self) -> None:
        with _well_formed():
            self._parser.close()
            self._take()
            if self._last_tag != "{DAV:}multistatus":
                raise ValueError

    def _take(self) -> None:
        for _, element in cast(Iterator[tuple[str, Element]], self._parser.read_events()):
            self._last_tag = element.tag
            self._has_rows = self._has_rows or element.tag.lower().endswith(("response", "href"))
            if element.tag == "{DAV:}response":
                self._note(element)
                element.clear()
                self._unfinished = 0

    def _note(self, response: Element) -> None:
        status = response.findtext("{DAV:}status", "")
        if " 507" in status:
            raise FileError("the server cut the listing short")
        if " 404" in status:
            self._missing += 1
            return
        # A property that the server doesn't have is named too, and is empty.
        values = {each.tag: each.text for each in response.iter() if each.text}
        href = response.findtext("{DAV:}href", "").strip()
        *parent, name = segments(href.replace("#", "%23").replace("?", "%3F")) or ("",)
        size = whole_number(values.get("{DAV:}getcontentlength"))
        entry = http_facts(size, values.get("{DAV:}getlastmodified")).of(name)
        if href.endswith("/") or next(response.iter("{DAV:}collection"), None) is not None:
            entry = entry._replace(size=None, kind=Kind.DIRECTORY)
        elif self._etags:
            entry = entry._replace(etag=bare_etag(values.get("{DAV:}getetag")))
        self._by_parent[tuple(parent)].append(entry)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (ParseError, ValueError, LookupError):
        raise FileError("the server's reply is not a whole WebDAV listing") from None
