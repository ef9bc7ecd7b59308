"""Reads one line of a listing specification: `[options]path{regex}`."""

import operator
from functools import reduce
from typing import NamedTuple

from rules.language.patterns import Pattern
from rules.language.source import Span, comment_notices, parse_settings
from rules.language.tokens import Phrase
from rules.properties.acquisition import WHOLE_HOST_ONLY, AcquisitionOptions
from rules.properties.registry import WrittenAssignment, configure
from rules.vocabulary import LISTING

_TESTS = {"filesize": "file_size", "fileage": "file_age"}


class WrittenLine(NamedTuple):
    """A line whose tokens have no values yet."""

    text: str
    options: AcquisitionOptions  # the Host's, overridden by the line's
    notices: tuple[str, ...]
    path: Phrase
    wildcard: Phrase | None  # the path's last segment, if it holds a `*`
    pattern: Pattern | None


def parse_line(line: Span, host: AcquisitionOptions) -> WrittenLine:
    block, path = line.bracketed() if line.text.startswith("[") else (line[:0], line)
    options, notices = _options(block, host)
    _refuse_losses(line, options)

    path, pattern = path.strip(), None
    if path.text.startswith("$("):
        raise path.error("a script must be the whole Directory")
    if (brace := path.text.find("{")) >= 0:
        if path.text[:brace].endswith("$"):
            Phrase(path, LISTING)  # refuses ${...} by name
        if not path.text.endswith("}"):
            raise path[brace:].error("a {regex} must end the line, and end with }")
        inside = path[brace + 1 : -1]
        path, pattern = path[:brace].strip(), Pattern(inside, LISTING) if inside else None

    outline, wildcard = Phrase(path, LISTING).outline, None
    if (star := outline.find("*")) >= 0:
        if "/" in outline[star:]:
            raise path[star:].error("only the last part of a path can hold *; list recursively, with a {regex}")
        cut = outline.rfind("/") + 1
        path, wildcard = path[:cut], Phrase(path[cut:], LISTING)
    notices += tuple(comment_notices(line))
    return WrittenLine(line.text, options, notices, Phrase(path, LISTING), wildcard, pattern)


def _options(block: Span, host: AcquisitionOptions) -> tuple[AcquisitionOptions, tuple[str, ...]]:
    assignments = [WrittenAssignment.of(setting) for setting in parse_settings(block)]
    for assignment in assignments:
        if assignment.key.lower() in map(str.lower, WHOLE_HOST_ONLY):
            raise assignment.error(f"this is about the whole cycle: set the property acquisition.{assignment.key}")
    own = configure(AcquisitionOptions, [each for each in assignments if each.key.lower() not in _TESTS])
    # A blank value on the line takes the Host's away.
    named = {assignment.key.lower() for assignment in assignments}
    fields = AcquisitionOptions.model_fields.items()
    overrides = {name: getattr(own, name) for name, field in fields if (field.alias or name).lower() in named}
    # Unlike other options, a repeated test adds to the one before it.
    for key, name in _TESTS.items():
        written = (configure(AcquisitionOptions, [each]) for each in assignments if each.key.lower() == key)
        if tests := [test for options in written if (test := getattr(options, name))]:
            overrides[name] = reduce(operator.and_, tests)
    return host.model_copy(update=overrides), own.notices


def _refuse_losses(line: Span, options: AcquisitionOptions) -> None:
    if options.action == "delete" and not (options.file_age and options.file_age.has_minimum):
        raise line.error("action=delete needs a minimum age, such as fileage>7d, to spare files not yet fetched")
    if options.delete_original and options.no_retrieval:
        raise line.error("deleteoriginal with noretrieval would delete the only copy")
