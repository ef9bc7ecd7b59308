"""Commands that act on many transfers at once."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from rules.errors import InputError
from rules.units import counted, format_time
from tasks.operations import bulk
from tradewind.cli.output import Destination, Json, print_json, say, spinner, system_user, warn

Words = Annotated[str, Parameter(help="Which transfers, as `transfers` takes it. '*' is all of them.")]
DryRun = Annotated[bool, Parameter(help="Say what would happen, and change nothing.")]


def requeue(
    destination: Destination, /, *query: Words, force: bool = False, dry_run: DryRun = False, json: Json = False
) -> None:
    """Send finished transfers again, and release standby ones.

    Parameters
    ----------
    force
        Also send a version that another has superseded. It takes that one's place.
    """
    _act(partial(bulk.change, "requeue", destination, " ".join(query), force=force), dry_run, json)


def cancel(destination: Destination, /, *query: Words, dry_run: DryRun = False, json: Json = False) -> None:
    """Stop transfers that are neither delivered nor running. `requeue` brings them back."""
    _act(partial(bulk.change, "cancel", destination, " ".join(query)), dry_run, json)


def prioritize(
    destination: Destination, priority: int, /, *query: Words, dry_run: DryRun = False, json: Json = False
) -> None:
    """Give waiting transfers another priority.

    Parameters
    ----------
    priority
        From 0, which goes first, to 99.
    """
    _act(partial(bulk.change, "prioritize", destination, " ".join(query), str(priority)), dry_run, json)


def reschedule(
    destination: Destination, time: str, /, *query: Words, dry_run: DryRun = False, json: Json = False
) -> None:
    """Give waiting transfers another scheduled time, earlier or later.

    Parameters
    ----------
    time
        `now`, a time such as 2027-01-31T06:00 (UTC unless it carries a zone), or a duration from now such as +2h.
    """
    _act(partial(bulk.change, "reschedule", destination, " ".join(query), time), dry_run, json)


def extend(
    destination: Destination, duration: str, /, *query: Words, dry_run: DryRun = False, json: Json = False
) -> None:
    """Prolong transfers' lifetimes, and keep finished files longer.

    Parameters
    ----------
    duration
        How much longer, such as 6h.
    """
    _act(partial(bulk.change, "extend", destination, " ".join(query), duration), dry_run, json)


def clean(destination: Destination, /, *, yes: bool = False, dry_run: DryRun = False, json: Json = False) -> None:
    """Delete all of a Destination's transfers, undelivered ones too, with their history and stored files.

    Parameters
    ----------
    yes
        Confirm it. It can't be undone.
    """
    if not (yes or dry_run):
        count = counted(bulk.clean(destination, actor=system_user(), dry_run=True).matched, "transfer")
        raise InputError(f"this deletes the {count} of {destination} for good; add --yes to go ahead")
    _act(partial(bulk.clean, destination), dry_run, json)


def _act(action: Callable[..., bulk.Changed], dry_run: bool, json: bool) -> None:
    """It is an error if transfers match and none of them can be changed."""
    with spinner("Searching") as show:
        result = action(actor=system_user(), dry_run=dry_run, progress=lambda done, of: show(f"{done:,} of {of:,}"))
    if json:
        record = {name: getattr(result, name) for name in ("matched", "changed", "skipped", "targets", "dry_run")}
        print_json(record | ({} if result.scheduled_at is None else {"scheduled": format_time(result.scheduled_at)}))
    elif not result.in_vain:
        for line in result.summary():
            say(line)
    warn(result.warnings)
    result.raise_if_in_vain()
