"""A file's further copies: on other Movers, on the Backup Host, and staged on a continental Mover.

Every copy has the same key. A copy job is a copy still to be made, by a Mover that holds the file.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination
from models.cluster.fleet import Fleet, fleet
from models.cluster.tables import Discard, copy_jobs, discards, replicas
from models.db.ledger import batches, claimed, insert_new, reading, writing
from models.queue.tables import files, transfers
from models.storage import store
from models.storage.store import BACKUP, LOST
from rules.statuses import UNDELIVERED


class CopyJob(NamedTuple):
    id: int
    file_id: int
    store: str
    host_id: int
    copy: store.Copy


def wants_copies(known: Fleet, dest: Destination) -> bool:
    return known.group(dest.spec.transfer_group).copies > 1 or dest.spec.backup or bool(dest.proxies)


def holders(db: Connection, file_ids: Sequence[int]) -> dict[int, list[str]]:
    """The stores that have each file, the first copy's first. A file that has been purged is left out."""
    kept = sa.select(*files.c["id", "store"]).where(files.c.id.in_(file_ids), files.c.copy_key.is_not(None))
    found = {id: [first] for id, first in db.execute(kept)}
    for id, further in db.execute(sa.select(replicas).where(replicas.c.file_id.in_(found))):
        found[id].append(further)
    return found


def plan(db: Connection, dest: Destination, file_ids: Sequence[int]) -> int:
    """Add copy jobs for the copies that those files lack, counting only live stores. Returns how many."""
    known = fleet(db)
    if not file_ids or not wants_copies(known, dest):
        return 0
    promised = defaultdict(set)
    for id, target in db.execute(sa.select(*copy_jobs.c["file_id", "store"]).where(copy_jobs.c.file_id.in_(file_ids))):
        promised[id].add(target)
    rows = [
        {"file_id": id, "store": target, "host_id": host_id, "not_before": 0.0}
        for id, stores in holders(db, file_ids).items()
        if any(map(known.is_live, stores))
        for target, host_id in _lacking(known, dest, id, {*stores, *promised[id]})
    ]
    insert_new(db, copy_jobs, rows)
    return len(rows)


def _lacking(known: Fleet, dest: Destination, file_id: int, having: set[str]) -> Iterator[tuple[str, int]]:
    group, serving = known.group(dest.spec.transfer_group), known.serving(dest.spec.transfer_group)
    internal = {mover.store for mover in serving if not mover.continental and not mover.store_away}
    others = [(each, host_id) for each in sorted(internal - having) if (host_id := known.way_to(each))]
    turn = file_id % len(others) if others else 0  # spreads the copies
    if group.copies > 1:
        yield from (others[turn:] + others[:turn])[: max(group.copies - len(internal & having), 0)]
    if dest.spec.backup and group.backup_id and f"{BACKUP}{group.backup_id}" not in having:
        yield f"{BACKUP}{group.backup_id}", group.backup_id
    continental = {mover.host_id: mover.store for mover in serving if mover.continental and not mover.store_away}
    if (proxy := next((id for id in dest.proxies if id in continental), None)) and continental[proxy] not in having:
        yield continental[proxy], proxy


def repair(dests: Sequence[Destination]) -> int:
    """Make up for Movers that have gone or come, for every file that still awaits delivery."""
    known = fleet()
    with writing() as db:
        gone = [each for each in db.scalars(sa.select(copy_jobs.c.store).distinct()) if not known.is_live(each)]
        db.execute(copy_jobs.delete().where(copy_jobs.c.store.in_(gone)))
    planned = 0
    for dest in (dest for dest in dests if wants_copies(known, dest)):
        waiting = (transfers.c.destination_id == dest.id) & transfers.c.status.in_(UNDELIVERED) & transfers.c.keeps_file
        with reading() as db:
            file_ids = db.scalars(sa.select(transfers.c.file_id).where(waiting)).all()
        for batch in batches(file_ids):
            with writing() as db:
                planned += plan(db, dest, batch)
    return planned


