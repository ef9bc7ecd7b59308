"""The `retrieve` flow."""

from typing import Any

from prefect import State, flow

from flows import DestinationName
from tasks.crew import drain
from tasks.retrieval import Retrieval


@flow(flow_run_name="retrieve {destination}")
def retrieve(destination: DestinationName) -> State[Any]:
    """Fetches a Destination's discovered files into the store, and queues each for delivery."""
    return drain(Retrieval, destination)
