"""The search language: `target=*.grib size>1MB finished>-24h case=i`. A transfer must meet every condition."""

import re
import time
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from rules.errors import InputError
from rules.language.source import suggestion
from rules.statuses import Status
from rules.units import LONGEST_DURATION, parse_duration, parse_flag, parse_size, parse_time
from rules.wildcards import Wild, Wildcard

LONGEST_QUERY = 4096  # characters
MOST_CONDITIONS = 50
LARGEST_NUMBER = 2**63 - 1


class KeyKind(Enum):
    """What a key takes, and so the type of a condition's value."""

    TEXT = auto()  # Pattern
    NUMBER = auto()  # a tuple of int, with several only for = and !=
    SIZE = auto()  # the same
    TIME = auto()  # float
    FLAG = auto()  # bool
    STATUS = auto()  # a tuple of Status


KEYS: dict[str, KeyKind] = {
    **dict.fromkeys(["target", "delivered", "sent", "source", "identity", "checksum", "label"], KeyKind.TEXT),
    **dict.fromkeys(["host", "method", "mover", "error"], KeyKind.TEXT),
    **dict.fromkeys(["id", "priority", "tries", "ts"], KeyKind.NUMBER),
    **dict.fromkeys(["queued", "scheduled", "started", "finished", "expires", "next_try"], KeyKind.TIME),
    **dict.fromkeys(["asap", "standby", "expired", "deleted", "replicated", "proxy"], KeyKind.FLAG),
    "size": KeyKind.SIZE,
    "status": KeyKind.STATUS,
}
# OpenECPDS's other keys, and why they can't be searched.
_WITHOUT_MEANING = {
    "groupby": "retrievals are not grouped; `host=` and `source=` find a Host's files",
    "event": "events are given for every transfer",
}
_OPERATORS = ("=", "!=", "<", "<=", ">", ">=")

_WORD = re.compile(r'(?:[^\s"\\]|\\.|"(?:[^"\\]|\\.)*")+', re.DOTALL)
_CONDITION = re.compile(r"([A-Za-z_]*)(!=|[<>=][<>=]*)(.*)", re.DOTALL)
_CHARACTER = re.compile(r'\\(.)|([*?])|([^"])', re.DOTALL)
_NO_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for a name's stray bytes


class Condition(NamedTuple):
    key: str
    operator: str
    value: Any  # see Kind


class Query(NamedTuple):
    conditions: tuple[Condition, ...] = ()
    blank: tuple[str, ...] = ()  # text keys that were given no value, and so rule nothing out

    def with_ids(self, ids: Iterable[int]) -> "Query":
        """Only those transfers, however many: the rows that an operator ticked."""
        possible = tuple(id for id in ids if 0 < id <= LARGEST_NUMBER)
        return self._replace(conditions=(*self.conditions, Condition("id", "=", possible)))


def parse_query(text: str, now: float | None = None) -> Query:
    """Raises `InputError`. Relative times count from `now`."""
    now = time.time() if now is None else now
    conditions: list[Condition] = []
    blank, ignore_case = [], False
    for key, operator, value in _split(check_text(text)):
        if key == "case":
            if operator != "=" or (mode := _plain(value).lower()) not in ("s", "i", "sensitive", "insensitive"):
                raise InputError("write case=i to ignore letter case, or case=s to respect it")
            ignore_case = mode.startswith("i")
        elif (condition := _condition(key, operator, value, now)).value != Wildcard(()):
            conditions.append(condition)
        else:
            blank.append(key)
            if key == "delivered":
                conditions.append(Condition("status", "=", (Status.DONE,)))
    if len(conditions) > MOST_CONDITIONS:
        raise InputError(f"a search can have at most {MOST_CONDITIONS} conditions")
    if ignore_case:
        conditions = [c._replace(value=c.value.caseless()) if KEYS[c.key] is KeyKind.TEXT else c for c in conditions]
    return Query(tuple(conditions), tuple(blank))


def check_text(text: str) -> str:
    if len(text) > LONGEST_QUERY:
        raise InputError(f"a search can be at most {LONGEST_QUERY:,} characters long")
    if _NO_CHARACTER.search(text):
        raise InputError("the search is not valid Unicode")
    return text


def quote(text: str) -> str:
    """A value that matches this text and no other."""
    return '"' + re.sub(r'["\\*?]', r"\\\g<0>", text) + '"'


