"""The `transfers` flow."""

from typing import Annotated, Any

from prefect import State, flow, get_run_logger
from pydantic import Field

from flows import UNSIGNED, DestinationName, DryRun, Operator, actor, concluded
from rules.names import printable
from tasks.engine.flow_run import plain_errors
from tasks.operations import bulk

Action = Annotated[
    bulk.Action,
    Field(title="Action", description="`requeue` sends finished transfers again, and releases standby ones."),
]
Value = Annotated[
    str,
    Field(
        title="Value",
        description="For `prioritize`, 0 to 99. For `reschedule`, a time, `now` or `+2h`. For `extend`, such as `6h`.",
    ),
]


@flow(flow_run_name="{action} in {destination}")
@plain_errors
def transfers(
    destination: DestinationName,
    query: Annotated[str, Field(title="Search", description="Such as `status=FAIL finished>-24h`. `*` means all.")],
    action: Action = "requeue",
    value: Value = "",
    force: Annotated[bool, Field(title="Force", description="For `requeue`: send a superseded version too.")] = False,
    dry_run: DryRun = False,
    operator: Operator = "",
) -> State[Any]:
    """Requeues, cancels, prioritizes, reschedules or extends the transfers that match a search."""
    who = actor(operator) or UNSIGNED
    result = bulk.change(action, destination, query, value, actor=who, force=force, dry_run=dry_run)
    result.raise_if_in_vain()
    headline, *details = result.summary()
    if details:
        get_run_logger().info("%s", "\n".join(map(printable, details)))
    return concluded(result, headline)
