"""Index pages: HTML in the styles of nginx, Apache, IIS and data portals, and nginx's JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from rules.entries import MOST_ENTRIES, Entry, Kind
from rules.errors import FileError, InputError
from rules.web.facts import Cell, Facts, RowReader, http_facts, whole_number
from rules.web.urls import decode, is_name, origin, segments

# A document tree takes twenty times the memory of its text, so a long page is parsed in slices of whole rows.
_SLICE = 128 << 10
_ROW_STARTS = [
    (re.compile(start, re.IGNORECASE), opening)
    for start, opening in [
        (rb"<tr\b", "<table>"),
        (rb"<li\b", ""),
        (rb"<br\b", ""),
        (rb"\n<(?:a|img) ", "<pre>"),
        (rb"<a ", ""),
        (rb"<", ""),
    ]
]
_MOST_TAGS = 2_000_000  # in a page that a selector needs whole
_MOST_JSON_VALUES = 5 * MOST_ENTRIES
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")
_HEADING = re.compile(r"\s*(?:index of\b|directory listing\b|listing of\b|\S+ - /)", re.IGNORECASE)
_PARENT = re.compile(r"\.\./?|\[?(?:to )?parent directory/?\]?", re.IGNORECASE)
_NOT_AN_INDEX = "the page is not an index of files (a login or maintenance page?)"
_KINDS = {"file": Kind.FILE, "directory": Kind.DIRECTORY}


def read_index(page: bytes | bytearray, url: str, rows: RowReader, selector: str | None = None) -> Iterator[Entry]:
    """The entries of the page that came from `url`. `FileError` if it is not an index, or is past a limit."""
    if re.match(rb"\s*\[", page):
        yield from _read_json(page)
        return
    reader = _HtmlReader(url, rows, selector)
    given: set[str] = set()
    for text in [_text(page)] if selector else _slices(page):
        reader.read(text)
        if reader.is_index:
            yield from (entry for name, entry in reader.found.items() if name not in given)
            given.update(reader.found)
            reader.found.clear()
    if not reader.is_index:
        raise FileError(_NOT_AN_INDEX)


def check_selector(selector: str) -> None:
    try:
        LexborHTMLParser("").css(selector)
    except SelectolaxError:
        raise InputError("expected a CSS selector, such as `#downloads a`") from None


class _HtmlReader:
    def __init__(self, url: str, rows: RowReader, selector: str | None) -> None:
        self._url, self._rows, self._selector = url, rows, selector
        self._server = _server(url)
        directory = urljoin(url, ".")
        self._directory = segments(directory)
        # Nearly every link is a bare name after one of these, and resolving it would take most of the time.
        starts = "|".join(map(re.escape, ["", "./", urlsplit(directory).path, directory]))
        self._plain_link = re.compile(rf"(?:{starts})([^:/?#\s]+/?)")
        self.found: dict[str, Entry] = {}
        self.is_index = False

    def read(self, text: str) -> None:
        if text.count("<") > _MOST_TAGS:
            raise FileError(f"the page has over {_MOST_TAGS:,} tags, and can't be read row by row")
        tree = LexborHTMLParser(text)
        for link in tree.css(self._selector or "a[href]"):
            href = (link.attrs.get("href") or "").strip()
            entry = self._entry(link, href)
            self.is_index = self.is_index or self._shows_index(link, entry)
            # An icon may link to the file too.
            if entry and ((earlier := self.found.get(entry.name)) is None or earlier.time is None):
                self.found[entry.name] = entry
        self.is_index = self.is_index or any(_HEADING.match(node.text()) for node in tree.css("title, h1, h2"))

    def _shows_index(self, link: LexborNode, entry: Entry | None) -> bool:
        label = link.text().strip()
        if entry is None:
            return bool(_PARENT.fullmatch(label))
        named = label == f"{entry.name}/" or (label == entry.name and "." in label)
        return named or entry.time is not None or self._selector is not None

    def _entry(self, link: LexborNode, href: str) -> Entry | None:
        """The name comes from the link's target, since its text may be shortened."""
        path = plain[1] if (plain := self._plain_link.fullmatch(href)) else self._path_within(href)
        name = decode(path.removesuffix("/").rpartition("/")[2])
        if not is_name(name):
            return None
        entry = self._facts(link).of(name)
        return entry._replace(size=None, exact_size=True, kind=Kind.DIRECTORY) if path.endswith("/") else entry

    def _path_within(self, href: str) -> str:
        """Empty unless the link leads to something directly in the listed directory."""
        try:
            url = urljoin(self._url, href)
            if href[:1] not in "?#" and _server(url) == self._server and segments(url)[:-1] == self._directory:
                return urlsplit(url).path
        except ValueError:
            pass
        return ""

    def _facts(self, link: LexborNode) -> Facts:
        cell = link.parent
        for _ in range(3):
            if cell is None or cell.tag == "pre":
                break
            if cell.tag in ("td", "th"):
                if (facts := self._rows.cells(_cells_after(cell))) != Facts():
                    return facts
                break
            cell = cell.parent
        facts = self._rows.line(_rest_of_line(link, forwards=True))
        return facts if facts != Facts() else self._rows.line(_rest_of_line(link, forwards=False))


