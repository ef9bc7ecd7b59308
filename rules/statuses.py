"""The statuses of a transfer and of a Destination, and the moves that a transfer may make."""

from enum import StrEnum


class Status(StrEnum):
    INIT = "INIT"  # arriving; a transfer has left it by the time that others can see it
    SCHE = "SCHE"  # discovered, awaiting retrieval
    FETC = "FETC"  # being retrieved
    HOLD = "HOLD"  # stored, and not to be delivered for now
    WAIT = "WAIT"  # queued
    EXEC = "EXEC"  # being delivered
    RETR = "RETR"  # queued again after a failure
    INTR = "INTR"  # queued again after an interruption
    DONE = "DONE"
    STOP = "STOP"
    FAIL = "FAIL"


class State(StrEnum):
    """What a Destination may start."""

    ACTIVE = "active"
    HELD = "held"  # no deliveries
    STOPPED = "stopped"  # nothing


QUEUED = (Status.WAIT, Status.RETR, Status.INTR)
RUNNING = (Status.FETC, Status.EXEC)
FINISHED = (Status.DONE, Status.STOP, Status.FAIL)
UNDELIVERED = tuple(status for status in Status if status not in FINISHED)

# For each status, those that a transfer may reach it from. It takes an operator to leave DONE or STOP.
REACHED_FROM: dict[Status, tuple[Status, ...]] = {
    Status.SCHE: (Status.INIT, Status.FETC, Status.FAIL, Status.STOP),
    Status.FETC: (Status.SCHE,),
    Status.HOLD: (Status.INIT, Status.FETC, Status.HOLD, *QUEUED, *FINISHED),
    Status.WAIT: (Status.INIT, Status.FETC, Status.HOLD, Status.EXEC),
    Status.EXEC: QUEUED,
    Status.RETR: (Status.EXEC, *FINISHED),
    Status.INTR: (Status.EXEC,),
    Status.DONE: (Status.EXEC,),
    Status.STOP: (*UNDELIVERED, Status.FAIL),
    Status.FAIL: UNDELIVERED,
}
