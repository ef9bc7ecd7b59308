"""Commands that change one Host or Destination, without a catalogue file."""

from functools import partial
from typing import Annotated, Literal

from cyclopts import Parameter

from rules.catalogue import edits
from rules.errors import InputError
from tasks.operations import actions
from tradewind.cli.output import report, system_user

Host = Annotated[str, Parameter(help="The Host's name.")]
Kind = Annotated[Literal["host", "destination"], Parameter(help="What it is.")]


def enable(host: Host, /) -> None:
    """Enable a Host, for every Destination."""
    report(actions.switch_host(host, enabled=True, actor=system_user()), f"{host} is enabled.")


def disable(host: Host, /) -> None:
    """Disable a Host, for every Destination. It stays so through an `apply` that doesn't mention `enabled`."""
    report(actions.switch_host(host, enabled=False, actor=system_user()), f"{host} is disabled.")


def copy(kind: Kind, source: str, name: str, /, *, into: str | None = None) -> None:
    """Copy a Host, or a Destination. A copied Destination shares its Hosts, and starts stopped.

    Parameters
    ----------
    source
        The one to copy.
    name
        The copy's name.
    into
        A Destination to give the copied Host to.
    """
    if kind == "host":
        result = actions.edit(partial(edits.copy_host, source=source, name=name, into=into), actor=system_user())
        report(result, f"{name} is a copy of {source}.")
    elif into:
        raise InputError("--into is for copying a Host")
    else:
        report(
            actions.copy_destination(source, name, actor=system_user()),
            f"{name} is a copy of {source}, and is stopped.",
        )


def delete(kind: Kind, name: str, /, *, yes: bool = False) -> None:
    """Delete a Host from every Destination, or a Destination that has no undelivered files.

    Parameters
    ----------
    name
        Its name.
    yes
        Confirm it.
    """
    change = partial(edits.delete_host if kind == "host" else edits.delete_destination, name=name)
    result = actions.edit(change, actor=system_user(), dry_run=not yes)
    if not yes:
        raise InputError(f"this would {', and '.join(map(str, result.changes))}; confirm it with --yes")
    report(result, f"{name} is deleted.")
