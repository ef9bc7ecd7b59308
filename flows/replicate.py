"""The `replicate` flow."""

from typing import Any

from prefect import State, flow

from models.settings import settings
from tasks.dissemination.replication import Replication
from tasks.engine.flow_run import drain, plain_errors


@flow(flow_run_name=lambda: f"replicate from {settings().mover_name}")
@plain_errors
def replicate() -> State[Any]:
    """Copies this Mover's files to other Movers, to the Backup Host and to continental Movers."""
    return drain(Replication, None)
