"""Files entering the queues of a Destination and its aliases, which all share the one stored copy."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, current, lock_destinations
from models.catalogue.network import Network
from models.catalogue.tables import DestinationRow, destinations
from models.cluster import copies
from models.cluster.fleet import fleet
from models.cluster.wake import wake
from models.db.ledger import insert_all
from models.events.outgoing import give
from models.queue import failures
from models.queue.hostless import NO_HOST
from models.queue.moves import (
    KEPT_FOR,
    ONE_TRANSFER,
    SUPERSEDED,
    THESE,
    Move,
    forget,
    note_all,
    supersede,
    write_history,
)
from models.queue.tables import LATEST, SELECTED, Transfer, files, history, transfers
from models.queue.unrouted import UNROUTED
from models.storage import store
from rules.aliases import Routing
from rules.errors import FileError
from rules.events import Event
from rules.facts import Stamp
from rules.ordering import Rank, Version, directory_of, product_of, rank
from rules.scheduling import Request, Terms, is_duplicate
from rules.statuses import QUEUED, Status
from rules.units import counted, format_size, format_time

Columns = dict[str, Any]


@dataclass
class Arrival:
    """A file that is ready to be delivered: stored, or left at its origin on purpose."""

    file: Columns  # of its data file
    terms: Terms  # at the Destination that it came to
    routing: Routing
    force: bool = False  # queue it even where the same bytes already are
    request: Request | None = None  # if submitted: what was said outright also applies to a repeat
    retrieval: Transfer | None = None  # if retrieved: the transfer that goes on to be its delivery
    seen_at: float = field(default_factory=time.time)  # see rules.ordering.Version
    cut_short: str | None = None  # how its last GRIB or BUFR message is, if it is
    reread: bool = False  # it was fetched again only to be sure of it, so that not even a mark goes twice

    @property
    def forced(self) -> bool:
        """Whether an operator said `--force`."""
        return self.retrieval.forced if self.retrieval else self.force and self.request is not None


class Outcome(StrEnum):
    QUEUED = "queued"
    UNCHANGED = "unchanged"  # these bytes are already queued or delivered under this target
    UPDATED = "updated"  # the same, and the waiting transfer took the new time or priority
    REFUSED = "refused"


@dataclass
class Receipt:
    target: str
    outcome: Outcome = Outcome.QUEUED
    id: int | None = None
    scheduled_at: float | None = None
    reason: str | None = None  # why it was refused
    unrouted: bool = False  # no Host will get it, though its Destination has aliases
    copy_used: bool = False  # by this Destination or another; if not, the caller removes it
    unreached: dict[str, str] = field(default_factory=dict)  # aliases that don't get it, and why


@dataclass
class _Latest:
    """The transfer that counts for a target and product: one in the ledger, or one about to be."""

    id: int | None
    status: str
    version: Version
    stamp: Stamp
    first_seen_at: float
    entry: "_Entry | None" = None


@dataclass
class _Entry:
    """A transfer to write."""

    arrival: int
    dest: Destination
    columns: Columns
    note: str
    retrieval: Transfer | None


def copy_columns(copy: store.Copy) -> Columns:
    return {"copy_key": copy.key, "size": copy.size, "checksum": copy.checksum, "seal": copy.seal, "store": copy.store}


def secure(arrivals: Sequence[Arrival]) -> None:
    """Put their copies on stable storage, before the ledger names them. Those on a Backup Host already are."""
    store.sync([each.file["copy_key"] for each in arrivals if each.file["store"] is None])


def terms_columns(dest: Destination, terms: Terms, seen_at: float) -> Columns:
    return {
        "target": terms.target,
        "directory": directory_of(terms.target),
        "product": product_of(terms.metadata),
        "mark": dest.spec.options.scheduler.is_mark(terms.target),
        "seen_at": seen_at,
        "first_seen_at": seen_at,
        "priority": terms.priority,
        "scheduled_at": terms.scheduled,
        "first_scheduled_at": terms.scheduled,
        "expires_at": _expiry(terms),
        "standby": terms.standby,
        "asap": terms.asap,
    }


def _expiry(terms: Terms) -> float | None:
    """A lifetime runs from now if the scheduled time has already passed."""
    return None if terms.lifetime is None else max(terms.scheduled, time.time()) + terms.lifetime


def count_pending(db: Connection, dest: Destination, statuses: Sequence[Status] = QUEUED) -> int:
    """Counts no further than `max_pending`, and not at all if that is off."""
    if dest.spec.max_pending <= 0:
        return 0
    pending = sa.select(transfers.c.id).where(transfers.c.destination_id == dest.id, transfers.c.status.in_(statuses))
    return cast(int, db.scalar(sa.select(sa.func.count()).select_from(pending.limit(dest.spec.max_pending).subquery())))


def over_limit(dest: Destination, size: int | None, pending: int) -> str | None:
    """Why a Destination takes no such file now, if it doesn't."""
    if 0 < dest.spec.max_file_size < (size or 0):
        return f"it is larger than the max_file_size of {dest.name}, {format_size(dest.spec.max_file_size)}"
    if 0 < dest.spec.max_pending <= pending:
        return f"{dest.name} has reached its max_pending of {dest.spec.max_pending:,}"
    return None


