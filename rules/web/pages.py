"""Index pages: HTML in the styles of nginx, Apache, IIS and data portals, and nginx's JSON."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from rules.entries import MOST_ENTRIES, NOT_WITHIN, UNKNOWN_TYPE, Entry, Kind
from rules.errors import FileError, InputError
from rules.names import printable
from rules.web.facts import Cell, Facts, RowReader, http_facts, whole_number
from rules.web.queries import QUERY_MARK, asks_for_further_page, holds_a_secret, link_query, name_with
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
_FIRST_ROWS = 50  # that are searched for a file, on a page with no link to one
_MOST_JSON_VALUES = 5 * MOST_ENTRIES
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")
_HEADING = re.compile(r"\s*(?:index of\b|directory listing\b|listing of\b|\S+ - /)", re.IGNORECASE)
_PARENT = re.compile(r"\.\./?|\[?(?:to )?parent directory/?\]?", re.IGNORECASE)
_NOT_AN_INDEX = "the page is not an index of files (a login or maintenance page?)"
_KINDS = {"file": Kind.FILE, "directory": Kind.DIRECTORY, "other": Kind.OTHER}
_PAGES = (".html", ".htm", ".shtml", ".xhtml", ".php", ".asp", ".aspx", ".jsp", ".cgi")
_FILE_NAME = re.compile(r"[^\s@:]+\.(?:[A-Za-z]\w{0,7}|\.>)")  # nginx and Apache end a shortened name with ..>
_SECRET = "its link holds a key or a signature, which would have to be stored"
_FURTHER_PAGES = Entry("(further pages)", kind=Kind.UNREAD, fault="only the first page of an index is read")
_MARKED = f"its name holds {QUERY_MARK}, which would be taken for the start of a query"


def read_index(
    page: bytes | bytearray, url: str, rows: RowReader, selector: str | None = None, own_query: Collection[str] = ()
) -> Iterator[Entry]:
    """The entries of the page that came from `url`. `own_query` is as for `link_query`.

    `FileError` if it is not an index, is past a limit, or lists files of which none can be used.
    """
    if re.match(rb"\s*\[", page):
        yield from _read_json(page)
        return
    reader = _HtmlReader(url, rows, selector, own_query)
    for text in [_text(page)] if selector else _slices(page):
        yield from reader.read(text)
    yield from reader.finish()


def check_selector(selector: str) -> None:
    try:
        LexborHTMLParser("").css(selector)
    except SelectolaxError:
        raise InputError("expected a CSS selector, such as `#downloads a`") from None


class _Link(NamedTuple):
    entry: Entry
    labelled: bool  # whether its text is the name in its path


class _HtmlReader:
    def __init__(self, url: str, rows: RowReader, selector: str | None, own_query: Collection[str]) -> None:
        self._url, self._rows, self._selector, self._own_query = url, rows, selector, own_query
        self._server = _server(url)
        directory = urljoin(url, ".")
        self._directory = segments(directory)
        self._own_name = decode(urlsplit(url).path.rpartition("/")[2])  # empty, unless a redirect led to a page
        # Nearly every link is a bare name after one of these, and resolving it would take most of the time.
        starts = "|".join(map(re.escape, ["", "./", urlsplit(directory).path, directory]))
        self._plain_link = re.compile(rf"(?:{starts})([^:/?#\s]+/?)")
        self._is_index = False
        self._found: dict[str, Entry] = {}
        self._given: set[str] = set()
        # What these are depends on the page's other links, so they wait for its end.
        self._by_query: dict[str, dict[str, _Link]] = {}  # by name, then by query
        self._elsewhere: dict[str, Entry] = {}
        self._unused: str | None = None  # a link or a row that shows that the index is not empty

    def read(self, text: str) -> Iterator[Entry]:
        """The next part of the page."""
        if text.count("<") > _MOST_TAGS:
            raise FileError(f"the page has over {_MOST_TAGS:,} tags, and can't be read row by row")
        tree = LexborHTMLParser(text)
        for link in tree.css(self._selector or "a[href]"):
            self._take(link, (link.attrs.get("href") or "").strip())
        self._is_index = self._is_index or any(_HEADING.match(node.text()) for node in tree.css("title, h1, h2"))
        if not (self._found or self._given or self._by_query or self._selector):
            self._unused = self._unused or self._row_in(tree)
        if self._is_index:
            yield from (entry for name, entry in self._found.items() if name not in self._given)
            self._given.update(self._found)
            self._found.clear()

    def finish(self) -> Iterator[Entry]:
        if not self._is_index:
            raise FileError(_NOT_AN_INDEX)
        rest = [entry for name, links in self._by_query.items() for entry in self._files(name, links)]
        self._given.update(entry.name for entry in rest)
        rest += [entry for name, entry in self._elsewhere.items() if name not in self._given]
        if self._unused and not (self._given or rest):
            raise FileError(f"the page lists `{printable(self._unused[:100])}`, but links to no file in this directory")
        yield from rest

    def _take(self, link: LexborNode, href: str) -> None:
        """The name comes from the link's target, since its text may be shortened."""
        path = plain[1] if (plain := self._plain_link.fullmatch(href)) else self._path_within(href)
        name = decode((path or "").removesuffix("/").rpartition("/")[2])
        query = link_query(href, self._own_query, of_a_page=_is_page(name)) if "?" in href else ""
        if path is None or not (is_name(name) if path else query):
            self._pass_over(link, href)
            return
        entry = self._facts(link).of(name)
        if path.endswith("/") and query and _stands_as_a_file(link, entry):
            name += "/"
        elif path.endswith("/"):
            entry, query = entry._replace(size=None, exact_size=True, kind=Kind.DIRECTORY), ""
        elif QUERY_MARK in name:
            entry = entry._replace(fault=_MARKED)
        elif name == self._own_name:
            if not (query and (self._selector or _stands_as_a_file(link, entry))):
                if asks_for_further_page(query):
                    self._elsewhere[_FURTHER_PAGES.name] = _FURTHER_PAGES
                return  # this index, sorted or paged
        elif "?" in href and not query and _is_page(name) and not _is_labelled(link, name):
            return  # the same, by the name of the page that makes it
        self._is_index = self._is_index or self._shows_index(link, entry, query)
        # An icon may link to the file too.
        if query or (entry.kind is Kind.FILE and _is_page(name)):
            links = self._by_query.setdefault(name, {})
            first = links.get(query, _Link(entry, False))
            links[query] = _Link(first.entry if first.entry.time else entry, first.labelled or _is_labelled(link, name))
        elif (earlier := self._found.get(name)) is None or earlier.time is None:
            self._found[name] = entry

    def _shows_index(self, link: LexborNode, entry: Entry, query: str) -> bool:
        label = link.text().strip()
        named = label == f"{entry.name}/" or ("." in label and (label == entry.name or query.endswith(f"={label}")))
        return named or entry.time is not None or self._selector is not None

    def _files(self, name: str, links: dict[str, _Link]) -> Iterator[Entry]:
        """Each query makes a file of its own, unless it only goes with a file's one link, as a version may."""
        alone = len(links) == 1 and name not in self._given
        for query, (entry, labelled) in links.items():
            fetch_as = name + QUERY_MARK + query
            if not query:
                if alone:  # beside them, it is the page that serves the others
                    yield entry
            elif holds_a_secret(query):
                if alone and (labelled or _FILE_NAME.fullmatch(name)) and not _is_page(name):
                    yield entry  # it may yet be served without its query, to the Host's own login
                else:
                    yield Entry(name_with(name, "..."), kind=Kind.UNREAD, fault=_SECRET)
            elif alone and labelled and not _is_page(name):
                yield entry._replace(fetch_as=fetch_as)
            else:
                yield entry._replace(name=name_with(name, query), fetch_as=fetch_as)

    def _pass_over(self, link: LexborNode, href: str) -> None:
        """Note a link that can't be used, if it seems to be a file's rather than a way round the site."""
        label = link.text().strip()
        if _PARENT.fullmatch(label):
            self._is_index = True
            return
        try:
            parts = urlsplit(url := urljoin(self._url, href))
        except ValueError:
            parts = urlsplit(url := "")
        path = segments(url) if parts.netloc else ()
        leads_up = path == self._directory[: len(path)] and not parts.query and not href.startswith("#")
        if parts.scheme == "mailto" or (parts.netloc and leads_up):
            return
        last = path[-1] if path and path != self._directory else ""
        entry = self._facts(link).of(last if _is_labelled(link, last) else label)
        named = bool(_FILE_NAME.fullmatch(entry.name)) and not _is_page(entry.name)
        if entry.time is not None and (named or (last and label.removesuffix("/") == last)):
            kind = Kind.DIRECTORY if label.endswith("/") else Kind.FILE
            self._elsewhere[entry.name] = entry._replace(kind=kind, fault=NOT_WITHIN)
        elif named or (_FILE_NAME.fullmatch(last) and not last.lower().endswith((*_PAGES, ".pdf"))):
            self._unused = self._unused or label or last

    def _row_in(self, tree: LexborHTMLParser) -> str | None:
        """Text with a time and a size, as a file's row has."""
        for block in tree.css("tr, li, pre")[:_FIRST_ROWS]:
            text = block.text(separator=" ")
            for line in text.splitlines()[:_FIRST_ROWS] if block.tag == "pre" else [text]:
                facts = self._rows.line(row := " ".join(line.split()))
                if facts.time is not None and facts.size is not None and not _PARENT.search(row):
                    return row
        return None

    def _path_within(self, href: str) -> str | None:
        """Of what is directly in the listed directory. Empty for the directory itself, and None for anything else."""
        try:
            url = urljoin(self._url, href)
            if href[:1] not in "#" and _server(url) == self._server:
                if segments(url) == self._directory:
                    return ""
                if segments(url)[:-1] == self._directory:
                    return urlsplit(url).path
        except ValueError:
            pass
        return None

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


