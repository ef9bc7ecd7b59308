"""The `transfers` flow."""

from functools import partial
from typing import Annotated, Any, Literal

from prefect import State, flow, get_run_logger
from pydantic import Field

from flows import UNSIGNED, DestinationName, DryRun, Operator, actor, concluded
from rules.errors import InputError
from rules.names import printable
from tasks import bulk
from tasks.flow_run import owning, plain_errors

Action = Annotated[
    Literal["requeue", "cancel", "prioritize", "reschedule", "extend"],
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
    if bool(value := value.strip()) == (action in ("requeue", "cancel")):
        raise InputError(f"{action} takes no value" if value else f"{action} needs a value")
    if force and action != "requeue":
        raise InputError("only requeue can be forced")
    if action == "prioritize" and not value.isdecimal():
        raise InputError("a priority is a number from 0 to 99")
    act, past = {
        "requeue": (partial(bulk.requeue, destination, force=force), "Requeued"),
        "cancel": (partial(bulk.cancel, destination), "Cancelled"),
        "prioritize": (partial(bulk.prioritize, destination, int(value) if value.isdecimal() else 0), "Prioritized"),
        "reschedule": (partial(bulk.reschedule, destination, value), "Rescheduled"),
        "extend": (partial(bulk.extend, destination, value), "Extended"),
    }[action]
    with owning("transfers"):
        result = act(query, actor=actor(operator) or UNSIGNED, dry_run=dry_run)
    result.raise_if_in_vain(action)
    headline, *details = result.summary(action, past)
    if details:
        get_run_logger().info("%s", "\n".join(map(printable, details)))
    return concluded(result, headline)
