"""The processes that `tradewind up` runs: `python -m tradewind.service server|mover|console`."""

import os
import signal
import sys
import threading
import time

from rules.errors import TradewindError, UnavailableError

READY = "The Mover is taking runs."
ANSWERING = "The console is answering."
SERVER_START = 180.0  # seconds


def wait_for_server() -> None:
    from deployments import api

    deadline = time.monotonic() + SERVER_START
    while True:
        try:
            api.call("GET", "/health")
            return
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _run_server() -> None:
    from deployments.server import serve

    serve()


def _run_mover() -> None:
    import anyio

    from deployments import mover
    from deployments.api import RefusedError
    from deployments.sync import sync
    from tasks import housekeeping
    from tasks.watch import Watch

    mover.warm_up()
    wait_for_server()
    try:
        sync(repair=True, reload_flows=True)
    except RefusedError as error:  # one Destination's object must not keep the others from running
        print(f"{error}; housekeeping will try again", file=sys.stderr, flush=True)
    with Watch():
        housekeeping.recover()
        anyio.run(mover.Mover(after_crash=housekeeping.reclaim).serve, lambda: print(READY, flush=True))


def _run_console() -> None:
    from tradewind.console.app import Server

    Server(lambda: print(ANSWERING, flush=True)).run()


def _die_with_launcher() -> None:
    """Our standard input is a pipe from the launcher, and closes however that ends."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    try:
        {"server": _run_server, "mover": _run_mover, "console": _run_console}[sys.argv[1]]()
    except TradewindError as error:
        sys.exit(str(error))
