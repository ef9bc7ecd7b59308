"""The catalogue as the ledger holds it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, all_hosts, destination_row, load_destinations, save_selection
from models.catalogue.tables import associations, destinations, groups, hosts
from models.cluster import copies
from models.cluster.fleet import BACKUP, save_groups
from models.cluster.wake import wake
from models.db.ledger import batches, lock, upsert
from models.events import problems
from models.hosts import servers
from models.queue import hostless, retention, retrievals
from models.queue.deliveries import end_offers
from models.queue.moves import forget
from models.queue.tables import transfers
from rules.catalogue.changes import Change, check_whole, combine, compare
from rules.catalogue.edits import Edit
from rules.catalogue.groups import GroupSpec
from rules.catalogue.hosts import HostType
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.failover import Selection
from rules.statuses import UNDELIVERED, State
from rules.units import counted


def load_catalogue(db: Connection) -> Catalogue:
    return Catalogue.model_construct(
        groups={
            row.name: GroupSpec.model_validate(row.spec)
            for row in db.execute(sa.select(groups).order_by(groups.c.name))
        },
        hosts={host.name: host.spec for host in all_hosts(db)},
        destinations={dest.name: dest.spec for dest in load_destinations(db)},
    )


class Applied(NamedTuple):
    before: Catalogue
    after: Catalogue
    changes: list[Change]
    host_ids: dict[str, int] = {}  # noqa: RUF012 - with those of the Hosts that were removed
    edited: Sequence[Destination] = ()
    unkept: Sequence[str] = ()  # stored copies to remove after the commit


def plan(db: Connection, edit: Edit) -> Applied:
    """What an edit would change. Raises if it can't be applied."""
    before = load_catalogue(db)
    after = edit(before)
    check_whole(after)
    for name in db.scalars(sa.select(hosts.c.name).where(hosts.c.switched_off)):
        if name in after.hosts and "enabled" not in after.hosts[name].model_fields_set:
            after = combine(after, Catalogue.model_construct(hosts={name: after.hosts[name].edited(enabled=False)}))
    for name in before.destinations.keys() - after.destinations.keys():
        its = sa.select(sa.func.count()).select_from(transfers.join(destinations)).where(destinations.c.name == name)
        if count := db.scalar(its.where(transfers.c.status.in_(UNDELIVERED))):
            raise InputError(f"Destination {name} can't be removed: it has {counted(count, 'undelivered file')}")
    for name in before.hosts.keys() - after.hosts.keys():
        if before.hosts[name].type is HostType.BACKUP and copies.only_on(db, f"{BACKUP}{_ids(db, hosts)[name]}"):
            raise InputError(f"Host {name} can't be removed: it holds the only copy of some files")
    return Applied(before, after, compare(before, after))


