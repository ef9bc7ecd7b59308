"""The API's actions. The console's buttons call these too, so both have the same permissions."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from rules.catalogue import edits
from rules.search import parse_query
from tasks.acquisition.dry_run import try_discovery
from tasks.hosts import probing
from tasks.operations import actions, bulk, editing
from tradewind.console.api import DECLARED_LOGIN
from tradewind.console.bodies import refuse_unread
from tradewind.console.web import API, MOST_IN_BASKET, Administrator, Json, NamedDestination, NamedHost, Operator

router = APIRouter(prefix=API, tags=["Acting"], dependencies=[DECLARED_LOGIN, Depends(refuse_unread)])

NewName = Annotated[str, Body(embed=True)]


class Chosen(BaseModel):
    """The transfers that match `query` and, if they are given, are among `ids`."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    query: str = ""
    ids: Annotated[list[int], Field(max_length=MOST_IN_BASKET, fail_fast=True)] | None = None
    value: str = ""
    force: bool = False
    dry_run: bool = False


def _done(result: actions.Result, message: str, **more: object) -> Json:
    return Json({"message": message, "warnings": result.warnings, **more})


def _counted(result: bulk.Changed) -> Json:
    result.raise_if_in_vain()
    message = "\n".join(line for line in result.summary() if not line.startswith(" "))
    return _done(result, message, matched=result.matched, changed=result.changed, skipped=result.skipped)


@router.post("/destinations/{destination}/hold")
def hold(user: Operator, dest: NamedDestination) -> Json:
    """Start no new delivery."""
    return _done(actions.hold(dest.name, actor=user.actor), f"{dest.name} is held.")


@router.post("/destinations/{destination}/stop")
def stop(user: Operator, dest: NamedDestination, now: bool = False) -> Json:
    """Start nothing new. `now` also interrupts what is running."""
    return _done(actions.stop(dest.name, actor=user.actor, now=now), f"{dest.name} is stopped.")


@router.post("/destinations/{destination}/release")
def release(user: Operator, dest: NamedDestination) -> Json:
    """Make it active again."""
    return _done(actions.release(dest.name, actor=user.actor), f"{dest.name} is active.")


@router.post("/destinations/{destination}/flush")
def flush(_: Operator, dest: NamedDestination) -> Json:
    """Clear every retry wait."""
    return _done(actions.flush(dest.name), f"{dest.name} is flushed.")


@router.post("/destinations/{destination}/reconfigure")
def reconfigure(_: Operator, dest: NamedDestination) -> Json:
    """Repair its objects in Prefect, select the primary, and reconnect."""
    return _done(actions.reconfigure(dest.name), f"{dest.name} is reconfigured.")


@router.post("/destinations/{destination}/discover")
def discover(_: Operator, dest: NamedDestination, host: str | None = None, dry_run: bool = False) -> Json:
    """Request discovery now. A dry run lists the `entries` with their verdicts instead."""
    if dry_run:
        entries, warnings = try_discovery(dest, host)
        return Json({"entries": entries, "warnings": warnings})
    return _done(actions.discover(dest.name, host), "Discovery is requested.")


@router.post("/destinations/{destination}/take-older")
def take_older(_: Operator, dest: NamedDestination, host: str | None = None) -> Json:
    """Request a discovery that takes the older versions which are held back."""
    return _done(actions.discover(dest.name, host, take_older=True), "Discovery is requested.")


@router.post("/destinations/{destination}/stop-discovery")
def stop_discovery(_: Operator, dest: NamedDestination, host: str | None = None) -> Json:
    """Interrupt the cycle under way."""
    return _done(actions.stop_discovery(dest.name, host), "Discovery is told to stop. Queued retrievals go on.")


@router.post("/destinations/{destination}/transfers/{action}")
def change_transfers(user: Operator, dest: NamedDestination, action: bulk.Action, chosen: Chosen) -> Json:
    """Requeue, cancel, prioritize, reschedule or extend by `query` or `ids`. The last three take a `value`."""
    query = parse_query(chosen.query)
    query = query if chosen.ids is None else query.with_ids(chosen.ids)
    options = chosen.model_dump(include={"value", "force", "dry_run"})
    return _counted(bulk.change(action, dest.name, query, actor=user.actor, **options))


@router.post("/destinations/{destination}/clean")
def clean(user: Administrator, dest: NamedDestination, dry_run: bool = False) -> Json:
    """Delete every transfer. For administrators."""
    return _counted(bulk.clean(dest.name, actor=user.actor, dry_run=dry_run))


@router.post("/destinations/{destination}/copy")
def copy_destination(user: Administrator, dest: NamedDestination, name: NewName) -> Json:
    """Copy it as `name`, stopped. For administrators."""
    result = actions.copy_destination(dest.name, name, actor=user.actor)
    return _done(result, f"{name} is a copy of {dest.name}, and is stopped.")


@router.delete("/destinations/{destination}")
def delete_destination(user: Administrator, dest: NamedDestination) -> Json:
    """Delete it, unless it has undelivered files. For administrators."""
    result = actions.edit(partial(edits.delete_destination, name=dest.name), actor=user.actor)
    return _done(result, f"{dest.name} is deleted.")


@router.post("/hosts/{host}/enable")
def enable(user: Operator, found: NamedHost) -> Json:
    """Enable it, for every Destination."""
    return _done(actions.switch_host(found.name, enabled=True, actor=user.actor), f"{found.name} is enabled.")


@router.post("/hosts/{host}/disable")
def disable(user: Operator, found: NamedHost) -> Json:
    """Disable it, for every Destination."""
    return _done(actions.switch_host(found.name, enabled=False, actor=user.actor), f"{found.name} is disabled.")


@router.post("/hosts/{host}/probe")
def probe(_: Operator, found: NamedHost, write: bool = False) -> Json:
    """Log in and time it. `write` also tries a delivery, and cleans up."""
    result = probing.probe(found, write=write)
    return Json(result.record() | {"message": str(result), "warnings": result.suggestions})


@router.post("/hosts/{host}/copy")
def copy_host(user: Administrator, found: NamedHost, name: NewName, into: Annotated[str, Body()] = "") -> Json:
    """Copy it as `name`, and allocate the copy to the Destination `into`. For administrators."""
    result = actions.edit(partial(edits.copy_host, source=found.name, name=name, into=into or None), actor=user.actor)
    return _done(result, f"{name} is a copy of {found.name}.")


@router.delete("/hosts/{host}")
def delete_host(user: Administrator, found: NamedHost) -> Json:
    """Delete it from every Destination. For administrators."""
    return _done(
        actions.edit(partial(edits.delete_host, name=found.name), actor=user.actor), f"{found.name} is deleted."
    )


@router.post("/backup", openapi_extra={"requestBody": {"content": {"application/json": {}, "application/yaml": {}}}})
async def import_backup(request: Request, user: Administrator, dry_run: bool = False, prune: bool = False) -> Json:
    """Apply an export, in JSON or YAML, or import an OpenECPDS backup. For administrators."""
    content = await request.body()
    return Json(await run_in_threadpool(editing.restore, content, actor=user.actor, prune=prune, dry_run=dry_run))
