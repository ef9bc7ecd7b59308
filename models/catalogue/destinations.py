"""A Destination with its Hosts, loaded once for each revision, and the state that they share."""

import socket
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.tables import AssociationRow, DestinationRow, associations, destinations, hosts
from models.settings import settings
from rules.catalogue.destinations import DestinationSpec
from rules.catalogue.hosts import HostSpec, HostType
from rules.errors import InputError, RemovedError
from rules.facts import HostFacts
from rules.failover import Selection
from rules.language.source import suggestion
from rules.limits import Pool, lane_limits
from rules.scheduling import next_opening
from rules.statuses import State

_POOLS = {
    HostType.ACQUISITION: Pool.RETRIEVAL,
    HostType.SOURCE: Pool.RETRIEVAL,
    HostType.DISSEMINATION: Pool.DISSEMINATION,
}


@dataclass(frozen=True, eq=False)
class Host:
    id: int
    name: str
    spec: HostSpec
    loaded_at: float = field(default_factory=time.monotonic)

    @property
    def pool(self) -> Pool | None:
        return _POOLS.get(self.spec.type)


@dataclass(frozen=True, eq=False)
class Destination:
    id: int
    name: str
    revision: int
    spec: DestinationSpec
    hosts: dict[int, Host]  # by priority, then name; its Source Host too

    @cached_property
    def sources(self) -> dict[int, Host]:
        """The Acquisition Hosts in use."""
        return self._enabled(HostType.ACQUISITION) if self.spec.acquisition else {}

    @cached_property
    def source(self) -> Host | None:
        """The Source Host, if it is in use."""
        return next(iter(self._enabled(HostType.SOURCE).values()), None)

    @cached_property
    def origins(self) -> dict[int, Host]:
        """Every Host that it retrieves from."""
        return self.sources | self._enabled(HostType.SOURCE)

    @cached_property
    def proxies(self) -> dict[int, Host]:
        return self._enabled(HostType.PROXY)

    @cached_property
    def recipients(self) -> dict[int, HostSpec]:
        """The Dissemination Hosts in use, the primary first."""
        return {id: host.spec for id, host in self._enabled(HostType.DISSEMINATION).items()}

    @cached_property
    def disseminates(self) -> bool:
        """Whether it has a Dissemination Host at all. Files wait for one that is only disabled."""
        return any(host.pool is Pool.DISSEMINATION for host in self.hosts.values())

    def facts(self, host: Host) -> HostFacts:
        """What the Directory's tokens are told."""
        spec, address = host.spec, host.spec.address
        return HostFacts(
            name=host.name,
            destination=self.name,
            scheme=address.scheme,
            hostname=address.hostname,
            login=address.user or "",
            comment=spec.comment,
            user_mail=spec.user_mail,
            network_code=spec.network_code,
            network_name=spec.network_name,
            destination_comment=self.spec.comment,
            destination_user_mail=self.spec.user_mail,
            country=self.spec.country,
            group=self.spec.transfer_group,
            mover=settings().mover_name,
            mover_hostname=socket.gethostname(),
        )

    def limits(self, host: Host) -> dict[str, int]:
        return self._limits.get(host.id, {})

    @cached_property
    def _limits(self) -> dict[int, dict[str, int]]:
        return {
            id: lane_limits(host.pool, self.name, self.spec, host.name, host.spec, settings().max_retrievals)
            for id, host in self.hosts.items()
            if host.pool
        }

    def may_start(self, pool: Pool, state: str) -> bool:
        """Whether the Destination, in that state, starts work of that kind. Discovery goes with retrieval."""
        allowed = state == State.ACTIVE or (state == State.HELD and pool is Pool.RETRIEVAL)
        return allowed and self.spec.enabled and not self.spec.misread

    def waits_for_settings(self, pool: Pool) -> bool:
        """Whether a misread property, its own or that of a Host, leaves it unable to do work of that kind."""
        in_use = self.origins if pool is Pool.RETRIEVAL else self.recipients
        waiting = any(host.spec.misread for host in self.hosts.values() if host.pool is pool and host.spec.enabled)
        return bool(self.spec.misread) or (waiting and not in_use)

    def opens_at(self) -> float:
        """When `scheduler.activeTimeRange` next lets a delivery start; 0 while it does."""
        now = time.time()
        opening = next_opening(self.spec.options.scheduler, now)
        return opening if opening > now else 0.0

    def _enabled(self, kind: HostType) -> dict[int, Host]:
        of_kind = (host for host in self.hosts.values() if host.spec.type is kind)
        return {host.id: host for host in of_kind if host.spec.enabled and not host.spec.misread}


