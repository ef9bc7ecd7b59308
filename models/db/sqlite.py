"""What a ledger on SQLite needs: its settings, and writers that wait their turn."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa

from models.db import suspension
from rules.errors import LedgerError, UnavailableError

PATIENCE = 60  # seconds to wait for another writer

_writer = threading.Lock()  # a process's threads wait here, so that it has one place in the line of processes


def create_engine(url: sa.URL) -> sa.Engine:
    def prepare(connection: Any, _: object) -> None:
        connection.isolation_level = None  # we say when a transaction begins
        with _locked(f"{url.database}-open"):  # switching a new file to WAL ignores the busy time-out
            connection.execute("PRAGMA journal_mode = WAL")
        for pragma in ("synchronous = FULL", "foreign_keys = ON", "journal_size_limit = 67108864"):
            connection.execute(f"PRAGMA {pragma}")

    engine = sa.create_engine(url, connect_args={"timeout": PATIENCE}, pool_size=12, max_overflow=-1)
    sa.event.listen(engine, "connect", prepare)
    return engine


def is_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damaged(url: sa.URL, sign: object) -> LedgerError:
    return LedgerError(
        f"the ledger {url.database} is damaged ({sign}); stop Tradewind, move it aside with its -wal file, "
        "and restore it from a backup"
    )


def check_pages(db: sa.Connection, most: int) -> None:
    """Read the whole ledger, unless it is over `most` bytes. Other damage shows only when a query meets it."""
    size = db.exec_driver_sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").scalar_one()
    if size <= most and db.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
        raise damaged(db.engine.url, "it fails SQLite's quick_check")


def begin(db: sa.Connection, turn: ExitStack) -> None:
    """Begin a transaction in this writer's turn, which lasts until `turn` is closed.

    SQLite's own waiters poll, so a busy writer keeps the others out, and dozens of them burn the CPU that it needs.
    """
    turn.enter_context(suspension.put_off())
    if not _writer.acquire(timeout=PATIENCE):
        raise _kept_waiting()
    turn.callback(_writer.release)
    turn.enter_context(_locked(f"{db.engine.url.database}-turn"))
    turn.callback(db.rollback)
    db.exec_driver_sql("BEGIN IMMEDIATE")  # one that read first could not become a writer later


@contextmanager
def _locked(path: str) -> Iterator[None]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise UnavailableError(f"the ledger can't be used: {path}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        _wait_for(descriptor)
    try:
        yield
    finally:
        os.close(descriptor)


def _wait_for(descriptor: int) -> None:
    """`flock` has no time-out, so another thread does the waiting. If this raises, that thread closes the file."""
    turn = Future[None]()

    def wait() -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        turn.set_result(None)

    threading.Thread(target=wait, daemon=True).start()
    try:
        turn.result(PATIENCE)
    except BaseException as error:
        turn.add_done_callback(lambda _: os.close(descriptor))
        if isinstance(error, TimeoutError):
            raise _kept_waiting() from None
        raise


def _kept_waiting() -> UnavailableError:
    return UnavailableError(f"the ledger can't be used: another writer has held it for {PATIENCE} s")
