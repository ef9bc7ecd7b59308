"""Alias rules and `scheduler.force`, rewritten to choose as OpenECPDS's code did, which is not always as they read."""

import re
from collections.abc import Iterator

from rules.errors import InputError
from rules.importer.report import Notes
from rules.importer.values import flag, quoted, with_unit
from rules.language.source import Span
from rules.properties.per_file import AliasRule, ForceRule

Rule = type[AliasRule] | type[ForceRule]

_SHARED = ("pattern", "ignore", "lifeTime", "delay", "asap")
_OPTIONS = {
    AliasRule: (*_SHARED, "target", "priority", "recursive", "dateformat", "datedelta", "datesource", "datepattern"),
    ForceRule: (*_SHARED, "lifetime", "standby"),
}
_AS_REGEX = {"==": "== {%s}", "!=": "!= {%s}", ".=": "== {%s.*}", "=.": "== {.*%s}"}
_NO_FILE = {"ignore": ".*"}


def alias_rule(setting: str, written: str, notes: Notes) -> str:
    lines = dict(_lines(AliasRule, setting, written, notes))
    if "" not in lines:
        if lines:
            notes.add("changed", setting, "a last line is added, since OpenECPDS forwarded files that match no line")
        lines[""] = {}
    for options in lines.values():
        if options.setdefault("recursive", "no") == "no":
            notes.add("changed", setting, "recursive=no is written out: OpenECPDS followed a chain only if told to")
        if "delay" in options:
            notes.add("check", setting, "delay is kept, though OpenECPDS applied it only with debug logging on")
    if _accepts(AliasRule, text := _text(lines)):
        return text
    notes.add("fix", setting, "it can't be read, so the alias takes no file")
    return _text({"": _NO_FILE})


def force_rule(written: str, notes: Notes) -> str:
    return _text(dict(_lines(ForceRule, "scheduler.force", written, notes)))


def _text(lines: dict[str, dict[str, str]]) -> str:
    return "\n".join(
        f"{condition} {', '.join(f'{name}={quoted(value)}' for name, value in options.items())}".strip()
        for condition, options in lines.items()
    )


def _lines(rule: Rule, setting: str, written: str, notes: Notes) -> Iterator[tuple[str, dict[str, str]]]:
    """Each line that could be chosen: its condition, which is empty for the last, and its options."""
    lines = [line.strip() for line in written.splitlines() if line.strip()]
    if lines and not any(line.startswith("(") for line in lines):
        lines = [",".join(lines)]
    seen = set()
    for number, line in enumerate(lines, 1):
        test, _, rest = line[1:].partition(")") if line.startswith("(") else (None, "", line)
        condition = "" if test is None else _condition(test)
        if condition is None or condition in seen or not _accepts(rule, condition):
            notes.add("check", setting, f"line {number} is left out, because it never matched in OpenECPDS")
            continue
        seen.add(condition)
        yield condition, _options(rule, setting, rest.strip(), notes)
        if not condition:
            if lines[number:]:
                notes.add("check", setting, f"line {number} matches every file, so those after it are left out")
            return


def _condition(test: str) -> str | None:
    """None if it can't hold. OpenECPDS ends a condition at its first `)`, and takes a regex only after `==`."""
    operator, operand = test.strip()[:2], test.strip()[2:].strip()
    if operator not in _AS_REGEX:
        return None
    if operator == "==" and operand.startswith("{"):
        is_several = re.search(r"\}\s*(?:&&|\|\||[,;]).*[=!]=\s*\{", operand)  # OpenECPDS saw one regex, a bad one
        return f"(== {operand})" if operand.endswith("}") and not is_several else None
    if re.fullmatch(r"[\w./-]+", operand):
        return f"({operator} {operand})"
    return f"({_AS_REGEX[operator] % re.escape(operand)})"


def _options(rule: Rule, setting: str, written: str, notes: Notes) -> dict[str, str]:
    options = {}
    for piece in filter(str.strip, re.split("[,;]", written)):
        name, _, value = piece.partition("=")
        if name == "event":
            notes.add("ignored", f"event in {setting}", "events are always given")
        elif name not in _OPTIONS[rule]:
            cause = "it is unknown, or OpenECPDS missed it for its letter case or a blank beside its name"
            notes.add("check", f"{name.strip()[:40]} in {setting}", f"left out: {cause}")
        elif name in ("asap", "recursive"):
            options[name] = flag(f"{name} in {setting}", value, notes)
        elif name.lower() in ("lifetime", "delay", "datedelta"):
            options[name.lower()] = with_unit(f"{name} in {setting}", value, "h", notes)
        else:
            options[name] = value
    for name, value in list(options.items()):
        if _accepts(rule, f"{name}={quoted(value)}") and notes.hide(value) == value:
            continue
        if name == "pattern":
            notes.add("check", f"pattern in {setting}", "it is not a regex, so as in OpenECPDS its line takes no file")
            return dict(_NO_FILE)
        if name in ("target", "delay") or name.startswith("date"):
            notes.add("fix", f"{name} in {setting}", "it can't be read, so its line takes no file")
            return dict(_NO_FILE)
        notes.add("check", f"{name} in {setting}", "left out: it can't be read")
        del options[name]
    return options


def _accepts(rule: Rule, line: str) -> bool:
    try:
        rule(Span.of(line))
    except InputError:
        return False
    return True
