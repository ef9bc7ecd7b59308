"""A Destination and all those that its aliases can lead to."""

import time
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Feed, load_feeds
from models.catalogue.tables import destinations
from rules.aliases import Graph, Routing, Schedulers, route
from rules.errors import InputError
from rules.scheduling import Terms

_REVISIONS = sa.select(*destinations.c["id", "revision"]).where(
    destinations.c.id.in_(sa.bindparam("ids", expanding=True))
)


@dataclass(frozen=True)
class Network:
    origin: Feed
    feeds: dict[str, Feed]  # the origin too

    @cached_property
    def _graph(self) -> Graph:
        return {name: feed.spec.alias_rules for name, feed in self.feeds.items()}

    @cached_property
    def _schedulers(self) -> Schedulers:
        return {name: feed.spec.options.scheduler for name, feed in self.feeds.items()}

    def route(self, terms: Terms) -> Routing:
        return route(self._graph, self.origin.name, terms, time.time(), self._schedulers)


def load_network(db: Connection, origin_id: int, known: Network | None = None) -> Network:
    """`known` is returned if none of its Destinations has been edited."""
    if known:
        revisions = {feed.id: feed.revision for feed in known.feeds.values()}
        if revisions == {id: revision for id, revision in db.execute(_REVISIONS, {"ids": list(revisions)})}:
            return known
    if not (reached := load_feeds(db, [origin_id])):
        raise InputError("the Destination has been removed")
    origin = reached[0]
    feeds: dict[str, Feed] = {}
    while reached:
        feeds |= {feed.name: feed for feed in reached}
        further = {name for feed in reached for name in feed.spec.aliases} - feeds.keys()
        ids = db.scalars(sa.select(destinations.c.id).where(destinations.c.name.in_(further))) if further else ()
        reached = load_feeds(db, ids) if further else []
    return Network(origin, feeds)
