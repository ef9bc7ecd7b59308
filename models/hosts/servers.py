"""Each server's request budget, which all Hosts, Destinations and Movers that use the server share."""

import time
from collections.abc import Iterable
from typing import cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.db.ledger import reading, upsert, writing
from models.hosts.tables import ServerRow, servers
from rules.catalogue.hosts import HostSpec
from rules.units import MINUTE

MARGIN = 1.02  # requests don't reach a server as evenly as they leave


def set_budgets(db: Connection, hosts: Iterable[HostSpec]) -> None:
    """Where Hosts on one server disagree, the strictest counts."""
    intervals: dict[str, float] = {}
    for host in hosts:
        if host.properties and (rate := host.options.ectrans.requests_per_minute):
            server = host.address.server
            intervals[server] = max(MARGIN * MINUTE / rate, intervals.get(server, 0))
    db.execute(servers.update().values(interval=0))
    upsert(db, servers, [{"name": name, "interval": interval} for name, interval in intervals.items()])


_STATE = sa.select(servers).where(servers.c.name == sa.bindparam("server"))


def state_of(name: str) -> ServerRow | None:
    with reading() as db:
        return cast(ServerRow | None, db.execute(_STATE, {"server": name}).first())


def book_turn(name: str) -> float:
    """When the caller may make its request."""
    now = time.time()
    turn = sa.case((servers.c.next_at > now, servers.c.next_at), else_=now)
    booking = servers.update().where(servers.c.name == name).values(next_at=turn + servers.c.interval)
    with writing() as db:
        return cast(float, db.scalar(booking.returning(servers.c.next_at - servers.c.interval)))


def keep_quiet(name: str, until: float) -> None:
    with writing() as db:
        upsert(db, servers, [{"name": name, "quiet_until": until}])