def apply(db: Connection, edit: Edit, stopped: Collection[str] = ()) -> Applied:
    """Edit the catalogue. The Destinations in `stopped` start that way, if they are new."""
    lock(db, "catalogue")
    db.execute(sa.select(destinations.c.id).order_by(destinations.c.id).with_for_update(key_share=True))
    planned = plan(db, edit)
    after, changes = planned.after, planned.changes
    saved = {
        kind: [c.name for c in changes if c.kind == kind and c.action != "remove"] for kind in ("Host", "Destination")
    }
    touched = {
        name
        for name, spec in after.destinations.items()
        if name in saved["Destination"] or not spec.associations.keys().isdisjoint(saved["Host"])
    }
    before = {
        dest.id: dest
        for dest in load_destinations(db, [id for n, id in _ids(db, destinations).items() if n in touched])
    }

    _save(db, hosts, {name: after.hosts[name].written() for name in saved["Host"]})
    without_hosts = {name: after.destinations[name].written() for name in saved["Destination"]}
    for spec in without_hosts.values():
        spec.pop("hosts", None)
    _save(db, destinations, without_hosts)
    host_ids, destination_ids = _ids(db, hosts), _ids(db, destinations)
    for name in saved["Destination"]:
        priorities = after.destinations[name].associations
        _associate(db, destination_ids[name], {host_ids[host]: priority for host, priority in priorities.items()})
    save_groups(db, after, host_ids)

    new = [name for name in stopped if name not in planned.before.destinations]
    db.execute(destinations.update().where(destinations.c.name.in_(new)).values(state=State.STOPPED))
    enabled = [name for name in saved["Host"] if after.hosts[name].enabled]
    db.execute(hosts.update().where(hosts.c.name.in_(enabled)).values(switched_off=False))

    unkept = []
    for change in changes:
        if change.action == "remove" and change.kind == "Destination":
            unkept += _remove_destination(db, destination_ids[change.name])
    for name in planned.before.hosts.keys() - after.hosts.keys():
        if planned.before.hosts[name].type is HostType.BACKUP:
            copies.abandon(db, f"{BACKUP}{host_ids[name]}")
    db.execute(hosts.delete().where(hosts.c.id.in_([id for n, id in host_ids.items() if n not in after.hosts])))

    if any(change.kind == "Host" for change in changes):
        servers.set_budgets(db, after.hosts.values())

    wake(db, [destination_ids[name] for name in saved["Destination"]])
    edited = refresh(db, before)
    for dest in edited:
        if list(dest.recipients) != list(before[dest.id].recipients):
            save_selection(db, dest.id, Selection(**destination_row(db, dest.id).selection).reset())
            end_offers(db, dest.id)
        hostless.follow_hosts(db, dest)
        retrievals.drop_strays(db, dest)
        problems.drop_unlisted(db, dest.id, (host.name for host in dest.sources.values()))
    return planned._replace(host_ids=host_ids, edited=edited, unkept=unkept)


def note_switched_off(db: Connection, host: str) -> None:
    db.execute(hosts.update().where(hosts.c.name == host).values(switched_off=True))


def refresh(db: Connection, destination_ids: Iterable[int]) -> list[Destination]:
    """Have lanes reconnect with the current settings, and try failing Hosts at once: the cause may be fixed."""
    ids = list(destination_ids)
    db.execute(destinations.update().where(destinations.c.id.in_(ids)).values(revision=destinations.c.revision + 1))
    end_pauses(db, ids)
    wake(db, ids)
    return load_destinations(db, ids)


def end_pauses(db: Connection, ids: Sequence[int]) -> None:
    for id in ids:
        save_selection(db, id, replace(Selection(**destination_row(db, id, lock=True).selection), paused_until=0.0))
    db.execute(associations.update().where(associations.c.destination_id.in_(ids)).values(retry_at=0))


def _ids(db: Connection, table: sa.Table) -> dict[str, int]:
    return {name: id for name, id in db.execute(sa.select(*table.c["name", "id"]))}


def _save(db: Connection, table: sa.Table, specs: dict[str, dict[str, object]]) -> None:
    for name, spec in specs.items():
        if not db.execute(table.update().where(table.c.name == name), {"spec": spec}).rowcount:
            db.execute(table.insert(), {"name": name, "spec": spec})


def _associate(db: Connection, destination_id: int, priorities: dict[int, int]) -> None:
    mine = associations.c.destination_id == destination_id
    db.execute(associations.delete().where(mine, associations.c.host_id.not_in(priorities)))
    rows = [{"destination_id": destination_id, "host_id": id, "priority": p} for id, p in priorities.items()]
    upsert(db, associations, rows)


def _remove_destination(db: Connection, id: int) -> list[str]:
    unkept = []
    for batch in batches(db.scalars(sa.select(transfers.c.id).where(transfers.c.destination_id == id)).all()):
        unkept += retention.let_go(db, id, transfers.c.id.in_(batch))[1]
        forget(db, transfers.c.id.in_(batch))
    db.execute(destinations.delete().where(destinations.c.id == id))
    return unkept
