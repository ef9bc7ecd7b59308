"""An Acquisition Host's Directory, rewritten to take the files that it took, and to delete none."""

import re

from rules.importer.report import Notes
from rules.importer.values import flag, is_yes, quoted, with_hours
from rules.language.source import Span
from rules.properties.acquisition import WHOLE_HOST_ONLY, AcquisitionOptions
from rules.properties.registry import ignored_keys, keys
from rules.scripts import is_script

_TESTS = ("fileage", "filesize")
_ONLY_AN_ENDING = re.compile(r"\.\*(?:\\\.|[\w-])*")
_NOT_DELETING = "remote deletion is off; OpenECPDS failed such retrievals, and here `yes` does delete"


def without_deletion(properties: dict[str, str], notes: Notes) -> bool:
    """Take deletion out of the Properties. Returns whether deleting was the Host's `action`."""
    if is_yes(properties.pop("acquisition.deleteoriginal", "")):
        notes.add("check", "acquisition.deleteoriginal", _NOT_DELETING)
    return properties.pop("acquisition.action", "").strip().lower() == "delete"


def drop_idle_tests(properties: dict[str, str], notes: Notes) -> None:
    """OpenECPDS took a Host's size or age test to start with an operator, whether it did or not."""
    for key in (f"acquisition.{name}" for name in _TESTS):
        value = properties.get(key, "<").strip()
        if "$" in value or value.startswith(("<", ">", "=", "!")):
            continue
        if len(value) <= 2:
            del properties[key]
            notes.add("check", key, "left out: with no operator, it let every file through in OpenECPDS")
        else:
            notes.add("check", key, "with no operator it selected nothing in OpenECPDS, and here it does select")


def listing(text: str, notes: Notes, *, recursive: bool, deletes: bool) -> str:
    """`deletes` says that the Host's own action was `delete`."""
    text = with_hours("dir", text, notes)
    if is_script(Span.of(text)):
        return _script(text, notes, deletes)
    lines = text.splitlines() or ["./" if deletes else ""]
    return "\n".join(_line(line.strip(), f"dir line {n}", notes, recursive, deletes) for n, line in enumerate(lines, 1))


def commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())


def _script(text: str, notes: Notes, deletes: bool) -> str:
    text, count = re.subn(r"(?i)\bdeleteoriginal=(?:yes|true)\b", "deleteoriginal=no", text)
    if deletes or re.search(r"(?i)\baction=(?!queue\b)|\bdeleteoriginal(?!=no\b|=false\b)", text):
        notes.add("fix", "dir", "the script is commented out, because it may delete remote files")
        return commented(text)
    if count:
        notes.add("check", "deleteoriginal in dir", _NOT_DELETING)
    notes.add("check", "dir", "a script's lines are not translated; compare `tradewind discover --dry-run`")
    return text


def _line(line: str, where: str, notes: Notes, recursive: bool, deletes: bool) -> str:
    if not line or line.startswith("#"):
        return line
    block, path = Span.of(line).bracketed() if line.startswith("[") else (Span.of(""), Span.of(line))
    options = _options(block, where, notes)
    if options.get("action", "=delete" if deletes else "").lower() == "=delete":
        options["action"] = "=delete"
    rest = path.text
    if re.search(r"(?i)\$dirdate", rest):
        notes.add("check", where, "OpenECPDS left $dirdate in a path as it was, and here it is a date")
    regex = rest.partition("{")[2][:-1] if rest.endswith("}") else ""
    if not regex and "action" not in options:
        notes.add("check", where, "with no {regex}, dot-files and temporary names are skipped; {.*} takes them too")
    elif regex and recursive and "/" not in regex and not _ONLY_AN_ENDING.fullmatch(regex):
        rest = rest[:-1] + "|/}"
        notes.add("changed", where, "|/ is added, so that the regex is still matched against sub-directories too")
    line = (f"[{';'.join(name + value for name, value in options.items())}]" if options else "") + rest
    if options.get("action") != "=delete":
        return line
    notes.add("check", where, "commented out, because it deletes remote files; to restore it, give it a least fileage")
    return commented(line)


def _options(block: Span, where: str, notes: Notes) -> dict[str, str]:
    """Each option that OpenECPDS acted on, with its operator and value. The last of a name counts."""
    options = {}
    for piece in block.split(",;"):
        found = re.fullmatch(r"([^=<>!]*)([=<>!]*)(.*)", re.sub("[\"']", "", piece.text))
        assert found  # all of it is optional
        name, operator, value = found.groups()
        setting = f"{name.strip()[:40]} in {where}"
        misread = operator in ("=>=", "=<=") if name in _TESTS else operator != "=" or re.search("[=<>!]=", value)
        if reason := ignored_keys(AcquisitionOptions).get(name):
            notes.add("ignored", setting, reason)
        elif name in WHOLE_HOST_ONLY:
            notes.add("ignored", setting, "it can be set only for the whole Host")
        elif name not in keys(AcquisitionOptions) or block.whole[piece.start - 1].isspace() or misread:
            cause = "it is unknown, or OpenECPDS missed it for its letter case, its operator or a blank beside its name"
            notes.add("check", setting, f"left out: {cause}")
        elif name == "deleteoriginal":
            if is_yes(value):
                notes.add("check", setting, _NOT_DELETING)
        elif name in _TESTS:
            if operator in ("=>", "=<", "=>>", "=<<", ">>", "<<") or name + operator == "fileage=":
                notes.add("check", setting, "written so, it selected nothing in OpenECPDS, and here it does select")
            options[name] = operator + value
        elif keys(AcquisitionOptions)[name].annotation is bool:
            options[name] = "=" + flag(setting, value, notes)
        else:
            options[name] = "=" + quoted(value)
    return options
