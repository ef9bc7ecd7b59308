"""A Destination and all those that its aliases can lead to."""

import time
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, load_destinations
from models.catalogue.tables import destinations
from rules.aliases import Graph, Routing, Schedulers, route
from rules.errors import RemovedError
from rules.scheduling import Terms

_REVISIONS = sa.select(*destinations.c["id", "revision"]).where(
    destinations.c.id.in_(sa.bindparam("ids", expanding=True))
)


@dataclass(frozen=True)
class Network:
    origin: Destination
    dests: dict[str, Destination]  # the origin too

    @cached_property
    def _graph(self) -> Graph:
        return {name: dest.spec.alias_rules for name, dest in self.dests.items()}

    @cached_property
    def _schedulers(self) -> Schedulers:
        return {name: dest.spec.options.scheduler for name, dest in self.dests.items()}

    def route(self, terms: Terms) -> Routing:
        return route(self._graph, self.origin.name, terms, time.time(), self._schedulers)


def load_network(db: Connection, origin_id: int, known: Network | None = None) -> Network:
    """`known` is returned if none of its Destinations has been edited."""
    if known:
        revisions = {dest.id: dest.revision for dest in known.dests.values()}
        if revisions == {id: revision for id, revision in db.execute(_REVISIONS, {"ids": list(revisions)})}:
            return known
    if not (reached := load_destinations(db, [origin_id])):
        raise RemovedError("the Destination has been removed")
    origin = reached[0]
    dests: dict[str, Destination] = {}
    while reached:
        dests |= {dest.name: dest for dest in reached}
        further = {name for dest in reached for name in dest.spec.aliases} - dests.keys()
        ids = db.scalars(sa.select(destinations.c.id).where(destinations.c.name.in_(further))) if further else ()
        reached = load_destinations(db, ids) if further else []
    return Network(origin, dests)
