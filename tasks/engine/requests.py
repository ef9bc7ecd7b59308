"""Asking for discovery. The request is in the ledger, so it outlives a run that is lost."""

import random
import time

from deployments.sync.objects import Job
from deployments.worker.wake import start_run
from models.catalogue.destinations import Feed, FeedHost, update_line
from models.cluster.fleet import fleet
from models.db.ledger import writing
from rules.errors import InputError
from rules.language.source import suggestion


def sources_named(feed: Feed, host: str | None) -> list[FeedHost]:
    """One of a Destination's Acquisition Hosts in use, or all of them."""
    if host is None:
        return list(feed.sources.values())
    if found := [each for each in feed.sources.values() if each.name.lower() == host.lower()]:
        return found
    names = [each.name for each in feed.sources.values()]
    raise InputError(f"{feed.name} has no enabled Acquisition Host {host}{suggestion(host, names)}")


def request_discovery(feed: Feed, host: str | None) -> None:
    with writing() as db:
        for source in sources_named(feed, host):
            update_line(db, feed.id, source.id, discovery_requested_at=time.time())
    sources = sources_named(feed, host)
    if any(source.spec.movers for source in sources):
        for source in sources:
            start_discovery(feed, source)
    else:
        start_run(Job.DISCOVER, feed.name, {"host": host} if host else {})


def start_discovery(feed: Feed, host: FeedHost) -> None:
    """On a Mover that may connect to the Host. With none there, housekeeping asks again."""
    allowed = [mover.name for mover in fleet().serving(feed.spec.transfer_group) if mover.name in host.spec.movers]
    if allowed or not host.spec.movers:
        start_run(Job.DISCOVER, feed.name, {"host": host.name}, mover=random.choice(allowed) if allowed else None)
