"""The `replicate` flow."""

from typing import Any

from prefect import State, flow
from prefect.states import Cancelled, Completed, Failed

from models.settings import settings
from rules.names import printable
from rules.units import counted
from tasks.dissemination.replication import JOB, Replication
from tasks.engine.flow_run import owning, plain_errors


@flow(flow_run_name=lambda: f"replicate from {settings().mover_name}")
@plain_errors
def replicate() -> State[Any]:
    """Copies this Mover's files to other Movers, to the Backup Host and to continental Movers."""
    with owning(JOB) as owner:
        replication = Replication(owner)
        replication.run()
    summary = f"Copied {counted(replication.made, 'file')}."
    if problems := [f"{host}: {error}" for host, error in replication.errors.items()]:
        return Failed(message=printable(f"{summary} {'; '.join(problems)}"))
    return Cancelled(message=summary) if owner.cancelled else Completed(message=summary)