def lock_network(db: Connection, network: Network) -> dict[int, DestinationRow]:
    return lock_destinations(db, (dest.id for dest in network.dests.values()))


def take_in(db: Connection, network: Network, arrivals: Sequence[Arrival], note: str) -> list[Receipt]:
    """Queue each file wherever it is routed, in place of any older version. The receipts are in order."""
    return _Intake(db, network, arrivals, note).run() if arrivals else []


class _Intake:
    """Decides for every file and Destination first, and then writes with a few statements in all."""

    def __init__(self, db: Connection, network: Network, arrivals: Sequence[Arrival], note: str) -> None:
        self._db, self._arrivals, self._note, self._origin = db, arrivals, note, network.origin.name
        self._now = time.time()
        rows = lock_network(db, network)
        dests = [dest for dest in network.dests.values() if dest.id in rows]
        self._dests = {dest.name: current(db, dest, rows[dest.id]) for dest in dests}
        self._stored = {dest.id: rows[dest.id].stored for dest in dests}
        self._pending = {dest.id: count_pending(db, dest) for dest in self._dests.values()}
        self._latest = self._load_latest()
        self._receipts = [Receipt(arrival.terms.target) for arrival in arrivals]
        self._entries: list[_Entry] = []
        self._overtaken: list[int] = []
        self._moved_on: dict[int, _Latest] = {}  # by id, those in the ledger whose times have changed

    def _load_latest(self) -> dict[tuple[int, str, str], _Latest]:
        targets = {arrival.terms.target for arrival in self._arrivals}
        targets |= {route.terms.target for arrival in self._arrivals for route in arrival.routing.routes}
        products = {product_of(arrival.terms.metadata) for arrival in self._arrivals}
        wanted = {"ids": list(self._stored), "targets": list(targets), "products": list(products)}
        return {
            (row.destination_id, row.target, row.product): _Latest(
                row.id,
                row.status,
                # One that has failed or was cancelled sends no bytes, so nothing repeats it.
                Version(row.product, row.seen_at, None if row.status in (Status.STOP, Status.FAIL) else row.checksum),
                Stamp(row.size, row.modified_at),
                row.first_seen_at,
            )
            for row in self._db.execute(_LATEST, wanted)
        }

    def run(self) -> list[Receipt]:
        for index, (arrival, receipt) in enumerate(zip(self._arrivals, self._receipts, strict=True)):
            receipt.unrouted = self._is_unrouted(arrival.routing)
            self._place(index, self._dests[self._origin], arrival.terms)
            if receipt.outcome is Outcome.REFUSED:
                continue
            for route in arrival.routing.routes:
                if dest := self._dests.get(route.destination):
                    self._place(index, dest, route.terms, route.sender)
            for name, problem in arrival.routing.problems.items():
                if dest := self._dests.get(name):
                    self._turn_away(index, dest, arrival.terms, problem)
        self._write()
        wake(self._db, [dest.id for dest in self._dests.values() if dest.recipients])
        return self._receipts

    def _is_unrouted(self, routing: Routing) -> bool:
        """A Destination with neither Hosts nor aliases is where files are meant to rest."""
        reached = (self._dests.get(name) for name in (self._origin, *(route.destination for route in routing.routes)))
        return not routing.problems and all(dest.spec.aliases and not dest.disseminates for dest in reached if dest)

    def _place(self, index: int, dest: Destination, terms: Terms, sender: str | None = None) -> None:
        arrival, receipt = self._arrivals[index], self._receipts[index]
        file, retrieval = arrival.file, None if sender else arrival.retrieval
        columns: Columns = self._columns(index, dest, terms) | {"keeps_file": file["copy_key"] is not None}
        new = Version(columns["product"], arrival.seen_at, file["checksum"])
        latest = self._latest.get((dest.id, terms.target, new.product))
        goes_anyway = arrival.force or (columns["mark"] and not arrival.reread)
        compared = new._replace(checksum=None) if goes_anyway else new
        standing = rank(compared, latest.version, self._now) if latest else Rank.NEWER
        if latest and standing is Rank.REPEAT:
            self._move_on(latest, seen_at=max(latest.version.seen_at, new.seen_at))
            amended = bool(arrival.request and latest.id and _amend(self._db, latest.id, terms, arrival.request))
            if not sender:
                receipt.id, receipt.outcome = latest.id, Outcome.UPDATED if amended else Outcome.UNCHANGED
                receipt.scheduled_at = terms.scheduled
                if latest.status == Status.HOLD and not receipt.unrouted:
                    self._db.execute(_ROUTED_NOW, {"one": latest.id})
            return
        # A retrieval has had its place in the queue and the store, but its size may only now be known.
        if reason := over_limit(dest, file["size"], pending=0) if retrieval else self._refusal(dest, file):
            if sender:
                self._turn_away(index, dest, terms, f"not taken from {sender}: {reason}")
                return
            receipt.outcome, receipt.reason = Outcome.REFUSED, reason
            if retrieval:
                self._turn_away(index, dest, terms, reason, retrieval)
            return
        if receipt.unrouted and not sender:
            columns["error"] = UNROUTED
        entry = _Entry(index, dest, columns, f"aliased from {sender}" if sender else self._note, retrieval)
        self._entries.append(entry)
        self._stored[dest.id] += file["size"] if columns["keeps_file"] else 0
        self._pending[dest.id] += 1
        if latest and standing is Rank.OLDER:  # the newer one arrived faster
            self._end(entry, Status.STOP, SUPERSEDED)
            self._move_on(latest, first_seen_at=min(latest.first_seen_at, columns["first_seen_at"]))
        else:
            stamp = Stamp(file["size"], file["modified_at"])
            self._take_over(latest, _Latest(None, Status.WAIT, new, stamp, columns["first_seen_at"], entry), entry)

    def _move_on(self, latest: _Latest, *, seen_at: float | None = None, first_seen_at: float | None = None) -> None:
        latest.version = latest.version._replace(seen_at=seen_at or latest.version.seen_at)
        latest.first_seen_at = first_seen_at or latest.first_seen_at
        if latest.entry:
            latest.entry.columns |= {"seen_at": latest.version.seen_at, "first_seen_at": latest.first_seen_at}
        elif latest.id:
            self._moved_on[latest.id] = latest

    def _refusal(self, dest: Destination, file: Columns) -> str | None:
        if file["copy_key"] and 0 < dest.spec.max_stored < self._stored[dest.id] + (file["size"] or 0):
            return f"{dest.name} has reached its max_stored of {format_size(dest.spec.max_stored)}"
        return over_limit(dest, file["size"], self._pending[dest.id])

    def _columns(self, index: int, dest: Destination, terms: Terms) -> Columns:
        arrival = self._arrivals[index]
        columns = terms_columns(dest, terms, arrival.seen_at)
        columns |= {"latest": True, "forced": arrival.forced, "via": SELECTED, "error": None, "finished_at": None}
        if arrival.retrieval:
            columns["first_seen_at"] = arrival.retrieval.first_seen_at
        queued = dest.disseminates and not terms.standby
        return columns | {
            "status": Status.WAIT if queued else Status.HOLD,
            "waits_until": terms.scheduled if queued and terms.scheduled > self._now else None,
            "purge_at": None if dest.disseminates else columns["expires_at"] or self._now + KEPT_FOR,
        }

    def _take_over(self, latest: _Latest | None, new: _Latest, entry: _Entry) -> None:
        """Make a newer version the one that counts, unless `scheduler.requeueon` prefers the earlier."""
        dest, target = entry.dest, entry.columns["target"]
        if entry.columns["status"] == Status.HOLD:
            entry.note += ", on standby" if dest.disseminates else f"; {entry.columns['error'] or NO_HOST}"
        if latest and latest.status not in (Status.STOP, Status.FAIL):
            try:
                sent = latest.status in (Status.EXEC, Status.DONE)
                if is_duplicate(dest.spec.options.scheduler, dest.name, target, latest.stamp, new.stamp, sent=sent):
                    held = {"status": Status.HOLD, "latest": False, "standby": True, "waits_until": None}
                    entry.columns |= held | {"purge_at": self._now + KEPT_FOR}
                    entry.note += "; scheduler.requeueon prefers the earlier version"
                    return
            except FileError as error:
                entry.note += f"; scheduler.requeueon failed, so it goes: {error}"
        if latest and latest.status not in (Status.DONE, Status.STOP):  # marks that waited for it wait for this
            self._move_on(new, first_seen_at=min(latest.first_seen_at, new.first_seen_at))
        if latest and latest.entry:
            self._end(latest.entry, Status.STOP, SUPERSEDED)
        elif latest and latest.id:
            self._overtaken.append(latest.id)
        self._latest[dest.id, target, new.version.product] = new

    def _turn_away(
        self, index: int, dest: Destination, terms: Terms, reason: str, retrieval: Transfer | None = None
    ) -> None:
        """A file that a Destination can't have becomes a failed transfer, so that the gap shows there."""
        entry = _Entry(index, dest, self._columns(index, dest, terms) | {"keeps_file": False}, reason, retrieval)
        self._end(entry, Status.FAIL, reason)
        self._entries.append(entry)
        self._receipts[index].unreached[dest.name] = reason

    def _end(self, entry: _Entry, status: Status, reason: str) -> None:
        ended = {"status": status, "error": reason, "latest": False, "waits_until": None, "finished_at": self._now}
        entry.columns |= ended | {"purge_at": entry.columns["expires_at"] or self._now + KEPT_FOR}
        entry.note = reason

    def _write(self) -> None:
        db = self._db
        if moved := self._moved_on.items():
            times = [{"one": id, "seen_at": it.version.seen_at, "first_seen_at": it.first_seen_at} for id, it in moved]
            db.execute(ONE_TRANSFER, times)
        if self._overtaken:
            supersede(db, transfers.c.id.in_(self._overtaken))
        for entry in self._entries:
            self._receipts[entry.arrival].copy_used |= entry.columns["keeps_file"]
        file_ids = self._write_files()
        new = [entry for entry in self._entries if not entry.retrieval]
        common = {"queued_at": self._now}
        rows = [e.columns | common | {"destination_id": e.dest.id, "file_id": file_ids[e.arrival]} for e in new]
        ids = insert_all(db, transfers, rows)
        if new:
            notes = [{"status": e.columns["status"], "note": e.note, "at": self._now} for e in new]
            db.execute(history.insert(), [note | {"transfer_id": id} for note, id in zip(notes, ids, strict=True)])
        for entry, id in zip(new, ids, strict=True):
            if entry.dest.name == self._origin:
                receipt = self._receipts[entry.arrival]
                receipt.id, receipt.scheduled_at = id, entry.columns["scheduled_at"]
        for entry in self._entries:
            if entry.retrieval and self._receipts[entry.arrival].outcome is Outcome.QUEUED:
                self._receipts[entry.arrival].id = entry.retrieval.id
        self._move_retrievals()
        self._count_stored()
        for dest in self._dests.values():
            if copies.wants_copies(fleet(db), dest):
                copies.plan(
                    db, dest, [file_ids[e.arrival] for e in self._entries if e.dest is dest and e.columns["keeps_file"]]
                )
        written = [*zip(new, ids, strict=True), *((e, e.retrieval.id) for e in self._entries if e.retrieval)]
        failed = [(entry.dest.id, id) for entry, id in written if entry.columns["status"] == Status.FAIL]
        self._tell_of_cut_files([(e, id) for e, id in written if e.dest.name == self._origin and e.columns["latest"]])
        for destination_id in dict(failed):
            failures.note(db, destination_id, [id for at, id in failed if at == destination_id])

    def _tell_of_cut_files(self, written: list[tuple[_Entry, int]]) -> None:
        cut = {id: (e.columns["target"], how) for e, id in written if (how := self._arrivals[e.arrival].cut_short)}
        for id, (_, how) in cut.items():
            note_all(self._db, [id], f"queued although {how}")
        if cut:
            (first, how), targets = next(iter(cut.values())), [target for target, _ in cut.values()]
            more = f" (and {counted(len(cut) - 1, 'more file')})" if len(cut) > 1 else ""
            message = f"{first} is queued although {how}{more}"
            give(self._db, Event.INCOMPLETE, self._origin, message, count=len(cut), targets=targets)

    def _write_files(self) -> dict[int, int]:
        """Returns the data files' ids, by arrival."""
        here = store.identity()
        needed = dict.fromkeys(entry.arrival for entry in self._entries)
        columns = {
            index: self._arrivals[index].file
            | {"arrived_at": self._now, "store": self._arrivals[index].file.get("store") or here}
            | ({} if self._receipts[index].copy_used else {"copy_key": None})
            for index in needed
        }
        ids = {index: retrieval.file_id for index in needed if (retrieval := self._arrivals[index].retrieval)}
        if ids:
            self._db.execute(_ONE_FILE, [columns[index] | {"one": id} for index, id in ids.items()])
        new = [index for index in needed if index not in ids]
        return ids | dict(zip(new, insert_all(self._db, files, [columns[index] for index in new]), strict=True))

    def _move_retrievals(self) -> None:
        """Each goes on as its file's delivery, or is dropped if those bytes were there already."""
        moves: defaultdict[tuple[Status, str], list[Columns]] = defaultdict(list)
        for entry in self._entries:
            if entry.retrieval:
                columns: Columns = entry.columns | _FRESH_START | {"one": entry.retrieval.id}
                moves[columns.pop("status"), entry.note].append(columns)
        for (status, note), rows in moves.items():
            _RETRIEVED[status](self._db, note, ids=[row["one"] for row in rows])
            self._db.execute(ONE_TRANSFER, rows)
        going_on = {row["one"] for rows in moves.values() for row in rows}
        if repeats := [a.retrieval.id for a in self._arrivals if a.retrieval and a.retrieval.id not in going_on]:
            forget(self._db, transfers.c.id.in_(repeats))

    def _count_stored(self) -> None:
        if touched := {entry.dest.id for entry in self._entries}:
            self._db.execute(_ONE_DESTINATION, [{"one": id, "stored": self._stored[id]} for id in touched])


