"""Reads Properties in either form, OpenECPDS's text or a mapping."""

import re
from collections.abc import Iterator, Mapping

from rules.errors import ParseError
from rules.language.secrets import USE_A_BLOCK, names_a_secret, refuse_secrets
from rules.language.source import Setting, Span
from rules.names import printable
from rules.properties.options import Options
from rules.properties.registry import WrittenAssignment, why_ignored

Properties = str | Mapping[str, object]

_KEY = r"[\w.-]+"
_SEPARATOR = re.compile(r"^[ \t]*#+ *END-OF-PROPERTIES *#+", re.MULTILINE)
_NEW_ENTRY = r'[ \t]*\#?[ \t]*\w+\.[\w.-]+[ \t]*=[ \t]*"'
# A quoted value may span lines and hold quotes. It ends at a quote that ends a line, a comment aside.
_QUOTED = rf'"(?P<quoted>(?:[^\n]|\n(?!{_NEW_ENTRY}))*?)"(?:[ \t]+\#.*|[ \t]*)$'
_ENTRY = re.compile(
    rf"""(?P<key>{_KEY}) [ \t]*=[ \t]* (?:
          {_QUOTED}
        | (?P<indented> (?:\n[ \t]+(?![ \t\#]|\w+\.{_KEY}[ \t]*=).+)+ )
        | (?P<bare> (?!["\ \t]).*? ) (?:(?<=[ \t])\#.*)? $
    )""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENT = re.compile(rf"#[ \t]*{_KEY}[ \t]*=[ \t]*{_QUOTED}|#.*", re.MULTILINE)
_BLANKS = re.compile(r"\s+")
# The keys whose values are items with commas between, so that a list says the same.
_TAKES_A_LIST = re.compile(
    r"\w+\.(cipher|mac|kex|serverHostKey|compression|trustedOrigins|activeTimeRange|fileage|filesize|metadata)",
    re.IGNORECASE,
)


def assignments(written: Properties) -> list[WrittenAssignment]:
    """Every key with its value, in order. Secrets are refused here, before any message can quote one."""
    found = list(_from_text(Span.of(written)) if isinstance(written, str) else _from_mapping(written))
    for assignment in found:
        if names_a_secret(assignment.key) and assignment.value:
            raise assignment.error(f"{assignment.key} is a secret; {USE_A_BLOCK}")
        try:
            refuse_secrets(Span.of(assignment.value))
        except ParseError as error:
            raise assignment.value_error(error) from None
    return found


def misread_value(model: type[Options], written: Properties) -> str | None:
    """Says which key has a mapping or a list where its text should be, as YAML makes of `{regex}` and `[a-z]`.

    It parses no value, so it is cheap.
    """
    for key, value in () if isinstance(written, str) else _flattened(written):
        if isinstance(value, Mapping):
            kind, is_meant = "{...}", key.lower() in model.model_fields  # a prefix with no keys
        elif isinstance(value, list | tuple):
            kind, is_meant = "[...]", bool(_TAKES_A_LIST.fullmatch(key)) and all(isinstance(v, str) for v in value)
        else:
            continue
        if not is_meant and not why_ignored(model, key):
            return f"YAML did not read the {kind} of {printable(key)} as text"
    return None


def _flattened(written: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """The only mappings left are empty ones."""
    for name, value in written.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _from_mapping(written: Mapping[str, object]) -> Iterator[WrittenAssignment]:
    """It takes what `misread_value` objects to, so that a ledger that holds such a value still opens."""
    for key, value in _flattened(written):
        if isinstance(value, list | tuple):
            yield WrittenAssignment(key, ",".join(map(str, value)))
        elif isinstance(value, bool):
            yield WrittenAssignment(key, "yes" if value else "no")
        elif not isinstance(value, Mapping):
            yield WrittenAssignment(key, "" if value is None else str(value))


def _from_text(span: Span) -> Iterator[WrittenAssignment]:
    refuse_secrets(span)
    if separator := _SEPARATOR.search(span.text):
        for line in span[separator.end() :].lines():
            if not line.text.startswith("//"):
                raise line.error("a script after END-OF-PROPERTIES can't be run; set its options as properties")
        span = span[: separator.start()]
    text, position = span.text, 0
    while position < len(text):
        found = _BLANKS.match(text, position) or _COMMENT.match(text, position) or _ENTRY.match(text, position)
        if not found:
            if quote := re.match(rf'{_KEY}[ \t]*=[ \t]*(?=")', text[position:]):
                raise span[position + quote.end() :].error('this value has no closing " at the end of a line')
            raise span[position:].error('expected prefix.key = "value", or a comment that starts with #')
        if found.re is _ENTRY:
            form = next(form for form in ("quoted", "indented", "bare") if found[form] is not None)
            value = span[slice(*found.span(form))]
            key = span[slice(*found.span("key"))]
            yield WrittenAssignment.of(Setting(key, value if form == "quoted" else value.unquote()))
        position = found.end()
