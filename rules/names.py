"""Names: of Hosts and Destinations in Prefect, and of files."""

import re
import shlex

from rules.errors import FileError, InputError

LONGEST_TARGET = 1024  # bytes: S3's limit on a key, and within what PostgreSQL can index

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_CLIMB = re.compile(r"(?:\A|[/\\])\.\.(?:[/\\]|\Z)")


def slug(name: str) -> str:
    """The form of a name that Prefect accepts everywhere: `EC_1` gives `ec-1`."""
    return re.sub(r"[^a-z0-9]", "-", name.lower())


def clean_target(target: str) -> str:
    """A target as a relative path that can't leave the directory it is delivered to.

    A backslash separates too, because it does on some recipients.
    """
    if _CONTROL.search(target):
        raise InputError(f"the name {target!r} holds a control character")
    segments: list[str] = []
    for segment in target.replace("\\", "/").split("/"):
        if segment == "..":
            if not segments:
                raise InputError(f"the target {target!r} climbs out of its directory")
            segments.pop()
        elif segment not in ("", "."):
            segments.append(segment)
    cleaned = "/".join(segments)
    if not cleaned:
        raise InputError(f"the target {target!r} names no file")
    if len(cleaned.encode(errors="replace")) > LONGEST_TARGET:
        raise InputError(f"the target {cleaned[:40]!r}... is longer than {LONGEST_TARGET} bytes")
    return cleaned


def climbs(path: str) -> bool:
    """Whether a path has a `..` segment."""
    return ".." in path and bool(_CLIMB.search(path))


def rewritten_target(rendered: str, name: str) -> str:
    """Clean what a template made of a file's name, or raise `FileError`. A directory gets `name` added.

    `..` is refused, not resolved: it would let a name undo the directories that the template put before it.
    """
    if rendered.endswith(("/", "\\")):
        rendered += name
    if climbs(rendered):
        raise FileError(f"the path {rendered!r} climbs out of its directory")
    try:
        return clean_target(rendered)
    except InputError as error:
        raise FileError(str(error)) from None


def printable(text: str) -> str:
    """Text that is safe on a terminal or in a log: control characters and stray bytes are escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def command(*words: object) -> str:
    """A command for an operator to type, as advice quotes it."""
    return f"`{shlex.join(['tradewind', *map(str, words)])}`"
