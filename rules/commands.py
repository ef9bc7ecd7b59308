"""`execCmd`: a shell command about one delivered file.

No name is ever written into the command. Its tokens become references to variables, and the names
travel as the values of those.
"""

import posixpath
import re

from rules.errors import InputError

_NAMES = "filename|dirname|basename"
_TOKEN = rf"\$?\{{(?P<braced>{_NAMES})\}}|\$(?P<bare>{_NAMES})"
_PIECE = re.compile(rf"""{_TOKEN}|\$\(|.""", re.DOTALL)
_SELECTOR = re.compile(r"^\s*\((?:[^)\n]*\s)?(?:==|!=|\.=|=\.)\s[^\n]*\)\s*[^\s&|;<>]|\$\((?:js|python):", re.M)
_SECOND_SHELL = re.compile(r"""\b(?:eval\s+(?P<all>[^;&|\n]*)|\w*sh\s+-\w*c\s+(?P<one>'[^']*'|"[^"]*"|\S+))""")


def check_command(command: str) -> str:
    if "\0" in command:
        raise InputError("a command can't hold a NUL")
    if _SELECTOR.search(command):
        raise InputError("selectors and scripts can't choose the command; use the shell's own `case $filename in`")
    if any(re.search(_TOKEN, found["all"] or found["one"] or "") for found in _SECOND_SHELL.finditer(command)):
        raise InputError("""a second shell would run the file's name as code; write sh -c '... "$1"' sh $filename""")
    return command


def command_values(path: str) -> tuple[str, str, str]:
    """`TRADEWIND_FILENAME`, `_DIRNAME` and `_BASENAME`. A relative path gets `./`, so that it is never an option."""
    path = posixpath.join(".", path)
    return path, *posixpath.split(path)


def command_script(command: str) -> str:
    """The command with each token replaced by what expands to exactly its value, in any kind of quotes."""
    script = []
    within = [""]  # the quotes and brackets that are open
    literal = ""  # "\\" for the next character, "#" for the rest of the line
    for piece in _PIECE.finditer(command):
        text, inside = piece[0], within[-1]
        if literal:
            literal = "#" if literal == "#" and text != "\n" else ""
        elif name := piece["braced"] or piece["bare"]:
            variable = f"TRADEWIND_{name.upper()}"
            text = f'${{{variable}+"${variable}"}}'  # one word, whether or not it stands in double quotes
            if inside == "'":
                text = f"'{text}'"
        elif text == {"(": ")"}.get(inside, inside):
            within.pop()
        elif inside == "'":
            pass
        elif text == "\\":
            literal = text
        elif text in ("$(", "`") or (inside != '"' and text in ("(", "'", '"')):
            within.append(text[-1])
        elif text == "#" and inside != '"' and not command[piece.start() - 1 : piece.start()].strip():
            literal = text
        script.append(text)
    return "".join(script)
