"""The `submit` flow."""

from pathlib import Path
from typing import Annotated, Any

from prefect import State, flow
from pydantic import Field

from flows import DestinationName, concluded
from rules.scheduling import make_request
from tasks.engine.flow_run import plain_errors
from tasks.operations import submission


@flow(flow_run_name="submit to {destination}")
@plain_errors
def submit(
    destination: DestinationName,
    path: Annotated[
        str, Field(title="Path", description="A file or directory on the Mover, under TRADEWIND_SUBMIT_ROOTS.")
    ],
    target: Annotated[
        str, Field(title="Target", description="The name to deliver a file under, or a directory for several.")
    ] = "",
    priority: Annotated[
        int | None, Field(title="Priority", ge=0, le=99, description="0 goes first; usually 99.")
    ] = None,
    at: Annotated[
        str, Field(title="Not before", description="Such as 2027-01-31T06:00; UTC unless it has a zone.")
    ] = "",
    delay: Annotated[str, Field(title="Delay", description="Such as 90s.")] = "",
    lifetime: Annotated[
        str, Field(title="Lifetime", description="Fail it if it isn't delivered within this, such as 6h.")
    ] = "",
    metadata: Annotated[str, Field(title="Metadata", description="As k=v,k=v.")] = "",
    standby: Annotated[bool, Field(title="Standby", description="Store it, and hold it back from delivery.")] = False,
    force: Annotated[bool, Field(title="Force", description="Deliver even bytes that were already sent.")] = False,
) -> State[Any]:
    """Queues a file or a directory tree that is on the Mover."""
    times = {"at": at or None, "delay": delay or None, "lifetime": lifetime or None}  # the form sends blanks
    request = make_request(priority=priority, metadata=metadata, standby=standby, **times)
    submission.confine([path])  # before it is walked, so that nothing is learnt of other directories
    sources = submission.find_sources([Path(path)], target or None)
    submission.confine([source.path for source in sources])
    result = submission.submit(destination, sources, request, force=force)
    result.raise_for_refused()
    return concluded(result, " ".join(result.summary()))
