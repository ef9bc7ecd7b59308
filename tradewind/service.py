"""The processes that `tradewind up` runs: `python -m tradewind.service server|mover|monitor|console`."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from rules.errors import TradewindError, UnavailableError
from tradewind.heartbeat import Heartbeat

READY = "The Mover is taking runs."
ANSWERING = "The console is answering."
MONITORING = "The monitor is running."
SERVER_START = 180.0  # seconds


def wait_for_server() -> None:
    from deployments.client import api

    deadline = time.monotonic() + SERVER_START
    while True:
        try:
            api.call("GET", "/health")
            return
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _announce(line: str, heartbeat: Heartbeat) -> None:
    """Call in the service's event loop."""
    heartbeat.follow_event_loop()
    print(line, flush=True)


def _run_server(heartbeat: Heartbeat) -> None:
    from deployments.server.app import serve

    serve(heartbeat.follow_event_loop)


def _run_mover(heartbeat: Heartbeat) -> None:
    import anyio

    from deployments.client.api import RefusedError
    from deployments.sync.reconcile import sync
    from deployments.worker import mover
    from tasks.maintenance import housekeeping
    from tasks.maintenance.mover_chores import Watch

    mover.warm_up()
    wait_for_server()
    try:
        sync(repair=True, reload_flows=True)
    except RefusedError as error:  # one Destination's object must not keep the others from running
        print(f"{error}; housekeeping will try again", file=sys.stderr, flush=True)
    with Watch():
        housekeeping.recover()
        anyio.run(mover.MoverWorker(after_crash=housekeeping.reclaim).serve, lambda: _announce(READY, heartbeat))


def _run_monitor(_: Heartbeat) -> None:
    from tasks.maintenance.monitor import Monitor

    logging.disable()  # the libraries that send alerts log their URLs
    Monitor().run(lambda: print(MONITORING, flush=True))


def _run_console(heartbeat: Heartbeat) -> None:
    from tradewind.console.app import ConsoleServer

    ConsoleServer(lambda: _announce(ANSWERING, heartbeat)).run()


def _die_with(launcher: socket.socket) -> None:
    """Its end of the socket closes however it ends."""
    with suppress(OSError):
        launcher.recv(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    launcher = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    threading.Thread(target=_die_with, args=[launcher], daemon=True).start()
    roles = {"server": _run_server, "mover": _run_mover, "monitor": _run_monitor, "console": _run_console}
    try:
        roles[sys.argv[1]](Heartbeat(launcher))
    except TradewindError as error:
        sys.exit(str(error))
