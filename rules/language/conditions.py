"""Lines of the form `(conditions) rest`, as in selectors, alias rules and `scheduler.force`.

`&&` binds tighter than `||`, and brackets group. A comma binds least, and stands for one or the other.
"""

import operator
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, Literal, NamedTuple

from rules.language.patterns import Pattern
from rules.language.source import Span, comment_notices
from rules.language.tokens import Phrase, Vocabulary

Joiner = Literal["&&", "||"]
Subject = Callable[[Any], str]

DEEPEST_BRACKETS = 10

_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ".=": str.startswith,
    "=.": str.endswith,
}
_MOST_COMPARED = 50  # of a line's conditions, to see whether they exclude each other


class Comparison(NamedTuple):
    holds: Callable[[Any], bool]
    left: str
    symbol: str
    text: str | None  # the right side, unless it is a regex or holds a token

    def score(self, facts: Any) -> int:
        return int(self.holds(facts))


class Joined(NamedTuple):
    joiner: Joiner
    parts: list["Condition"]

    def holds(self, facts: Any) -> bool:
        """It looks no further than it must, so one part can guard the next."""
        return (all if self.joiner == "&&" else any)(part.holds(facts) for part in self.parts)

    def score(self, facts: Any) -> int:
        """How many comparisons hold, leaving out those joined by `&&` to one that doesn't."""
        total = 0
        for part in self.parts:
            if not (score := part.score(facts)) and self.joiner == "&&":
                return 0
            total += score
        return total


Condition = Comparison | Joined


class ConditionalLine(NamedTuple):
    condition: Condition | None
    rest: Span
    notices: list[str]  # how it is read, where that may not be what was meant


def parse_conditions(
    line: Span, vocabulary: Vocabulary, *, comma: Joiner, subject: Subject | None = None
) -> ConditionalLine:
    """`subject` stands in for a missing left side."""
    if not line.text.startswith("("):
        return ConditionalLine(None, line, comment_notices(line))
    block, rest = line.bracketed()
    parser = _Parser(vocabulary, subject)
    parts = [parser.expression(piece, 0) for piece in block.split(",;")]
    if not parts:
        raise line.error("there is no condition in these brackets")
    notices = [*_about_commas(parts, comma), *parser.notices, *comment_notices(rest)]
    return ConditionalLine(_joined(comma, parts), rest.strip(), notices)


def _joined(joiner: Joiner, parts: list[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Joined(joiner, parts)


class _Parser:
    def __init__(self, vocabulary: Vocabulary, subject: Subject | None) -> None:
        self._vocabulary, self._subject = vocabulary, subject
        self.notices: list[str] = []

    def expression(self, span: Span, depth: int) -> Condition:
        alternatives = [
            _joined("&&", [self._term(term, depth) for term in _operands(alternative, "&&")])
            for alternative in _operands(span, "||")
        ]
        return _joined("||", alternatives)

    def _term(self, span: Span, depth: int) -> Condition:
        inside, after = span.bracketed() if span.text.startswith("(") else (span, span)
        if after:
            return self._comparison(span)
        if depth == DEEPEST_BRACKETS:
            raise span.error(f"brackets are nested at most {DEEPEST_BRACKETS} deep")
        if len(pieces := inside.split(",;")) != 1:
            raise span.error("inner brackets hold conditions with && or || between them")
        return self.expression(pieces[0], depth + 1)

    def _comparison(self, span: Span) -> Comparison:
        for symbol in _OPERATORS:
            if (index := span.find(symbol)) is not None:
                break
        else:
            raise span.error("a condition needs == (is), != (is not), .= (starts with) or =. (ends with)")
        before, right = Phrase(span[:index].unquote(), self._vocabulary), span[index + 2 :].unquote()
        left = before.render if index else self._subject
        if left is None:
            raise span.error(f"nothing stands before {symbol}; did you mean $dataTransfer[target]{symbol}?")
        if any(abs(place - index) > 1 for other in _OPERATORS for place in span.find_all(other)):
            self.notices.append(f"{span.text} is read as one comparison; join two with && or ||")
        if right.text.startswith("{") and right.text.endswith("}"):
            if symbol not in ("==", "!="):
                raise right.error("a {regex} goes with == or !=")
            pattern = Pattern(right[1:-1], self._vocabulary)
            return Comparison(
                lambda facts: pattern.matches(left(facts), facts) == (symbol == "=="), before.text, symbol, None
            )
        compare, after = _OPERATORS[symbol], Phrase(right, self._vocabulary)
        if not after.tokens and before.text in self._vocabulary:
            self.notices.append(f"{span.text} is the same for every file; a token starts with $")
        if "*" in after.text:
            self.notices.append(f"the * in {span.text} is no wildcard; use .= or =. or a {{regex}}")
        text = None if after.tokens else after.text
        return Comparison(lambda facts: compare(left(facts), after.render(facts)), before.text, symbol, text)


def _operands(span: Span, joiner: Joiner) -> Iterator[Span]:
    start = 0
    for end in (*span.find_all(joiner), len(span)):
        if not (operand := span[start:end].strip()):
            raise span[end:].error(f"{joiner} needs a condition on each side")
        yield operand
        start = end + len(joiner)


def _about_commas(parts: list[Condition], comma: Joiner) -> Iterator[str]:
    """Nothing is said where only `||` could be meant, and that is how a comma is read."""
    if len(parts) == 1:
        return
    if comma == "&&":
        yield "a comma is read as &&, so all of these conditions must hold; write && or || to say which you mean"
    elif len(parts) > _MOST_COMPARED or not all(_exclusive(*pair) for pair in combinations(parts, 2)):
        yield "a comma is read as ||, so any one of these conditions is enough; write && or || to say which you mean"


def _exclusive(a: Condition, b: Condition) -> bool:
    """Whether it is plain that they can't both hold."""
    if isinstance(a, Joined) or isinstance(b, Joined) or a.left != b.left or a.text is None or b.text is None:
        return False
    if a.symbol == "==":
        return not _OPERATORS[b.symbol](a.text, b.text)
    if b.symbol == "==":
        return not _OPERATORS[a.symbol](b.text, a.text)
    compare = _OPERATORS[a.symbol]
    return a.symbol == b.symbol != "!=" and not compare(a.text, b.text) and not compare(b.text, a.text)
