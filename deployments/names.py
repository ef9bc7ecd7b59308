"""The names of our objects in Prefect."""

from enum import StrEnum
from typing import Any

from rules.catalogue.fields import DEFAULT_GROUP
from rules.names import slug

POOL = DEFAULT_GROUP
TAG = "tradewind"
QUEUE = "default"  # of each pool: any of its Movers takes runs from it
HOUSEKEEPING = "housekeeping/tradewind"

Body = dict[str, Any]


class FlowName(StrEnum):
    """The flows that engines run."""

    DISCOVER = "discover"
    RETRIEVE = "retrieve"
    DISSEMINATE = "disseminate"
    REPLICATE = "replicate"


OF_A_DESTINATION = (FlowName.DISCOVER, FlowName.RETRIEVE, FlowName.DISSEMINATE)


def deployment_name(flow: FlowName, destination: str) -> str:
    return f"{flow}/{slug(destination)}"


def mover_queue(mover: str) -> str:
    return f"mover-{slug(mover)}"


def limit_name(tag: str) -> str:
    return f"tag:{tag}"
