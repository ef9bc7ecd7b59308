"""Reading and writing a catalogue file."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from rules.catalogue.destinations import DestinationSpec, Expectation, Notifications
from rules.catalogue.document import Document, to_yaml
from rules.catalogue.fields import FieldError, Spec
from rules.catalogue.groups import GroupSpec, MoverSpec
from rules.catalogue.hosts import HostSpec
from rules.catalogue.pitfalls import Where
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.language.source import suggestion
from rules.properties import DestinationProperties, HostProperties, parse_properties

MOST_OF_A_KIND = 20_000  # Hosts, Destinations or groups in one file

_SPECS: dict[str, type[Spec]] = {
    "hosts": HostSpec,
    "destinations": DestinationSpec,
    "groups": GroupSpec,
    "movers": MoverSpec,
    "expect": Expectation,
    "notifications": Notifications,
}


def read_catalogue(content: bytes) -> tuple[Catalogue, list[str]]:
    """Parse and check a catalogue file; also returns what it says to no effect.

    An error names the line, the Host or Destination, the field and the cause.
    """
    document = Document(content)
    for section, named in document.values.items():
        if isinstance(named, dict) and len(named) > MOST_OF_A_KIND:
            raise document.error((section,), f"a file names at most {MOST_OF_A_KIND:,}; apply them in parts")
    try:
        catalogue = Catalogue.model_validate(document.values)
    except ValidationError as error:
        # A misspelt field also shows as a missing one, and the misspelling is the better clue.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = tuple(str(part) for part in problems[0]["loc"] if part != "[key]")
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise document.error(where, _explain(problems[0], where) + more) from None
    for where in document.blank:
        _check_blank(document, where)
    notices = []
    for section in ("hosts", "destinations"):
        for name, spec in getattr(catalogue, section).items():
            try:
                notices += [f"{name}: {notice}" for notice in spec.validate_fully()]
            except FieldError as error:
                raise document.error((section, name, error.field), error) from None
    return catalogue, notices


def write_catalogue(catalogue: Catalogue) -> str:
    return to_yaml(catalogue.written())


def _check_blank(document: Document, where: Where) -> None:
    """A field or key with no value has its default, but it must be one that there is."""
    if where[2:3] == ("properties",) and where[3:]:
        written = {".".join(where[3:]): ""}
        try:
            if where[0] == "hosts":
                parse_properties(HostProperties, written)
            else:
                parse_properties(DestinationProperties, written)
        except InputError as error:
            raise document.error(where, error) from None
    elif where[-1] not in _spec_at(where).model_fields:
        raise document.error(where, _unknown_field(where))


def _spec_at(where: Where) -> type[Spec]:
    """The one that has the field at `where`. Levels alternate between fields and names."""
    return next((_SPECS[part] for part in reversed(where[:-1:2]) if part in _SPECS), Catalogue)


def _unknown_field(where: Where) -> str:
    return "unknown field" + suggestion(where[-1], _spec_at(where).model_fields)


def _explain(problem: Mapping[str, Any], where: Where) -> str:
    match problem["type"]:
        case "extra_forbidden" if where[-1].lower() in ("password", "passwd", "private_key"):
            return "no secret goes in a catalogue; save it with `tradewind credentials set`"
        case "extra_forbidden":
            return _unknown_field(where)
        case "string_type":
            return "expected text; put 'single quotes' around a value that starts with [ or {"
        case "missing":
            return "this field is required"
        case "dict_type" | "model_type":
            return "expected `name: value` pairs"
        case "list_type":
            return "expected a list: [a, b], or lines that start with -"
        case "int_parsing":
            return "expected a valid integer, in digits alone"
        case _:
            return str(problem["msg"]).removeprefix("Value error, ").replace("Input should be", "expected")
