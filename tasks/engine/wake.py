"""Asking for work. A request is in the ledger, so that it outlives any process."""

import time
from collections.abc import Sequence

from deployments.client.flow_runs import start_run
from deployments.names import FlowName, deployment_name
from models.catalogue.destinations import Destination, Host, destination_row, lines, lock_destinations, update_line
from models.cluster import slots
from models.cluster.fleet import fleet
from models.cluster.wake import wake
from models.db.ledger import reading, writing
from rules.errors import InputError
from rules.language.source import suggestion
from rules.limits import Pool, pool_tag
from tasks.engine.due_work import due_work

_FLOWS = {Pool.RETRIEVAL: FlowName.RETRIEVE, Pool.DISSEMINATION: FlowName.DISSEMINATE}


def wake_up(dests: Sequence[Destination]) -> None:
    """After a change that may have given those Destinations work, or taken some away."""
    with writing() as db:
        wake(db, lock_destinations(db, (dest.id for dest in dests)).keys())


def start_unattended(dests: Sequence[Destination]) -> None:
    """Where a group has no Mover, make flow runs for what is due, which any worker of its pool can take.

    Only then does this call Prefect, and it raises `UnavailableError` if the server is away.
    """
    if not (dests := [dest for dest in dests if not fleet().serving(dest.spec.transfer_group)]):
        return
    with reading() as db:
        in_use = {tag for request in slots.slot_requests(db) for tag in request.limits}
        found = {pool: due_work(db, pool, dests, None) for pool in Pool}
    for dest in dests:
        for pool, flow in _FLOWS.items():
            work = found[pool].get(dest.id)
            if work and work.is_near and pool_tag(dest.name, pool) not in in_use:
                start_run(deployment_name(flow, dest.name))
        for host in _requested(dest):
            start_run(deployment_name(FlowName.DISCOVER, dest.name), {"host": host.name})


def _requested(dest: Destination) -> list[Host]:
    with reading() as db:
        if not dest.sources or not dest.may_start(Pool.RETRIEVAL, destination_row(db, dest.id).state):
            return []
        asked = {id for id, line in lines(db, dest.id).items() if line.discovery_requested_at}
    return [host for host in dest.sources.values() if host.id in asked]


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
        wake(db, [dest.id])
        for source in sources_named(dest, host):
            update_line(db, dest.id, source.id, discovery_requested_at=time.time())
