"""Going back to a file's origin for what the store lacks."""

from collections.abc import Callable
from contextlib import closing

from models import store
from models.feeds import load_host
from models.ledger import reading
from models.tables import DataFile
from rules import versions
from rules.errors import DamagedCopyError, FileError, HostError, MissingError, OriginError, StoreFullError
from rules.verdicts import Handling
from tasks.connections import connection_to
from transports.download import download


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
        with closing(connection_to(host, check)) as connection, store.Writer(run_id) as writer:
            path = host.spec.address.locate(file.original)
            entry = download(connection, path, writer.write, file.size, host.spec.options.retrieval)
            if file.checksum is None and not versions.same_version(Handling.load(file.handling).listed, entry):
                raise DamagedCopyError(f"it has changed on {host.name} since it was listed")
            if file.checksum not in (None, writer.checksum):
                raise DamagedCopyError(f"{host.name} now has other bytes under its name")
            return writer.finish()
    except MissingError as error:
        raise DamagedCopyError(f"it is no longer on {host.name}") from error
    except (HostError, FileError, StoreFullError) as error:
        raise OriginError(f"it can't be read from {host.name}: {error}") from error
