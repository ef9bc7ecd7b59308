"""Making Prefect match the catalogue: write what changed, remove what is gone.

The ledger remembers what was last written, so an ordinary sync reads nothing from Prefect.
"""

import fcntl
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import NamedTuple

import sqlalchemy as sa

from deployments import api, notifications, objects
from deployments.environment import point_at_server
from deployments.leases import LIMITS
from deployments.objects import Body
from models.feeds import load_feeds
from models.ledger import batches, reading, upsert, writing
from models.settings import settings
from models.tables import groups, hosts, synced

AT_ONCE = 25  # objects that are written to Prefect before the ledger notes them
PATHS = {"flow": "/flows", "limit": LIMITS, "deployment": "/deployments", "automation": "/automations"}


class Written(NamedTuple):
    prefect_id: str
    body: Body


class Synced(NamedTuple):
    changes: int  # objects written or removed
    warnings: list[str]


def sync(*, repair: bool = False, reload_flows: bool = False) -> Synced:
    """`repair` first looks for what was deleted or edited in Prefect. `reload_flows` reads the flows'
    parameters from their code again, which takes seconds.
    """
    with (settings().directory("prefect") / "sync.lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        return _Sync().run(repair=repair, reload_flows=reload_flows)


def deployment_id(name: str) -> str | None:
    with reading() as db:
        found: str | None = db.scalar(sa.select(synced.c.prefect_id).where(synced.c.key == f"deployment {name}"))
    return found


class _Sync:
    def __init__(self) -> None:
        with reading() as db:
            self._feeds = load_feeds(db)
            self._hosts = sorted(db.scalars(sa.select(hosts.c.name)))
            self._groups = sorted(db.scalars(sa.select(groups.c.name)))
            self._written = {row.key: Written(row.prefect_id, row.body) for row in db.execute(sa.select(synced))}
        self._changes = 0

    def run(self, *, repair: bool, reload_flows: bool) -> Synced:
        if repair:
            self._notice_drift()
        for group in {objects.POOL, *self._groups}:
            if not api.call("GET", f"/work_pools/{group}", allow=[404]).is_success:
                api.call("POST", "/work_pools/", objects.work_pool(group), allow=[409])
        self._match("limit", objects.limits(self._feeds))

        deployments = list(objects.deployments(self._feeds, self._hosts, self._groups))
        flows = self._match("flow", self._forms(deployments, reload=reload_flows))
        bodies: dict[str, Body] = {}
        for deployment in deployments:
            flow = flows[deployment.flow]
            bodies[deployment.name] = deployment.body | {
                "flow_id": flow.prefect_id,
                "entrypoint": deployment.entrypoint,
                "parameter_openapi_schema": objects.with_choices(flow.body["form"], deployment.choices),
                "pull_steps": [],
            }
        deployed = self._match("deployment", bodies)

        triggers = [
            objects.trigger(job, feed.name, deployed[objects.deployment_name(job, feed.name)].prefect_id)
            for feed in self._feeds
            for job in objects.TRIGGERS
            if job is not objects.Job.DISCOVER or feed.sources
        ]
        notices, warnings = notifications.automations(self._feeds)
        self._match("automation", {body["name"]: body for body in triggers + notices})
        return Synced(self._changes, warnings)

    def _forms(self, deployments: Iterable[objects.Deployment], *, reload: bool) -> dict[str, Body]:
        forms = {}
        for name, entrypoint in {each.flow: each.entrypoint for each in deployments}.items():
            if (known := self._written.get(f"flow {name}")) and not reload:
                forms[name] = known.body
            else:
                point_at_server()
                forms[name] = {
                    "name": name,
                    "form": resolve_name(entrypoint).parameters.model_dump_for_openapi(),
                }
        return forms

    def _match(self, kind: str, wanted: Mapping[str, Body]) -> dict[str, Written]:
        stale = (
            (key, body)
            for name, body in wanted.items()
            if (known := self._written.get(key := f"{kind} {name}")) is None or known.body != body
        )
        for batch in batches(stale, AT_ONCE):
            self._write_all(kind, dict(batch))
        for key, known in list(self._written.items()):
            its_kind, _, name = key.partition(" ")
            if its_kind == kind and name not in wanted:
                api.call("DELETE", f"{PATHS[kind]}/{known.prefect_id}", allow=[404])
                del self._written[key]
                self._changes += 1
                with writing() as db:
                    db.execute(synced.delete().where(synced.c.key == key))
        return {name: self._written[f"{kind} {name}"] for name in wanted}

    def _write_all(self, kind: str, bodies: Mapping[str, Body]) -> None:
        if kind == "automation":  # Prefect would keep the namesakes beside them
            named = {"automations": {"name": {"any_": [body["name"] for body in bodies.values()]}}}
            for namesake in list(api.every("/automations/filter", named)):
                api.call("DELETE", f"/automations/{namesake['id']}", allow=[404])
        done = []
        try:
            for key, body in bodies.items():
                self._written[key] = Written(_write(kind, body), body)
                done.append({"key": key, **self._written[key]._asdict()})
        finally:
            self._changes += len(done)
            with writing() as db:
                upsert(db, synced, done)

    def _notice_drift(self) -> None:
        """Mark for writing what is missing, and limits that were edited. Pausing is the operator's right."""
        there = {each["id"]: each for path in PATHS.values() for each in api.every(f"{path}/filter", {})}
        for key, known in list(self._written.items()):
            found = there.get(known.prefect_id)
            if found is None and key.startswith("flow "):
                del self._written[key]
            elif found is None or (key.startswith("limit ") and not known.body.items() <= found.items()):
                self._written[key] = known._replace(body={})


def _write(kind: str, body: Body) -> str:
    """Create or update an object, and return its id. Safe to repeat after a crash."""
    match kind:
        case "flow":
            return str(api.call("POST", "/flows/", {"name": body["name"]}).json()["id"])
        case "limit":
            # Updated in place, never replaced: its count of slots in use must stay.
            if api.call("PATCH", path := f"{LIMITS}/{body['name']}", body, allow=[404]).is_success:
                return str(api.call("GET", path).json()["id"])
    return str(api.call("POST", f"{PATHS[kind]}/", body).json()["id"])
