"""The tables of the console's users, API clients and sessions. They hold hashes, never a secret."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel


class Account(SQLModel, table=True):
    key: str = Field(primary_key=True)  # the name in lower case
    name: str
    client: bool  # a program, which uses the API and has no session
    role: str  # see rules.access.Role
    password_hash: str
    created_at: float
    columns: dict[str, Any] = Field(sa_type=sa.JSON)  # the queue's `mode`, and the `custom` choice


class ConsoleSession(SQLModel, table=True):
    token_hash: str = Field(primary_key=True)
    account_key: str = Field(foreign_key="account.key", ondelete="CASCADE", index=True)
    expires_at: float


accounts, sessions = SQLModel.metadata.tables["account"], SQLModel.metadata.tables["consolesession"]
