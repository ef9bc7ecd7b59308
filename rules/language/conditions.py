"""Lines of the form `(condition, ...) rest`, as in selectors, alias rules and `scheduler.force`."""

import operator
from collections.abc import Callable
from typing import Any

from rules.language.patterns import Pattern
from rules.language.source import Span
from rules.language.tokens import Phrase, Vocabulary

Condition = Callable[[Any], bool]

_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ".=": str.startswith,
    "=.": str.endswith,
}


def parse_conditions(
    line: Span, vocabulary: Vocabulary, subject: Callable[[Any], str] | None = None
) -> tuple[list[Condition], Span]:
    """A line's conditions, if it has any, and the rest of it. `subject` stands in for a missing left side."""
    if not line.text.startswith("("):
        return [], line
    block, rest = line.bracketed()
    conditions = [_condition(piece, vocabulary, subject) for piece in block.split(",;")]
    if not conditions:
        raise line.error("there is no condition in these brackets")
    return conditions, rest.strip()


def _condition(span: Span, vocabulary: Vocabulary, subject: Callable[[Any], str] | None) -> Condition:
    for joiner in ("&&", "||"):
        if (index := span.find(joiner)) is not None:
            raise span[index:].error(f"{joiner} means nothing here; separate conditions with a comma")
    for symbol in _OPERATORS:
        if (index := span.find(symbol)) is not None:
            break
    else:
        raise span.error("a condition needs == (is), != (is not), .= (starts with) or =. (ends with)")
    left = Phrase(span[:index].unquote(), vocabulary).render if index else subject
    if left is None:
        raise span.error(f"nothing stands before {symbol}; did you mean $dataTransfer[target]{symbol}?")
    right = span[index + 2 :].unquote()
    if not (right.text.startswith("{") and right.text.endswith("}")):
        compare, other = _OPERATORS[symbol], Phrase(right, vocabulary).render
        return lambda facts: compare(left(facts), other(facts))
    if symbol not in ("==", "!="):
        raise right.error("a {regex} goes with == or !=")
    pattern = Pattern(right[1:-1], vocabulary)
    return lambda facts: pattern.matches(left(facts), facts) == (symbol == "==")