def _server(url: str) -> str:
    """Behind a TLS gateway, a server may not know which scheme it is reached by."""
    return re.sub("^https?:", "", origin(url))


def _cells_after(cell: LexborNode) -> list[Cell]:
    cells: list[Cell] = []
    node = cell.next
    while node is not None and len(cells) < 8:
        if node.tag == "td":
            attributes = node.attributes
            cells.append(Cell(node.text().strip(), attributes.get("data-order") or attributes.get("data-size")))
        node = node.next
    return cells


def _rest_of_line(link: LexborNode, *, forwards: bool) -> str:
    """The text on one side of a link, as far as the line's end or another link."""
    text = ""
    node = link.next if forwards else link.prev
    while node is not None and node.tag not in ("a", "br", "hr") and "\n" not in text:
        text = text + node.text() if forwards else node.text() + text
        node = node.next if forwards else node.prev
    return text.partition("\n")[0] if forwards else text.rpartition("\n")[2]


def _slices(page: bytes | bytearray) -> Iterator[str]:
    start, opening = 0, ""
    for position in range(_SLICE, len(page) - _SLICE, _SLICE):
        for pattern, next_opening in _ROW_STARTS:
            if row := pattern.search(page, position, position + _SLICE):
                yield opening + _text(page[start : row.start()])
                start, opening = row.start(), next_opening
                break
    yield opening + _text(page[start:])


def _text(page: bytes | bytearray) -> str:
    """Bytes that aren't UTF-8 are percent-encoded, so that a link with one still names its file."""
    text = page.decode(errors="surrogateescape")
    return text if text.isascii() else _STRAY_BYTES.sub(lambda stray: quote(stray[0], errors="surrogateescape"), text)


def _read_json(page: bytes | bytearray) -> list[Entry]:
    def entry(row: dict[str, Any]) -> Entry:
        if not isinstance(row["name"], str):
            raise TypeError
        facts = http_facts(whole_number(str(row.get("size"))), str(row.get("mtime")))
        return facts.of(row["name"])._replace(kind=_KINDS.get(row["type"], Kind.OTHER))

    if sum(map(page.count, b",[")) > _MOST_JSON_VALUES:
        raise FileError(f"the index holds over {_MOST_JSON_VALUES:,} values")
    try:
        rows = json.loads(page.decode(errors="surrogateescape"), object_hook=entry, strict=False)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FileError(_NOT_AN_INDEX) from None
    if not all(isinstance(row, Entry) for row in rows):
        raise FileError(_NOT_AN_INDEX)
    return [row for row in rows if is_name(row.name)]