def _fault_of(name: str) -> str | None:
    return NOT_WITHIN if not is_name(name) else _MARKED if QUERY_MARK in name else None


def _is_page(name: str) -> bool:
    """The empty name is the index's own."""
    return not name or name.lower().endswith(_PAGES)


def _stands_as_a_file(link: LexborNode, entry: Entry) -> bool:
    return entry.size is not None or bool(_FILE_NAME.fullmatch(link.text().strip()))


def _is_labelled(link: LexborNode, name: str) -> bool:
    label = link.text().strip()
    return label == name or (label.endswith("..>") and name.startswith(label[:-3]))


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
        name, kind = row["name"], _KINDS.get(row["type"])
        fault = UNKNOWN_TYPE if kind is None else _fault_of(name)
        return facts.of(name)._replace(kind=kind or Kind.OTHER, fault=fault)

    if sum(map(page.count, b",[")) > _MOST_JSON_VALUES:
        raise FileError(f"the index holds over {_MOST_JSON_VALUES:,} values")
    try:
        rows = json.loads(page.decode(errors="surrogateescape"), object_hook=entry, strict=False)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FileError(_NOT_AN_INDEX) from None
    if not all(isinstance(row, Entry) for row in rows):
        raise FileError(_NOT_AN_INDEX)
    return [row for row in rows if row.name not in (".", "..")]
