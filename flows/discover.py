"""The `discover` flow."""

from typing import Annotated, Any

from prefect import State, flow, get_run_logger, runtime, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Completed, Failed
from pydantic import Field

from deployments.sync.objects import Job
from flows import DestinationName
from models.catalogue.destinations import Destination, Host
from models.cluster.fleet import fleet
from models.queue.reach import may_use
from rules.names import printable
from tasks.acquisition.discovery import Report, run_cycles
from tasks.engine.flow_run import as_is, open_destination, owning, plain_errors
from tasks.engine.owner import Owner
from tasks.engine.requests import request_discovery, sources_named
from tasks.operations import artifacts

HostName = Annotated[str | None, Field(title="Host", description="One Acquisition Host. Leave it empty for all.")]


@flow(flow_run_name="discover {destination}")
@plain_errors
def discover(destination: DestinationName, host: HostName = None) -> State[Any]:
    """Lists a Destination's Acquisition Hosts, all at once, and queues what is new for retrieval."""
    dest = open_destination(destination)
    asked_at = runtime.flow_run.scheduled_start_time.timestamp()
    sources = sources_named(dest, host or None)
    for elsewhere in [source for source in sources if not may_use(fleet().me, source)]:
        request_discovery(dest, elsewhere.name)
        sources.remove(elsewhere)
    with owning(Job.DISCOVER, dest) as owner:
        cycles = [
            list_host.with_options(task_run_name=source.name).submit(as_is(dest), as_is(source), as_is(owner), asked_at)
            for source in sources
        ]
        reports = [report for cycle in cycles for report in cycle.result()]
    if owner.cancelled:
        return Cancelled(message="Discovery was stopped. What it had queued is still retrieved.")
    if problems := [problem for report in reports for problem in report.problems]:
        return Failed(message=printable("; ".join(problems[:3])))
    return Completed(message=f"Queued {sum(report.queued for report in reports):,}." if reports else "Nothing to list.")


@task(name="discovery", cache_policy=NO_CACHE, persist_result=False)
def list_host(dest: Destination, host: Host, owner: Owner, asked_at: float) -> list[Report]:
    """Discovers on one Host."""
    log = get_run_logger()
    reports = run_cycles(dest, host, owner, asked_at)
    for report in reports:
        log.info("%s: %s", host.name, printable("; ".join([str(report), *report.notes])))
        for doubt in report.doubts:
            log.warning("%s: %s", host.name, printable(doubt))
        for problem in report.problems:
            log.error("%s: %s", host.name, printable(problem))
        artifacts.publish_discovery(dest, host, report)
    return reports