def parse_moment(text: str, now: float, unsigned: str = "") -> float:
    """Read a time, `now`, or a duration from now such as `-24h`. `unsigned` is the sign of one that has none."""
    text = text.strip()
    if text.lower() == "now":
        return now
    if text.startswith(("+", "-")):
        return now + parse_duration(text)
    if re.fullmatch(r"p.*|([0-9.]+ ?[a-su-y]+ ?)+", text, re.IGNORECASE):  # times have a T or a Z
        if not unsigned:
            raise InputError(f"write -{text} for that long ago, or +{text} for that long from now")
        return now + parse_duration(unsigned + text)
    if abs((moment := parse_time(text)) - now) > LONGEST_DURATION:
        raise InputError(f"{text} is over 100 years away")
    return moment


def _split(text: str) -> Iterator[tuple[str, str, str]]:
    """Each condition's key, operator and value, the value still quoted."""
    after_text, position = False, 0
    while rest := text[position:].lstrip():
        start = len(text) - len(rest)
        word = _WORD.match(text, start)
        position = word.end() if word else start
        if not word or text[position : position + 1].strip():
            if text[position] == '"':
                raise InputError(f"the quote at character {position + 1} of the search is never closed")
            raise InputError("the search ends with a backslash; write \\\\ to search for one")
        if written := _CONDITION.fullmatch(word[0]):
            key, operator, value = written[1].lower(), written[2], written[3]
            if not key:
                raise InputError(f"{word[0]} has no key; write a condition without spaces, as in size>1MB")
        elif after_text and not any(isinstance(part, Wild) for part in _parts(word[0])):
            # Most likely the shell took the quotes off a value.
            raise InputError(f"""{word[0]} has no key; a value with spaces needs both quotes, as in 'target="a b"'""")
        else:
            key, operator, value = "target", "=", word[0]
        after_text = KEYS.get(key) is KeyKind.TEXT
        yield key, operator, value


def _parts(value: str) -> tuple[str | Wild, ...]:
    return tuple(Wild(wild) if wild else escaped or plain for escaped, wild, plain in _CHARACTER.findall(value))


def _plain(value: str) -> str:
    return "".join(part.value if isinstance(part, Wild) else part for part in _parts(value))


def _condition(key: str, operator: str, value: str, now: float) -> Condition:
    if key in _WITHOUT_MEANING:
        raise InputError(f"{key} can't be searched: {_WITHOUT_MEANING[key]}")
    if key not in KEYS:
        hint = suggestion(key, [*KEYS, "case"]) or f"; the keys are {', '.join(sorted(KEYS))} and case"
        raise InputError(f"there is no search key {key}{hint}")
    kind = KEYS[key]
    allowed = {KeyKind.NUMBER: _OPERATORS, KeyKind.SIZE: _OPERATORS, KeyKind.TIME: _OPERATORS[2:]}.get(
        kind, _OPERATORS[:2]
    )
    if operator not in allowed:
        raise InputError(f"{key} takes {', '.join(allowed[:-1])} or {allowed[-1]}, not {operator}")
    if kind is KeyKind.TEXT:
        return Condition(key, operator, Wildcard(_parts(value)))
    try:
        return Condition(key, operator, _value(kind, operator, _plain(value), now))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _value(kind: KeyKind, operator: str, text: str, now: float) -> object:
    if not text:
        raise InputError(f"a value must follow {operator}, with no space between")
    if "*" in text or "?" in text:
        raise InputError("wildcards work only on text")
    match kind:
        case KeyKind.TIME:
            return parse_moment(text, now)
        case KeyKind.FLAG:
            return parse_flag(text)
        case KeyKind.STATUS:
            return tuple(map(_status, text.split(",")))
        case KeyKind.SIZE:  # no list: 1,500 would be taken for one
            numbers = [parse_size(text)]
        case _:
            numbers = [_number(each) for each in (text.split(",") if operator in ("=", "!=") else [text])]
    if any(abs(number) > LARGEST_NUMBER for number in numbers):
        raise InputError(f"{text} is too large")
    return tuple(numbers)


def _number(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]+", text.strip()):
        raise InputError(f"{text!r} is not a whole number")
    return int(text)


def _status(text: str) -> Status:
    try:
        return Status(text.strip().upper())
    except ValueError:
        raise InputError(f"{text!r} is not one of {', '.join(Status)}") from None
