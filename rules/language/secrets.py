"""Keeps secrets out of the catalogue. No message from here repeats what was written."""

import re

from rules.language.source import Span

USE_A_BLOCK = "secrets belong in a credentials block (tradewind credentials set)"

_SECRET_NAME = (
    r"(?!alias\.)[\w.]*(?:passw(?:or)?d|passphrase|secret(?:access)?(?:key)?|(?:private|account|api)key"
    r"|token(?:value)?|sasurl|sassubscriptionkey|azure\.key)"
)
_SECRET_KEY = re.compile(_SECRET_NAME, re.IGNORECASE)
_SECRET_TEXT = re.compile(
    rf"""
      ://[^/\s:@]*:[^/\s]+@                                   # a password in a URL
    | \bauthorization\s*[:=]\s*\S                             # an HTTP header
    | -----BEGIN[ A-Z]*PRIVATE[ ]KEY
    | ^[ \t]*\#[ \t]*(?=\w+\.){_SECRET_NAME}[ \t]*=[ \t]*"?[^\s"]   # commented out, but it would be stored
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def names_a_secret(key: str) -> bool:
    return bool(_SECRET_KEY.fullmatch(key))


def carries_a_secret(name: str) -> bool:
    """Of an HTTP header or a query parameter."""
    return bool(re.search(r"(?i)(?:passw(?:or)?d|secret|token|api[_-]?key|access[_-]?key|signature|^sig|^key)$", name))


def refuse_secrets(span: Span) -> None:
    """Call this before anything that might quote the text in a message."""
    if found := _SECRET_TEXT.search(span.text):
        raise span[found.start() :].error(f"this is a password or a key; {USE_A_BLOCK}")
