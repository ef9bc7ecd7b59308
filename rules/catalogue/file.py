"""Reading and writing a catalogue file."""

from collections.abc import Mapping
from typing import Any

import yaml
from pydantic import ValidationError

from rules.catalogue.destinations import DestinationSpec, Expectation, Notifications
from rules.catalogue.fields import FieldError, Spec
from rules.catalogue.groups import GroupSpec, MoverSpec
from rules.catalogue.hosts import HostSpec
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.language.source import suggestion

LARGEST_FILE = 16 * 1024 * 1024
DEEPEST_NESTING = 20
MOST_VALUES = 300_000  # counted with YAML aliases written out

_SPECS: dict[str, type[Spec]] = {
    "hosts": HostSpec,
    "destinations": DestinationSpec,
    "groups": GroupSpec,
    "movers": MoverSpec,
    "expect": Expectation,
    "notifications": Notifications,
}

Where = tuple[str, ...]


def read_catalogue(content: bytes) -> tuple[Catalogue, list[str]]:
    """Parse and check a catalogue file; also returns what it says to no effect.

    An error names the line, the Host or Destination, the field and the cause.
    """
    if len(content) > LARGEST_FILE:
        raise InputError(f"a catalogue is at most {LARGEST_FILE >> 20} MiB")
    document = _Document(content)
    try:
        catalogue = Catalogue.model_validate(document.values)
    except ValidationError as error:
        # A misspelt field also shows as a missing one, and the misspelling is the better clue.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = tuple(str(part) for part in problems[0]["loc"] if part != "[key]")
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        cause = _explain(problems[0], where)
        raise InputError(f"line {document.line_of(where)}: {'.'.join(where)}: {cause}{more}") from None
    notices = []
    for section in ("hosts", "destinations"):
        for name, spec in getattr(catalogue, section).items():
            try:
                notices += [f"{name}: {notice}" for notice in spec.validate_fully()]
            except FieldError as error:
                where = (section, name, error.field)
                raise InputError(f"line {document.line_of(where)}: {'.'.join(where)}: {error}") from None
    return catalogue, notices


def write_catalogue(catalogue: Catalogue) -> str:
    return yaml.dump(catalogue.written(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _explain(problem: Mapping[str, Any], where: Where) -> str:
    match problem["type"]:
        case "extra_forbidden" if where[-1].lower() in ("password", "passwd", "private_key"):
            return "no secret goes in a catalogue; save it with `tradewind credentials set`"
        case "extra_forbidden":
            spec = next((_SPECS[part] for part in where[-2::-1] if part in _SPECS), Catalogue)
            return "unknown field" + suggestion(where[-1], spec.model_fields)
        case "missing":
            return "this field is required"
        case "dict_type" | "model_type":
            return "expected `name: value` pairs"
        case _:
            return str(problem["msg"]).removeprefix("Value error, ").replace("Input should be", "expected")


class _Document:
    """YAML as plain values, with each key's line.

    Scalars stay text, for the field to read: YAML would make `NO` a boolean and `0644` the number 420.
    """

    def __init__(self, content: bytes) -> None:
        self._lines: dict[Where, int] = {}
        self._count = 0
        try:
            _check_nesting(content)
            root = yaml.compose(content, yaml.CSafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"line {line}: not valid YAML: {error.problem}") from None
        except yaml.YAMLError as error:
            raise InputError(f"not a UTF-8 text file: {str(error).splitlines()[0]}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError("expected `hosts:` and `destinations:` at the top of the file")
        self.values = self._read(root, ())

    def line_of(self, where: Where) -> int:
        while where and where not in self._lines:
            where = where[:-1]
        return self._lines.get(where, 1)

    def _read(self, node: yaml.Node, where: Where, depth: int = 0) -> Any:
        self._count += 1
        if self._count > MOST_VALUES or depth > DEEPEST_NESTING:
            raise InputError(f"line {node.start_mark.line + 1}: the YAML aliases expand too far")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*where, str(index)), depth + 1) for index, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be plain text; quote a value that starts with {{")
            if key.tag.endswith(":merge"):
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise InputError(f"line {line}: << takes `name: value` pairs")
                    merged = self._read(base, where, depth + 1) | merged
                continue
            here = (*where, key.value)
            if key.value in own:
                raise InputError(f"line {line}: {'.'.join(here)} is also given on line {self._lines[here]}")
            self._lines[here] = line
            if not value.tag.endswith(":null"):
                own[key.value] = self._read(value, here, depth + 1)
            elif len(here) % 2 == 0:
                # Levels alternate between fields and names. An empty field keeps its default,
                # but a name counts even with nothing after it.
                own[key.value] = {} if len(here) == 2 else ""
        return merged | own


def _check_nesting(content: bytes) -> None:
    """libyaml builds its tree by recursion, so depth is checked first on the flat event stream."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested over {DEEPEST_NESTING} deep", problem_mark=event.start_mark)  # type: ignore[arg-type]


class _Dumper(yaml.SafeDumper):
    """Writes a Directory of several lines as a block."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
