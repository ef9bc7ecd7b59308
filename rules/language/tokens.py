"""The one scanner of `$tokens`, and text that is filled in from them."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rules.errors import FileError
from rules.language.dates import DatePattern, DateRule
from rules.language.source import Span, Written, parse_settings, suggestion
from rules.units import parse_duration

Value = str | int | bool
Getter = Callable[[Any], Value]  # from the facts that go with the vocabulary


@dataclass(frozen=True)
class Dated:
    """A token like `$date`, whose brackets override the rule that the facts give."""

    rule: Callable[[Any], DateRule]


@dataclass(frozen=True)
class Keyed:
    """A token like `$metadata[key]`, which takes any key."""

    look_up: Callable[[Any, str], Value]


@dataclass(frozen=True)
class Refused:
    """A token of OpenECPDS's that can't be used here."""

    reason: str


# Keys are spelt as in the manual, without the `$`: `moverName`, `host[login]`. None leaves a token as text.
Vocabulary = Mapping[str, Getter | Dated | Keyed | Refused | None]

_TOKEN = r"\$\$?(?P<word>[A-Za-z]\w*)"
_IN_TEXT = re.compile(rf"{_TOKEN}|\$\{{", re.ASCII)
_IN_CODE = re.compile(rf"{_TOKEN}|\\.", re.ASCII)
_SUBSTRING = re.compile(r"\[(?:(-?\d{1,9})|(\d{1,9})\.\.(\d{1,9}))?\]")
_DATE_OPTIONS = re.compile(r"\[\s*\w+\s*=")


class Token(NamedTuple):
    name: str  # the vocabulary's spelling, with the key if it takes one
    start: int
    end: int
    value: Getter

    def text(self, facts: Any) -> str:
        return as_text(self.value(facts))


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def scan(span: Span, vocabulary: Vocabulary, *, code: bool = False) -> Iterator[Token]:
    """Find the tokens, whatever their letter case. A token ends with its name: `$date_00` is `$date`, `_00`.

    In `code` (a regex or a script), `\\$` is no token, and brackets that aren't ours are left to the code.
    """
    text, position = span.text, 0
    names = sorted({key.partition("[")[0] for key in vocabulary}, key=len, reverse=True)
    while found := (_IN_CODE if code else _IN_TEXT).search(text, position):
        here, word, position = span[found.start() :], found["word"], found.end()
        if not word:
            if not code:
                raise here.error("there is no server configuration for ${...} to read; write the value itself")
            continue
        name = next((name for name in names if word.lower().startswith(name.lower())), None)
        if name is None:
            field = re.match(r"(\[\w*\])?", text[position:])
            raise _unknown(here, word + (field[0] if field else ""), vocabulary)
        if vocabulary.get(name, True) is None:
            continue
        name, value, rest = _meaning(here, name, span[found.start("word") + len(name) :], vocabulary)
        if substring := _SUBSTRING.match(rest.text):
            value, rest = _substring(rest, name, value, substring), rest[substring.end() :]
        elif rest.text.startswith("[") and not code:
            raise rest.error("expected a substring such as [2..12], [11] or [-4]")
        position = rest.start - span.start
        yield Token(name, found.start(), position, value)


def _meaning(here: Span, name: str, rest: Span, vocabulary: Vocabulary) -> tuple[str, Getter, Span]:
    """Read what belongs to a token after its name. Gives its full name, its getter and the text after it."""
    key = ""
    if name not in vocabulary or isinstance(vocabulary[name], Keyed):
        field = re.match(r"\[\s*([^\[\]\s]+)\s*\]", rest.text)
        key, rest = (field[1], rest[field.end() :]) if field else ("", rest)
    written = f"{name}[{key}]" if key else name
    known = next((known for known in vocabulary if known.lower() == written.lower()), name)
    match vocabulary.get(known):
        case None:
            raise _unknown(here, written, vocabulary)
        case Refused(reason):
            raise here.error(f"${known} can't be used: {reason}")
        case Keyed(look_up):
            if not key:
                raise here.error(f"${name} needs a key, as in ${name}[stream]")
            return written, lambda facts: look_up(facts, key), rest
        case Dated(rule):
            if not _DATE_OPTIONS.match(rest.text):
                return name, lambda facts: rule(facts).render(facts), rest
            options, rest = rest.bracketed()
            own = _date_options(options, vocabulary)
            return name, lambda facts: rule(facts)._replace(**own).render(facts), rest
        case getter:
            return known, getter, rest


def _unknown(here: Span, written: str, vocabulary: Vocabulary) -> Exception:
    usable = [
        f"${name}[key]" if isinstance(meaning, Keyed) else f"${name}"
        for name, meaning in vocabulary.items()
        if not isinstance(meaning, Refused)
    ]
    return here.error(f"unknown token ${written}{suggestion('$' + written, usable)}")


def _date_options(span: Span, vocabulary: Vocabulary) -> dict[str, Any]:
    parsers: dict[str, Callable[[Span], object]] = {
        "dateformat": DatePattern,
        "datedelta": lambda value: value.read(parse_duration),
        "datesource": lambda value: Phrase(value, without_dates(vocabulary)).render,
        "datepattern": DatePattern.for_reading,
    }
    options = {}
    for key, value in parse_settings(span):
        name = key.text.lower()
        if name not in parsers:
            raise key.error(f"unknown date option {key.text!r}{suggestion(name, parsers)}")
        options[name.removeprefix("date")] = parsers[name](value)
    return options


def without_dates(vocabulary: Vocabulary) -> Vocabulary:
    """The tokens that a `datesource` may hold."""
    circular = Refused("a date can't be the source of a date")
    return {name: circular if isinstance(meaning, Dated) else meaning for name, meaning in vocabulary.items()}


def _substring(here: Span, name: str, value: Getter, found: re.Match[str]) -> Getter:
    start, end = int(found[1] or found[2] or 0), int(found[3]) if found[3] else None
    if end is not None and end < start:
        raise here.error(f"the substring {found[0]} ends before it starts")

    def cut(facts: Any) -> str:
        text = as_text(value(facts))
        if len(text) < (end or abs(start)):
            raise FileError(f"${name}{found[0]} is out of range for {text!r}")
        return text[start:end]

    return cut


class Phrase(Written):
    """Text with tokens in it."""

    def __init__(self, span: Span, vocabulary: Vocabulary, *, code: bool = False) -> None:
        super().__init__(span)
        self.tokens = tuple(scan(span, vocabulary, code=code))
        self._pieces: list[tuple[str, Token]] = []  # each token, after the text that leads up to it
        position = 0
        for token in self.tokens:
            self._pieces.append((self.text[position : token.start], token))
            position = token.end
        self._tail = self.text[position:]

    def fill(self, replacement: Callable[[Token], str]) -> str:
        return "".join([text + replacement(token) for text, token in self._pieces]) + self._tail

    def render(self, facts: Any) -> str:
        """Raises `FileError` if a token has no value for these facts."""
        rendered = ""
        for text, token in self._pieces:
            rendered += text + token.text(facts)
        return rendered + self._tail

    @property
    def outline(self) -> str:
        """The text with each token masked, for finding our own punctuation at its true position."""
        return self.fill(lambda token: "$" * (token.end - token.start))
