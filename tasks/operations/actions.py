"""What operators do to an installation. Each action commits to the ledger first, and then tells Prefect."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from sqlalchemy.exc import SQLAlchemyError

from deployments.client import credentials
from deployments.sync.reconcile import sync
from models.catalogue import change_log
from models.catalogue.change_log import Actor
from models.catalogue.destinations import (
    Destination,
    destination_row,
    find_destination,
    find_host,
    load_destinations,
    save_selection,
    update_destination,
    update_line,
)
from models.db.ledger import reading, writing
from models.hosts import host_keys
from models.queue import deliveries, records, retention
from models.reports import misread
from rules.catalogue import edits
from rules.catalogue.changes import Change, combine
from rules.catalogue.edits import Edit
from rules.catalogue.fields import check_block_name
from rules.catalogue.log import ChangeKind, LogEntry, entries
from rules.catalogue.specs import Catalogue
from rules.errors import InputError, UnavailableError
from rules.failover import Selection
from rules.limits import Pool
from rules.properties.ssh import SshOptions
from rules.statuses import State
from tasks.engine.wake import request_discovery, sources_named, start_unattended, wake_up
from tasks.operations import catalogue


@dataclass
class Result:
    """The action has taken effect. Warnings say what the operator may still have to see to."""

    warnings: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    unheard: bool = False  # the Prefect server could not be told

    @contextmanager
    def telling_prefect(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self.unheard = True
            self.warnings.append(f"recorded, but nothing starts for now: {error}")

    def wake(self, dests: list[Destination]) -> Self:
        with suppress(UnavailableError):  # the action stands, and engines look at every queue now and again
            wake_up(dests)
        return self.see_attended(dests)

    def see_attended(self, dests: list[Destination]) -> Self:
        if not self.unheard:
            with self.telling_prefect():
                start_unattended(dests)
        return self

    def record(self, actor: Actor, entries: Iterable[LogEntry]) -> None:
        """Write the change log. The change stands even if that fails."""
        try:
            change_log.record(actor, entries)
        except (UnavailableError, SQLAlchemyError) as error:
            self.warnings.append(f"the change is made, but is not in the change log: {str(error).splitlines()[0]}")


def destination_named(destination: str) -> Destination:
    with reading() as db:
        return find_destination(db, destination)


def apply(
    written: Catalogue,
    *,
    actor: Actor,
    prune: bool = False,
    dry_run: bool = False,
    stopped: Collection[str] = (),
    provided: Callable[[Catalogue], None] = lambda _: None,
) -> Result:
    """Make the Hosts and Destinations that a catalogue names match it.

    `provided` sees the catalogue while nobody else can change it, and raises to call the change off.
    """

    def change(current: Catalogue) -> Catalogue:
        provided(current)
        return combine(current, written, prune=prune)

    return edit(change, actor=actor, dry_run=dry_run, stopped=stopped)


def edit(change: Edit, *, actor: Actor, dry_run: bool = False, stopped: Collection[str] = ()) -> Result:
    """Change the catalogue in the ledger, wholly or not at all, and then Prefect."""
    if dry_run:
        with reading() as db:
            return Result(changes=catalogue.plan(db, change).changes)
    with writing() as db:
        applied = catalogue.apply(db, change, stopped)
    retention.remove_copies(list(applied.unkept))
    result = Result(changes=applied.changes)
    result.record(actor, entries(applied.before, applied.after, applied.host_ids))
    with suppress(UnavailableError, SQLAlchemyError):  # the change stands, and housekeeping reports too
        misread.report()
    with result.telling_prefect():
        result.warnings += sync().warnings
        start_unattended(applied.edited)
        hosts = (applied.after.hosts.get(each.name) for each in applied.changes if each.kind == "Host")
        result.warnings += credentials.missing_blocks(filter(None, hosts))
    return result


def switch_host(host: str, *, enabled: bool, actor: Actor) -> Result:
    """Enable or disable a Host, for every Destination."""
    with reading() as db:
        name = find_host(db, host).name
    result = edit(partial(edits.switch_host, name=name, enabled=enabled), actor=actor)
    if not enabled:
        with writing() as db:
            catalogue.note_switched_off(db, name)
    return result


def copy_destination(source: str, name: str, *, actor: Actor) -> Result:
    """The copy shares the Hosts, and starts stopped."""
    return edit(partial(edits.copy_destination, source=source, name=name), actor=actor, stopped=[name])


def export() -> Catalogue:
    with reading() as db:
        whole = catalogue.load_catalogue(db)
    return whole if whole.groups else Catalogue.model_construct(hosts=whole.hosts, destinations=whole.destinations)


def hold(destination: str, *, actor: Actor) -> Result:
    """Start no new delivery."""
    return _set_state(destination, State.HELD, actor)


def stop(destination: str, *, actor: Actor, now: bool = False) -> Result:
    """Start nothing new. `now` also interrupts what runs, and requeues it."""
    return _set_state(destination, State.STOPPED, actor, **({"interrupted_at": time.time()} if now else {}))


def release(destination: str, *, actor: Actor) -> Result:
    """Go back to active, with a fresh count of passes."""
    return _set_state(destination, State.ACTIVE, actor)


def _set_state(destination: str, state: State, actor: Actor, **more: Any) -> Result:
    with writing() as db:
        dest = find_destination(db, destination)
        row = destination_row(db, dest.id, lock=True)
        update_destination(db, dest.id, state=state, state_reason=None, **more)
        if state is State.ACTIVE:
            save_selection(db, dest.id, replace(Selection(**row.selection), passes=0, paused_until=0.0))
    result = Result([] if dest.spec.enabled else [f"{dest.name} is disabled in the catalogue, and starts nothing"])
    if state != row.state:
        result.record(actor, [LogEntry(dest.name, ChangeKind.STATUS, {"status": row.state}, {"status": state})])
    return result.wake([dest])


def flush(destination: str) -> Result:
    """Clear every retry wait, and try the queue now. Scheduled times stand."""
    with writing() as db:
        dest = find_destination(db, destination)
        catalogue.end_pauses(db, [dest.id])
        deliveries.end_retry_waits(db, dest.id)
    return Result().wake([dest])


def reconfigure(destination: str) -> Result:
    """Repair its objects in Prefect, select the primary, and reconnect."""
    with writing() as db:
        dest = find_destination(db, destination)
        save_selection(db, dest.id, Selection(**destination_row(db, dest.id, lock=True).selection).reset())
        deliveries.end_offers(db, dest.id)
        dests = catalogue.refresh(db, [dest.id])
    result = Result()
    with result.telling_prefect():
        result.warnings += sync(repair=True).warnings
    return result.see_attended(dests)


def stop_discovery(destination: str, host: str | None = None) -> Result:
    """Interrupt the cycles under way, and drop requests for more. What they have queued is still retrieved."""
    with writing() as db:
        dest = find_destination(db, destination)
        for source in sources_named(dest, host):
            update_line(db, dest.id, source.id, discovery_stopped_at=time.time(), discovery_requested_at=None)
    return Result()


def discover(destination: str, host: str | None = None, *, take_older: bool = False) -> Result:
    """Ask for discovery now. `take_older` lets it take the older versions that it has been holding back."""
    dest = destination_named(destination)
    if dest.waits_for_settings(Pool.RETRIEVAL):
        raise InputError("; ".join(problem.message for problem in misread.problems_of(dest)))
    if not sources_named(dest, host):
        cause = "has no enabled Acquisition Host" if dest.spec.acquisition else "has `acquisition: false`"
        raise InputError(f"{dest.name} {cause}")
    with reading() as db:
        if not dest.may_start(Pool.RETRIEVAL, destination_row(db, dest.id).state):
            raise InputError(f"{dest.name} is {'stopped; release it first' if dest.spec.enabled else 'disabled'}")
    result = Result()
    if take_older:
        with writing() as db:
            if not sum(records.accept_older(db, dest.id, source.id) for source in sources_named(dest, host)):
                result.warnings.append("no older version was being held back")
    request_discovery(dest, host)
    return result.see_attended([dest])


def set_credentials(
    kind: credentials.Kind, name: str, fields: dict[str, Any], *, replace: bool = False
) -> tuple[credentials.Saved, Result]:
    """Make or change a block, and have the Hosts that use it log in again."""
    saved = credentials.save_block(kind, check_block_name(name), fields, replace=replace)
    with reading() as db:
        dests = [dest for dest in load_destinations(db) if any(h.spec.credentials == name for h in dest.hosts.values())]
    return saved, _reconnect(dests)


def trust(host_name: str, fingerprint: str) -> Result:
    """Pin another SSH key for a Host's server."""
    if not re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", fingerprint):
        raise InputError("expected a fingerprint as `ssh-keygen -l` prints it: SHA256: and 43 characters")
    with reading() as db:
        host = find_host(db, host_name)
        server = host.spec.address.server
        dests = [
            dest for dest in load_destinations(db) if any(h.spec.address.server == server for h in dest.hosts.values())
        ]
    if not isinstance(host.spec.method, SshOptions):
        raise InputError(f"{host.name} is not reached by SSH, and has no host key")
    if host.spec.method.fingerprint:
        raise InputError(f"the key of {host.name} is set by its fingerPrint property; change it in the catalogue")
    host_keys.pin(server, fingerprint)
    return _reconnect(dests)


def _reconnect(dests: list[Destination]) -> Result:
    with writing() as db:
        dests = catalogue.refresh(db, [dest.id for dest in dests])
    return Result().wake(dests)
