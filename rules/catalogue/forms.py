"""A Host or Destination as a form's fields, and back. What comes back is read as a catalogue file is."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import yaml
from pydantic import BaseModel

from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.fields import FieldError, Spec, check_name
from rules.catalogue.file import read_catalogue
from rules.catalogue.hosts import HostSpec
from rules.catalogue.specs import Catalogue
from rules.docstrings import documented
from rules.errors import InputError
from rules.units import parse_flag

Section = Literal["hosts", "destinations"]
Widget = Literal["flag", "choice", "line", "text", "names", "pairs", "yaml"]
Value = str | list[list[str]]  # the latter for pairs
Values = dict[str, Value]

SPECS: dict[Section, type[Spec]] = {"hosts": HostSpec, "destinations": DestinationSpec}

_MULTILINE = ("directory", "comment")
_PROPERTIES_TEXT = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[^:=#\n]+=")


class FormField(NamedTuple):
    name: str
    widget: Widget
    tip: str
    choices: list[str]
    required: bool
    default: Value


@cache
def form_fields(section: Section) -> dict[str, FormField]:
    spec = documented(SPECS[section])
    defaults = spec.model_construct().model_dump(mode="json", warnings=False)
    fields = {}
    for name, field in spec.model_fields.items():
        widget, choices = _widget(name, _bare(field.annotation))
        blank = [""] if choices and defaults.get(name, "") is None else []
        tip = " ".join((field.description or "").split())
        default = _shown(widget, defaults.get(name))
        fields[name] = FormField(name, widget, tip, blank + choices, field.is_required(), default)
    return fields


def _bare(annotation: Any) -> Any:
    """Without its validators, and without `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _bare(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def _widget(name: str, kind: Any) -> tuple[Widget, list[str]]:
    origin, arguments = get_origin(kind), [_bare(each) for each in get_args(kind)]
    if origin is dict and arguments[1] in (str, int):
        return "pairs", []
    if origin in (list, tuple) and arguments[0] is str:
        return "names", []
    if origin or kind is Any or issubclass(kind, BaseModel):
        return "yaml", []
    if issubclass(kind, Enum):
        return "choice", [each.value for each in kind]
    return "flag" if kind is bool else "text" if name in _MULTILINE else "line", []


def _shown(widget: Widget, value: Any) -> Value:
    match widget:
        case "flag":
            return "yes" if value else ""
        case "pairs":
            return [[key, tidy(str(each))] for key, each in (value or {}).items()]
        case "names":
            return ", ".join(value or ())
        case "yaml" if not isinstance(value, str):
            return tidy(_dump(value, readable=True)) if value else ""
    return "" if value is None else tidy(str(value))


def tidy(text: str) -> str:
    """As a browser gives it back, but for its CRLF and the blank space around it."""
    return text.replace("\r\n", "\n").strip()


def form_values(section: Section, spec: Spec | None) -> Values:
    """Of a new one, without `spec`."""
    written = spec.written() if spec else {}
    return {
        name: _shown(field.widget, written[name]) if name in written else field.default
        for name, field in form_fields(section).items()
    }


def read_form(section: Section, name: str, base: Spec | None, changed: Values) -> tuple[Catalogue, list[str]]:
    """A catalogue of `base` alone with those fields changed, and its notices. A `FieldError` says where it is wrong.

    A field that is left alone stays as it was written, and one that is emptied goes back to its default.
    """
    try:
        check_name(name)
    except InputError as error:
        raise FieldError("name", error) from None
    fields = form_fields(section)
    parts = {field: _dump({field: value}) for field, value in (base.written() if base else {}).items()}
    parts |= {field: _as_yaml(fields[field], value) for field, value in changed.items()}
    owners = [field for field, part in parts.items() for _ in part.splitlines()]
    document = f'{section}:\n  "{name}":\n' + "".join(_indented(part, 4) for part in parts.values())
    try:
        return read_catalogue(document.encode(errors="replace"))
    except InputError as error:
        where = re.fullmatch(rf"line (\d+): (?:{section}\.{re.escape(name)}\.(\w+)[.:] ?)?(.*)", str(error), re.DOTALL)
        if not where or not (where[2] or owners):
            raise
        raise FieldError(where[2] or owners[min(int(where[1]) - 3, len(owners) - 1)], where[3]) from None


def _as_yaml(field: FormField, value: Value) -> str:
    if field.widget == "flag":
        return _dump({field.name: parse_flag(value or "no")})
    if not value:
        return ""
    if not isinstance(value, str):
        return f"{field.name}:\n" + "".join(_indented(_dump({key: each}), 2) for key, each in _distinct(field, value))
    if field.widget == "names":
        return _dump({field.name: [each.strip() for each in value.split(",") if each.strip()]})
    if field.widget == "yaml" and not (field.name == "properties" and _PROPERTIES_TEXT.match(value)):
        return f"{field.name}:\n{_indented(value + chr(10), 2)}"
    return _dump({field.name: value})


def _distinct(field: FormField, pairs: list[list[str]]) -> Iterator[list[str]]:
    seen = set()
    for pair in pairs:
        if not pair[0] or pair[0] in seen:
            raise FieldError(field.name, f"{pair[0]} is given twice" if pair[0] else "a row has no name")
        seen.add(pair[0])
        yield pair


def _indented(text: str, depth: int) -> str:
    return textwrap.indent(text, " " * depth)


def _dump(value: Mapping[str, Any] | list[Any], *, readable: bool = False) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=readable, width=1000)
