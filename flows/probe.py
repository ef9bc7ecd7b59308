"""The `probe` flow."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any

from prefect import State, flow, get_run_logger, runtime
from prefect.states import Completed, Failed
from pydantic import Field

from models.catalogue.destinations import find_host
from models.db.ledger import reading
from rules.names import printable
from rules.units import counted
from tasks.engine.flow_run import plain_errors
from tasks.hosts import probing

AT_ONCE = 16


@flow(flow_run_name=lambda: f"probe {runtime.flow_run.parameters.get('host') or 'due Hosts'}")
@plain_errors
def probe(
    host: Annotated[
        str | None, Field(title="Host", description="Leave it empty for the Hosts with `check` that are due.")
    ] = None,
    write: Annotated[
        bool, Field(title="Try writing", description="Send, rename, overwrite and remove a small file.")
    ] = False,
) -> State[Any]:
    """Network Weather: logs in to a Host and times it, outside all connection limits."""
    log = get_run_logger()
    with reading() as db:
        hosts = [find_host(db, host)] if host else probing.due_hosts()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = list(pool.map(partial(probing.probe, write=write), hosts))
    for each in found:
        (log.error if each.error else log.info)("%s", printable("; ".join([str(each), *each.suggestions])))
    if failed := [each for each in found if each.error]:
        return Failed(message=printable("; ".join(map(str, failed[:3]))))
    return Completed(message=str(found[0]) if host else f"Probed {counted(len(found), 'Host')}.")
