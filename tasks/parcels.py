"""Claimed files, addressed: where each is going, and under what temporary name."""

import secrets
import time
from dataclasses import dataclass, field
from functools import partial

from models import deliveries, litter, store
from models.deliveries import Claim
from models.outcomes import Dispatch, Duty
from models.tables import DataFile, Transfer
from rules.catalogue.hosts import Named
from rules.errors import DamagedCopyError, FileError, ScriptError
from rules.facts import TransferFacts
from transports.compression import Read
from transports.upload import Outgoing

PATIENCE = 1.0  # seconds of claiming again in place of files that could not be addressed


@dataclass
class Parcel:
    transfer: Transfer
    file: DataFile
    copy: store.Copy | None  # None for a file that was left at its origin
    name: str  # as the Directory gave it
    outgoing: Outgoing
    # The temporary files of broken attempts, to delete first: a rename of one that is still on its way would
    # put an older version over this one, and they count against the limit.
    litter: dict[int, str] = field(default_factory=dict)
    read_from: str | None = None  # the Host, if this store did not have it

    def ready(self) -> Outgoing | None:
        """The file, if it may be opened on the server ahead of its turn."""
        return self.outgoing if self.copy and not self.litter and store.has(self.copy.key) else None


def reader(copy: store.Copy | None) -> Read:
    if copy is None:
        raise DamagedCopyError("it is not in the store")
    return store.read(copy)


def claim_parcels(dispatch: Dispatch, duty: Duty, run_id: str, most: int) -> list[Parcel]:
    """Claim up to `most` files, and record where each is going."""
    db, parcels, deadline = dispatch.db, list[Parcel](), time.monotonic() + PATIENCE
    while (wanted := most - len(parcels)) and time.monotonic() < deadline and dispatch.stands(duty):
        claims = deliveries.claim(db, duty.feed, duty.host, duty.via, duty.reach, run_id, wanted)
        if claims and duty.host.spec.template.runs_script:
            with dispatch.unlocked():  # an operator's script must not hold up the ledger
                names = [_name(duty, claim) for claim in claims]
        else:
            names = [_name(duty, claim) for claim in claims]
        for claim, name in zip(claims, names, strict=True):
            if isinstance(name, ScriptError):
                dispatch.refused(claim.transfer, duty, f"its Directory: {name}")
            elif isinstance(name, FileError):
                dispatch.failed(claim.transfer, f"{duty.host.name}: its Directory: {name}")
            elif parcel := _address(dispatch, duty, run_id, claim, name):
                parcels.append(parcel)
        if len(claims) < wanted:
            break
    left = litter.on_host(db, duty.host.id) if parcels else {}
    for parcel in parcels:
        parcel.litter = left
    return parcels


def _name(duty: Duty, claim: Claim) -> Named | FileError:
    transfer, file = claim
    facts = TransferFacts(
        duty.facts,
        transfer.target,
        time.time(),
        id=transfer.id,
        file_id=file.id,
        size=file.size or 0,
        original=file.original,
        checksum=file.checksum or "",
        priority=transfer.priority,
        scheduled=transfer.scheduled_at,
        arrived=file.arrived_at or transfer.queued_at,
        file_time=file.modified_at,
        metadata=duty.feed.spec.metadata | file.labels,
        asap=transfer.asap,
    )
    try:
        return duty.host.spec.name_for(facts)
    except FileError as error:
        return error


def _address(dispatch: Dispatch, duty: Duty, run_id: str, claim: Claim, named: Named) -> Parcel | None:
    transfer, spec = claim.transfer, duty.host.spec
    path = spec.address.locate(named.name)
    temporary = spec.method.temporary_name(secrets.token_hex(8))
    temporary = temporary and path[: path.rfind("/") + 1] + temporary
    if not deliveries.reserve(dispatch.db, run_id, transfer.id, spec.address.place(path), temporary):
        return None
    outgoing = Outgoing(path, temporary, claim.file.size or 0, partial(reader, claim.copy), named.filter)
    return Parcel(transfer, claim.file, claim.copy, named.name, outgoing)
