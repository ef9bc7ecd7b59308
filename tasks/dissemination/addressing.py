"""Claiming files for delivery, and addressing them: where each is going, and under what temporary name."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from models.hosts import stale_temporaries
from models.queue import deliveries
from models.queue.deliveries import Assignment, Claim, Demand, Occupant, version_of
from models.queue.outcomes import Dispatch
from models.queue.tables import DataFile, Transfer
from models.storage import store
from rules.catalogue.hosts import Named
from rules.errors import DamagedCopyError, FileError, ScriptError
from rules.facts import TransferFacts, delivery_date
from rules.ordering import Rank, is_dated, rank
from transports.compression import Read
from transports.upload import Outgoing

PATIENCE = 0.2  # seconds of claiming again in place of files that could not be addressed


@dataclass
class Delivery:
    transfer: Transfer
    file: DataFile
    copy: store.Copy | None  # None for a file that was left at its origin
    name: str  # as the Directory gave it
    outgoing: Outgoing
    # The temporary files of broken attempts, to delete first: a rename of one that is still on its way would
    # put an older version over this one, and they count against the limit. Deliveries claimed together share it.
    stale: dict[int, str] = field(default_factory=dict)
    replaces: tuple[int, str] | None = None  # see `Delivered`
    read_from: str | None = None

    def ready(self) -> Outgoing | None:
        """The file, if it may be opened on the server ahead of its turn."""
        return self.outgoing if self.copy and not self.stale and store.has(self.copy.key) else None


class NamedClaim(NamedTuple):
    assignment: Assignment
    claim: Claim
    name: Named | FileError
    first: Transfer | None  # an older product that goes to the same path, and is still to go


def reader(copy: store.Copy | None) -> Read:
    if copy is None:
        raise DamagedCopyError("it is not in the store")
    return store.read(copy)


def claim_deliveries(
    db: Connection, dispatches: Mapping[int, Dispatch], run_id: str, demands: Mapping[Assignment, Demand]
) -> dict[Assignment, list[Delivery | Claim]]:
    """Claim and address files for each assignment that still stands.

    Where a Directory runs a script, that must not hold up the ledger, so the lane is given the bare claim.
    """
    standing = {
        assignment: demand
        for assignment, demand in demands.items()
        if (dispatch := dispatches.get(assignment.dest.id)) and dispatch.stands(assignment)
    }
    found: dict[Assignment, list[Delivery | Claim]] = {assignment: [] for assignment in standing}
    wanted, deadline = {key: demand for key, demand in standing.items() if demand.most}, time.monotonic() + PATIENCE
    while wanted and time.monotonic() < deadline:
        named = []
        for assignment, claim in deliveries.claim(db, run_id, wanted):
            if assignment.host.spec.template.runs_script:
                found[assignment].append(claim)
            else:
                named.append(name_claim(assignment, claim, deliveries.older_products(db, claim.transfer)))
        lost = set()
        for each, delivery in zip(named, address(db, dispatches, run_id, named), strict=True):
            found[each.assignment].append(delivery) if delivery else lost.add(each.assignment)
        wanted = {key: Demand(short) for key in lost if (short := standing[key].now - len(found[key])) > 0}
    return found


def name_claim(assignment: Assignment, claim: Claim, older_products: Sequence[Claim]) -> NamedClaim:
    name = _name(assignment, claim)
    first = next((each.transfer for each in older_products if _name(assignment, each) == name), None)
    return NamedClaim(assignment, claim, name, first)


def _name(assignment: Assignment, claim: Claim) -> Named | FileError:
    transfer, file = claim
    metadata = assignment.dest.spec.metadata | file.labels
    facts = TransferFacts(
        assignment.facts,
        transfer.target,
        delivery_date(metadata, transfer.first_scheduled_at),
        id=transfer.id,
        file_id=file.id,
        size=file.size or 0,
        original=file.original,
        checksum=file.checksum or "",
        priority=transfer.priority,
        scheduled=transfer.scheduled_at,
        arrived=file.arrived_at or transfer.queued_at,
        file_time=file.modified_at,
        metadata=metadata,
        asap=transfer.asap,
    )
    try:
        return assignment.host.spec.name_for(facts)
    except FileError as error:
        return error


def address(
    db: Connection, dispatches: Mapping[int, Dispatch], run_id: str, named: Sequence[NamedClaim]
) -> list[Delivery | None]:
    """Record where each is going. None for one that can't go now, and has been put back or has failed."""
    made: dict[int, Delivery] = {}
    wanted: dict[int, tuple[str, str | None]] = {}
    for each in named:
        if delivery := _delivery(dispatches[each.assignment.dest.id], run_id, each):
            place = each.assignment.host.spec.address.place(delivery.outgoing.path)
            made[delivery.transfer.id], wanted[delivery.transfer.id] = delivery, (place, delivery.outgoing.temporary)
    if not wanted:
        return [None] * len(named)
    reserved = deliveries.reserve(db, run_id, wanted)
    occupants = deliveries.occupants(db, [place for place, _ in wanted.values()])
    stale = stale_temporaries.on_hosts(db, {each.assignment.host.id for each in named})
    addressed: list[Delivery | None] = []
    for assignment, claim, *_ in named:
        id = claim.transfer.id
        delivery = made[id] if id in reserved else None
        if delivery:
            delivery.stale = stale[assignment.host.id]
            if (there := occupants.get(wanted[id][0])) and there.id != id:
                delivery = _replacing(dispatches[assignment.dest.id], delivery, there)
        addressed.append(delivery)
    return addressed


def _delivery(dispatch: Dispatch, run_id: str, named: NamedClaim) -> Delivery | None:
    assignment, claim, name, first = named
    transfer, spec = claim.transfer, assignment.host.spec
    if isinstance(name, ScriptError):
        dispatch.refused(transfer, assignment, f"its Directory: {name}")
    elif isinstance(name, FileError):
        dispatch.failed(transfer, f"{assignment.host.name}: its Directory: {name}")
    elif first:
        deliveries.wait_for(dispatch.db, run_id, transfer, first)
    elif not transfer.mark or dispatch.lets_mark_go(transfer, assignment):
        path, copy = spec.address.locate(name.name), claim.copy
        temporary = spec.method.temporary_name(secrets.token_hex(8))
        temporary = temporary and path[: path.rfind("/") + 1] + temporary
        outgoing = Outgoing(path, temporary, claim.file.size or 0, partial(reader, copy), name.filter)
        return Delivery(transfer, claim.file, copy, name.name, outgoing)
    return None


def _replacing(dispatch: Dispatch, delivery: Delivery, there: Occupant) -> Delivery | None:
    transfer, checksum = delivery.transfer, delivery.file.checksum
    same_target = (there.destination_id, there.target) == (transfer.destination_id, transfer.target)
    if not transfer.forced and _is_outdated(transfer, there, same_target=same_target):
        dispatch.outdated(transfer, there.id)
        return None
    if not same_target and (checksum is None or checksum != there.checksum):
        delivery.replaces = there.id, there.target
    return delivery


def _is_outdated(transfer: Transfer, there: Occupant, *, same_target: bool) -> bool:
    """Versions of one product are put in order as they arrive. Different targets have no order but their dates."""
    comparable = same_target or (is_dated(transfer.product) and is_dated(there.product))
    older = rank(version_of(transfer), version_of(there), time.time()) is Rank.OLDER
    return transfer.product != there.product and comparable and older
