"""The Directory field: what an Acquisition Host lists, and where a Dissemination Host delivers."""

from dataclasses import dataclass

import regex

from rules.errors import InputError

UNFINISHED = (".tmp", ".part", ".partial", ".filepart")


@dataclass(frozen=True)
class Line:
    """One `path{regex}` line."""

    path: str
    pattern: regex.Pattern[str] | None

    def reason_to_skip(self, name: str) -> str | None:
        if self.pattern:
            return None if self.pattern.fullmatch(name, timeout=1) else "does not match the pattern"
        return "hidden or temporary name" if name.startswith(".") or name.endswith(UNFINISHED) else None


@dataclass(frozen=True)
class Template:
    directory: str

    def resolve(self, target: str) -> str:
        return self.directory + target


def parse_listing(text: str) -> list[Line]:
    lines = []
    for line in _lines(text) or [""]:
        path, _, pattern = line[:-1].partition("{") if line.endswith("}") else (line, "", "")
        try:
            lines.append(Line(_directory(path), regex.compile(pattern) if pattern else None))
        except regex.error as error:
            raise InputError(f"directory: {{{pattern}}} is not a regular expression: {error}") from None
    return lines


def parse_template(text: str) -> Template:
    first, *others = _lines(text) or [""]
    if others:
        raise InputError("directory: expected one line")
    return Template(_directory(first))


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]


def _directory(path: str) -> str:
    if "$" in path or path.startswith(("[", "(")):
        raise InputError(f"directory: {path} is not a plain path")
    return path if not path or path.endswith("/") else path + "/"
