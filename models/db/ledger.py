"""Opening the ledger, and its transactions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import Connection

from models.db import sqlite
from models.settings import IDENTITY, may_install, settings
from rules.errors import InputError, LedgerError, NoInstallationError, UnavailableError

SCHEMA = "0002"  # the newest migration
BATCH = 1000  # rows a statement or transaction, where there may be any number: lanes get a turn in between
CHECKED_AT_OPEN = 2 << 20  # bytes: an SQLite ledger up to this size is read whole in a few milliseconds

T = TypeVar("T")

_stand_in: list[sa.URL] = []


def reading() -> AbstractContextManager[Connection]:
    """A connection that takes no locks. Each statement sees what is committed by then."""
    return _connected(engine(), write=False)


def writing() -> AbstractContextManager[Connection]:
    """A transaction, on stable storage when the block ends.

    SQLite has one writer at a time. PostgreSQL has several, so whatever reads a Destination's state
    in order to change it locks the Destination's row first.
    """
    return _connected(engine(), write=True)


def after_commit(db: Connection, action: Callable[[], None]) -> None:
    """Have it called once, if the transaction commits."""
    db.get_execution_options()["after_commit"].add(action)


def batches(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def upsert(db: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or update the given columns of those whose key is there."""
    if not rows:
        return
    statement = getattr(sa.dialects, db.dialect.name).insert(table)
    changed = {name: statement.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
    db.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=changed), rows)


def insert_new(db: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows that aren't there yet."""
    if rows:
        db.execute(getattr(sa.dialects, db.dialect.name).insert(table).on_conflict_do_nothing(), rows)


def insert_all(db: Connection, table: sa.Table, rows: list[dict[str, Any]]) -> list[int]:
    """Insert rows that have the same columns, and return their ids in the same order."""
    # Both databases number the rows of an INSERT in the order given, though they may return them in another.
    return sorted(db.scalars(table.insert().returning(table.c.id), rows)) if rows else []


def claimed(head: sa.Select[Any], table: sa.Table) -> sa.ColumnElement[bool]:
    """Selects the rows of `head` that no one else has locked.

    Materialized, or PostgreSQL may run the subquery again for each row, and so take more than its LIMIT.
    """
    once = head.with_for_update(skip_locked=True, of=table).correlate(None).cte("head").prefix_with("MATERIALIZED")
    return table.c.id.in_(sa.select(once.c.id))


def lock(db: Connection, topic: str) -> None:
    """Take turns, until the transaction ends, with others that lock this topic."""
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(topic))))


@contextmanager
def _connected(engine: sa.Engine, *, write: bool) -> Iterator[Connection]:
    actions: set[Callable[[], None]] = set()
    try:
        with engine.connect() as db, ExitStack() as turn:
            # Outside a transaction each statement stands alone, which spares a reader two round trips.
            if write and db.dialect.name == "sqlite":
                sqlite.begin(db, turn)
            elif write:
                db.exec_driver_sql("BEGIN")
            yield db.execution_options(after_commit=actions) if write else db
            db.commit()
    except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError) as error:
        cause = str(error.orig).strip().splitlines()[0]
        raise UnavailableError(f"the ledger can't be used: {cause}") from error
    except sa.exc.TimeoutError as error:
        raise UnavailableError("the ledger can't be used: all our connections to it are busy") from error
    except sa.exc.DatabaseError as error:
        if sqlite.is_damage(error.orig):
            raise sqlite.damaged(engine.url, error.orig) from error
        raise
    for action in actions:
        action()


