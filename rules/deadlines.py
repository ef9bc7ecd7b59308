"""An expectation's deadlines, written as a cron line in UTC."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from rules.errors import InputError


def check_cron(line: str) -> str:
    try:
        next(CronSim(line, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "it never comes"
        raise InputError(f"{line!r} is not a cron line such as '50 7,19 * * *': {cause}") from None
    return line


def last_window(line: str, now: float) -> tuple[float, float]:
    """The latest deadline that has passed, after the one before it."""
    backwards = CronSim(line, datetime.fromtimestamp(now, UTC), reverse=True)
    deadline = next(backwards).timestamp()
    return next(backwards).timestamp(), deadline
