"""Looks keys up in the models, and fills a model from what an operator wrote."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rules.errors import InputError, ParseError
from rules.language.source import Setting, Span, suggestion
from rules.names import printable
from rules.properties.options import Options

M = TypeVar("M", bound=Options)

_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", re.DOTALL)


class WrittenAssignment(NamedTuple):
    """A key and its value. It has a place if it came from text, and none if it came from a mapping."""

    key: str
    value: str
    place: Setting | None = None

    @classmethod
    def of(cls, setting: Setting) -> "WrittenAssignment":
        return cls(setting.key.text, setting.value.text, setting)

    def error(self, problem: str) -> InputError:
        return self.place.key.error(problem) if self.place else InputError(printable(problem))

    def value_error(self, error: Exception | str) -> InputError:
        if not self.place:
            return self.error(f"{self.key}: {error}")
        where: Span = self.place.value
        if isinstance(error, ParseError):
            where, error = where.at(error.line, error.column), error.problem
        return where.error(f"{self.key}: {error}")


def groups(model: type[Options]) -> Iterator[tuple[str, type[Options]]]:
    """Each model within a model, with the prefix of its keys. The model itself comes first."""
    yield "", model
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Options):
            yield f"{name}.", field.annotation


def own_keys(model: type[Options]) -> dict[str, FieldInfo]:
    inner = dict(groups(model))
    return {field.alias or name: field for name, field in model.model_fields.items() if f"{name}." not in inner}


@cache
def keys(model: type[Options]) -> dict[str, FieldInfo]:
    return {prefix + key: field for prefix, group in groups(model) for key, field in own_keys(group).items()}


def spelling(model: type[Options], key: str) -> str | None:
    """The key as the model has it, given it in any letter case."""
    return _spellings(model).get(key.lower())


@cache
def _spellings(model: type[Options]) -> dict[str, str]:
    return {key.lower(): key for key in keys(model)}


@cache
def ignored_keys(model: type[Options]) -> dict[str, str]:
    """Each ignored key, and why. `prefix.*` stands for all keys of a prefix."""
    return {
        prefix + key: reason
        for prefix, group in groups(model)
        for names, reason in group.ignored.items()
        for key in names.split()
        if prefix + key not in keys(model)
    }


def configure(model: type[M], assignments: Iterable[WrittenAssignment]) -> M:
    """Check each key and value. The letter case of a key doesn't matter, and the last of a key counts."""
    chosen: dict[tuple[str, ...], WrittenAssignment] = {}
    notices = []
    for assignment in assignments:
        if path := _path(model, assignment.key):
            if path in chosen:
                notices.append(f"{assignment.key} is given more than once; only the last counts")
            chosen[path] = assignment
        elif reason := why_ignored(model, assignment.key):
            notices.append(f"{assignment.key} is ignored: {reason}")
        else:
            raise _unknown(model, assignment)

    values: dict[str, Any] = {}
    for path, assignment in chosen.items():
        field = keys(model).get(".".join(path))
        if re.search("[\ud800-\udfff]", assignment.value):
            raise assignment.value_error("it is not UTF-8 text")
        if _CURLY_QUOTED.fullmatch(assignment.value):
            raise assignment.value_error("these are a word processor's quotes; write \" instead")
        if assignment.value.strip() or not field:  # a blank value is no value, but a blank alias rule is a rule
            (values.setdefault(path[0], {}) if path[1:] else values)[path[-1]] = assignment.value
    try:
        options = model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        where = first["loc"][:2]
        # A check of a whole group names no key, so the group's first is blamed.
        culprit = next(chosen[path] for path in chosen if path[: len(where)] == where[: len(path)])
        raise culprit.value_error(first.get("ctx", {}).get("error", first["msg"])) from None
    options._notices = (*notices, *_inner_notices(options))
    return options


def _path(model: type[Options], key: str) -> tuple[str, ...] | None:
    """Where a key's value goes. A `dict` field takes every key of its prefix, in its own letter case."""
    prefix, _, rest = key.partition(".")
    known = spelling(model, key) or spelling(model, prefix)
    if known is None:
        return None
    if get_origin(keys(model)[known].annotation) is dict:
        return (known, rest) if rest else None
    return tuple(known.split(".")) if known.lower() == key.lower() else None


def why_ignored(model: type[Options], key: str) -> str | None:
    names = (key.lower(), key.lower().partition(".")[0] + ".*")
    return next((reason for known, reason in ignored_keys(model).items() if known.lower() in names), None)


def _unknown(model: type[Options], assignment: WrittenAssignment) -> InputError:
    key = assignment.key.lower()
    everything = [*keys(model), *ignored_keys(model)]
    # Someone who leaves the prefix out has the rest right.
    unprefixed = [known for known in everything if known.lower().partition(".")[2] == key]
    hint = f"; did you mean {unprefixed[0]}?" if unprefixed else suggestion(key, everything)
    noun = "property" if any(prefix for prefix, _ in groups(model)) else "option"
    return assignment.error(f"unknown {noun} {assignment.key!r}{hint}")


def _inner_notices(value: object, key: str = "") -> Iterator[str]:
    """The notices of values that hold options of their own, such as alias rules."""
    if isinstance(value, Options):
        value = {field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _inner_notices(inner, f"{key}.{name}" if key else name)
    else:
        yield from (f"{key}: {notice}" for notice in getattr(value, "notices", ()))
