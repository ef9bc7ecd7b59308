"""The `host` flow."""

from typing import Annotated, Any, Literal

from prefect import State, flow
from pydantic import Field

from flows import Operator, actor, concluded
from tasks.engine.flow_run import plain_errors
from tasks.operations import actions


@flow(flow_run_name="{action} {host}")
@plain_errors
def host(
    host: Annotated[str, Field(title="Host", description="Its name in the catalogue.")],
    action: Annotated[
        Literal["disable", "enable"], Field(title="Action", description="For every Destination.")
    ] = "disable",
    operator: Operator = "",
) -> State[Any]:
    """Disables or enables a Host."""
    result = actions.switch_host(host, enabled=action == "enable", actor=actor(operator))
    return concluded(result, f"{host} is {action}d.")
