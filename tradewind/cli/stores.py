"""The command that gives up a store."""

import os

from rules.errors import InputError
from rules.units import counted
from tasks.hosts import stores
from tradewind.cli.output import say


def declare_lost(*, mover: str | None = None, backup: str | None = None, yes: bool = False) -> None:
    """Give up this machine's store, which is away for good, and begin an empty one in its place.

    Parameters
    ----------
    mover
        The Mover whose store it is, in case its home was lost too. By default, the machine's.
    backup
        Give up what this Backup Host held, instead.
    yes
        Confirm it. It can't be undone.
    """
    if mover and backup:
        raise InputError("give --mover or --backup, not both")
    if mover:
        os.environ["TRADEWIND_MOVER_NAME"] = mover
    loss = stores.assess_loss(backup)
    cost = f"the only copy of {counted(loss.files, 'file')}"
    if loss.undelivered:
        cost += f"; {counted(loss.undelivered, 'undelivered transfer')} will be fetched from the origin, or fail"
    if not yes:
        raise InputError(f"this gives up {cost}; add --yes to go ahead")
    stores.declare_lost(loss)
    say(f"Gave up {cost}. The store begins again, empty.")
