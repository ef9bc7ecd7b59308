"""Reading what operators have paused in Prefect."""

from deployments.client import api
from deployments.names import QUEUE, TAG, FlowName
from models.cluster import pauses


def read() -> set[str]:
    """As keys of `models.cluster.pauses`."""
    pools = [pool["name"] for pool in api.every("/work_pools/filter", {}) if pool["is_paused"]]
    queues = api.every("/work_queues/filter", {"work_queues": {"name": {"any_": [QUEUE]}}})
    pools += [queue["work_pool_name"] for queue in queues if queue["is_paused"]]
    discovering = {"flows": {"name": {"any_": [FlowName.DISCOVER]}}, "deployments": {"tags": {"all_": [TAG]}}}
    return {pauses.of_group(pool) for pool in pools if pool} | {
        pauses.of_polls(deployment["name"], schedule["slug"])
        for deployment in api.every("/deployments/filter", discovering | {"sort": "NAME_ASC"})
        for schedule in deployment["schedules"]
        if schedule["slug"] and (deployment["paused"] or not schedule["active"])
    }
