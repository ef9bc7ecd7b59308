"""Which of a queue's files one Mover may send, and which it should rather leave to the Mover that holds them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from models.catalogue.destinations import Destination, Host
from models.catalogue.tables import AssociationRow
from models.cluster.fleet import Fleet, Mover
from models.cluster.tables import replicas
from models.queue.moves import Where
from models.queue.tables import files, transfers
from rules.limits import upper_bound


class Reach(NamedTuple):
    store: str
    closed: tuple[str, ...]  # stores that it can't read, whose files it leaves to their own Movers
    peers: tuple[str, ...]  # those of other Movers that are delivering too
    staging: tuple[tuple[str, int], ...]  # the continental stores in use, each with its `proxy.modulo`
    continental: bool
    store_away: bool = False  # it can't read its own store, and leaves the files that can come from nowhere else
    has_source: bool = False  # the Destination has a Source Host, from which any file may come

    @property
    def is_whole(self) -> bool:
        """Whether it may send anything."""
        return not (self.closed or self.staging or self.continental or self.store_away)

    def allows(self) -> Where:
        staged = {
            store: held_in([store]) & ((transfers.c.requeues + 1) % modulo != 0) for store, modulo in self.staging
        }
        if self.continental:
            return staged.get(self.store, sa.false())
        closed = (*self.closed, self.store) if self.store_away else self.closed
        readable = sa.true() if not closed else ~_first_in(closed) | _replicated_outside(closed)
        if self.store_away and self.store not in self.peers:
            readable |= _first_in([self.store]) & (sa.true() if self.has_source else _acquired())
        return sa.and_(readable, *(~condition for condition in staged.values()))

    def better_left(self) -> Where:
        return held_in(self.peers) & ~held_in([self.store])


def _first_in(stores: Sequence[str]) -> Where:
    first = (files.c.id == transfers.c.file_id) & files.c.store.in_(stores) & files.c.copy_key.is_not(None)
    return sa.exists().where(first).correlate(transfers)


def _acquired() -> Where:
    return sa.exists().where(files.c.id == transfers.c.file_id, files.c.source_id.is_not(None)).correlate(transfers)


def _replica(where: Where) -> Where:
    return sa.exists().where(replicas.c.file_id == transfers.c.file_id, where).correlate(transfers)


def _replicated_outside(stores: Sequence[str]) -> Where:
    return _replica(replicas.c.store.not_in(stores))


def held_in(stores: Sequence[str]) -> Where:
    return _first_in(stores) | _replica(replicas.c.store.in_(stores))


def may_use(mover: Mover, host: Host) -> bool:
    return not host.spec.movers or mover.name in host.spec.movers


def is_open(dest: Destination, host: Host, mover: Mover | None) -> bool:
    """Whether that Mover, or with None any, may connect to the Host."""
    return upper_bound(dest.limits(host)) != 0 and (mover is None or may_use(mover, host))


def reach_of(
    fleet: Fleet, mover: Mover, dest: Destination, host: Host, lines: Mapping[int, AssociationRow], now: float
) -> Reach | None:
    """For deliveries to a Host. None when there is only one store, and it is there."""
    if fleet.is_single:
        return None
    serving = [each for each in fleet.serving(dest.spec.transfer_group) if may_use(each, host)]
    staging = tuple(
        (each.store, proxy.spec.options.proxy.modulo)
        for each in serving
        if each.continental
        and not each.store_away
        and (proxy := dest.proxies.get(each.host_id or 0))
        and proxy.id in lines
        and lines[proxy.id].retry_at <= now
    )
    at_hand = {each.store for each in serving if not each.continental and not each.store_away}
    peers = tuple(sorted(at_hand if mover.store_away else at_hand - {mover.store}))
    # A file that none of its holders may ever send is tried from elsewhere, and fails aloud if that can't be done.
    senders = {m.store for m in fleet.movers.values() if m.group == dest.spec.transfer_group and may_use(m, host)}
    closed = tuple(store for store in fleet.closed_to(mover) if store in senders)
    reach = Reach(mover.store, closed, peers, staging, mover.continental, bool(mover.store_away), bool(dest.source))
    return None if reach.is_whole and not peers else reach
