"""The chores that keep an installation going, whatever has gone wrong."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from deployments.client import flow_runs, leases
from deployments.client.outbox import send_events
from deployments.sync import objects
from deployments.worker.wake import forget_wake_ups
from models.catalogue.destinations import Destination, destination_row, load_destinations, load_host
from models.cluster import copies, runs
from models.cluster.fleet import fleet
from models.db.ledger import reading, writing
from models.hosts import stale_temporaries
from models.queue import intake, recovery, retention, retrievals
from models.reports import queue_state
from models.settings import settings
from rules.errors import StoreFullError
from rules.units import DAY, MINUTE
from tasks.engine.due_work import wake_waiting
from tasks.hosts.connections import sweep

# How long a flow run may be in a state without being in the ledger. A pending one may be waiting for room on a Mover.
UNREGISTERED = {"PENDING": 15 * MINUTE, "RUNNING": MINUTE, "CANCELLING": MINUTE}
TEMPORARIES_KEPT = 7 * DAY


def reclaim() -> int:
    """Take back dead runs' files and slots, and start runs in their place. Returns how many there were."""
    dead = recovery.reclaim()
    if not dead:
        return 0
    leases.release_owed()
    with reading() as db:
        dests = load_destinations(db, {run.destination_id for run in dead if run.destination_id})
    wake_waiting(dests, lost_after=0)
    return len(dead)


def with_work(dests: list[Destination]) -> list[Destination]:
    with reading() as db:
        busy = queue_state.destinations_with_work(db)
    return [dest for dest in dests if dest.id in busy]


def end_zombies(*, mover_is_new: bool = False) -> int:
    """End flow runs whose process is gone. Those of a Mover that has only just started all are."""

    def overdue(run: dict[str, object]) -> bool:
        labels = run["labels"]
        worker = labels.get("prefect.worker.name") if isinstance(labels, dict) else None
        ours = worker == settings().mover_name or (worker is None and fleet().is_single)
        return (mover_is_new and ours) or flow_runs.seconds_in_state(run) > UNREGISTERED[str(run["state_type"])]

    with reading() as db:
        alive = {run.flow_run_id for run in runs.all_runs(db)}
    candidates = [run for run in flow_runs.our_runs(flow_runs.UNDER_WAY) if overdue(run)]
    with reading() as db:
        alive |= {run.flow_run_id for run in runs.all_runs(db)}
    return flow_runs.end_zombies(candidates, alive)


def free_leaked_slots(dests: list[Destination]) -> int:
    return leases.free_leaked({name.removeprefix(leases.limit_name("")) for name in objects.limits(dests)})


def rest_hostless(dests: list[Destination]) -> None:
    """A delivery that fails after its Destination lost its last Host has to rest with the others."""
    for dest in dests:
        if not dest.disseminates:
            with writing() as db:
                if destination_row(db, dest.id, lock=True).revision == dest.revision:
                    intake.follow_hosts(db, dest)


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


def recover() -> None:
    """Put right what a stop or a crash left, before a Mover starts."""
    recovery.reclaim()
    with writing() as db:
        forget_wake_ups(db)
        dests = load_destinations(db)
    free_leaked_slots(dests)
    end_zombies(mover_is_new=True)
    flow_runs.collapse_missed_polls()
    copies.repair(dests)
    wake_waiting(with_work(dests), lost_after=0)
    send_events()
