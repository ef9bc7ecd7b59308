"""The `housekeeping` flow."""

from collections.abc import Callable
from typing import Any

from prefect import State, flow, runtime
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from deployments.client.flow_runs import collapse_missed_polls
from deployments.client.outbox import send_events
from deployments.sync.reconcile import sync
from models.catalogue.destinations import Destination, load_destinations
from models.cluster import copies
from models.db.ledger import reading
from models.queue import recovery, retention, stalls
from models.reports import misread
from rules.errors import TradewindError
from rules.units import format_size
from tasks.dissemination import replication
from tasks.engine.wake import start_unattended
from tasks.maintenance import housekeeping as chores
from tasks.operations import artifacts

FEW = 100  # Destinations


def _is_time_to_be_thorough(destinations: int) -> bool:
    """Reading back thousands of objects costs the Prefect server seconds, so a schedule does it less often."""
    context = FlowRunContext.get()
    scheduled = context is not None and context.flow_run is not None and context.flow_run.auto_scheduled
    return destinations <= FEW or not scheduled or runtime.flow_run.scheduled_start_time.minute % 15 == 0


@flow(flow_run_name="housekeeping")
def housekeeping() -> State[Any]:
    """Takes back what dead processes held, expires and purges, and repairs Prefect's objects."""
    with reading() as db:
        dests = load_destinations(db)
    news, problems = [], []
    for what, chore in _chores(dests, thorough=_is_time_to_be_thorough(len(dests))):
        try:
            if (result := chore()) and what:
                news.append(f"{what}: {result}")
        except TradewindError as error:  # the other chores don't depend on it
            problems.append(str(error))
    if problems:
        return Failed(message="; ".join(dict.fromkeys(problems)))
    return Completed(message="; ".join(news) or "All is well.")


def _chores(dests: list[Destination], *, thorough: bool) -> list[tuple[str, Callable[[], object]]]:
    """In order, each with the name under which its result is reported, if it is."""
    return [
        ("Prefect objects repaired", lambda: sync(repair=thorough).changes),
        ("dead processes reclaimed", lambda: len(recovery.reclaim())),
        ("leaked slots freed", lambda: thorough and chores.free_leaked_slots(dests)),
        ("zombie runs ended", lambda: thorough and chores.end_zombies()),
        ("missed polls dropped", collapse_missed_polls),
        ("copies to make up", lambda: copies.repair(dests)),
        ("files expired", retention.expire),
        ("", lambda: chores.rest_hostless(dests)),
        ("", stalls.review),
        ("", misread.report),
        ("purged", lambda: (size := retention.purge()) and format_size(size)),
        ("", lambda: chores.end_full_stores(dests)),
        ("", lambda: start_unattended(chores.with_work(dests))),
        ("", retention.forget_history),
        ("", lambda: artifacts.refresh(dests)),
        ("", replication.discard_backups),
        ("", chores.sweep_stale_temporaries),
        ("", send_events),
    ]
