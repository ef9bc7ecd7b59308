"""Making Prefect match the catalogue: write what changed, remove what is gone.

The ledger remembers what was last written, so an ordinary sync reads nothing from Prefect.
"""

import fcntl
from collections.abc import Iterable, Iterator, Mapping
from pkgutil import resolve_name
from typing import NamedTuple

import sqlalchemy as sa

from deployments import names
from deployments.client import api, notifications
from deployments.client.environment import point_at_server
from deployments.client.leases import LIMITS
from deployments.names import Body
from deployments.sync import objects
from deployments.sync.drift import drift
from models.catalogue.destinations import load_destinations
from models.catalogue.tables import groups, hosts, synced
from models.cluster.fleet import fleet
from models.db.ledger import batches, reading, upsert, writing
from models.events import problems
from models.events.problems import Problem, ProblemKind
from models.settings import settings
from rules.units import counted

AT_ONCE = 25  # objects that are written to Prefect before the ledger notes them
PATHS = {
    "flow": "/flows",
    "limit": LIMITS,
    "deployment": "/deployments",
    "automation": "/automations",
    "queue": "/work_queues",
}
ADVICE = "Housekeeping puts it back, and `tradewind reconfigure` does so now. To stop a schedule, pause it"


class SyncedObject(NamedTuple):
    prefect_id: str
    body: Body


class Drifted(NamedTuple):
    how: str
    found: Body | None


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


def repair_housekeeping() -> None:
    """Housekeeping repairs all else, but can't if it doesn't run. This reads only what it needs in order to."""
    needed = (synced.c.key == f"deployment {names.HOUSEKEEPING}") | synced.c.key.startswith(f"queue {names.POOL}/")
    with reading() as db:
        rows = db.execute(sa.select(synced).where(needed)).all()
    if any(_look_up(row.key, SyncedObject(row.prefect_id, row.body)) for row in rows):
        sync(repair=True)


