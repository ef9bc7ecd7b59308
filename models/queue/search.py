"""The search language as SQL. Rows, counts and bulk actions all take their condition from here."""

import json
import operator
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from models.catalogue.destinations import Destination, all_hosts, destination_row, lines
from models.catalogue.tables import hosts
from models.cluster.fleet import fleet
from models.cluster.tables import replicas
from models.db.columns import RawText
from models.db.portable import Value, among, matching
from models.queue.moves import Where
from models.queue.tables import PROOF, SELECTED, attempts, files, transfers
from rules.failover import Selection
from rules.metadata import Metadata, product_step, timeline_label
from rules.search import KEYS, Condition, KeyKind, Query, check_text
from rules.statuses import FINISHED, QUEUED, UNDELIVERED, Status
from rules.wildcards import Wildcard

_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_DONE = transfers.c.status == Status.DONE

# What columns and search keys stand for.
OF_TRANSFER: dict[str, Value] = {
    **{name: transfers.c[name] for name in ("id", "target", "status", "priority", "asap", "standby", "mover")},
    **{name: transfers.c[f"{name}_at"] for name in ("queued", "scheduled", "started", "finished", "expires")},
    "identity": transfers.c.target,
    "delivered": sa.case((_DONE, sa.func.coalesce(transfers.c.delivered, transfers.c.target))),
    "tries": transfers.c.requeues + 1,
    "next_try": transfers.c.waits_until,
}
OF_FILE: dict[str, Value] = {
    "size": files.c.size,
    "source": files.c.original,
    "checksum": files.c.checksum,
    "metadata": sa.cast(files.c.labels, sa.Text),  # as JSON, without the Destination's
}


def whose_file(condition: Where) -> Where:
    return sa.exists().where(files.c.id == transfers.c.file_id, condition).correlate(transfers)


class Search:
    """Makes conditions on one Destination's transfers. Each leaves the choice of Destination to `mine`."""

    def __init__(self, db: Connection, dest: Destination) -> None:
        self._db, self._dest = db, dest
        self.mine: Where = transfers.c.destination_id == dest.id

    def where(self, query: Query) -> Where:
        return sa.and_(sa.true(), *map(self._condition, query.conditions))

    def timeline(self, text: str, since: float, until: float | None = None) -> Where:
        """Transfers that were waiting or running in a window, and have the text in target, label, status or Host."""
        status = transfers.c.status
        window = status.in_(UNDELIVERED) | (status.in_(FINISHED) & (transfers.c.finished_at >= since))
        if until is not None:
            window &= sa.func.coalesce(*transfers.c["started_at", "finished_at", "scheduled_at"]) <= until
        if not (text := check_text(text).strip()):
            return window
        pattern = Wildcard.containing(text)
        return window & sa.or_(
            matching(transfers.c.target, pattern),
            status.in_([code for code in Status if pattern.matches(code)]),
            self._text("host", pattern),
            self._by_metadata(lambda metadata: pattern.matches(timeline_label(metadata)), window),
        )

    @cached_property
    def error(self) -> Value:
        """A file that waits for a failing Host has no error of its own, and shows the Host's."""
        dest, states = self._dest, lines(self._db, self._dest.id)
        errors = {
            id: f"{h.name}: {states[id].error}" for id, h in dest.hosts.items() if id in states and states[id].error
        }
        if dest.recipients:
            selected = Selection(**destination_row(self._db, dest.id).selection).host(dest.recipients)
            errors |= {SELECTED: errors[selected]} if selected in errors else {}
        if not errors:
            return transfers.c.error
        blocked = sa.case({via: sa.literal(error, RawText) for via, error in errors.items()}, value=transfers.c.via)
        return sa.func.coalesce(transfers.c.error, sa.case((transfers.c.status.in_([*QUEUED, Status.SCHE]), blocked)))

    def metadata(self, stored: str) -> dict[str, str]:
        """A file's metadata over the Destination's, from `OF_FILE["metadata"]`."""
        return self._dest.spec.metadata | dict(json.loads(stored))

    def _condition(self, condition: Condition) -> Where:
        key, sign, value = condition
        if sign != "!=":
            return self._holds(key, sign, value)
        # A transfer with no value differs from every value, but only one that is DONE has a delivered name.
        differs = ~sa.func.coalesce(self._holds(key, "=", value), sa.false(), type_=sa.Boolean)
        return differs & _DONE if key == "delivered" else differs

    def _holds(self, key: str, sign: str, value: Any) -> Where:
        match KEYS[key]:
            case KeyKind.TEXT:
                return self._text(key, value)
            case KeyKind.STATUS:
                return transfers.c.status.in_(value)
            case KeyKind.TIME:
                return _compared(OF_TRANSFER[key], sign, value)
            case KeyKind.FLAG:
                return _flag(key) if value else ~_flag(key)
        if key == "ts":
            return self._by_metadata(lambda metadata: _step_is(product_step(metadata), sign, value))
        return _on(key, lambda number: _number_is(number, sign, value))

    def _text(self, key: str, pattern: Wildcard) -> Where:
        match key:
            case "host":  # Hosts are named in any letter case, everywhere
                return transfers.c.host_id.in_(sa.select(hosts.c.id).where(matching(hosts.c.name, pattern.caseless())))
            case "method":
                using = [
                    host.id for host in all_hosts(self._db) if pattern.caseless().matches(host.spec.address.scheme)
                ]
                return transfers.c.host_id.in_(using)
            case "label":
                return self._by_metadata(lambda metadata: pattern.matches(timeline_label(metadata)))
            case "sent":
                its = attempts.c.transfer_id == transfers.c.id
                return sa.exists().where(its, sa.text(PROOF), matching(attempts.c.path, pattern)).correlate(transfers)
            case "error":
                return matching(self.error, pattern)
        return _on(key, lambda text: matching(text, pattern))

    def _by_metadata(self, wanted: Callable[[Metadata], bool], *within: Where) -> Where:
        """The rules for reading metadata are in Python, so each distinct set of it is judged there, once."""
        stored = OF_FILE["metadata"]
        distinct = sa.select(stored).select_from(transfers.join(files)).where(self.mine, *within).distinct()
        chosen = [text for text in self._db.scalars(distinct) if wanted(self.metadata(text))]
        return whose_file(among(stored, chosen)) if chosen else sa.false()


def _on(key: str, test: Callable[[Value], Where]) -> Where:
    return whose_file(test(OF_FILE[key])) if key in OF_FILE else test(OF_TRANSFER[key])


def _compared(left: Value, sign: str, right: object) -> Where:
    where: Where = _COMPARE[sign](left, right)
    return where


def _number_is(number: Value, sign: str, values: tuple[int, ...]) -> Where:
    return among(number, values) if sign == "=" else _compared(number, sign, sa.literal(values[0], sa.BigInteger))


def _step_is(step: int | None, sign: str, values: tuple[int, ...]) -> bool:
    step = -1 if step is None else step
    return step in values if sign == "=" else bool(_COMPARE[sign](step, values[0]))


def _flag(key: str) -> Where:
    match key:
        case "expired":
            return transfers.c.expires_at.is_not(None) & (transfers.c.expires_at <= time.time())
        case "deleted":  # it was stored once
            return ~transfers.c.keeps_file & whose_file(files.c.checksum.is_not(None))
        case "replicated":
            return sa.exists().where(replicas.c.file_id == transfers.c.file_id)
        case "proxy":
            continental = [mover.store for mover in fleet().movers.values() if mover.continental]
            return sa.exists().where(replicas.c.file_id == transfers.c.file_id, replicas.c.store.in_(continental))
    return OF_TRANSFER[key]
