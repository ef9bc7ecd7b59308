"""Commands that steer a Destination."""

from tasks.operations import actions
from tradewind.cli.output import Destination, report, system_user


def hold(destination: Destination, /) -> None:
    """Start no new delivery. Discovery, retrieval and submission go on."""
    report(actions.hold(destination, actor=system_user()), f"{destination} is held.")


def stop(destination: Destination, /, *, now: bool = False) -> None:
    """Start nothing new at all. Submissions still queue.

    Parameters
    ----------
    now
        Also interrupt what is running, and requeue it.
    """
    report(actions.stop(destination, actor=system_user(), now=now), f"{destination} is stopped.")


def release(destination: Destination, /) -> None:
    """Make a held or stopped Destination active again."""
    report(actions.release(destination, actor=system_user()), f"{destination} is active.")


def flush(destination: Destination, /) -> None:
    """Clear every retry wait and try the queue now. Nothing is deleted, and scheduled times stand."""
    report(actions.flush(destination), f"{destination} is flushed.")


def reconfigure(destination: Destination, /) -> None:
    """Repair a Destination's objects in Prefect, select its primary, and reconnect."""
    report(actions.reconfigure(destination), f"{destination} is reconfigured.")
