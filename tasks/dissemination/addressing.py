"""Claimed files, addressed: where each is going, and under what temporary name."""

import secrets
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from models.hosts import stale_temporaries
from models.queue import deliveries
from models.queue.deliveries import Claim, version_of
from models.queue.outcomes import Assignment, Dispatch
from models.queue.tables import DataFile, Transfer
from models.storage import store
from rules.catalogue.hosts import Named
from rules.errors import DamagedCopyError, FileError, ScriptError
from rules.facts import TransferFacts, delivery_date
from rules.ordering import Rank, is_dated, rank
from transports.compression import Read
from transports.upload import Outgoing

PATIENCE = 1.0  # seconds of claiming again in place of files that could not be addressed


@dataclass
class Delivery:
    transfer: Transfer
    file: DataFile
    copy: store.Copy | None  # None for a file that was left at its origin
    name: str  # as the Directory gave it
    outgoing: Outgoing
    # The temporary files of broken attempts, to delete first: a rename of one that is still on its way would
    # put an older version over this one, and they count against the limit.
    stale: dict[int, str] = field(default_factory=dict)
    replaces: Transfer | None = None  # a different file, which was delivered to the same path
    read_from: str | None = None  # the Host, if this store did not have it

    def ready(self) -> Outgoing | None:
        """The file, if it may be opened on the server ahead of its turn."""
        return self.outgoing if self.copy and not self.stale and store.has(self.copy.key) else None


def reader(copy: store.Copy | None) -> Read:
    if copy is None:
        raise DamagedCopyError("it is not in the store")
    return store.read(copy)


def claim_deliveries(dispatch: Dispatch, assignment: Assignment, run_id: str, most: int) -> list[Delivery]:
    """Claim up to `most` files, and record where each is going."""
    db, addressed, deadline = dispatch.db, list[Delivery](), time.monotonic() + PATIENCE
    while (wanted := most - len(addressed)) and time.monotonic() < deadline and dispatch.stands(assignment):
        claims = deliveries.claim(
            db, assignment.dest, assignment.host, assignment.via, assignment.reach, run_id, wanted
        )
        older = {claim.transfer.id: deliveries.older_products(db, claim.transfer) for claim in claims}
        # An operator's script must not hold up the ledger.
        with dispatch.unlocked() if claims and assignment.host.spec.template.runs_script else nullcontext():
            names = {each.transfer.id: _name(assignment, each) for each in chain(claims, *older.values())}
        for claim in claims:
            transfer, name = claim.transfer, names[claim.transfer.id]
            if isinstance(name, ScriptError):
                dispatch.refused(transfer, assignment, f"its Directory: {name}")
            elif isinstance(name, FileError):
                dispatch.failed(transfer, f"{assignment.host.name}: its Directory: {name}")
            elif first := next((each for each in older[transfer.id] if names[each.transfer.id] == name), None):
                deliveries.wait_for(db, run_id, transfer, first.transfer)
            elif transfer.mark and not dispatch.lets_mark_go(transfer, assignment):
                continue
            elif delivery := _address(dispatch, assignment, run_id, claim, name):
                addressed.append(delivery)
        if len(claims) < wanted:
            break
    left = stale_temporaries.on_host(db, assignment.host.id) if addressed else {}
    for delivery in addressed:
        delivery.stale = left
    return addressed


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


def _address(dispatch: Dispatch, assignment: Assignment, run_id: str, claim: Claim, named: Named) -> Delivery | None:
    transfer, spec = claim.transfer, assignment.host.spec
    path = spec.address.locate(named.name)
    temporary = spec.method.temporary_name(secrets.token_hex(8))
    temporary = temporary and path[: path.rfind("/") + 1] + temporary
    if not (reserved := deliveries.reserve(dispatch.db, run_id, transfer.id, spec.address.place(path), temporary)):
        return None
    outgoing = Outgoing(path, temporary, claim.file.size or 0, partial(reader, claim.copy), named.filter)
    delivery = Delivery(transfer, claim.file, claim.copy, named.name, outgoing)
    if occupant := reserved.occupant:
        there = occupant.transfer
        same_target = (there.destination_id, there.target) == (transfer.destination_id, transfer.target)
        if not transfer.forced and _is_outdated(transfer, there, same_target=same_target):
            dispatch.outdated(transfer, there)
            return None
        if not same_target and (claim.file.checksum is None or claim.file.checksum != occupant.file.checksum):
            delivery.replaces = there
    return delivery


def _is_outdated(transfer: Transfer, there: Transfer, *, same_target: bool) -> bool:
    """Versions of one product are put in order as they arrive. Different targets have no order but their dates."""
    comparable = same_target or (is_dated(transfer.product) and is_dated(there.product))
    older = rank(version_of(transfer), version_of(there), time.time()) is Rank.OLDER
    return transfer.product != there.product and comparable and older
