"""The Prefect objects that the catalogue stands for, as the bodies that make them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

import yaml

from deployments.names import OF_A_DESTINATION, POOL, TAG, Body, FlowName, deployment_name, limit_name, mover_queue
from models.catalogue.destinations import Destination, Host
from models.cluster.fleet import Mover
from models.events.outgoing import resource_id
from rules.limits import destination_tag
from rules.names import slug
from rules.polling import RUN_LENGTH, poll_times

BURST = 1  # seconds: the events within this long start one run, at the end of it

TRIGGERS = {FlowName.DISCOVER: "tradewind.discovery.requested", FlowName.DISSEMINATE: "tradewind.delivery.requested"}
_DESCRIPTIONS = {
    FlowName.DISCOVER: "Lists the Acquisition Hosts of {}, and queues what is new for retrieval.",
    FlowName.RETRIEVE: "Fetches the files that were discovered for {} into the store.",
    FlowName.DISSEMINATE: "Delivers the queue of {}, failing over between its Hosts.",
}


class Deployment(NamedTuple):
    entrypoint: str  # `flows.discover.discover`: the last part is also the flow's name
    body: Body
    choices: Mapping[str, Sequence[str]]  # for its form's parameters

    @property
    def flow(self) -> str:
        return self.entrypoint.rpartition(".")[2]

    @property
    def name(self) -> str:
        return f"{self.flow}/{self.body['name']}"


def work_pool(group: str) -> Body:
    """Of type `process`, so that Prefect's own worker can serve it as well as a Mover."""
    env = {"title": "Environment variables", "type": "object", "additionalProperties": {"type": "string"}}
    return {
        "name": group,
        "type": "process",
        "description": "Runs Tradewind's flows. `tradewind up` and `tradewind mover` start its Movers.",
        "base_job_template": {
            "job_configuration": {"env": "{{ env }}"},
            "variables": {"type": "object", "properties": {"env": env}},
        },
    }


def queues(movers: Iterable[Mover]) -> dict[str, Body]:
    """Each Mover's own. Prefect gives it no runs at all while that is missing."""
    bodies = [{"name": mover_queue(mover.name), "work_pool_name": mover.group} for mover in movers]
    return {f"{body['work_pool_name']}/{body['name']}": body for body in bodies}


def limits(dests: Iterable[Destination]) -> dict[str, Body]:
    found = {tag: limit for dest in dests for host in dest.hosts.values() for tag, limit in dest.limits(host).items()}
    return {
        limit_name(tag): {"name": limit_name(tag), "limit": limit, "active": True}
        for tag, limit in found.items()
        if limit >= 0
    }


def deployments(
    dests: Sequence[Destination] = (), hosts: Sequence[str] = (), groups: Sequence[str] = ()
) -> Iterator[Deployment]:
    everything = {"destination": [dest.name for dest in dests], "host": hosts}
    for declared in yaml.safe_load(files("deployments").joinpath("prefect.yaml").read_text())["deployments"]:
        body = {field: declared[field] for field in ("name", "description", "tags")} | {"work_pool_name": POOL}
        schedules = [{"schedule": {"interval": each["interval"]}} for each in declared.get("schedules", [])]
        # Parameters that an operator saves are only a form's defaults, unless a schedule runs with them.
        body |= {"schedules": schedules} | ({"parameters": {}} if schedules else {})
        yield Deployment(declared["entrypoint"], body, everything)
    for group in dict.fromkeys([POOL, *groups]):
        description = "Copies a Mover's files to other Movers, the Backup Host and continental Movers."
        body = {"name": group, "description": description, "tags": [TAG], "work_pool_name": group}
        yield Deployment("flows.replicate.replicate", body, {})
    for dest in dests:
        for job in OF_A_DESTINATION:
            polled = dest.sources.values() if job is FlowName.DISCOVER and dest.spec.enabled else ()
            body = {
                "name": slug(dest.name),
                "description": _DESCRIPTIONS[job].format(dest.name),
                "tags": [TAG, destination_tag(dest.name)],
                "work_pool_name": dest.spec.transfer_group,
                "parameters": {"destination": dest.name},
                "schedules": [_schedule(dest, host) for host in polled],
            }
            yield Deployment(f"flows.{job}.{job}", body, {"host": [host.name for host in dest.sources.values()]})


def with_choices(form: Body, choices: Mapping[str, Sequence[str]]) -> Body:
    """A flow's form, with the names that exist as drop-down lists."""
    fields = dict(form["properties"])
    for name, field in fields.items():
        if names := choices.get(name):
            # An optional one is left out rather than null, for which the UI would hide the list behind a tab.
            plain = {key: value for key, value in field.items() if key not in ("anyOf", "default")}
            fields[name] = plain | {"type": "string", "enum": list(names)}
    return form | {"properties": fields}


def _schedule(dest: Destination, host: Host) -> Body:
    """A run for every poll would cost more than the polls, so a short schedule starts one that keeps polling."""
    times = poll_times(dest.name, host.name, host.spec.acquisition_frequency)
    parameters: Body = {"host": host.name}
    if times.is_short:
        times, parameters = poll_times(dest.name, host.name, RUN_LENGTH), parameters | {"keep_polling": True}
    anchor = datetime.fromtimestamp(times.anchor, UTC).isoformat()
    schedule = {"interval": times.interval, "anchor_date": anchor, "timezone": "UTC"}
    return {"slug": slug(host.name), "schedule": schedule, "parameters": parameters}


def trigger_name(job: FlowName, destination: str) -> str:
    return f"{deployment_name(job, destination)} on {TRIGGERS[job]}"


def trigger(job: FlowName, destination: str, deployment_id: str) -> Body:
    """The automation that starts a deployment on an event from outside."""
    return {
        "name": trigger_name(job, destination),
        "tags": [TAG],
        "enabled": True,
        "owner_resource": f"prefect.deployment.{deployment_id}",
        "trigger": {
            "type": "event",
            "posture": "Reactive",
            "expect": [TRIGGERS[job]],
            "match": {"prefect.resource.id": resource_id(destination)},
            "threshold": 1,
            "within": BURST,
        },
        "actions": [
            {
                "type": "run-deployment",
                "source": "selected",
                "deployment_id": deployment_id,
                "schedule_after": BURST,
            }
        ],
    }