class _Sync:
    def __init__(self) -> None:
        with reading() as db:
            self._dests = load_destinations(db)
            self._hosts = sorted(db.scalars(sa.select(hosts.c.name)))
            self._groups = sorted(db.scalars(sa.select(groups.c.name)))
            self._written = {row.key: SyncedObject(row.prefect_id, row.body) for row in db.execute(sa.select(synced))}
            self._pools = {names.POOL, *self._groups}
            self._queues = objects.queues(each for each in fleet(db).movers.values() if each.group in self._pools)
        self._drifted: dict[str, Drifted] = {}
        self._faults: dict[str, str] = {}  # those of them that are Problems
        self._changes = 0

    def run(self, *, repair: bool, reload_flows: bool) -> Synced:
        if repair:
            self._notice_drift()
        for group in self._pools:
            if not api.call("GET", f"/work_pools/{group}", allow=[404]).is_success:
                api.call("POST", "/work_pools/", objects.work_pool(group), allow=[409])
        self._match("queue", self._queues)
        self._match("limit", objects.limits(self._dests))

        deployments = list(objects.deployments(self._dests, self._hosts, self._groups))
        flows = self._match("flow", self._forms(deployments, reload=reload_flows))
        bodies: dict[str, Body] = {}
        for deployment in deployments:
            flow = flows[deployment.flow]
            bodies[deployment.name] = deployment.body | {
                "flow_id": flow.prefect_id,
                "entrypoint": deployment.entrypoint,
                "parameter_openapi_schema": objects.with_choices(flow.body["form"], deployment.choices),
                "work_queue_name": names.QUEUE,
                "pull_steps": [],
            }
        deployed = self._match("deployment", bodies)

        triggers = [
            objects.trigger(job, dest.name, deployed[names.deployment_name(job, dest.name)].prefect_id)
            for dest in self._dests
            for job in objects.TRIGGERS
            if job is not names.FlowName.DISCOVER or dest.sources
        ]
        self._match("automation", {body["name"]: body for body in triggers})
        if repair:
            problems.update(ProblemKind.SCHEDULE, [])
        return Synced(self._changes, notifications.warnings(self._dests))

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

    def _match(self, kind: str, wanted: Mapping[str, Body]) -> dict[str, SyncedObject]:
        stale = {
            key: body
            for name, body in wanted.items()
            if (known := self._written.get(key := f"{kind} {name}")) is None
            or known.body != body
            or key in self._drifted
        }
        self._report(stale)
        for batch in batches(stale.items(), AT_ONCE):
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
        disabled = self._remove_automations(bodies) if kind == "automation" else set()
        done = []
        try:
            for key, body in bodies.items():
                id = _write(kind, body | {"enabled": False} if key in disabled else body)
                self._written[key] = SyncedObject(id, body)
                done.append({"key": key, **self._written[key]._asdict()})
        finally:
            self._changes += len(done)
            with writing() as db:
                upsert(db, synced, done)

    def _remove_automations(self, bodies: Mapping[str, Body]) -> set[str]:
        """Prefect would keep the old ones beside the new. Returns the keys of those that an operator had disabled."""
        keys = {body["name"]: key for key, body in bodies.items()}
        named = api.every("/automations/filter", {"automations": {"name": {"any_": list(keys)}}})
        old = [(keys[each["name"]], each) for each in named]
        # One that was edited may have another name.
        old += [(key, each.found) for key, each in self._drifted.items() if key in bodies and each.found]
        for _, each in old:
            api.call("DELETE", f"/automations/{each['id']}", allow=[404])
        return {key for key, each in old if not each["enabled"]}

    def _notice_drift(self) -> None:
        there = {each["id"]: each for path in PATHS.values() for each in api.every(f"{path}/filter", {})}
        for key, known in self._written.items():
            # Pages can skip a row, so what seems amiss is read again by itself.
            if drift(_kind(key), known.body, there.get(known.prefect_id)) and (drifted := _look_up(key, known)):
                self._drifted[key] = drifted

    def _report(self, stale: Mapping[str, Body]) -> None:
        """An edit is no fault where the catalogue has changed too: another machine's sync may be making it."""
        faults = {
            key: drifted.how
            for key, drifted in self._drifted.items()
            if key in stale and (drifted.found is None or stale[key] == self._written[key].body)
        }
        if faults:
            self._faults |= faults
            problems.update(ProblemKind.SCHEDULE, self._problems())

    def _problems(self) -> Iterator[Problem]:
        """One for each Destination whose work needs something that has drifted."""
        for dest in self._dests:
            group = dest.spec.transfer_group
            needed = [
                *(f"deployment {names.deployment_name(job, dest.name)}" for job in names.OF_A_DESTINATION),
                *(f"deployment {name}" for name in (names.HOUSEKEEPING, f"replicate/{group}")),
                *(f"automation {objects.trigger_name(job, dest.name)}" for job in objects.TRIGGERS),
                *(f"queue {name}" for name, body in self._queues.items() if body["work_pool_name"] == group),
                *(f"limit {name}" for name in objects.limits([dest])),
            ]
            if keys := [key for key in needed if key in self._faults]:
                more = f" (and {counted(len(keys) - 1, 'more object')})" if len(keys) > 1 else ""
                yield Problem(dest.id, f"in Prefect, the {keys[0]} {self._faults[keys[0]]}{more}", ADVICE)


def _kind(key: str) -> str:
    return key.partition(" ")[0]


def _look_up(key: str, known: SyncedObject) -> Drifted | None:
    response = api.call("GET", f"{PATHS[_kind(key)]}/{known.prefect_id}", allow=[404])
    found = response.json() if response.is_success else None
    how = drift(_kind(key), known.body, found)
    return Drifted(how, found) if how else None


def _write(kind: str, body: Body) -> str:
    """Create or update an object, and return its id. Safe to repeat after a crash."""
    match kind:
        case "flow":
            return str(api.call("POST", "/flows/", {"name": body["name"]}).json()["id"])
        case "queue":
            path = f"/work_pools/{body['work_pool_name']}/queues"
            api.call("POST", path, {"name": body["name"]}, allow=[409])
            return str(api.call("GET", f"{path}/{body['name']}").json()["id"])
        case "limit":
            # Updated in place, never replaced: its count of slots in use must stay.
            if api.call("PATCH", path := f"{LIMITS}/{body['name']}", body, allow=[404]).is_success:
                return str(api.call("GET", path).json()["id"])
        case "deployment":
            body = _keeping_pause(body)
    return str(api.call("POST", f"{PATHS[kind]}/", body).json()["id"])


def _keeping_pause(body: Body) -> Body:
    """Prefect keeps the pause of a schedule that has a slug, but not that of an edited one that has none."""
    if all("slug" in each for each in body.get("schedules", [])):
        return body
    named = {"flows": {"id": {"any_": [body["flow_id"]]}}, "deployments": {"name": {"any_": [body["name"]]}}}
    old = [each for found in api.every("/deployments/filter", named) for each in found["schedules"] if not each["slug"]]
    if old and not any(each["active"] for each in old):
        return body | {"schedules": [each | {"active": False} for each in body["schedules"]]}
    return body
