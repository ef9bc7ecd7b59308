"""What the query of a link says of the file that it leads to."""

import re
import string
from collections.abc import Collection
from urllib.parse import quote

from rules.language.secrets import carries_a_secret

QUERY_MARK = "?&"
"""In the path of an HTTP file, a query follows this. A `?` alone may be part of a name."""

# These sort an index, or say how to show a page or a file.
_PRESENTATION = re.compile(
    r"""(?: (?-i: C=[NMSD] | [ONMSD]=[AD] | [FV]=[012] ) | (?:sort|sort_?by|order_?by|layout)=\w*
          | (?:order|sort_?order|dir|direction)=(?:asc|desc)
          | (?:download|dl|raw|inline|attachment|view|preview) (?:=(?:[01]|true|false|yes|no)?)? | )""",
    re.VERBOSE | re.IGNORECASE,
)
_LANGUAGE = re.compile(r"lang=[\w-]*", re.IGNORECASE)  # another view of a page, but another file
_FURTHER_PAGE = re.compile(r"(?:page|pg)=(?![01]$)\d+|(?:offset|start|skip)=(?!0$)\d+|(?:marker|cursor)=.+", re.I)


def encode_query(query: str) -> str:
    """What is percent-encoded already stays as it is."""
    return quote(query, safe=string.punctuation.replace("#", ""), errors="backslashreplace")


def link_query(href: str, own: Collection[str], *, of_a_page: bool) -> str:
    """A link's query, or nothing if it doesn't choose a file.

    `own` is left out: the `key=value` that the Host adds to every URL itself, or `key=` for any value.
    """
    pairs = encode_query(href.partition("#")[0].partition("?")[2]).split("&")
    query = "&".join(pair for pair in pairs if pair not in own and pair.partition("=")[0] + "=" not in own)
    choices = (pair for pair in re.split("[&;]", query) if not _PRESENTATION.fullmatch(pair))
    return query if any(not (of_a_page and _LANGUAGE.fullmatch(pair)) for pair in choices) else ""


def asks_for_further_page(query: str) -> bool:
    return any(map(_FURTHER_PAGE.fullmatch, re.split("[&;]", query)))


def holds_a_secret(query: str) -> bool:
    pairs = (pair.partition("=") for pair in re.split("[&;]", query))
    return any(value and carries_a_secret(key) for key, _, value in pairs)


def name_with(name: str, query: str) -> str:
    """One name, with no directory in it."""
    return f"{name}?{query}".replace("/", "%2F").replace("\\", "%5C")
