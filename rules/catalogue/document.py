"""A catalogue's YAML as plain values, within limits, and plain values as YAML."""

from typing import Any

import yaml

from rules.catalogue import pitfalls
from rules.catalogue.pitfalls import Where
from rules.errors import InputError

LARGEST_FILE = 16 << 20
DEEPEST_NESTING = 20
MOST_VALUES = 300_000
LONGEST_KEY, LONGEST_TEXT = 1024, 256 << 10  # characters

_TAB = "indent with spaces, not tabs"
_QUOTE = "check the indentation, and put 'single quotes' around a value that starts with [ { * or holds a colon"
_NO_COLON = (
    "YAML reads {...} as `name: value` pairs, and a name here has no colon and blank after it;"
    " put 'single quotes' around a value that starts with { or holds a comma"
)
# By what libyaml's complaint holds.
_ADVICE = {
    "another document": "a catalogue is one document; remove this ---",
    "tab character": _TAB,
    "cannot start any token": f"{_TAB}, and quote a value that starts with @ or %",
    "escape": "a backslash is literal only in 'single quotes'",
    **dict.fromkeys(["did not find expected", "not allowed", "undefined alias"], _QUOTE),
}


class Document:
    """Knows each key's line.

    Scalars stay text, for the field to read: YAML would make `NO` a boolean and `0644` the number 420.
    """

    def __init__(self, content: bytes) -> None:
        if len(content) > LARGEST_FILE:
            raise InputError(f"a catalogue is at most {LARGEST_FILE >> 20} MiB")
        self._source = pitfalls.YamlText(content)
        self.blank: list[Where] = []
        """The fields that are left out of `values`, because they were given no value."""
        self._lines: dict[Where, int] = {}
        self._values = self._characters = 0  # with aliases written out
        try:
            _check_events(content)
            root = yaml.compose(content, yaml.CSafeLoader)
        except yaml.MarkedYAMLError as error:
            advice = next((f"; {text}" for clue, text in _ADVICE.items() if clue in (error.problem or "")), "")
            if "\N{NO-BREAK SPACE}".encode() in content:
                advice += "; the file also holds no-break spaces, which YAML doesn't take for blanks"
            raise _error(error.problem_mark, f"not valid YAML: {error.problem}{advice}") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise InputError(f"line {line}: not UTF-8 text: {error.reason}; save the file as UTF-8") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError("expected `hosts:` and `destinations:` at the top of the file")
        self.values: dict[str, Any] = self._read(root, (), 0)

    def error(self, where: Where, problem: object) -> InputError:
        if len(text := str(problem)) > 1000:  # it quotes a long value
            problem = f"{text[:300]}...{text[-300:]}"
        known = where
        while known and known not in self._lines:
            known = known[:-1]
        return InputError(f"line {self._lines.get(known, 1)}: {'.'.join(where)}: {problem}")

    def _read(self, node: yaml.Node, where: Where, depth: int) -> Any:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MOST_VALUES or self._characters > LARGEST_FILE or depth > DEEPEST_NESTING:
            limits = f"{MOST_VALUES:,} values, {LARGEST_FILE >> 20} MiB or {DEEPEST_NESTING} levels"
            raise _error(node.start_mark, f"the YAML aliases expand too far, past {limits}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*where, str(index)), depth + 1) for index, item in enumerate(node.value)]
        if len(node.value) > LONGEST_TEXT:
            raise self.error(where, f"a value is at most {LONGEST_TEXT:,} characters")
        return node.value

    def _mapping(self, node: yaml.MappingNode, where: Where, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error(key.start_mark, "a key must be plain text; quote a value that starts with {")
            if len(key.value) > LONGEST_KEY:
                raise _error(key.start_mark, f"a key is at most {LONGEST_KEY:,} characters")
            if key.tag.endswith(":merge"):
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise _error(key.start_mark, "<< takes `name: value` pairs")
                    merged = self._read(base, where, depth) | merged
                continue
            here = (*where, key.value)
            if key.value in own:
                raise _error(key.start_mark, f"{'.'.join(here)} is also given on line {self._lines[here]}")
            self._lines[here] = key.start_mark.line + 1
            if node.flow_style and self._source.lacks_colon(where, key, value):
                raise self.error(where, _NO_COLON)
            if problem := self._source.in_value(here, key, value):
                raise self.error(here, problem)
            own[key.value] = self._read(value, here, depth)
            if value.tag.endswith(":null"):
                # Levels alternate between fields and names. An empty field has its default,
                # but a name counts even with nothing after it.
                own[key.value] = None if len(here) % 2 else {} if len(here) == 2 else ""
        self.blank += [(*where, name) for name, value in own.items() if value is None]
        return {name: value for name, value in (merged | own).items() if value is not None}


def _error(mark: Any, problem: str) -> InputError:
    return InputError(f"line {mark.line + 1 if mark else 1}: {problem}")


def _check_events(content: bytes) -> None:
    """On the flat stream of events, before libyaml builds a tree of any size by recursion."""
    in_mapping: list[bool] = []  # for each collection that is open
    values = 0.0
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            in_mapping.pop()
        elif isinstance(event, yaml.NodeEvent):
            if problem := pitfalls.in_event(event):
                raise _error(event.start_mark, problem)
            values += 0.5 if in_mapping and in_mapping[-1] else 1  # a key and its value are one
            if values > MOST_VALUES:
                raise _error(event.start_mark, f"a catalogue holds at most {MOST_VALUES:,} values; apply it in parts")
            if isinstance(event, yaml.CollectionStartEvent):
                in_mapping.append(isinstance(event, yaml.MappingStartEvent))
                if len(in_mapping) > DEEPEST_NESTING:
                    raise _error(event.start_mark, f"a catalogue is nested at most {DEEPEST_NESTING} deep")


def to_yaml(values: object) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=LONGEST_TEXT)


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a block."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        has_odd_breaks = any(character in text for character in "\x85\u2028\u2029")  # only an escape keeps these
        style = '"' if has_odd_breaks else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)
