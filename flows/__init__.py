"""Prefect flows, one a file."""

from typing import Annotated

from pydantic import Field

DestinationName = Annotated[str, Field(title="Destination", description="Its name in the catalogue.")]
