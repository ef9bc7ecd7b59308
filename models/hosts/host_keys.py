"""SSH host keys, pinned at first use."""

import sqlalchemy as sa

from models.db.ledger import lock, reading, upsert, writing
from models.hosts.tables import host_keys


def pinned(server: str, offered: str) -> str:
    """The key pinned for a server, which is `offered` if there was none."""
    query = sa.select(host_keys.c.fingerprint).where(host_keys.c.server == server)
    with reading() as db:
        known: str | None = db.scalar(query)
    if known is None:
        with writing() as db:
            lock(db, "host keys")
            known = db.scalar(query) or offered
            upsert(db, host_keys, [{"server": server, "fingerprint": known}])
    return known


def pin(server: str, fingerprint: str) -> None:
    with writing() as db:
        upsert(db, host_keys, [{"server": server, "fingerprint": fingerprint}])
