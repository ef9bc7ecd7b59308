"""Letting go: expiry, purging, old history, and room in the store."""

import math
import time
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, destination_row, update_destination
from models.catalogue.tables import destinations
from models.cluster import copies
from models.cluster.fleet import fleet
from models.cluster.tables import discards, runs
from models.db.ledger import BATCH, batches, reading, writing
from models.events.outgoing import give
from models.queue.moves import Where, forget, move
from models.queue.reach import held_in
from models.queue.tables import EXPIRING, files, transfers
from models.queue.unrouted import UNROUTED
from models.settings import settings
from models.storage import store
from rules.errors import StoreAwayError, StoreFullError
from rules.events import Event
from rules.statuses import FINISHED, RUNNING, Status
from rules.units import HOUR, counted, format_size

WARNING = HOUR  # before expiry, or a quarter of a shorter lifetime
ENDLESS = 1 << 62
SHARE = 0.8  # one Destination holds at most this much of the space that it and the free space make up


_NEXT_EXPIRY = sa.select(sa.func.min(transfers.c.expires_at)).where(sa.text(EXPIRING))


def expire() -> int:
    """Warn of files that will expire undelivered, and fail those that have. Returns how many failed."""
    now = time.time()
    with reading() as db:  # every Mover asks each second, and building the queries below costs more than this one
        if (db.scalar(_NEXT_EXPIRY) or math.inf) >= now + WARNING:
            return 0
    mortal = sa.text(EXPIRING) & (transfers.c.expires_at < now + WARNING) & transfers.c.status.not_in(RUNNING)
    left = transfers.c.expires_at - now
    to_warn = mortal & ~transfers.c.warned & (left * 4 <= transfers.c.expires_at - transfers.c.scheduled_at)
    over = mortal & (left <= 0)
    with reading() as db:
        concerned = set(db.scalars(sa.select(transfers.c.destination_id).where(mortal, to_warn | over)))
    failed = 0
    for id in concerned:
        with writing() as db:
            name, mine = destination_row(db, id, lock=True).name, transfers.c.destination_id + 0 == id
            warn = transfers.update().where(to_warn, mine).values(warned=True).returning(transfers.c.target)
            if targets := db.scalars(warn).all():
                message = f"{counted(len(targets), 'file')} will soon expire undelivered"
                give(db, Event.EXPIRING, name, message, count=len(targets), targets=targets)
            reason = "expired before it was delivered"
            if targets := [row.target for row in move(db, over & mine, Status.FAIL, reason, error=reason)]:
                message = f"{counted(len(targets), 'file')} expired undelivered"
                give(db, Event.EXPIRED, name, message, count=len(targets), targets=targets)
            failed += len(targets)
    return failed


def purge(destination_id: int | None = None) -> int:
    """Let go of every file that is past its time, unless its store is away. Returns the bytes freed."""
    with reading() as db:
        due = sa.exists().where(transfers.c.destination_id == destinations.c.id, transfers.c.purge_at <= time.time())
        chosen = sa.true() if destination_id is None else destinations.c.id == destination_id
        concerned = db.scalars(sa.select(destinations.c.id).where(chosen, due)).all()
    freed = 0
    for id in concerned:
        while (size := _purge_batch(id, transfers.c.purge_at <= time.time(), BATCH)) is not None:
            freed += size
    return freed


def _purge_batch(destination_id: int, where: Where, count: int) -> int | None:
    """Purge up to `count` transfers, soonest first. Returns the bytes let go of, or None if none matched."""
    with writing() as db:
        name = destination_row(db, destination_id, lock=True).name
        query = sa.select(transfers.c.id).where(transfers.c.destination_id == destination_id, where)
        if away := fleet(db).away_stores:
            query = query.where(~held_in(away))
        if not (ids := db.scalars(query.order_by(transfers.c.purge_at).limit(count)).all()):
            return None
        these = transfers.c.id.in_(ids)
        reason = "expired in HOLD"
        resting = these & (transfers.c.status == Status.HOLD)
        if targets := db.scalars(sa.select(transfers.c.target).where(resting, transfers.c.error == UNROUTED)).all():
            message = f"{counted(len(targets), 'file')} expired that no alias rule had taken"
            give(db, Event.EXPIRED, name, message, count=len(targets), targets=targets)
        move(db, resting, Status.STOP, reason, error=reason)
        size, keys = let_go(db, destination_id, these)
    remove_copies(keys)
    return size


