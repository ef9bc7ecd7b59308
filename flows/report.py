"""The `report` flow."""

from typing import Annotated, Any

from prefect import State, flow, get_run_logger, runtime
from prefect.states import Completed
from pydantic import Field

from models.catalogue.destinations import load_destinations
from models.db.ledger import reading
from rules.errors import InputError
from rules.names import printable
from rules.units import counted
from tasks.engine.flow_run import plain_errors
from tasks.operations import actions, artifacts, why


@flow(flow_run_name=lambda: f"report on {runtime.flow_run.parameters.get('destination') or 'all Destinations'}")
@plain_errors
def report(
    destination: Annotated[
        str | None, Field(title="Destination", description="Leave it empty for the list of all.")
    ] = None,
    query: Annotated[str, Field(title="Search", description="Transfers to list, such as `status=FAIL *.grib2`.")] = "",
    file: Annotated[
        str, Field(title="Why this file", description="A file's name, to hear what it is waiting for.")
    ] = "",
) -> State[Any]:
    """Writes the Destination list, or one Destination's Hosts, queue and change log, as this run's artifact."""
    if not destination:
        if query or file:
            raise InputError("choose the Destination to search in")
        with reading() as db:
            dests = load_destinations(db)
        artifacts.publish_list(dests)
        return Completed(message=f"Listed {counted(len(dests), 'Destination')}; see the artifact.")
    dest = actions.destination_named(destination)
    findings = why.about_file(dest, file) if file else why.about_queue(dest)
    artifacts.publish_destination(dest, query, findings, key="report")
    for finding in findings:
        get_run_logger().info("%s", printable(str(finding)))
    return Completed(message=printable(str(findings[0])))
