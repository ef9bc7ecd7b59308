"""Stored Properties that YAML read as something other than what was typed. `apply` refuses new ones."""

from collections.abc import Iterable

import sqlalchemy as sa

from models.catalogue.destinations import Destination, Host, all_hosts, load_destinations
from models.catalogue.tables import groups
from models.db.ledger import reading
from models.events import problems
from models.events.problems import Problem, ProblemKind
from rules.catalogue.groups import GroupSpec

_TYPE_AGAIN = "Type it again in 'single quotes', in the catalogue or the console"
_REQUEUE = "; then requeue what should go of the files that are on standby here and at its aliases"


def report() -> None:
    """Bring the Problems about them up to date. Their Hosts and Destinations wait with or without this."""
    with reading() as db:
        dests, misread = load_destinations(db), [host for host in all_hosts(db) if host.spec.misread]
        specs = {row.name: GroupSpec.model_validate(row.spec) for row in db.execute(sa.select(groups))}
    of_group = {
        name: [host for host in misread if host.name in _hosts_of(spec)] for name, spec in specs.items() if misread
    }
    found = [problem for dest in dests for problem in problems_of(dest, of_group.get(dest.spec.transfer_group, ()))]
    problems.update(ProblemKind.SETTING, found)


def _hosts_of(group: GroupSpec) -> set[str | None]:
    return {group.backup_host, *(mover.replication_host for mover in group.movers.values())}


def problems_of(dest: Destination, of_its_group: Iterable[Host] = ()) -> list[Problem]:
    found = [
        Problem(dest.id, f"Host {host.name} waits, because {host.spec.misread}", _TYPE_AGAIN, host.name)
        for host in (*dest.hosts.values(), *of_its_group)
        if host.spec.misread
    ]
    if dest.spec.misread:
        found.append(Problem(dest.id, f"{dest.name} waits, because {dest.spec.misread}", _TYPE_AGAIN + _REQUEUE))
    return found
