"""SQL that each database spells its own way, with the same results on both."""

import json
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from models.db.columns import RawText
from models.db.ledger import engine
from rules.wildcards import Wildcard

Value = sa.ColumnElement[Any]


def _on_sqlite() -> bool:
    return engine().dialect.name == "sqlite"


def among(value: Value, choices: Collection[int] | Collection[str]) -> sa.ColumnElement[bool]:
    """IN, for any number of choices: they travel as one parameter. Not for file names, which `RawText` recodes."""
    if _on_sqlite():
        return value.in_(sa.select(sa.func.json_each(json.dumps(list(choices))).table_valued("value")))
    kind: Any = sa.Text if isinstance(value.type, sa.String) else sa.BigInteger
    return value == sa.any_(sa.literal(list(choices), sa.ARRAY(kind)))


def by_code_point(text: Value) -> Value:
    """Text that sorts alike whatever the database's locale."""
    return text if _on_sqlite() else sa.type_coerce(text, sa.Text).collate("C")


def matching(text: Value, pattern: Wildcard) -> sa.ColumnElement[bool]:
    def test(operator: str, spelling: str) -> sa.ColumnElement[bool]:
        return text.bool_op(operator)(sa.literal(spelling, RawText))

    like = sa.literal(pattern.like, RawText)
    if pattern.ignore_case and pattern.is_ascii:  # all that LIKE can fold, and several times faster than the rest
        return text.like(like, escape="\\") if _on_sqlite() else by_code_point(text).ilike(like)
    if _on_sqlite():
        return test("GLOB", pattern.glob)
    return test("~", pattern.regex) if pattern.ignore_case else text.like(like)


def later(one: Value, other: Value | float) -> Value:
    """The later of two times; null if the first is."""
    return sa.case((one < other, other), else_=one)
