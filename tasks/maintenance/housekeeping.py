"""The chores that keep an installation going, whatever has gone wrong."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from deployments.client import flow_runs, leases
from deployments.names import limit_name
from deployments.sync import objects
from models.catalogue.destinations import Destination, destination_row, load_host
from models.cluster import runs
from models.cluster.fleet import fleet
from models.db.ledger import reading, writing
from models.hosts import stale_temporaries
from models.queue import hostless, retention, retrievals
from models.reports import queue_state
from rules.errors import StoreFullError
from rules.units import DAY
from tasks.hosts.connections import sweep

TEMPORARIES_KEPT = 7 * DAY


def with_work(dests: list[Destination]) -> list[Destination]:
    with reading() as db:
        busy = queue_state.destinations_with_work(db)
    return [dest for dest in dests if dest.id in busy]


def live_owners() -> set[str]:
    with reading() as db:
        return {run.id for run in runs.all_runs(db) if runs.is_alive(run)}


def end_zombies() -> int:
    """End flow runs whose process is gone."""
    under_way = flow_runs.our_runs(flow_runs.UNDER_WAY)
    return flow_runs.end_zombies(fleet().movers, live_owners(), under_way)


def free_leaked_slots(dests: list[Destination]) -> int:
    return leases.free_leaked({name.removeprefix(limit_name("")) for name in objects.limits(dests)})


def rest_hostless(dests: list[Destination]) -> None:
    """A delivery that fails after its Destination lost its last Host has to rest with the others."""
    for dest in dests:
        if not dest.disseminates:
            with writing() as db:
                if destination_row(db, dest.id, lock=True).revision == dest.revision:
                    hostless.follow_hosts(db, dest)


def end_full_stores(dests: list[Destination]) -> None:
    """A refused submission starts an incident, and no retrieval may be there to see it end."""
    for dest in dests:
        with reading() as db:
            full = destination_row(db, dest.id).full_since is not None
            retrieving = full and any(retrievals.head(db, dest, id, 1) for id in dest.origins)
        if full and not retrieving:
            with suppress(StoreFullError):
                retention.make_room(dest, 1)


def sweep_stale_temporaries() -> None:
    """Lanes clear the Hosts that they use. This clears the others, such as a primary that was given up on."""
    with writing() as db:
        stale_temporaries.give_up(db, time.time() - TEMPORARIES_KEPT)
        hosts = [load_host(db, id) for id in stale_temporaries.hosts_with_any(db, time.time() - 10)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sweep, [host for host in hosts if host.spec.enabled]))
