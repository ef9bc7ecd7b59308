"""Attempts: a row for each try at retrieving or delivering a file, which nothing later changes."""

import re
import time
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import hosts
from models.queue.moves import Where
from models.queue.tables import Transfer, attempts, files, transfers
from rules.statuses import RUNNING, Status
from rules.units import format_time

Row = dict[str, Any]


class Ending(StrEnum):
    DELIVERED = "delivered"
    RETRIEVED = "retrieved"
    REFUSED = "refused"  # by the Host, for this file
    CUT = "cut"  # the connection broke
    INTERRUPTED = "interrupted"  # by a stop or a crash
    FAILED = "failed"  # for a cause on our side, such as a damaged copy


_HOST_NAME = sa.select(hosts.c.name).where(hosts.c.id == sa.bindparam("of_host")).scalar_subquery()
_INSERT = attempts.insert().values(host_id=sa.bindparam("of_host"), host=_HOST_NAME)


def of(transfer: Transfer, ending: Ending, path: str | None, size: int | None, **more: str | None) -> Row:
    """The attempt that a transfer's row describes. `more` is its `verified` or its `error`."""
    return {
        "transfer_id": transfer.id,
        "retrieval": transfer.status == Status.FETC,
        "of_host": transfer.host_id,
        "mover": transfer.mover,
        "place": transfer.place,
        "path": path,
        "bytes": size,
        "started_at": transfer.started_at,
        "finished_at": time.time(),
        "outcome": ending,
        "verified": None,
        "error": None,
    } | more


def record(db: Connection, made: Iterable[Row]) -> None:
    if rows := list(made):
        db.execute(_INSERT, rows)


def record_unsuccessful(db: Connection, where: Where, ending: Ending, error: str, size: int | None = None) -> None:
    """For running transfers, before they are moved on. `size` is the bytes that were moved, if that is known."""
    running = sa.select(transfers, files.c.original).join(files).where(where, transfers.c.status.in_(RUNNING))
    rows: Any = db.execute(running).all()
    paths = (row.original if row.status == Status.FETC else row.place and path_of(row.place) for row in rows)
    record(db, (of(row, ending, path, size, error=error) for row, path in zip(rows, paths, strict=True)))


def forget(db: Connection, transfer_ids: list[int], before: float) -> None:
    """For retrievals that fail at every poll."""
    db.execute(attempts.delete().where(attempts.c.transfer_id.in_(transfer_ids), attempts.c.finished_at < before))


def path_of(place: str) -> str:
    """The path in what `Address.place` gave."""
    return re.sub(r"\A(?:\w+://)?[^/]*(?:/~[^/]*/)?", "", place)


def read(db: Connection, transfer_id: int) -> list[Row]:
    """As operators see them, the oldest first."""
    rows = db.execute(sa.select(attempts).where(attempts.c.transfer_id == transfer_id).order_by(attempts.c.id))
    return [
        {
            "kind": "retrieval" if row.retrieval else "delivery",
            "started": row.started_at and format_time(row.started_at),
            "finished": format_time(row.finished_at),
            **{name: getattr(row, name) for name in ("host", "mover", "path", "bytes", "outcome", "verified", "error")},
        }
        for row in rows
    ]
