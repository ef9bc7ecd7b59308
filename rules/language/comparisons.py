"""Tests of a file's size or age: `>1MB`, `>=5m; <2d`, or an expression such as `$size % 2 == 0`."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, Self

from rules.errors import InputError
from rules.facts import FileFacts
from rules.language.source import Span, Written
from rules.language.tokens import Vocabulary
from rules.scripts import Script
from rules.units import parse_period, parse_size
from rules.vocabulary import AGE, SIZE

_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    **dict.fromkeys([">>", ">"], operator.gt),
    **dict.fromkeys(["<<", "<"], operator.lt),
    **dict.fromkeys(["==", "="], operator.eq),
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
}
# As on a line, a single = before an operator only separates.
_OPERATOR = re.compile(r"(?:=(?=[<>!]))?(>>|<<|[<>=!]=|[<>=])?\s*")
_NUMBER_WITH_UNIT = re.compile(r"(?<![\w.$])\d[\d.]*[A-Za-z]\w*")


class Comparisons(Written):
    """Tests of one quantity, which must all hold."""

    parse: ClassVar[Callable[[object], float]]
    vocabulary: ClassVar[Vocabulary]
    script_units: ClassVar[int]  # how many of an expression's units make one of ours
    implied_operator: ClassVar[str]

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._bounds: list[tuple[Callable[[float, float], bool], float]] = []
        self._expressions: list[Script] = []
        self.notices: tuple[str, ...] = ()
        if "$" in span.text:
            in_numbers = _NUMBER_WITH_UNIT.sub(self._without_unit, span.text)
            self._expressions.append(Script(span.rewritten(in_numbers), self.vocabulary))
            return
        if re.search(r"\d,\d", span.text):
            self.notices = ("a comma separates two tests; write a number as 1000 or 1.5",)
        for test in span.split(",;") or [span]:
            found = _OPERATOR.match(test.text)
            assert found  # all of it is optional
            bound = test[found.end() :].read(type(self).parse)
            self._bounds.append((_OPERATORS[found[1] or self.implied_operator], bound))

    def _without_unit(self, found: re.Match[str]) -> str:
        with suppress(InputError):  # such as 9e8, which the script reads by itself
            return str(round(type(self).parse(found[0]) * self.script_units))
        return found[0]

    def __and__(self, other: Self) -> Self:
        both = type(self)(self.span)
        both.text = f"{self}; {other}"
        both._bounds = self._bounds + other._bounds
        both._expressions = self._expressions + other._expressions
        return both

    def hold(self, amount: float, facts: Callable[[], FileFacts]) -> bool:
        for compare, bound in self._bounds:
            if not compare(amount, bound):
                return False
        return not self._expressions or all(expression.holds(facts()) for expression in self._expressions)

    @property
    def has_minimum(self) -> bool:
        """An expression counts, since only its author knows."""
        return bool(self._expressions) or any(test in (operator.gt, operator.ge) for test, _ in self._bounds)


class SizeTests(Comparisons):
    parse, vocabulary, script_units, implied_operator = parse_size, SIZE, 1, "=="


class AgeTests(Comparisons):
    # No file is ever exactly 2d old when it is listed, so a bare `2d` is read as "the last two days".
    parse, vocabulary, script_units, implied_operator = parse_period, AGE, 1000, "<="
