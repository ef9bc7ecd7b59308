"""An operator's requeue: finished and standby transfers go back to be retrieved or delivered."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination
from models.catalogue.tables import destinations
from models.db.portable import Value, later
from models.queue.edits import LIFETIME, STATUS, Edit, Skip, Verdicts, stop_rediscovery, these
from models.queue.hostless import NO_HOST
from models.queue.moves import KEPT_FOR, Where, move_all, supersede
from models.queue.search import whose_file
from models.queue.tables import LATEST, SELECTED, files, transfers
from models.queue.unrouted import UNROUTED
from rules.limits import Pool
from rules.statuses import QUEUED, RUNNING, UNDELIVERED, Status

RETRIEVE = "retrieve"  # its bytes never came
SEND = "send"
PROMOTE = "promote"  # it becomes the version of its target that counts, and is then sent

_rival = transfers.alias("rival")
_RIVALS = sa.and_(
    sa.text(f"rival.{LATEST}"),
    _rival.c.destination_id == transfers.c.destination_id,
    _rival.c.target == transfers.c.target,
    _rival.c.product == transfers.c.product,
)
_NEWER = sa.exists().where(_RIVALS, _rival.c.seen_at > transfers.c.seen_at).correlate(transfers)
_ARRIVED = transfers.c.keeps_file | whose_file(files.c.arrived_at.is_not(None))
# A file that an alias could not take never counted, although nothing has superseded it.
_TURNED_AWAY = STATUS.in_([Status.FAIL]) & transfers.c.started_at.is_(None) & ~_NEWER
_HELD = STATUS.in_([Status.HOLD])


class Requeue(Edit):
    def __init__(self, actor: str, *, force: bool) -> None:
        super().__init__(actor)
        self._force = force
        self._may_count: Where = sa.true() if force else transfers.c.latest | _TURNED_AWAY
        self._challengers: set[int] = set()  # versions that did not count when the action began
        self._outranked: set[int] = set()

    def list_and_judge(self, db: Connection, matching: Where) -> None:
        """Of several matching versions of a target only the newest goes, whichever batches they fall in."""
        able = matching & self._may_count & _ARRIVED
        challenged = sa.select(transfers.c.target).where(~transfers.c.latest, able).correlate(None)
        self._challengers = set(db.scalars(challenged.with_only_columns(transfers.c.id)))
        if self._challengers:
            # + "": one pass over what matches, since no index has every version of a target.
            versions = sa.select(*transfers.c["id", "target", "product"])
            versions = versions.where(able, (transfers.c.target + "").in_(challenged))
            rows = db.execute(versions.order_by(*transfers.c["seen_at", "id"])).all()
            self._outranked = {row.id for row in rows} - set({row[1:]: row.id for row in rows}.values())

    def lock(self, db: Connection, ids: Sequence[int]) -> None:
        # As `retention.let_go` does: another Destination can't purge a copy that is about to be kept again.
        unkept = sa.select(transfers.c.file_id).where(these(ids), ~transfers.c.keeps_file)
        shared = sa.select(files.c.id).where(files.c.id.in_(unkept), files.c.copy_key.is_not(None))
        db.execute(shared.order_by(files.c.id).with_for_update(key_share=True)).all()

    def verdict(self, dest: Destination) -> Value:
        sources = [id for id, host in dest.hosts.items() if host.pool is Pool.RETRIEVAL]
        retrieval = sa.case(
            (_NEWER, Skip.OUTDATED), (whose_file(files.c.source_id.in_(sources)), RETRIEVE), else_=Skip.NO_SOURCE
        )
        obtainable = (
            whose_file(files.c.copy_key.is_not(None) | files.c.source_id.is_not(None)) if not dest.source else sa.true()
        )
        return sa.case(
            (STATUS.in_(RUNNING), Skip.RUNNING),
            (STATUS.in_([*QUEUED, Status.SCHE]), Skip.QUEUED),
            (~_ARRIVED, retrieval),
            (~transfers.c.keeps_file & ~obtainable, Skip.LOST),
            (~self._may_count, Skip.SUPERSEDED),
            (~transfers.c.latest, PROMOTE),
            (_HELD & ~transfers.c.standby, SEND if dest.disseminates else Skip.NO_HOST),
            else_=SEND,
        )

    def judge(self, db: Connection, dest: Destination, ids: Sequence[int], where: Where) -> dict[str, list[int]]:
        verdicts = super().judge(db, dest, ids, where)
        # Not even `force` lets a version displace one that arrived while the action was under way.
        verdicts[Skip.CHANGED] += [id for id in verdicts[PROMOTE] if id not in self._challengers]
        verdicts[PROMOTE] = [id for id in verdicts[PROMOTE] if id in self._challengers]
        for way in (SEND, PROMOTE):
            verdicts[Skip.OUTRANKED] += [id for id in verdicts[way] if id in self._outranked]
            verdicts[way] = [id for id in verdicts[way] if id not in self._outranked]
        return verdicts

    def ending(self, db: Connection, verdicts: Verdicts) -> Sequence[int]:
        waiting = _rival.c.status.in_([status for status in UNDELIVERED if status not in RUNNING])
        return _rivals(db, verdicts[PROMOTE], waiting) if PROMOTE in verdicts else []

    def apply(self, db: Connection, dest: Destination, verdicts: Verdicts) -> None:
        note = f"requeued by {self.actor}"
        if ids := verdicts.get(RETRIEVE):
            source = sa.select(files.c.source_id).where(files.c.id == transfers.c.file_id).scalar_subquery()
            move_all(db, these(ids), Status.SCHE, note, **_fresh_start() | {"via": source})
            stop_rediscovery(db, ids)
        if promoted := verdicts.get(PROMOTE, []):
            supersede(db, these(_rivals(db, promoted)), f"superseded by a version that was {note}")
            db.execute(transfers.update().where(these(promoted)).values(latest=True))
        if ids := [*verdicts.get(SEND, []), *promoted]:
            _keep_again(db, dest, ids)
            self._send(db, dest, these(ids), note)

    def _send(self, db: Connection, dest: Destination, where: Where, note: str) -> None:
        values, now = _fresh_start() | {"standby": False, "forced": self._force}, time.time()
        if dest.disseminates:
            values["waits_until"] = sa.case((transfers.c.scheduled_at > now, transfers.c.scheduled_at))
            move_all(db, where & _HELD, Status.WAIT, f"released by {self.actor}", **values)
            move_all(db, where, Status.RETR, note, **values)
        else:
            values["error"] = sa.case((transfers.c.error == UNROUTED, transfers.c.error))
            values["purge_at"] = sa.func.coalesce(values["expires_at"], now + KEPT_FOR)
            move_all(db, where, Status.HOLD, f"{note}; {NO_HOST}", **values)


def _fresh_start() -> dict[str, Any]:
    now, expires = time.time(), transfers.c.expires_at
    return {
        "requeues": transfers.c.requeues + sa.case((_HELD, 0), else_=1),  # leaving HOLD is no return to the queue
        "expires_at": sa.case((expires <= now, later(transfers.c.scheduled_at, now) + LIFETIME), else_=expires),
        "starts": 0,
        "put_offs": 0,
        "cut_at": None,
        "error": None,
        "warned": False,
        "via": SELECTED,
    }


def _rivals(db: Connection, ids: Sequence[int], *conditions: Where) -> list[int]:
    """The versions that now count for those transfers' targets."""
    return list(db.scalars(sa.select(_rival.c.id).where(these(ids), _RIVALS, *conditions).order_by(_rival.c.id)))


def _keep_again(db: Connection, dest: Destination, ids: Sequence[int]) -> None:
    """Take hold of copies that only other Destinations were keeping. Without one, the lane goes to the origin."""
    unkept = sa.select(transfers.c.id, files.c.size).join(files).where(these(ids), ~transfers.c.keeps_file)
    if rows := db.execute(unkept.where(files.c.copy_key.is_not(None))).all():
        db.execute(transfers.update().where(these([row.id for row in rows])).values(keeps_file=True))
        stored = destinations.c.stored + sum(row.size for row in rows)
        db.execute(destinations.update().where(destinations.c.id == dest.id).values(stored=stored))
