"""Files that came to a Destination with no Dissemination Host, and that none of its aliases took anywhere."""

import sqlalchemy as sa

from models.catalogue.tables import destinations
from models.db.ledger import reading
from models.events import problems
from models.events.problems import Problem, ProblemKind
from models.queue.tables import RESTING_IN_ERROR, transfers
from rules.names import command
from rules.units import counted

UNROUTED = "no alias rule takes it, and there is no Dissemination Host"


def review(destination_id: int | None = None) -> None:
    """They are a Problem for as long as they rest there."""
    query = (
        sa.select(destinations.c.id, destinations.c.name, sa.func.count(), sa.func.min(transfers.c.target))
        .select_from(transfers.join(destinations))
        .where(sa.text(RESTING_IN_ERROR), transfers.c.error == UNROUTED)
        .group_by(*destinations.c["id", "name"])
    )
    with reading() as db:
        rows = db.execute(query if destination_id is None else query.where(destinations.c.id == destination_id)).all()
    found = [
        Problem(
            id,
            f"no alias rule takes {counted(count, 'file')}, such as {target}, and there is no Dissemination Host",
            "Mend the rules and submit them again, or alias unwanted files to a Destination with no Hosts;"
            f" {command('cancel', name, 'status=HOLD', 'error=no?alias*')} gives these up",
        )
        for id, name, count, target in rows
    ]
    problems.update(ProblemKind.UNROUTED, found, destination_id=destination_id)
