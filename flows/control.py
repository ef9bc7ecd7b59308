"""The `control` flow."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from prefect import State, flow
from pydantic import Field

from flows import UNSIGNED, DestinationName, Operator, actor, concluded
from rules.errors import InputError
from tasks.engine.flow_run import plain_errors
from tasks.operations import actions, artifacts, bulk

Action = Annotated[
    Literal[
        "hold",
        "release",
        "stop",
        "stop now",
        "flush",
        "reconfigure",
        "discover",
        "take older",
        "stop discovery",
        "clean",
    ],
    Field(
        title="Action",
        description="`hold` starts no delivery, and `stop` nothing at all; `stop now` also interrupts. `release` undoes"
        " them. `flush` clears retry waits. `reconfigure` goes back to the primary. `take older` discovers, and takes"
        " the older versions that are held back. `clean` deletes the queue.",
    ),
]
Confirm = Annotated[bool, Field(title="Confirm", description="Needed for `clean`, which can't be undone.")]


@flow(flow_run_name="{action} {destination}")
@plain_errors
def control(
    destination: DestinationName, action: Action = "hold", operator: Operator = "", confirm: Confirm = False
) -> State[Any]:
    """Holds, stops, releases, flushes, reconfigures or cleans a Destination, or starts or stops its discovery."""
    if action == "clean" and not confirm:
        raise InputError("clean deletes every transfer of the Destination; tick Confirm to do that")
    who = actor(operator)
    choices: dict[str, tuple[Callable[[str], actions.Result], str]] = {
        "hold": (partial(actions.hold, actor=who), "is held"),
        "release": (partial(actions.release, actor=who), "is active"),
        "stop": (partial(actions.stop, actor=who), "is stopped"),
        "stop now": (partial(actions.stop, actor=who, now=True), "is stopped"),
        "flush": (actions.flush, "is flushed"),
        "reconfigure": (actions.reconfigure, "is reconfigured"),
        "discover": (actions.discover, "is being discovered"),
        "take older": (partial(actions.discover, take_older=True), "is being discovered"),
        "stop discovery": (actions.stop_discovery, "is no longer being discovered"),
        "clean": (partial(bulk.clean, actor=who or UNSIGNED), "is cleaned"),
    }
    act, outcome = choices[action]
    result = act(destination)
    artifacts.publish_destination(actions.destination_named(destination))
    return concluded(result, f"{destination} {outcome}.")
