"""What the ledger's tables are declared with. Times are seconds since the epoch.

Each package has a `tables` module. Queries use the tables at its end; the classes declare them, and type their rows.
"""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

# SQLite numbers rows by itself only for the type INTEGER, which has 64 bits there.
Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# Sorted by its bytes, whatever the database's locale.
Bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


class RawText(sa.TypeDecorator[str]):
    """Text that may hold a file name which isn't UTF-8.

    Databases refuse Python's surrogate escapes, so they are stored as private-use characters.
    """

    impl = sa.Text
    cache_ok = True
    _TO_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)} | {0: 0x10FE00}
    _FROM_STORED = {stored: raw for raw, stored in _TO_STORED.items()}  # noqa: RUF012

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value if value is None or value.isprintable() else value.translate(self._TO_STORED)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value if value is None or value.isascii() else value.translate(self._FROM_STORED)


def new_id() -> Any:
    return Field(primary_key=True, sa_type=Id)


def refers(table: str, ondelete: str = "CASCADE", **options: Any) -> Any:
    return Field(foreign_key=f"{table}.id", ondelete=ondelete, sa_type=Id, **options)  # type: ignore[call-overload]


def only_where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


class Table(SQLModel):
    # An id is never used twice, so one that a late process remembers can't name another row.
    __table_args__: Any = {"sqlite_autoincrement": True}
