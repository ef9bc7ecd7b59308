"""A whole listing specification: plain lines, or a script that gives them."""

import re
from typing import NamedTuple

from rules.errors import FileError, ParseError
from rules.facts import HostFacts
from rules.language.secrets import refuse_secrets
from rules.language.source import Span, Written
from rules.language.tokens import Vocabulary
from rules.listing.line import Line, listing_facts
from rules.listing.syntax import WrittenLine, parse_line
from rules.names import printable
from rules.properties import HostProperties
from rules.scripts import Script, is_script
from rules.vocabulary import LISTING

_WHOLE_DATE_TOKEN = re.compile(r"""\$(?:dir)?date\[[^\]"'`{%]*\]""", re.IGNORECASE)
_DATE_OPTION = re.compile(r"date(?:format|delta|source|pattern)\s*=", re.IGNORECASE)


class BrokenLine(NamedTuple):
    """A line that can't be listed in this cycle. What it listed before is not known to be gone."""

    text: str
    reason: str


class Listing(Written):
    """Threads can share it."""

    def __init__(self, span: Span, properties: HostProperties, recursive: bool, single_files: bool) -> None:
        super().__init__(span)
        refuse_secrets(span)
        self._options, self._recursive, self._single_files = properties.acquisition, recursive, single_files
        self._script = Script(span, _script_vocabulary(span.text)) if is_script(span) else None
        # A blank Directory is the login directory, but one whose lines are all comments is nothing.
        lines = [] if self._script else span.lines() if span.strip() else [span[:0]]
        self._lines = [parse_line(line, self._options) for line in lines]
        self.notices = tuple(
            f"line {line.line}: {notice}"
            for line, written in zip(lines, self._lines, strict=True)
            for notice in written.notices
        )

    @property
    def runs_script(self) -> bool:
        return self._script is not None

    @property
    def time_limit(self) -> float | None:
        """How long a cycle may take before it is interrupted."""
        return self._options.maximum_duration if self._options.interrupt_slow else None

    def lines(self, host: HostFacts, now: float) -> list[Line | BrokenLine]:
        """What to list in the cycle that starts now. Never raises: a script that fails is one broken line."""
        if not self._script:
            return [self._expand(line, host, now) for line in self._lines]
        try:
            result = self._script.result(listing_facts(self._options, host, now))
        except FileError as error:
            return [BrokenLine("$(...)", str(error))]
        return [self._from_script(line, host, now) for line in Span.of(result).lines()]

    def _from_script(self, line: Span, host: HostFacts, now: float) -> Line | BrokenLine:
        shown = "$(...)"
        try:
            refuse_secrets(line)
            shown = printable(line.text)
            return self._expand(parse_line(line, self._options), host, now)
        except ParseError as error:
            return BrokenLine(shown, f"in the script's result, {error}")

    def _expand(self, line: WrittenLine, host: HostFacts, now: float) -> Line | BrokenLine:
        try:
            return Line(line, self._options, host, now, self._recursive, self._single_files)
        except FileError as error:
            return BrokenLine(printable(line.text), str(error))


def _script_vocabulary(code: str) -> Vocabulary:
    """A script that makes up date options, for its lines or for a token, leaves the dates to those lines."""
    if _DATE_OPTION.search(_WHOLE_DATE_TOKEN.sub("", code)):
        return {**LISTING, "date": None, "dirdate": None}
    return LISTING


def parse_listing(
    text: str, properties: HostProperties, *, recursive: bool = False, single_files: bool = False
) -> Listing:
    """Read an Acquisition Host's Directory. A mistake is a `ParseError`.

    With `single_files`, each line names a file and not a directory.
    """
    return Listing(Span.of(text), properties, recursive, single_files)
