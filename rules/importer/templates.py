"""A Dissemination Host's Directory, rewritten to put files where it put them."""

import json
import re

from rules.importer.listings import commented
from rules.importer.report import Notes
from rules.language.source import Span
from rules.scripts import is_script
from rules.templates import is_directory

_DIFFERENCES = {
    r"\$metadata\[": "a file that lacks a $metadata[key] fails, where OpenECPDS left the token out of its path",
    r"\$date": "OpenECPDS left $date as it was, and here it is the date of the product, or of its scheduled time",
    r"\$dataFile\[checksum\]": "$dataFile[checksum] is a SHA-256 here, not an Adler-32",
    r"\$data(File|Transfer)\[id\]": "ids start afresh, so a name may be one that was delivered before",
    r"\$(moverName|transferServer|transferGroup)": "Movers and their groups have other names here",
}
_MEANT_AS_A_FILE = re.compile(r"(\.\w+|\$(metadata|dataFile|dataTransfer)\[[^/]*)$", re.IGNORECASE)


def template(text: str, notes: Notes) -> str:
    for pattern, difference in _DIFFERENCES.items():
        if re.search(pattern, text, re.IGNORECASE):
            notes.add("check", "dir", difference)
    if is_script(Span.of(text)):
        notes.add("check", "dir", "a script must give one path, and no selector; compare `tradewind preview`")
        return text
    lines = [line.strip() for line in text.splitlines()]
    bare = [number for number, line in enumerate(lines, 1) if line and not line.startswith(("(", "#"))]
    alone = len(Span.of(text).lines()) == 1
    for number, line in enumerate(lines, 1):
        where = f"dir line {number}"
        if line.startswith("#"):
            notes.add("check", where, "OpenECPDS took it for a path, and here it is a comment")
        elif line and bare and number < bare[-1]:
            notes.add("check", where, f"commented out: in OpenECPDS line {bare[-1]}, with no condition, overrode it")
            lines[number - 1] = commented(line)
        elif line.startswith("("):
            lines[number - 1] = _choice(line, where, notes)
        elif line:
            lines[number - 1] = _path(line, where, notes, alone=alone)
    return "\n".join(lines)


def _choice(line: str, where: str, notes: Notes) -> str:
    block, path = Span.of(line).bracketed()
    if any(block.find(joiner) is not None for joiner in ("&&", "||")):
        notes.add("fix", where, "&& and || join conditions here, but OpenECPDS compared them as text")
    written = [piece.text for piece in block.split(",;")]
    conditions = []
    for condition in written:
        # OpenECPDS read `$$token` as `$` and a value, cut a regex at `)`, `,` or `;`, and had none after `!=`.
        if "$$" not in condition and not re.search(r"==\s*\{.*[),;]|!=\s*\{", condition):
            conditions.append(condition)
        elif "!=" in condition:
            conditions.append("1==1")
            notes.add("check", where, "a condition that always held in OpenECPDS is written as 1==1")
        else:
            notes.add("check", where, "a condition that never held in OpenECPDS is left out")
    if not conditions:
        return commented(line)
    _path(path.text.strip(), where, notes, alone=False)
    return line if conditions == written else f"({','.join(conditions)}){path.text}"


def _path(path: str, where: str, notes: Notes, *, alone: bool) -> str:
    """With no final `/`, a path was the file's own name in OpenECPDS."""
    if not path or path.endswith(("/", "\\")) or not is_directory(path):
        return path
    if alone and _MEANT_AS_A_FILE.search(path):
        notes.add("changed", where, "written as a script, so that it is still the file's name and not a directory")
        return f"$(js:{json.dumps(path, ensure_ascii=False)})"
    advice = 'with no final / it was the name of every file, and here it is a directory; $(js:"PATH") gives one name'
    notes.add("fix" if _MEANT_AS_A_FILE.search(path) else "check", where, advice)
    return path
