"""The Movers that are there, their stores, and the Hosts through which each store is reached."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import groups
from models.cluster.tables import movers
from models.db.ledger import reading, upsert, writing
from models.settings import settings
from models.storage import store
from models.storage.store import BACKUP as BACKUP
from models.storage.tables import mover_absences
from rules.catalogue.group_checks import proxy_hosts
from rules.catalogue.specs import Catalogue

STALE = 1.0  # seconds for which one look at the ledger serves


class Mover(NamedTuple):
    name: str
    group: str
    store: str
    live: bool = True
    host_id: int | None = None  # reaches its store: its Replication Host, or a continental Mover's Proxy Host
    continental: bool = False
    store_away: str | None = None  # why it can't see its store


class Group(NamedTuple):
    copies: int = 1
    backup_id: int | None = None


@dataclass(frozen=True)
class Fleet:
    movers: dict[str, Mover]
    groups: dict[str, Group]
    looked_at: float

    @property
    def is_single(self) -> bool:
        """One Mover with its store, or none yet: any worker in the pool will do, and every copy is at hand."""
        return len(self.movers) <= 1 and not self.away_stores

    @cached_property
    def away_stores(self) -> list[str]:
        """Those that none of their Movers can see."""
        seen = {mover.store for mover in self.movers.values() if not mover.store_away}
        return sorted({mover.store for mover in self.movers.values()} - seen)

    @cached_property
    def me(self) -> Mover:
        config = settings()
        known = self.movers.get(config.mover_name, Mover(config.mover_name, config.group, ""))
        return known._replace(store=store.identity(), live=True)

    def group(self, name: str) -> Group:
        return self.groups.get(name, Group())

    def serving(self, group: str) -> list[Mover]:
        return [mover for mover in self.movers.values() if mover.group == group and mover.live]

    def way_to(self, store_id: str) -> int | None:
        """The Host through which another's store is read and written, if there is one."""
        if store_id.startswith(BACKUP):
            return int(store_id.removeprefix(BACKUP))
        return next(
            (mover.host_id for mover in self.movers.values() if mover.store == store_id and mover.host_id), None
        )

    def is_live(self, store_id: str) -> bool:
        keepers = (mover for mover in self.movers.values() if mover.store == store_id)
        return store_id.startswith(BACKUP) or any(mover.live and not mover.store_away for mover in keepers)

    def closed_to(self, mover: Mover) -> tuple[str, ...]:
        """The stores that only their own Movers can read."""
        others = {each.store for each in self.movers.values()} - {mover.store}
        return tuple(sorted(store_id for store_id in others if self.way_to(store_id) is None))


_latest: list[Fleet] = []


def fleet(db: Connection | None = None) -> Fleet:
    """As it was within the last second. Pass the connection when in a transaction."""
    if not (known := _latest[:]) or time.monotonic() - known[0].looked_at > STALE:
        if db is None:
            with reading() as own:
                return fleet(own)
        _latest[:] = known = [_load(db)]
    return known[0]


def forget_fleet() -> None:
    _latest.clear()


_MOVERS = (
    sa.select(*movers.c["name", "group", "store", "heartbeat_at"], mover_absences.c.cause)
    .outerjoin(mover_absences, mover_absences.c.mover == movers.c.name)
    .order_by(movers.c.name)
)


def _load(db: Connection) -> Fleet:
    layouts = {row.name: row.layout for row in db.execute(sa.select(*groups.c["name", "layout"]))}
    declared = {name: place for layout in layouts.values() for name, place in layout["movers"].items()}
    heard_since = time.time() - settings().dead_after / 3
    found = {}
    for row in db.execute(_MOVERS):
        live, place = row.heartbeat_at > heard_since, declared.get(row.name, {})
        found[row.name] = Mover(row.name, row.group, row.store, live, store_away=row.cause, **place)
    return Fleet(
        found, {name: Group(each["copies"], each["backup"]) for name, each in layouts.items()}, time.monotonic()
    )


def save_groups(db: Connection, catalogue: Catalogue, host_ids: dict[str, int]) -> None:
    """Each group as it was written, and laid out by Host id. A disabled Host counts as none."""

    def usable(host: str | None) -> int | None:
        return host_ids[host] if host and catalogue.hosts[host].enabled else None

    proxies = proxy_hosts(catalogue)
    rows: list[dict[str, Any]] = []
    for name, group in catalogue.groups.items():
        places = {
            mover: {"host_id": usable(proxies.get(mover, spec.replication_host)), "continental": mover in proxies}
            for mover, spec in group.movers.items()
        }
        layout = {"copies": group.min_replication_count, "backup": usable(group.backup_host), "movers": places}
        rows.append({"name": name, "spec": group.written(), "layout": layout})
    db.execute(groups.delete().where(groups.c.name.not_in(catalogue.groups)))
    upsert(db, groups, rows)
    forget_fleet()


def beat(*, leaving: bool = False) -> None:
    """This Mover's heartbeat."""
    config = settings()
    row = {"name": config.mover_name, "group": config.group, "store": store.establish()}
    with writing() as db:
        upsert(db, movers, [row | {"heartbeat_at": 0.0 if leaving else time.time()}])


def retire(db: Connection, name: str) -> None:
    db.execute(movers.delete().where(movers.c.name == name))
    forget_fleet()
