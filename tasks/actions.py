"""What operators do to an installation. Each action commits to the ledger first, and then tells Prefect."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from deployments import credentials
from deployments.sync import sync
from models import catalogue, host_keys, retention
from models.feeds import (
    Feed,
    destination_row,
    find_feed,
    find_host,
    load_feeds,
    save_selection,
    update_destination,
)
from models.ledger import reading, writing
from rules.catalogue.changes import Change
from rules.catalogue.specs import Catalogue, check_block_name
from rules.errors import InputError, UnavailableError
from rules.failover import Selection
from rules.limits import Pool
from rules.properties.ssh import SshOptions
from rules.statuses import State
from tasks.agenda import wake_waiting
from tasks.connections import missing_block
from tasks.requests import request_discovery, sources_named


@dataclass
class Result:
    """The action has taken effect. Warnings say what the operator may still have to see to."""

    warnings: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @contextmanager
    def telling_prefect(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self.warnings.append(f"recorded, but nothing starts for now: {error}")


def feed_named(destination: str) -> Feed:
    with reading() as db:
        return find_feed(db, destination)


def apply(written: Catalogue, *, prune: bool = False, dry_run: bool = False) -> Result:
    """Make the ledger match a catalogue, wholly or not at all, and then Prefect."""
    if dry_run:
        with reading() as db:
            return Result(changes=catalogue.plan(db, written, prune=prune)[1])
    with writing() as db:
        changes, edited, unkept = catalogue.apply(db, written, prune=prune)
    retention.remove_copies(unkept)
    result = Result(changes=changes)
    with result.telling_prefect():
        sync()
        wake_waiting(edited)
        if needy := [host for host in written.hosts.values() if host.credentials]:
            saved = credentials.saved_blocks()
            lacking = (
                h
                for h in needy
                if saved.isdisjoint((t, h.credentials) for t in credentials.block_types(h.address.scheme))
            )
            result.warnings += dict.fromkeys(map(missing_block, lacking))
    return result


def export() -> Catalogue:
    with reading() as db:
        return catalogue.load_catalogue(db)


def hold(destination: str) -> Result:
    """Start no new delivery."""
    return _set_state(destination, State.HELD)


def stop(destination: str, *, now: bool = False) -> Result:
    """Start nothing new. `now` also interrupts what runs, and requeues it."""
    return _set_state(destination, State.STOPPED, **({"interrupted_at": time.time()} if now else {}))


def release(destination: str) -> Result:
    """Go back to active, with a fresh count of passes."""
    return _set_state(destination, State.ACTIVE)


def _set_state(destination: str, state: State, **more: Any) -> Result:
    with writing() as db:
        feed = find_feed(db, destination)
        selection = Selection(**destination_row(db, feed.id, lock=True).selection)
        update_destination(db, feed.id, state=state, state_reason=None, **more)
        if state is State.ACTIVE:
            save_selection(db, feed.id, replace(selection, passes=0, paused_until=0.0))
    result = Result([] if feed.spec.enabled else [f"{feed.name} is disabled in the catalogue, and starts nothing"])
    with result.telling_prefect():
        wake_waiting([feed], lost_after=0)
    return result


def discover(destination: str, host: str | None = None) -> Result:
    """Ask for discovery now."""
    feed = feed_named(destination)
    if not sources_named(feed, host):
        cause = "has no enabled Acquisition Host" if feed.spec.acquisition else "has `acquisition: false`"
        raise InputError(f"{feed.name} {cause}")
    with reading() as db:
        if not feed.may_start(Pool.RETRIEVAL, destination_row(db, feed.id).state):
            raise InputError(f"{feed.name} is {'stopped; release it first' if feed.spec.enabled else 'disabled'}")
    result = Result()
    with result.telling_prefect():
        request_discovery(feed, host)
    return result


def set_credentials(kind: credentials.Kind, name: str, fields: dict[str, Any]) -> Result:
    """Save a block, and have the Hosts that use it log in again."""
    credentials.save_block(kind, check_block_name(name), fields)
    with reading() as db:
        feeds = [feed for feed in load_feeds(db) if any(h.spec.credentials == name for h in feed.hosts.values())]
    return _reconnect(feeds)


def trust(host_name: str, fingerprint: str) -> Result:
    """Pin another SSH key for a Host's server."""
    if not re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", fingerprint):
        raise InputError("expected a fingerprint as `ssh-keygen -l` prints it: SHA256: and 43 characters")
    with reading() as db:
        host = find_host(db, host_name)
        server = host.spec.address.server
        feeds = [feed for feed in load_feeds(db) if any(h.spec.address.server == server for h in feed.hosts.values())]
    if not isinstance(host.spec.method, SshOptions):
        raise InputError(f"{host.name} is not reached by SSH, and has no host key")
    if host.spec.method.fingerprint:
        raise InputError(f"the key of {host.name} is set by its fingerPrint property; change it in the catalogue")
    host_keys.pin(server, fingerprint)
    return _reconnect(feeds)


def _reconnect(feeds: list[Feed]) -> Result:
    with writing() as db:
        feeds = catalogue.refresh(db, [feed.id for feed in feeds])
    result = Result()
    with result.telling_prefect():
        wake_waiting(feeds)
    return result
