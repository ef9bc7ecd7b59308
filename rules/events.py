"""The names of the events that Tradewind gives."""

from enum import StrEnum

from rules.errors import InputError
from rules.language.source import suggestion

PREFIX = "tradewind."


class Event(StrEnum):
    HOST_FAILED = "tradewind.host.failed"
    HOST_RECOVERED = "tradewind.host.recovered"
    FAILOVER = "tradewind.destination.failover"
    HELD = "tradewind.destination.held"
    DELIVERED = "tradewind.transfers.delivered"
    FAILED = "tradewind.transfers.failed"
    EXPIRING = "tradewind.transfers.expiring"
    EXPIRED = "tradewind.transfers.expired"
    CRASHING = "tradewind.transfers.crashing"
    OVERWRITTEN = "tradewind.transfers.overwritten"
    INCOMPLETE = "tradewind.transfers.incomplete"
    PROBLEM = "tradewind.problem.started"
    PROBLEM_ENDED = "tradewind.problem.ended"
    STORE_FULL = "tradewind.store.full"
    MISSED = "tradewind.expectation.missed"
    MET_AGAIN = "tradewind.expectation.recovered"


# What wakes an operator. A failover is told by the `host.failed` that causes it.
ALARMS = tuple(event for event in Event if event not in (Event.DELIVERED, Event.FAILOVER))


def event_named(written: object) -> Event:
    """With or without the prefix."""
    name = str(written).strip().lower().removeprefix(PREFIX)
    names = [event.removeprefix(PREFIX) for event in Event]
    if name not in names:
        raise InputError(f"there is no event {name}{suggestion(name, names)}")
    return Event(PREFIX + name)
