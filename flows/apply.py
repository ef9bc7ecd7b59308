"""The `apply` flow."""

from typing import Annotated, Any

from prefect import State, flow, get_run_logger, runtime
from pydantic import Field

from deployments.client import api
from flows import DryRun, Operator, actor, concluded
from rules.catalogue.file import read_catalogue
from rules.errors import InputError
from rules.markdown import MOST_ROWS
from rules.units import counted
from tasks.engine.flow_run import plain_errors
from tasks.operations import actions

WITHHELD = "(not kept, because a catalogue that is refused may hold a secret)"


@flow(flow_run_name="apply a catalogue")
@plain_errors
def apply(
    catalogue: Annotated[
        str, Field(title="Catalogue", description="Hosts and Destinations in YAML. Name blocks; never paste a secret.")
    ],
    dry_run: DryRun = False,
    prune: Annotated[
        bool, Field(title="Prune", description="Also remove all that the catalogue doesn't name.")
    ] = False,
    operator: Operator = "",
) -> State[Any]:
    """Checks a catalogue, and makes the Hosts and Destinations that it names match it."""
    try:
        written, notices = read_catalogue(catalogue.encode(errors="replace"))
    except InputError:
        parameters = runtime.flow_run.parameters | {"catalogue": WITHHELD}
        api.call("PATCH", f"/flow_runs/{runtime.flow_run.id}", {"parameters": parameters})
        raise
    result = actions.apply(written, actor=actor(operator), prune=prune, dry_run=dry_run)
    result.warnings[:0] = notices
    if result.changes:
        get_run_logger().info("%s", "\n".join(map(str, result.changes[:MOST_ROWS])))
    return concluded(result, f"{'Would make' if dry_run else 'Made'} {counted(len(result.changes), 'change')}.")
