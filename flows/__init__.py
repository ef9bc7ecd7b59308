"""Prefect flows, one a file. Their parameters are the forms that operators fill in."""

from typing import Annotated, Any

from prefect import State, get_run_logger
from prefect.states import Completed
from pydantic import Field

from models.catalogue.change_log import Actor
from rules.names import printable
from tasks.operations.actions import Result

DestinationName = Annotated[str, Field(title="Destination", description="Its name in the catalogue.")]
Operator = Annotated[
    str, Field(title="Your name", max_length=100, description="For the change log, which leaves out what nobody signs.")
]
DryRun = Annotated[bool, Field(title="Dry run", description="Say what would happen, and change nothing.")]
UNSIGNED = "a run in Prefect"  # the actor in a transfer's history, which records everything


def actor(operator: str) -> Actor:
    """Prefect doesn't know who started a run, so the operator declares it."""
    return f"Prefect/{printable(operator.strip())}" if operator.strip() else None


def concluded(result: Result, message: str) -> State[Any]:
    log = get_run_logger()
    log.info("%s", printable(message))
    for warning in result.warnings:
        log.warning("%s", printable(warning))
    return Completed(message=printable(message))
