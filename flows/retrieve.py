"""The `retrieve` flow."""

from typing import Any

from prefect import State, flow

from flows import DestinationName
from tasks.acquisition.retrieval import Retrieval
from tasks.engine.flow_run import drain, plain_errors
from tasks.operations import artifacts


@flow(flow_run_name="retrieve {destination}")
@plain_errors
def retrieve(destination: DestinationName) -> State[Any]:
    """Fetches a Destination's discovered files into the store, and queues each for delivery."""
    return drain(Retrieval, destination, artifacts.progress)
