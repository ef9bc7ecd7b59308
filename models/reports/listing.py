"""A Destination's transfers as operators read them. Each record is what `--json` prints."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, load_destinations
from models.catalogue.tables import hosts
from models.db.ledger import batches, reading
from models.db.portable import Value, among, by_code_point
from models.queue import attempts
from models.queue.moves import Where
from models.queue.search import OF_FILE, OF_TRANSFER, Search
from models.queue.tables import files, history, transfers
from models.reports.summaries import Record
from rules.columns import COLUMNS, Order, cell
from rules.errors import InputError
from rules.metadata import timeline_label
from rules.search import KEYS, LARGEST_NUMBER, KeyKind, Query, parse_moment
from rules.statuses import Status
from rules.units import format_time

NEWEST_FIRST = (Order("id", descending=True),)
RECENT = 20_000  # transfers, of all Destinations, among which a page of the newest is looked for first

_TIMES = [name for name in COLUMNS if KEYS.get(name) is KeyKind.TIME]
_FROM_METADATA = {"label": timeline_label, "metadata": cell}
WITH_FILE_AND_HOST = transfers.join(files).outerjoin(hosts, hosts.c.id == transfers.c.host_id)


class TransferList:
    """The transfers of a Destination that meet a condition."""

    def __init__(self, db: Connection, dest: Destination, where: Where) -> None:
        self._db, self._dest, self._where = db, dest, where
        self._search = Search(db, dest)

    @classmethod
    def matching(cls, db: Connection, dest: Destination, query: Query) -> "TransferList":
        return cls(db, dest, Search(db, dest).where(query))

    @classmethod
    def timeline(
        cls, db: Connection, dest: Destination, text: str, since: float, until: float | None = None
    ) -> "TransferList":
        """Those of a window in time that hold a text, literally and in any letter case."""
        return cls(db, dest, Search(db, dest).timeline(text, since, until))

    def count(self) -> int:
        return cast(int, self._db.scalar(sa.select(sa.func.count()).where(self._search.mine, self._where)))

    def page(self, sort: Sequence[Order] = NEWEST_FIRST, limit: int | None = None, offset: int = 0) -> list[Record]:
        return _records(self._db, self._dest, self.ids(sort, limit, offset))

    def ids(self, sort: Sequence[Order] = (), limit: int | None = None, offset: int = 0) -> list[int]:
        """In that order, with empty values last and ties in order of arrival. A limit of 0 is none."""
        if not (0 <= (limit or 0) <= LARGEST_NUMBER and 0 <= offset <= LARGEST_NUMBER):
            raise InputError("a limit or an offset can't be negative, or longer than 18 digits")
        if any(order.column in _FROM_METADATA for order in sort):
            return self._sorted_here(sort)[offset : offset + limit if limit else None]
        keys = [self._sort_key(order) for order in sort]
        query = sa.select(transfers.c.id).where(self._where).order_by(*keys, transfers.c.id)
        query = query.limit(sa.literal(limit, sa.BigInteger) if limit else None)
        query = query.offset(sa.literal(offset, sa.BigInteger) if offset else None)
        if limit and tuple(sort) == NEWEST_FIRST:
            # No index has a Destination's transfers by id. This saves sorting them all for the usual page.
            newest = self._db.scalar(sa.select(sa.func.max(transfers.c.id))) or 0
            recent = query.where(transfers.c.id > newest - RECENT, transfers.c.destination_id + 0 == self._dest.id)
            if len(ids := list(self._db.scalars(recent))) == limit:
                return ids
        return list(self._db.scalars(query.where(self._search.mine)))

    def _sort_value(self, column: str) -> Value:
        if column in OF_FILE:
            return sa.select(OF_FILE[column]).where(files.c.id == transfers.c.file_id).scalar_subquery()
        if column == "host":
            return sa.select(hosts.c.name).where(hosts.c.id == transfers.c.host_id).scalar_subquery()
        return self._search.error if column == "error" else OF_TRANSFER[column]

    def _sort_key(self, order: Order) -> Value:
        value = self._sort_value(order.column)
        if not COLUMNS[order.column].numeric and order.column not in _TIMES:
            value = by_code_point(value)
        key = value.desc() if order.descending else value.asc()
        return key if order.column == "id" else key.nulls_last()

    def _sorted_here(self, sort: Sequence[Order]) -> list[int]:
        """For columns that the database can't work out."""
        values = [self._sort_value("metadata" if column in _FROM_METADATA else column) for column, _ in sort]
        query = sa.select(transfers.c.id, *(value.label(f"key{place}") for place, value in enumerate(values)))
        rows = self._db.execute(query.where(self._search.mine, self._where).order_by(transfers.c.id)).all()

        @cache
        def shown(column: str, stored: str) -> object:
            return _FROM_METADATA[column](self._search.metadata(stored)) or None

        for place, (column, descending) in reversed(list(enumerate(sort, 1))):
            keyed: list[Any] = [(shown(column, r[place]) if column in _FROM_METADATA else r[place], r) for r in rows]
            filled = sorted((p for p in keyed if p[0] is not None), key=lambda p: p[0], reverse=descending)
            rows = [row for _, row in filled] + [row for key, row in keyed if key is None]
        return [row[0] for row in rows]


def window(since: str, until: str | None) -> tuple[float, float | None]:
    """For a timeline. Each end is a time, or how long ago."""
    now = time.time()
    start = parse_moment(since, now, unsigned="-")
    end = parse_moment(until, now, unsigned="-") if until else None
    if end is not None and end < start:
        raise InputError("until is before since, which is 24h ago unless given")
    return start, end


def stream(dest: Destination, ids: Sequence[int]) -> Iterator[Record]:
    """The records of any number of transfers. A slow reader holds no connection."""
    for batch in batches(ids):
        with reading() as db:
            records = _records(db, dest, batch)
        yield from records


def _records(db: Connection, dest: Destination, ids: Sequence[int]) -> list[Record]:
    """In the order given, without those that have been deleted since."""
    search = Search(db, dest)
    values = OF_TRANSFER | OF_FILE | {"host": hosts.c.name, "error": search.error, "label": sa.null()}
    query = sa.select(*(values[name].label(name) for name in COLUMNS)).select_from(WITH_FILE_AND_HOST)
    found = {}
    for row in db.execute(query.where(among(transfers.c.id, ids))):
        record = found[row.id] = dict(zip(COLUMNS, row, strict=True))
        record["metadata"] = search.metadata(record["metadata"])
        record["label"] = timeline_label(record["metadata"])
        for name in _TIMES:
            record[name] = None if record[name] is None else format_time(record[name])
    return [found[id] for id in ids if id in found]


def transfer(db: Connection, id: int) -> Record:
    """One transfer, with its `destination`, `history` and `attempts`.

    `renamed` says that `delivered` differs from `target`. `verified` is what the Host confirmed of a DONE one.
    """
    its = sa.select(transfers.c.destination_id).where(transfers.c.id == id)
    for dest in load_destinations(db, db.scalars(its) if 0 < id <= LARGEST_NUMBER else []):
        for record in _records(db, dest, [id]):
            rows = db.execute(sa.select(history).where(history.c.transfer_id == id).order_by(history.c.id))
            tried = attempts.read(db, id)
            return record | {
                "attempts": tried,
                "verified": tried[-1]["verified"] if tried and record["status"] == Status.DONE else None,
                "destination": dest.name,
                "renamed": record["delivered"] not in (None, record["target"]),
                "history": [{"at": format_time(row.at), "status": row.status, "note": row.note} for row in rows],
            }
    raise InputError(f"there is no transfer {id}")
