"""The `retrieve` flow."""

from typing import Any

from prefect import State, flow

from flows import DestinationName
from tasks.acquisition.retrieval import Retrieval
from tasks.engine.lane_pool import drain


@flow(flow_run_name="retrieve {destination}")
def retrieve(destination: DestinationName) -> State[Any]:
    """Fetches a Destination's discovered files into the store, and queues each for delivery."""
    return drain(Retrieval, destination)
