"""The console's users and API clients: managing them, and telling who is asking."""

import hashlib
import hmac
import secrets
import threading
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection

from models.accounts.tables import Account, accounts, sessions
from models.db.ledger import lock, reading, writing
from models.settings import settings
from rules.access import ACCOUNT_NAME, Role, Throttle, check_account_name, check_password
from rules.columns import COLUMNS, MODES, choose_columns
from rules.errors import InputError
from rules.language.source import suggestion
from rules.units import HOUR, format_time

FIRST_ADMINISTRATOR = "admin"
IDLE_SESSION = 12 * HOUR  # a page that refreshes itself is not idle, so a wall display stays logged in

_FIRST_PASSWORD = "console-password"
_HASHER = PasswordHasher()
_HASHING = threading.Semaphore(2)  # each takes 64 MiB


class User(NamedTuple):
    name: str
    role: Role
    client: bool
    column_mode: str
    custom_columns: list[str]

    @property
    def actor(self) -> str:
        return f"API/{self.name}" if self.client else self.name

    @property
    def columns(self) -> Sequence[str]:
        return MODES.get(self.column_mode, self.custom_columns)


def _user(row: Account) -> User:
    custom = [name for name in row.columns.get("custom", ()) if name in COLUMNS] or list(MODES["auto"])
    return User(row.name, Role(row.role), row.client, row.columns.get("mode", "auto"), custom)


def new_password() -> str:
    return secrets.token_urlsafe(24)


def add(name: str, role: Role, password: str, *, client: bool = False) -> None:
    hashed = _hash(password)
    with writing() as db:
        lock(db, "accounts")
        if taken := _row(db, check_account_name(name)):
            raise InputError(f"there is {'an API client' if taken.client else 'a user'} {taken.name} already")
        row = {"key": name.lower(), "name": name, "client": client, "role": role, "password_hash": hashed}
        db.execute(accounts.insert(), row | {"created_at": time.time(), "columns": {}})


def listed() -> list[dict[str, Any]]:
    with reading() as db:
        rows = db.execute(sa.select(accounts).order_by(accounts.c.key)).all()
    return [
        {"name": r.name, "kind": "client" if r.client else "user", "role": r.role, "created": format_time(r.created_at)}
        for r in rows
    ]


def set_password(name: str, password: str) -> None:
    """Ends the user's sessions."""
    hashed = _hash(password)
    with writing() as db:
        key = _find(db, name).key
        db.execute(accounts.update().where(accounts.c.key == key).values(password_hash=hashed))
        db.execute(sessions.delete().where(sessions.c.account_key == key))
    _forget_first_password(key)


def set_role(name: str, role: Role) -> None:
    with writing() as db:
        db.execute(accounts.update().where(accounts.c.key == _find(db, name).key).values(role=role))


def remove(name: str) -> None:
    with writing() as db:
        key = _find(db, name).key
        db.execute(accounts.delete().where(accounts.c.key == key))
    _forget_first_password(key)


def save_columns(name: str, mode: str, custom: Sequence[str] | None = None) -> None:
    """The Custom choice is kept while another mode is in use."""
    if mode not in (*MODES, "custom"):
        raise InputError(f"the column modes are {', '.join(MODES)} and custom")
    chosen = {"mode": mode} | ({} if custom is None else {"custom": choose_columns(",".join(custom))})
    with writing() as db:
        row = _find(db, name)
        db.execute(accounts.update().where(accounts.c.key == row.key).values({"columns": row.columns | chosen}))


def first_password_file() -> Path:
    """It exists until the first administrator's password is changed."""
    return settings().directory("secrets") / _FIRST_PASSWORD


def ensure_administrator() -> None:
    """Make the first one, unless there are users already."""
    with reading() as db:
        if db.scalar(sa.select(accounts.c.key).where(~accounts.c.client | (accounts.c.key == FIRST_ADMINISTRATOR))):
            return
    add(FIRST_ADMINISTRATOR, Role.ADMINISTRATOR, settings().secret(_FIRST_PASSWORD))


def _forget_first_password(key: str) -> None:
    if key == FIRST_ADMINISTRATOR:
        first_password_file().unlink(missing_ok=True)


class Gate:
    """Checks passwords for one console process."""

    def __init__(self) -> None:
        self._throttle = Throttle()
        self._proven: dict[str, str] = {}  # a client sends its secret with every request, and Argon2 is slow
        self._client_turn = threading.Lock()

    def check(self, name: str, password: str, address: str | None, *, client: bool = False) -> User | None:
        """None for a wrong name or password alike. Raises `ThrottledError`."""
        with reading() as db:
            row = _row(db, name)
        row = row if row and row.client == client else None
        if not (row and client):
            return self._verify(row, name, password, address)
        digest = _digest(password)
        if not self._is_proven(row, digest):
            with self._client_turn:  # or a client's first burst of requests would count as so many guesses
                if not self._is_proven(row, digest) and not self._verify(row, name, password, address):
                    return None
                self._proven[row.password_hash] = digest
        return _user(row)

    def _is_proven(self, row: Account, digest: str) -> bool:
        return hmac.compare_digest(self._proven.get(row.password_hash, ""), digest)

    def _verify(self, row: Account | None, name: str, password: str, address: str | None) -> User | None:
        guessed = _digest(name.lower())
        self._throttle.attempt(address, guessed)
        hashed = row.password_hash if row else _nobody()
        try:
            with _HASHING:
                _HASHER.verify(hashed, password.encode(errors="replace"))
        except VerificationError:
            return None
        self._throttle.forgive(address, guessed)
        return _user(row) if row else None


def open_session(name: str) -> str:
    """Returns the token for the user's cookie."""
    token, now = secrets.token_urlsafe(32), time.time()
    with writing() as db:
        db.execute(sessions.delete().where(sessions.c.expires_at < now))
        row = {"token_hash": _digest(token), "account_key": name.lower(), "expires_at": now + IDLE_SESSION}
        db.execute(sessions.insert(), row)
    return token


def session_user(token: str) -> User | None:
    mine, now = sessions.c.token_hash == _digest(token), time.time()
    with reading() as db:
        query = sa.select(accounts, sessions.c.expires_at).join(sessions)
        row = db.execute(query.where(mine, sessions.c.expires_at > now)).first()
    if row and row.expires_at < now + IDLE_SESSION - HOUR:
        with writing() as db:
            db.execute(sessions.update().where(mine).values(expires_at=now + IDLE_SESSION))
    return _user(cast(Account, row)) if row else None


def close_session(token: str) -> None:
    with writing() as db:
        db.execute(sessions.delete().where(sessions.c.token_hash == _digest(token)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _hash(password: str) -> str:
    with _HASHING:
        return _HASHER.hash(check_password(password))


@cache
def _nobody() -> str:
    """So that an unknown name takes as long to refuse as a wrong password."""
    return _hash(new_password())


def _row(db: Connection, name: str) -> Account | None:
    if not ACCOUNT_NAME.fullmatch(name):
        return None
    return cast(Account | None, db.execute(sa.select(accounts).where(accounts.c.key == name.lower())).first())


def _find(db: Connection, name: str) -> Account:
    if (row := _row(db, name)) is None:
        raise InputError(
            f"there is no user or API client {name}{suggestion(name, db.scalars(sa.select(accounts.c.name)))}"
        )
    return row
