"""Where YAML reads a value as something other than what was typed."""

import codecs
import re
from functools import cached_property
from typing import Any

import yaml

Where = tuple[str, ...]

_IN_QUOTES = "put 'single quotes' around the value"
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_PROPERTY_OF_LINES = re.compile(r"scheduler\.force|alias\..+|\w+\.(headers|postConnectCmd)", re.IGNORECASE)
_ESCAPED = re.compile("[\a\b\v\f\x1b]")
_WRAPPED_AFTER = 80  # columns: programs that write YAML break no shorter line


def in_event(event: yaml.NodeEvent) -> str | None:
    """What is wrong with a tag or an anchor. The tree that is built from the events no longer shows them."""
    if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
        return f"YAML takes a word that starts with ! for a tag, and drops it; {_IN_QUOTES}"
    if isinstance(event, yaml.ScalarEvent) and event.anchor and not (event.value or event.style):
        return f"YAML takes a word that starts with & for an anchor, and drops it; {_IN_QUOTES}"
    return None


class YamlText:
    """The text of a document that libyaml has read."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def lacks_colon(self, where: Where, key: Any, value: Any) -> bool:
        """As in `{.*}`, `{a:b}` and `{a: b,c}`. Only a name can stand alone, in the mapping at `where`."""
        if len(where) == 1 or where[2:] in (("aliases",), ("movers",)):
            return False
        return value.tag.endswith(":null") and not value.value and ":" not in self._between(key, value)

    def in_value(self, where: Where, key: Any, value: Any) -> str | None:
        """What is wrong with the value of the key at `where`."""
        if value.id != "scalar":
            return None
        if _reads_lines(where) and self._joins_lines(key, value):
            return f"YAML would join these lines into one; write `{key.value}: |` above them"
        if value.style == ">" and not value.value:
            return f"YAML takes > for the start of a block of text, which is empty here; {_IN_QUOTES}"
        if where[2:3] in (("properties",), ("metadata",)) and where[3:] and value.tag.endswith(":null"):
            if value.value not in ("", "null"):
                return f"YAML takes {value.value} for no value; {_IN_QUOTES}, or leave it blank"
            if re.match(r"\s+#[^\s#]", self._rest_of_line(value.end_mark)):
                return f"YAML takes # for the start of a comment; {_IN_QUOTES}, or put a blank after the #"
        if where[2:3] in (("properties",), ("directory",), ("aliases",)) and _ESCAPED.search(value.value):
            return "a backslash in \"double quotes\" has made a control character; it is literal in 'single quotes'"
        return None

    def _joins_lines(self, key: Any, value: Any) -> bool:
        """Whether it is several lines with no `|`, other than one line that was wrapped."""
        if value.style == "|" or " " not in value.value or value.value.lstrip().startswith("$("):
            return False
        first, last = value.start_mark.line, value.end_mark.line
        if value.style == ">":
            return sum(bool(line.strip()) for line in self._lines[first + 1 : last]) > 1
        if first == last or "\n" in value.value:
            return False
        lines = [self._rest_of_line(value.start_mark), *self._lines[first + 1 : last]]
        lines.append(self._lines[last][: value.end_mark.column])
        if sum(bool(line.strip(" \t\"'")) for line in lines) < 2:
            return False
        return (
            key.start_mark.line < first
            or not lines[0].strip(" \t\"'")
            or any(
                len(self._lines[number]) < _WRAPPED_AFTER and self._lines[number + 1].lstrip().startswith(tuple("/(["))
                for number in range(first, last)
            )
        )

    def _between(self, key: Any, value: Any) -> str:
        start, end = key.end_mark, value.end_mark
        if start.line == end.line:
            return self._rest_of_line(start)[: end.column - start.column]
        return self._rest_of_line(start).partition("#")[0]

    def _rest_of_line(self, mark: Any) -> str:
        line: str = self._lines[mark.line]
        return line[mark.column :]

    @cached_property
    def _lines(self) -> list[str]:
        """As libyaml counts them."""
        wide = self._content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return [*re.split("\r\n|[\r\n\x85\u2028\u2029]", self._content.decode("utf-16" if wide else "utf-8-sig")), ""]


def _reads_lines(where: Where) -> bool:
    if where[2:] in (("directory",), ("properties",)) or where[2:-1] == ("aliases",):
        return True
    return where[2:3] == ("properties",) and bool(_PROPERTY_OF_LINES.fullmatch(".".join(where[3:])))
