"""Asking for discovery. The request is in the ledger, so it outlives a run that is lost."""

import random
import time

from deployments.sync.objects import Job
from deployments.worker.wake import start_run
from models.catalogue.destinations import Destination, Host, update_line
from models.cluster.fleet import fleet
from models.db.ledger import writing
from rules.errors import InputError
from rules.language.source import suggestion


def sources_named(dest: Destination, host: str | None) -> list[Host]:
    """One of a Destination's Acquisition Hosts in use, or all of them."""
    if host is None:
        return list(dest.sources.values())
    if found := [each for each in dest.sources.values() if each.name.lower() == host.lower()]:
        return found
    names = [each.name for each in dest.sources.values()]
    raise InputError(f"{dest.name} has no enabled Acquisition Host {host}{suggestion(host, names)}")


def request_discovery(dest: Destination, host: str | None) -> None:
    with writing() as db:
        for source in sources_named(dest, host):
            update_line(db, dest.id, source.id, discovery_requested_at=time.time())
    sources = sources_named(dest, host)
    if any(source.spec.movers for source in sources):
        for source in sources:
            start_discovery(dest, source)
    else:
        start_run(Job.DISCOVER, dest.name, {"host": host} if host else {})


def start_discovery(dest: Destination, host: Host) -> None:
    """On a Mover that may connect to the Host. With none there, housekeeping asks again."""
    allowed = [mover.name for mover in fleet().serving(dest.spec.transfer_group) if mover.name in host.spec.movers]
    if allowed or not host.spec.movers:
        start_run(Job.DISCOVER, dest.name, {"host": host.name}, mover=random.choice(allowed) if allowed else None)