def let_go(db: Connection, destination_id: int, where: Where) -> tuple[int, list[str]]:
    """Stop those transfers keeping their files. Returns their bytes, and the copies that nothing keeps now.

    The caller removes those after the commit, so that a rollback loses nothing. If it dies first, a Mover does.
    """
    query = sa.select(*files.c["id", "size"]).select_from(transfers.join(files)).where(where, transfers.c.keeps_file)
    kept = db.execute(query).all()
    db.execute(transfers.update().where(where).values(keeps_file=False, purge_at=None))
    size = sum(file.size for file in kept)
    mine = destinations.c.id == destination_id
    db.execute(destinations.update().where(mine).values(stored=destinations.c.stored - size))
    # Locked before the test, or two Destinations that let go together would each see the other still keeping it.
    these = files.c.id.in_([file.id for file in kept])
    db.execute(sa.select(files.c.id).where(these).order_by(files.c.id).with_for_update(key_share=True))
    unkept = these & ~sa.exists().where(transfers.c.file_id == files.c.id, transfers.c.keeps_file)
    purged = db.execute(
        sa.select(*files.c["id", "copy_key", "store"]).where(unkept, files.c.copy_key.is_not(None))
    ).all()
    db.execute(files.update().where(unkept).values(copy_key=None))
    copies.let_go(db, [(file.id, file.copy_key, file.store) for file in purged])
    return size, [file.copy_key for file in purged]


def remove_copies(keys: list[str]) -> None:
    """Remove from this store what `let_go` returned. What can't be removed now stays recorded."""
    with suppress(StoreAwayError):
        for batch in batches(keys):
            gone = store.remove_all(batch)
            remove_empty_directories({key.partition("/")[0] for key in gone})
            with writing() as db:
                db.execute(discards.delete().where(discards.c.store == store.identity(), discards.c.key.in_(gone)))


def remove_empty_directories(run_ids: set[str]) -> None:
    with reading() as db:
        writing_still = set(db.scalars(sa.select(runs.c.id).where(runs.c.id.in_(run_ids))))
    for run_id in run_ids - writing_still:
        store.remove_if_empty(run_id)


def forget_history() -> None:
    """Delete transfers that finished long ago."""
    with reading() as db:
        ids = db.scalars(sa.select(destinations.c.id)).all()
    old = sa.select(transfers.c.id).where(
        transfers.c.destination_id == sa.bindparam("destination"),
        transfers.c.status.in_(FINISHED),
        transfers.c.finished_at < time.time() - settings().history,
        ~transfers.c.keeps_file,
    )
    for id in ids:
        while True:
            with reading() as db:
                if not (batch := db.scalars(old.limit(BATCH), {"destination": id}).all()):
                    break
            with writing() as db:
                forget(db, transfers.c.id.in_(batch) & transfers.c.status.in_(FINISHED))


def overflows(dest: Destination, db: Connection | None = None) -> bool:
    """Whether a Backup Host takes what the store can't."""
    return fleet(db).group(dest.spec.transfer_group).backup_id is not None


def _room_here(dest: Destination, stored: int, db: Connection | None) -> int:
    """With several stores, each is taken to hold an even part of the Destination's copies."""
    try:
        known, group, free = fleet(db), dest.spec.transfer_group, store.room()
    except StoreFullError:  # it is away, or its disk is failing
        return -1
    stores = len({mover.store for mover in known.serving(group) if not mover.continental}) or 1
    stored = stored * min(known.group(group).copies, stores) // stores
    return min(free, int(SHARE * (stored + free)) - stored)


