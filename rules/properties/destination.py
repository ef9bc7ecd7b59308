"""Destination Properties."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from rules.properties.options import Options


class SchedulerOptions(Options):
    """How a Destination's queue is served."""

    order: Annotated[Literal["oldest", "newest"], BeforeValidator(lambda text: str(text).lower())] = "oldest"
    """Which goes first among files of one priority."""