def load_destinations(db: Connection, ids: Iterable[int] | None = None) -> list[Destination]:
    """Those Destinations, or all, by name."""
    chosen = sa.true() if ids is None else destinations.c.id.in_(list(ids))
    # One statement, so that the revision and the Hosts belong together.
    query = (
        sa.select(*destinations.c["id", "name", "revision", "spec"], *associations.c["host_id", "priority"])
        .add_columns(hosts.c.name.label("host_name"), hosts.c.spec.label("host_spec"))
        .select_from(destinations.outerjoin(associations).outerjoin(hosts))
        .where(chosen)
        .order_by(destinations.c.name, associations.c.priority, hosts.c.name)
    )
    known: dict[int, Host] = {}
    found: dict[int, tuple[str, int, dict[str, Any], dict[Host, int]]] = {}
    for row in db.execute(query):
        priorities = found.setdefault(row.id, (row.name, row.revision, row.spec, {}))[-1]
        if row.host_id is not None:
            if row.host_id not in known:
                known[row.host_id] = Host(row.host_id, row.host_name, HostSpec.model_validate(row.host_spec))
            priorities[known[row.host_id]] = row.priority
    dests = []
    for id, (name, revision, spec, priorities) in found.items():
        listed = {host.name: rank for host, rank in priorities.items() if host.spec.type is not HostType.SOURCE}
        whole = DestinationSpec.model_validate(spec | {"hosts": listed} if listed else spec)
        dests.append(Destination(id, name, revision, whole, {host.id: host for host in priorities}))
    return dests


def find_destination(db: Connection, name: str) -> Destination:
    return load_destinations(db, [_find(db, destinations, "Destination", name)])[0]


def find_host(db: Connection, name: str) -> Host:
    return load_host(db, _find(db, hosts, "Host", name))


def load_host(db: Connection, id: int) -> Host:
    row = db.execute(sa.select(hosts).where(hosts.c.id == id)).first()
    if row is None:
        raise InputError("the Host has been removed")
    return Host(id, row.name, HostSpec.model_validate(row.spec))


def all_hosts(db: Connection) -> list[Host]:
    rows = db.execute(sa.select(hosts).order_by(hosts.c.name))
    return [Host(row.id, row.name, HostSpec.model_validate(row.spec)) for row in rows]


def _find(db: Connection, table: sa.Table, kind: str, name: str) -> int:
    """Letter case doesn't matter: no two names differ only by it."""
    id: int | None = db.scalar(sa.select(table.c.id).where(sa.func.lower(table.c.name) == name.lower()))
    if id is None:
        raise InputError(f"there is no {kind} {name}{suggestion(name, db.scalars(sa.select(table.c.name)))}")
    return id


_DESTINATION = sa.select(destinations).where(destinations.c.id == sa.bindparam("id"))
_LOCKED_DESTINATION = _DESTINATION.with_for_update(key_share=True)


def destination_row(db: Connection, id: int, *, lock: bool = False) -> DestinationRow:
    row = db.execute(_LOCKED_DESTINATION if lock else _DESTINATION, {"id": id}).first()
    if row is None:
        raise RemovedError("the Destination has been removed")
    return cast(DestinationRow, row)


_ROWS = sa.select(destinations).where(destinations.c.id.in_(sa.bindparam("ids", expanding=True)))
_LOCKED_ROWS = _ROWS.order_by(destinations.c.id).with_for_update(key_share=True)


def lock_destinations(db: Connection, ids: Iterable[int]) -> dict[int, DestinationRow]:
    """Those that still exist. Always in the order of their ids, so that two transactions can't deadlock."""
    return {row.id: cast(DestinationRow, row) for row in db.execute(_LOCKED_ROWS, {"ids": list(ids)})}


def current(db: Connection, dest: Destination, row: DestinationRow) -> Destination:
    """`feed`, or its newer revision."""
    return dest if dest.revision == row.revision else load_destinations(db, [dest.id])[0]


def update_destination(db: Connection, id: int, **values: Any) -> None:
    db.execute(destinations.update().where(destinations.c.id == id), values)


def save_selection(db: Connection, id: int, selection: Selection) -> None:
    update_destination(db, id, selection=asdict(selection))


_LINES = sa.select(associations).where(associations.c.destination_id.in_(sa.bindparam("ids", expanding=True)))


def lines(db: Connection, destination_id: int) -> dict[int, AssociationRow]:
    """The state of each of a Destination's Hosts, by Host id."""
    return lines_of(db, [destination_id])[destination_id]


def lines_of(db: Connection, destination_ids: list[int]) -> dict[int, dict[int, AssociationRow]]:
    found: dict[int, dict[int, AssociationRow]] = {id: {} for id in destination_ids}
    for row in db.execute(_LINES, {"ids": destination_ids}) if destination_ids else ():
        found[row.destination_id][row.host_id] = cast(AssociationRow, row)
    return found


_REQUESTED = (
    sa.select(*associations.c["destination_id", "host_id"], destinations.c.state)
    .join(destinations)
    .where(associations.c.discovery_requested_at.is_not(None), associations.c.discovery_run_id.is_(None))
)


def requested_discoveries(db: Connection) -> list[tuple[int, int, str]]:
    """The Destination, the Host and the Destination's state, for each request that no cycle is seeing to."""
    return [(row.destination_id, row.host_id, row.state) for row in db.execute(_REQUESTED)]


def line_is(destination_id: int, host_id: int) -> sa.ColumnElement[bool]:
    return (associations.c.destination_id == destination_id) & (associations.c.host_id == host_id)


def update_line(db: Connection, destination_id: int, host_id: int, **values: Any) -> None:
    db.execute(associations.update().where(line_is(destination_id, host_id)).values(values))
