"""The `disseminate` flow."""

from typing import Any

from prefect import State, flow

from flows import DestinationName
from tasks.dissemination.delivery import Dissemination
from tasks.engine.flow_run import drain, plain_errors
from tasks.operations import artifacts


@flow(flow_run_name="disseminate {destination}")
@plain_errors
def disseminate(destination: DestinationName) -> State[Any]:
    """Delivers a Destination's queue to its selected Host, and fails over when that one stops working."""
    return drain(Dissemination, destination, artifacts.progress)