@cache
def engine() -> sa.Engine:
    """The ledger, made or migrated if need be. A process must not fork after calling this."""
    url = _url()
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "")
        if not path.exists() or not path.stat().st_size:  # before connecting, which would make it and drop its -wal
            _check_new(url, "empty" if path.exists() else "missing")
            if path.parent == settings().home / "ledger":
                settings().directory("ledger")
        engine = sqlite.create_engine(url)
    else:
        # A frozen process must not keep its locks.
        options = f"-c idle_in_transaction_session_timeout={settings().dead_after * 500:.0f}ms"
        arguments = {"connect_timeout": 10, "options": options, "autocommit": True}
        engine = sa.create_engine(url, connect_args=arguments, pool_size=4, max_overflow=6, pool_pre_ping=True)
    with ExitStack() as on_failure:
        on_failure.callback(engine.dispose)
        with _connected(engine, write=False) as db:
            check_pages(db, CHECKED_AT_OPEN)
            found = sa.inspect(db).has_table("alembic_version")
            version = db.scalar(sa.text("SELECT version_num FROM alembic_version")) if found else None
        if version is None:
            _check_new(url, "empty")
        if version != SCHEMA:
            _migrate(engine)
        on_failure.pop_all()
    return engine


def check_pages(db: Connection, most: int) -> None:
    """Raise if the ledger is SQLite, of up to `most` bytes, and damaged. PostgreSQL looks after its own pages."""
    if db.dialect.name == "sqlite":
        sqlite.check_pages(db, most)


@contextmanager
def stand_in() -> Iterator[None]:
    """For a dry run where there is no installation: in the block, the ledger is an empty one that is thrown away."""
    with TemporaryDirectory() as directory, ExitStack() as stack:
        _stand_in.append(sa.URL.create("sqlite", database=f"{directory}/ledger.db"))
        stack.callback(_stand_in.clear)
        stack.callback(engine.cache_clear)
        stack.callback(engine().dispose)
        yield


def _check_new(url: sa.URL, state: str) -> None:
    """Raise unless a new ledger may be made. One in place of a ledger that has gone would forget the queue."""
    if _stand_in:
        return
    config, store = settings(), settings().store_root
    where = url.database if url.drivername == "sqlite" else f"database {url.database} on {url.host or 'this machine'}"
    gone = f"the ledger {where} is {state}"
    mend = "check TRADEWIND_HOME and TRADEWIND_DATABASE_URL, or restore it from a backup"
    if any(store.glob(f"{'[0-9a-f]' * 16}/[0-9a-f]*")):
        raise LedgerError(f"{gone}, but the store has files; {mend}. To start afresh, move {store}/* elsewhere")
    if config.store_note.exists() and not (store / IDENTITY).exists():
        raise LedgerError(
            f"{gone}, and the store {store} is away too; mount their disks, {mend}. "
            f"To start afresh, remove {config.store_note}"
        )
    if not may_install.get():
        place, variable = (f"the {where}" if url.host else where, "DATABASE_URL")
        if config.database_url is None:
            place, variable = str(config.home), "HOME"
        raise NoInstallationError(
            f"there is no installation in {place}; check TRADEWIND_{variable}, or make one with `tradewind up`"
        )


def _url() -> sa.URL:
    if _stand_in:
        return _stand_in[0]
    given = settings().database_url
    if given is None:
        return sa.URL.create("sqlite", database=str(settings().home / "ledger" / "ledger.db"))
    try:
        url = sa.make_url(given.get_secret_value())
        driver = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg", "sqlite": "sqlite"}
        url = url.set(drivername=driver[url.get_backend_name()])
    except (sa.exc.ArgumentError, ValueError, KeyError):
        raise InputError("TRADEWIND_DATABASE_URL: expected postgresql://user:password@server/database") from None
    if "@" in (url.host or ""):  # the rest of the password would be shown as a server's name
        raise InputError("TRADEWIND_DATABASE_URL: write an @ in the password as %40")
    if url.drivername == "sqlite" and not Path(url.database or "").is_absolute():
        raise InputError("TRADEWIND_DATABASE_URL: an SQLite path must be absolute, as in sqlite:////data/ledger.db")
    return url


def _migrate(engine: sa.Engine) -> None:
    from alembic import command, config, util

    with _connected(engine, write=True) as db:
        lock(db, "migration")
        alembic = config.Config(attributes={"connection": db})
        alembic.set_main_option("script_location", "models.db:migrations")
        try:
            command.upgrade(alembic, "head")
        except util.CommandError as error:
            raise InputError("the ledger was written by a newer Tradewind; upgrade this one") from error
