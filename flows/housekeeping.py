"""The `housekeeping` flow."""

from typing import Any

from prefect import State, flow, runtime
from prefect.context import FlowRunContext
from prefect.states import Completed

from deployments.flow_runs import collapse_missed_polls
from deployments.sync import sync
from models import alarms, copies, retention
from models.feeds import load_feeds
from models.ledger import reading
from rules.units import format_size
from tasks import artifacts, replication
from tasks import housekeeping as chores
from tasks.agenda import wake_waiting
from tasks.flow_run import owning

FEW = 100  # Destinations


def _is_time_to_be_thorough(destinations: int) -> bool:
    """Reading back thousands of objects costs the Prefect server seconds, so a schedule does it less often."""
    context = FlowRunContext.get()
    scheduled = context is not None and context.flow_run is not None and context.flow_run.auto_scheduled
    return destinations <= FEW or not scheduled or runtime.flow_run.scheduled_start_time.minute % 15 == 0


@flow(flow_run_name="housekeeping")
def housekeeping() -> State[Any]:
    """Takes back what dead runs held, wakes waiting Destinations, expires and purges, and repairs Prefect's objects."""
    with owning("housekeeping"):
        with reading() as db:
            feeds = load_feeds(db)
        thorough = _is_time_to_be_thorough(len(feeds))
        repaired = sync(repair=thorough).changes
        done = {
            "Prefect objects repaired": repaired,
            "dead runs reclaimed": chores.reclaim(),
            "leaked slots freed": chores.free_leaked_slots(feeds) if thorough else 0,
            "zombie runs ended": chores.end_zombies(),
            "missed polls dropped": collapse_missed_polls(),
            "copies to make up": copies.repair(feeds),
            "files expired": retention.expire(),
        }
        alarms.check_expectations(feeds)
        chores.rest_hostless(feeds)
        purged = retention.purge()
        chores.end_full_stores(feeds)
        wake_waiting(chores.with_work(feeds), later=False)
        retention.forget_history()
        artifacts.refresh(feeds)
        replication.discard_backups()
        chores.sweep_litter()
    news = [f"{what}: {count}" for what, count in done.items() if count] + [f"purged {format_size(purged)}"] * bool(
        purged
    )
    return Completed(message="; ".join(news) or "All is well.")
