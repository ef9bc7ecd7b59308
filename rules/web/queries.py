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
    r"""(?: C=[NMSD] | [ONMSD]=[AD] | [FV]=[012] | (?:sort|sort_?by|order_?by|layout|lang)=\w*
          | (?:order|sort_?order|dir|direction)=(?:asc|desc)
          | (?:download|dl|raw|inline|attachment|view|preview) (?:=(?:[01]|true|false|yes|no)?)? | )""",
    re.VERBOSE | re.IGNORECASE,
)


def encode_query(query: str) -> str:
    """What is percent-encoded already stays as it is."""
    return quote(query, safe=string.punctuation.replace("#", ""), errors="backslashreplace")


def link_query(href: str, own: Collection[str]) -> str:
    """A link's query, or nothing if it doesn't choose a file.

    `own` is left out: the `key=value` that the Host adds to every URL itself, or `key=` for any value.
    """
    pairs = encode_query(href.partition("#")[0].partition("?")[2]).split("&")
    query = "&".join(pair for pair in pairs if pair not in own and pair.partition("=")[0] + "=" not in own)
    return "" if all(map(_PRESENTATION.fullmatch, re.split("[&;]", query))) else query


def holds_a_secret(query: str) -> bool:
    pairs = (pair.partition("=") for pair in re.split("[&;]", query))
    return any(value and carries_a_secret(key) for key, _, value in pairs)


def name_with(name: str, query: str) -> str:
    """One name, with no directory in it."""
    return f"{name}?{query}".replace("/", "%2F").replace("\\", "%5C")
