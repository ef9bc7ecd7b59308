"""Sending the alerts that wait, and saying when they don't get through."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Thread

from deployments.client import notifications, notify
from models.catalogue.destinations import Destination
from models.db.ledger import reading
from models.events import alerts, problems
from models.events.alerts import AlertBacklog
from models.events.problems import Problem, ProblemKind
from rules.errors import TradewindError, UnavailableError
from rules.units import counted
from tasks.engine.pacing import attempt

RESTARTING = 60.0  # seconds for which the Prefect server may be away before that is a Problem here
ADVICE = "See the block in Prefect; alerts are kept, and tried again at least each minute"


class Alerter:
    """Each block has a thread while it has alerts to send, so that one that hangs delays no other."""

    def __init__(self) -> None:
        self._senders: dict[str, Thread] = {}
        self._server_away_since: float | None = None

    def send(self, load_destinations: Callable[[], Sequence[Destination]]) -> None:
        with reading() as db:
            waiting = {backlog.destination_id for backlog in alerts.backlogs(db)}
        dests = (
            load_destinations() if waiting else []
        )  # no older than the alerts, or new `notifications` would be missed
        if unwanted := [dest.id for dest in dests if dest.id in waiting and not dest.spec.notifications]:
            alerts.remove_all(unwanted)
        self._senders = {block: thread for block, thread in self._senders.items() if thread.is_alive()}
        for block, its in _by_block(dests).items():
            if block not in self._senders and (concerned := [dest for dest in its if dest.id in waiting]):
                sender = Thread(target=attempt, args=[partial(_send_next, block, concerned)], daemon=True)
                self._senders[block] = sender
                sender.start()

    def report(self, dests: Sequence[Destination]) -> None:
        """A missing block is a Problem even while no alert waits for it."""
        by_block = _by_block(dests)
        try:
            missing = notifications.missing_blocks(by_block)
            self._server_away_since = None
        except UnavailableError:
            self._server_away_since = self._server_away_since or time.monotonic()
            if time.monotonic() - self._server_away_since < RESTARTING:
                return
            missing = dict.fromkeys(by_block, "the Prefect server, which holds the block, can't be reached")
        with reading() as db:
            backlogs = alerts.backlogs(db)
        found = [
            each for block, its in by_block.items() for each in _problems(block, its, backlogs, missing.get(block))
        ]
        problems.update(ProblemKind.NOTIFICATION, found)


def _by_block(dests: Sequence[Destination]) -> dict[str, list[Destination]]:
    found = defaultdict[str, list[Destination]](list)
    for dest in dests:
        if dest.spec.notifications:
            found[dest.spec.notifications.block].append(dest)
    return found


def _send_next(block: str, dests: Sequence[Destination]) -> None:
    """In order, until one fails. It ends after a few seconds, so that the next takes in any edits."""
    wanted = {dest.id: dest.spec.notifications.events for dest in dests if dest.spec.notifications}
    document, until = None, time.monotonic() + 5
    while time.monotonic() < until and (alert := alerts.next_due(wanted)):
        try:
            if alert.event["event"] in wanted[alert.destination_id]:
                document = document or notifications.find_block(block)
                notify.send(document, alert.event)
        except TradewindError as error:
            alerts.note_failure(alert, str(error), rejected=isinstance(error, notify.NotSentError) and error.rejected)
        else:
            alerts.remove(alert)


def _problems(
    block: str, dests: Sequence[Destination], backlogs: Sequence[AlertBacklog], missing: str | None
) -> Iterator[Problem]:
    its: dict[int, list[AlertBacklog]] = {dest.id: [] for dest in dests}
    for backlog in backlogs:
        its.get(backlog.destination_id, []).append(backlog)
    # The alert that is being tried holds up those of every Destination with this block, unless it was rejected.
    ahead = next((each.error for own in its.values() for each in own if each.error and not each.rejected), None)
    for id, own in its.items():
        size = sum(each.size for each in own)
        cause = missing or (ahead if own else None) or next((each.error for each in own if each.error), None)
        if cause:
            what = counted(size, "alert") if size else "alerts"
            dropped = ", and older ones are being dropped" if size >= alerts.MOST else ""
            yield Problem(id, f"{what} can't be sent to {block}{dropped}: {cause}", ADVICE, block)
