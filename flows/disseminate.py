"""The `disseminate` flow."""

from typing import Any

from prefect import State, flow

from flows import DestinationName
from tasks.dissemination.delivery import Dissemination
from tasks.engine.lane_pool import drain


@flow(flow_run_name="disseminate {destination}")
def disseminate(destination: DestinationName) -> State[Any]:
    """Delivers a Destination's queue to its selected Host, and fails over when that one stops working."""
    return drain(Dissemination, destination)
