"""Commands that hold, stop and release a Destination."""

from tasks import actions
from tradewind.cli.output import Destination, say, warn


def hold(destination: Destination, /) -> None:
    """Start no new delivery. Discovery, retrieval and submission go on."""
    _report(actions.hold(destination), f"{destination} is held.")


def stop(destination: Destination, /, *, now: bool = False) -> None:
    """Start nothing new at all. Submissions still queue.

    Parameters
    ----------
    now
        Also interrupt what is running, and requeue it.
    """
    _report(actions.stop(destination, now=now), f"{destination} is stopped.")


def release(destination: Destination, /) -> None:
    """Make a held or stopped Destination active again."""
    _report(actions.release(destination), f"{destination} is active.")


def _report(result: actions.Result, done: str) -> None:
    say(done)
    warn(result.warnings)