_IDS: Any = sa.bindparam("ids", expanding=True)
_LATEST = (
    sa.select(
        *transfers.c["destination_id", "target", "product", "id", "status", "seen_at", "first_seen_at"],
        *files.c["checksum", "size", "modified_at"],
    )
    .join(files)
    .where(
        sa.text(LATEST),
        transfers.c.destination_id.in_(_IDS),
        transfers.c.target.in_(sa.bindparam("targets", expanding=True)),
        transfers.c.product.in_(sa.bindparam("products", expanding=True)),
    )
)
_ROUTED_NOW = ONE_TRANSFER.where(transfers.c.error == UNROUTED).values(error=None)
_RETRIEVED = {status: Move(THESE, status) for status in (Status.WAIT, Status.HOLD, Status.STOP, Status.FAIL)}
_FRESH_START = {"host_id": None, "mover": None, "starts": 0, "requeues": 0, "warned": False}
_ONE_FILE = files.update().where(files.c.id == sa.bindparam("one"))
_ONE_DESTINATION = destinations.update().where(destinations.c.id == sa.bindparam("one"))


def _amend(db: Connection, id: int, terms: Terms, said: Request) -> bool:
    """Give a transfer that still waits the time, priority or lifetime of a repeated submission."""
    values: Columns = {}
    notes = []
    if said.priority is not None:
        values["priority"] = terms.priority
        notes.append(f"priority {terms.priority}")
    if said.at is not None or said.delay is not None:
        values["scheduled_at"] = terms.scheduled
        values["waits_until"] = sa.case((transfers.c.status.in_(QUEUED), terms.scheduled))
        values["expires_at"] = transfers.c.expires_at + (max(terms.scheduled, time.time()) - transfers.c.scheduled_at)
        notes.append(f"scheduled for {format_time(terms.scheduled)}")
    if said.lifetime is not None:
        values["expires_at"] = _expiry(terms)
        notes.append(f"expires at {format_time(values['expires_at'])}")
    if not values:
        return False
    waiting = transfers.update().where(transfers.c.id == id, transfers.c.status.in_([*QUEUED, Status.HOLD]))
    rows = cast(list[Transfer], db.execute(waiting.values(values).returning(transfers)).all())
    write_history(db, rows, f"submitted again: {', '.join(notes)}")
    return bool(rows)
