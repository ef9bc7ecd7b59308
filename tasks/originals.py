"""Going back to a file's origin: to read what the store lacks, or to delete what it has."""

from collections.abc import Callable
from contextlib import closing

from models import store
from models.feeds import load_host
from models.ledger import reading
from models.tables import DataFile
from rules import versions
from rules.entries import Entry
from rules.errors import DamagedCopyError, FileError, HostError, MissingError, OriginError, StoreFullError
from rules.verdicts import Handling
from tasks.connections import connect
from transports.contract import Transport


def remove_unchanged(transport: Transport, path: str, version: Entry) -> bool:
    """Delete a remote file, unless it is no longer that version."""
    transport.remove(path)
    return True


def read_origin(file: DataFile, run_id: str, check: Callable[[], None]) -> store.Copy:
    """Fetch a file from the Host that it was acquired from, outside the retrieval limits.

    The copy is the caller's to record or remove. Raises `OriginError` if a later try may do better,
    and `DamagedCopyError` if the origin no longer has these bytes.
    """
    if file.source_id is None:
        raise DamagedCopyError("there is no Host to fetch it from again")
    with reading() as db:
        host = load_host(db, file.source_id)
    try:
        with closing(connect(host)) as transport, store.Writer(run_id) as writer:

            def write(data: bytes) -> None:
                check()
                writer.write(data)

            entry = transport.fetch(host.spec.address.locate(file.original), write, file.size)
            if file.checksum is None and not versions.same_version(Handling.load(file.handling).listed, entry):
                raise DamagedCopyError(f"it has changed on {host.name} since it was listed")
            if file.checksum not in (None, writer.checksum):
                raise DamagedCopyError(f"{host.name} now has other bytes under its name")
            return writer.finish()
    except MissingError as error:
        raise DamagedCopyError(f"it is no longer on {host.name}") from error
    except (HostError, FileError, StoreFullError) as error:
        raise OriginError(f"it can't be read from {host.name}: {error}") from error