def enough_copies(db: Connection, dest: Destination, file_ids: Sequence[int]) -> set[int]:
    """Those of the files that have as many live copies as the Destination's group asks for."""
    known = fleet(db)
    wanted = known.group(dest.spec.transfer_group).copies
    if wanted <= 1:
        return set(file_ids)
    return {id for id, stores in holders(db, file_ids).items() if sum(map(known.is_live, stores)) >= wanted}


def _doable(store_id: str) -> sa.Select[int]:
    here = sa.exists().where(replicas.c.file_id == copy_jobs.c.file_id, replicas.c.store == store_id)
    free = copy_jobs.c.run_id.is_(None) & (copy_jobs.c.not_before <= time.time())
    return sa.select(copy_jobs.c.id).join(files).where(free, (files.c.store == store_id) | here)


def waiting_jobs(db: Connection, store_id: str, most: int) -> dict[int, int]:
    """By Host, how many copies could be made from that store now, counting no further than `most`."""
    doable = _doable(store_id)
    hosts = db.scalars(doable.with_only_columns(copy_jobs.c.host_id).distinct()).all()
    return {id: len(db.scalars(doable.where(copy_jobs.c.host_id == id).limit(most)).all()) for id in hosts}


def claim(db: Connection, store_id: str, host_id: int, run_id: str, most: int) -> list[CopyJob]:
    head = _doable(store_id).where(copy_jobs.c.host_id == host_id).order_by(copy_jobs.c.id).limit(most)
    mine = claimed(head, copy_jobs)
    ids = db.scalars(
        copy_jobs.update().where(mine).values(run_id=run_id, not_before=time.time()).returning(copy_jobs.c.id)
    ).all()
    query = sa.select(
        *copy_jobs.c["id", "file_id", "store", "host_id"], *files.c["copy_key", "size", "checksum", "seal"]
    ).join(files)
    return [
        CopyJob(row.id, row.file_id, row.store, row.host_id, store.Copy(*row[4:]))
        for row in db.execute(query.where(copy_jobs.c.id.in_(ids)))
    ]


def done(db: Connection, made: Sequence[CopyJob]) -> None:
    """Record new copies. One of a file that was purged meanwhile is discarded."""
    these = sa.select(files.c.id).where(files.c.id.in_([each.file_id for each in made]), files.c.copy_key.is_not(None))
    kept = set(db.scalars(these.order_by(files.c.id).with_for_update(key_share=True)))
    insert_new(db, replicas, [{"file_id": each.file_id, "store": each.store} for each in made if each.file_id in kept])
    discard(db, [(each.store, each.copy.key) for each in made if each.file_id not in kept])
    db.execute(copy_jobs.delete().where(copy_jobs.c.id.in_([each.id for each in made])))


def unclaim(db: Connection, run_id: str, since: float) -> None:
    """Let go of the jobs that an owner has claimed since then."""
    mine = (copy_jobs.c.run_id == run_id) & (copy_jobs.c.not_before >= since)
    db.execute(copy_jobs.update().where(mine).values(run_id=None))


def put_off(db: Connection, ids: Sequence[int], seconds: float, error: str | None) -> None:
    later = {"run_id": None, "not_before": time.time() + seconds, "error": error}
    db.execute(copy_jobs.update().where(copy_jobs.c.id.in_(ids)).values(later))


def put_off_host(db: Connection, host_id: int, mine: Sequence[int], seconds: float, error: str) -> None:
    """The Host is down, so its other copy jobs wait too."""
    free = db.scalars(
        sa.select(copy_jobs.c.id).where(copy_jobs.c.host_id == host_id, copy_jobs.c.run_id.is_(None))
    ).all()
    for batch in batches([*mine, *free]):
        put_off(db, batch, seconds, error)


def awaited(db: Connection) -> dict[str, tuple[int, str | None]]:
    """For each store, how many copy jobs lead to it, and an error that one of them met."""
    query = sa.select(copy_jobs.c.store, sa.func.count(), sa.func.max(copy_jobs.c.error)).group_by(copy_jobs.c.store)
    return {store_id: (count, error) for store_id, count, error in db.execute(query)}


