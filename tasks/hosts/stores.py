"""Noticing that a store is away and that it is back, and giving one up when an operator says that it is lost."""

import io
import posixpath
import secrets
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import NamedTuple

import sqlalchemy as sa

from models.catalogue.destinations import Destination, Host, find_host, load_destinations, load_host, lock_destinations
from models.cluster import copies
from models.cluster.fleet import BACKUP, fleet, forget_fleet
from models.cluster.tables import copy_jobs, movers, replicas
from models.cluster.wake import wake
from models.db.ledger import reading, upsert, writing
from models.events import problems
from models.events.problems import Problem, ProblemKind
from models.events.tables import problems as known_problems
from models.queue import store_waits
from models.queue.tables import files, transfers
from models.reports import queue_state
from models.settings import IDENTITY, settings
from models.storage import absences, store
from models.storage.tables import host_stores, mover_absences
from rules.catalogue.hosts import HostType
from rules.errors import FileError, HostError, InputError, MissingError, StoreAwayError, UnreadableCopyError
from rules.statuses import UNDELIVERED
from tasks.hosts.connections import connection_to
from transports.connection import Connection
from transports.upload import Outgoing, Sender

PATIENCE = 10.0  # seconds that a store's disk gets to answer
SAMPLE = 5  # copies that are looked for on a Backup Host that has no identity
UNREADABLE = "unreadable copies"  # a Problem's subject
_GO_ON = "Bring it back, and its files go on by themselves"


class OwnStore:
    """A Mover's looks at its store. A mount that hangs holds up one thread, however long that lasts."""

    def __init__(self) -> None:
        self._answer: Future[str | None] | None = None

    def look(self) -> None:
        if self._answer is None or self._answer.done():
            self._answer = Future()
            threading.Thread(target=self._ask, args=[self._answer], daemon=True).start()
        try:
            cause = self._answer.result(PATIENCE)
        except TimeoutError:
            cause = f"the store {store.root()} is away: its disk does not answer"
        _note_own(cause)

    def _ask(self, answer: Future[str | None]) -> None:
        try:
            answer.set_result(store.absence())
        except Exception as error:
            answer.set_exception(error)


def _note_own(cause: str | None) -> None:
    name = settings().mover_name
    if (me := fleet().movers.get(name)) is None or me.store_away == cause:
        return
    with writing() as db:
        if cause:
            upsert(db, mover_absences, [{"mover": name, "cause": cause}])
        else:
            db.execute(mover_absences.delete().filter_by(mover=name))
    _changed(is_back=cause is None)


def note_waiting(dest: Destination, error: StoreAwayError) -> None:
    """A lane has had to put a file back. Lanes then take none that only an absent store has."""
    if isinstance(error, UnreadableCopyError):
        problems.update(ProblemKind.STORE, [_unreadable(dest.id)], destination_id=dest.id, subject=UNREADABLE)
    elif cause := store.absence():
        _note_own(cause)


def _unreadable(destination_id: int) -> Problem:
    advice = (
        "`tradewind why` names a copy and the error. Mend the disk or the permissions; "
        "or remove a copy that is beyond that, and its file is recovered or fails"
    )
    return Problem(destination_id, "files wait because their stored copies can't be read", advice, UNREADABLE)


def _changed(*, is_back: bool) -> None:
    forget_fleet()
    if is_back:
        with writing() as db:
            wake(db, lock_destinations(db, queue_state.destinations_with_work(db)).keys())
            store_waits.end_waits(db)
    _update_problems()


def _update_problems() -> None:
    """Each Destination has a Problem for each store of its group that is away."""
    known = fleet()
    away = [
        (mover.group, mover.name, f"on the Mover {mover.name}, {mover.store_away}", f"--mover {mover.name}` there")
        for mover in known.movers.values()
        if mover.store_away
    ]
    with reading() as db:
        for id, cause in absences.hosts_away(db).items():
            name = load_host(db, id).name
            away += [
                (group, name, cause, f"--backup {name}`")
                for group, layout in known.groups.items()
                if layout.backup_id == id
            ]
            away += [
                (mover.group, name, cause, f"--mover {mover.name}` on that Mover's machine")
                for mover in known.movers.values()
                if mover.host_id == id and not mover.store_away
            ]
        found = [
            Problem(dest.id, message, f"{_GO_ON}. If it is gone for good, run `tradewind declare-lost {how}", subject)
            for dest in (load_destinations(db) if away else [])
            for group, subject, message, how in away
            if dest.spec.transfer_group == group
        ]
        noted = sa.select(known_problems.c.destination_id).filter_by(kind=ProblemKind.STORE, subject=UNREADABLE)
        found += [_unreadable(id) for id in db.scalars(noted).all() if store_waits.any_wait(db, id)]
    problems.update(ProblemKind.STORE, found)


def follow_absences() -> None:
    """Look again at the stores that were away behind their Hosts, and bring the Problems up to date."""
    _update_problems()
    behind = {mover.host_id: mover.store for mover in fleet().movers.values()}
    with reading() as db:
        hosts = [load_host(db, id) for id in absences.hosts_away(db)]
    for host in (host for host in hosts if host.spec.enabled):
        if store_id := f"{BACKUP}{host.id}" if host.spec.type is HostType.BACKUP else behind.get(host.id):
            with suppress(HostError, FileError, StoreAwayError), closing(connection_to(host)) as connection:
                check_host(connection, host, store_id)