def fits_here(dest: Destination, size: int) -> bool:
    with reading() as db:
        return size < _room_here(dest, destination_row(db, dest.id).stored, db)


def room_for(dest: Destination, stored: int, db: Connection | None = None) -> int:
    """How many more bytes a Destination that holds `stored` may take. Negative when it is over."""
    room = ENDLESS if overflows(dest, db) else _room_here(dest, stored, db)
    return min(room, dest.spec.max_stored - stored) if dest.spec.max_stored > 0 else room


def most_ever(dest: Destination) -> int:
    """No purging makes room for a file larger than this."""
    # A reserve that leaves nothing is a fault of the installation's, and the file should wait for it to be mended.
    most = ENDLESS
    with suppress(StoreFullError):
        if not overflows(dest) and (capacity := store.capacity()) > 0:
            most = int(SHARE * capacity)
    return min(most, dest.spec.max_stored) if dest.spec.max_stored > 0 else most


def make_room(dest: Destination, size: int) -> None:
    """See that `size` more bytes fit, or raise `StoreFullError` and give its event, once an incident.

    Delivered files go early if need be, the oldest first: a late file is worse than a resend refused.
    """
    if not overflows(dest):
        store.check()
    count = 1
    while True:
        with reading() as db:
            row = destination_row(db, dest.id)
        if (short := size - room_for(dest, row.stored)) <= 0:
            break
        capped = 0 < dest.spec.max_stored < row.stored + size
        delivered = (transfers.c.status == Status.DONE) & transfers.c.purge_at.is_not(None)
        if not capped and not fleet().is_single:
            delivered &= held_in([store.identity()])
        ids = [dest.id] if capped or store.room() >= size else _largest_first()
        if not _hold_enough(ids, delivered, short) or all(_purge_batch(id, delivered, count) is None for id in ids):
            error = _no_room(dest, row.stored, size, capped=capped)
            note_full(dest, error)
            raise error
        count = min(count * 2, BATCH)
    if row.full_since is not None:
        with writing() as db:
            update_destination(db, dest.id, full_since=None)


def _hold_enough(destination_ids: list[int], where: Where, size: int) -> bool:
    """Whether purging those transfers could free so much. If it couldn't, they are better kept."""
    so_far = sa.select(sa.func.sum(files.c.size).over(rows=(None, 0)).label("total")).select_from(transfers.join(files))
    theirs = so_far.where(transfers.c.destination_id.in_(destination_ids), transfers.c.keeps_file, where).subquery()
    with reading() as db:
        return db.execute(sa.select(theirs).where(theirs.c.total >= size).limit(1)).first() is not None


def _largest_first() -> list[int]:
    with reading() as db:
        holding = sa.select(destinations.c.id).where(destinations.c.stored > 0)
        return list(db.scalars(holding.order_by(destinations.c.stored.desc())))


def _no_room(dest: Destination, stored: int, size: int, *, capped: bool) -> StoreFullError:
    if capped:
        limit = f"its max_stored is {format_size(dest.spec.max_stored)}"
    elif store.room() < size:
        return store.at_reserve()
    else:
        limit = "the rest of the store is kept for other Destinations"
    holds = f"it holds {format_size(stored)}, needs {format_size(size)} more, and {limit}"
    return StoreFullError(f"the store is full for {dest.name}: {holds}")


def note_full(dest: Destination, error: StoreFullError) -> None:
    """A store that fills again as soon as it has room is still the same incident. One that is away is not full."""
    if isinstance(error, StoreAwayError):
        return
    with writing() as db:
        row, now = destination_row(db, dest.id, lock=True), time.time()
        if row.full_since is None:
            update_destination(db, dest.id, full_since=now, full_told_at=now)
            if now - row.full_told_at > HOUR:
                give(db, Event.STORE_FULL, dest.name, str(error))