def only_on(db: Connection, store_id: str) -> bool:
    """Whether some file that is kept has no other copy."""
    alone = files.c.copy_key.is_not(None) & ~sa.exists().where(replicas.c.file_id == files.c.id)
    return db.scalar(sa.select(files.c.id).where(files.c.store == store_id, alone).limit(1)) is not None


def some_keys(db: Connection, store_id: str, most: int) -> list[str]:
    """Of the newest copies that a store should have."""
    further = files.c.id.in_(sa.select(replicas.c.file_id).where(replicas.c.store == store_id))
    there = sa.select(files.c.copy_key).where(files.c.copy_key.is_not(None), (files.c.store == store_id) | further)
    return list(db.scalars(there.order_by(files.c.id.desc()).limit(most)))


def lose(db: Connection, file_id: int, store_id: str) -> None:
    """That store's copy is missing or damaged. If it was the first, another takes its place."""
    db.execute(sa.select(files.c.id).where(files.c.id == file_id).with_for_update(key_share=True))
    db.execute(replicas.delete().where(replicas.c.file_id == file_id, replicas.c.store == store_id))
    first, *further = holders(db, [file_id]).get(file_id, [None])
    if first == store_id:
        heir = max(further, key=fleet(db).is_live, default=LOST)  # type: ignore[arg-type]
        db.execute(files.update().where(files.c.id == file_id).values(store=heir))
        db.execute(replicas.delete().where(replicas.c.file_id == file_id, replicas.c.store == heir))


def abandon(db: Connection, store_id: str) -> None:
    """A store can no longer be reached, ever."""
    db.execute(replicas.delete().where(replicas.c.store == store_id))
    db.execute(discards.delete().where(discards.c.store == store_id))
    first = (files.c.store == store_id) & files.c.copy_key.is_not(None)
    db.execute(files.update().where(first, ~sa.exists().where(replicas.c.file_id == files.c.id)).values(store=LOST))
    for id in db.scalars(sa.select(files.c.id).where(first)).all():
        lose(db, id, store_id)


def let_go(db: Connection, purged: Sequence[tuple[int, str, str]]) -> None:
    """Files (id, key, first store) are being purged: record that their copies are to be removed."""
    keys = {id: key for id, key, _ in purged}
    further = db.execute(replicas.delete().where(replicas.c.file_id.in_(keys)).returning(*replicas.c)).all()
    db.execute(copy_jobs.delete().where(copy_jobs.c.file_id.in_(keys)))
    everywhere = [(first, key) for _, key, first in purged] + [(row.store, keys[row.file_id]) for row in further]
    discard(db, [(store_id, key) for store_id, key in everywhere if store_id not in (LOST, None)])


def discard(db: Connection, copies: Sequence[tuple[str, str]], not_before: float = 0.0) -> None:
    """Have copies (store, key) removed unless the ledger names them by then. A key may be a whole run's directory."""
    if copies:
        db.execute(discards.insert(), [{"store": s, "key": key, "not_before": not_before} for s, key in copies])


def to_discard(db: Connection, store_id: str, most: int) -> list[Discard]:
    due = sa.select(discards).where(discards.c.store == store_id, discards.c.not_before <= time.time())
    return cast(list[Discard], db.execute(due.limit(most)).all())


def stores_with_discards(db: Connection) -> list[str]:
    return list(db.scalars(sa.select(discards.c.store).distinct()))


def discarded(db: Connection, ids: Sequence[int]) -> None:
    db.execute(discards.delete().where(discards.c.id.in_(ids)))


def put_off_discards(db: Connection, ids: Sequence[int], seconds: float) -> None:
    db.execute(discards.update().where(discards.c.id.in_(ids)).values(not_before=time.time() + seconds))


def tidy(run_id: str) -> bool:
    """Delete from this store what a run that has ended left unnamed. False if that can't be done now."""

    def keys() -> set[str]:
        with reading() as db:
            return named(db, run_id)

    return store.tidy(run_id, keys)


def named(db: Connection, run_id: str) -> set[str]:
    """The keys in a run's directory that the ledger knows."""
    key = files.c.copy_key  # not BETWEEN, whose bounds PostgreSQL won't take with the column's collation
    return set(db.scalars(sa.select(key).where(key >= f"{run_id}/0", key <= f"{run_id}/g")))