def check_host(connection: Connection, host: Host, store_id: str) -> None:
    """Raise `StoreAwayError` unless the Host's Directory is that store. A Backup Host becomes one at its first use."""
    path = host.spec.within(IDENTITY)
    with reading() as db:  # first: another lane may be making it a store just now
        before = absences.of_host(db, host.id)
    try:
        found = _read_identity(connection, path)
    except MissingError:
        found = None
    except FileError:  # an empty mount point would have said that it is missing
        return
    place, cause = host.spec.address.place(path), None
    if not store_id.startswith(BACKUP):
        if found and found != store_id:
            cause = f"its Directory holds the store {found}, and not {store_id}"
    elif found is None and _is_backup(connection, host, store_id, seen_before=before.place == place):
        found = _write_identity(connection, host)
    if found is None:
        cause = f"its Directory has no {IDENTITY} file, as when its disk is not mounted"
    cause = cause and f"the store on {host.name} is away: {cause}"
    place_seen = before.place if cause else place
    if (before.place, before.cause) != (place_seen, cause):
        with writing() as db:
            upsert(db, host_stores, [{"host_id": host.id, "place": place_seen, "cause": cause}])
        if before.cause != cause:
            _changed(is_back=cause is None)
    if cause:
        raise StoreAwayError(cause)


def _read_identity(connection: Connection, path: str) -> str:
    start = bytearray()

    def keep(data: bytes) -> None:
        start.extend(data[: 100 - len(start)])

    connection.attempt(lambda transport: transport.fetch(path, keep), repeatable=lambda: not start)
    return start.decode(errors="replace").strip()


def _write_identity(connection: Connection, host: Host) -> str:
    path, made = host.spec.within(IDENTITY), secrets.token_urlsafe(9)
    temporary = host.spec.partial_name(f"{path}.{secrets.token_hex(4)}")  # several lanes may be at it
    file = Outgoing(path, temporary, len(made), lambda: io.BytesIO(made.encode()).read)
    sender = Sender(connection, host.spec)
    sender.stage(file)
    sender.publish(file, None)
    return made


def _is_backup(connection: Connection, host: Host, store_id: str, *, seen_before: bool) -> bool:
    """Whether a Directory with no identity is the Backup Host's all the same: it has our copies, or is new."""
    with reading() as db:
        keys = copies.some_keys(db, store_id, SAMPLE)
    return any(_exists(connection, host.spec.within(key)) for key in keys) if keys else not seen_before


def _exists(connection: Connection, path: str) -> bool:
    directory, name = posixpath.split(path)
    try:
        return name in connection.attempt(lambda transport: {entry.name for entry in transport.list(directory)})
    except MissingError:
        return False


class Loss(NamedTuple):
    """What giving up a store costs."""

    store_id: str
    files: int  # that have their only copy there
    undelivered: int  # transfers of those
    backup: Host | None = None


def assess_loss(backup: str | None) -> Loss:
    """Of this machine's store, or of a Backup Host's. Raises unless that store is away."""
    host = None
    if backup is None:
        if not (store_id := store.identity()):
            raise InputError(f"no store is known in {store.root()}; name its Mover with --mover")
        if store.absence() is None:
            raise InputError(f"the store {store.root()} is there, and so is not lost")
        for mover in fleet().movers.values():
            if mover.store == store_id and mover.live and not mover.store_away and not store.seen_here():
                raise InputError(f"the Mover {mover.name} is running with that store, and so it is not lost")
    else:
        with reading() as db:
            host = find_host(db, backup)
        if host.spec.type is not HostType.BACKUP:
            raise InputError(f"{host.name} is not a Backup Host")
        store_id = f"{BACKUP}{host.id}"
        with suppress(StoreAwayError, HostError, FileError), closing(connection_to(host)) as connection:
            check_host(connection, host, store_id)
            raise InputError(f"the store on {host.name} is there, and so is not lost")
    alone = ~sa.exists().where(replicas.c.file_id == files.c.id)
    only_there = sa.select(files.c.id).where(files.c.store == store_id, files.c.copy_key.is_not(None), alone)
    waiting = sa.select(sa.func.count()).where(transfers.c.file_id.in_(only_there), transfers.c.status.in_(UNDELIVERED))
    with reading() as db:
        count = db.execute(sa.select(sa.func.count()).select_from(only_there.subquery())).scalar_one()
        return Loss(store_id, count, db.execute(waiting).scalar_one(), host)


def declare_lost(loss: Loss) -> None:
    """Forget a store's copies, and begin an empty one in its place. After a crash, it can be done again."""
    successor = None if loss.backup else store.make()  # first: if that fails, nothing has been given up
    with writing() as db:
        copies.abandon(db, loss.store_id)
        if loss.backup:
            db.execute(host_stores.delete().filter_by(host_id=loss.backup.id))
        else:
            its = sa.select(movers.c.name).filter_by(store=loss.store_id)
            db.execute(mover_absences.delete().where(mover_absences.c.mover.in_(its)))
            db.execute(copy_jobs.delete().filter_by(store=loss.store_id))
            db.execute(movers.update().filter_by(store=loss.store_id).values(store=successor))
    if successor:
        store.remember(successor)
    _changed(is_back=True)
