"""The processes that `tradewind up` runs: `python -m tradewind.service server|mover|monitor|console|engine-N`."""

import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from rules.errors import TradewindError, UnavailableError
from tradewind.heartbeat import Heartbeat

if TYPE_CHECKING:
    from tasks.engine.process import Engine

READY = "The Mover is taking runs."
ANSWERING = "The console is answering."
WORKING = "The engine is working."
MONITORING = "The monitor is running."


def wait_for_server() -> None:
    from deployments.client import api

    deadline = time.monotonic() + api.SERVER_START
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
    from deployments.client.flow_runs import collapse_missed_polls
    from deployments.client.pauses import read as read_pauses
    from deployments.sync.reconcile import sync
    from deployments.worker.mover import MoverWorker
    from models.cluster import pauses
    from tasks.maintenance.mover_chores import MoverChores
    from tasks.maintenance.resident import resident_engine, take_polls

    with MoverChores(), resident_engine() as (engine, catch_up):
        take_polls(engine)
        _prepare_for_flows(engine)
        wait_for_server()
        try:
            sync(repair=True, reload_flows=True)
        except RefusedError as error:  # one Destination's object must not keep the others from running
            print(f"{error}; housekeeping will try again", file=sys.stderr, flush=True)
        pauses.save(read_pauses())
        collapse_missed_polls()
        catch_up.start()
        anyio.run(MoverWorker(engine.owner.id, catch_up.note_unended).serve, lambda: _announce(READY, heartbeat))


def _run_engine(number: int, _: Heartbeat) -> None:
    from tasks.maintenance.resident import resident_engine, take_queues

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), resident_engine(number) as (engine, catch_up):
        take_queues(engine, number)
        _prepare_for_flows(engine)
        catch_up.start()
        print(WORKING, flush=True)
        signal.pause()


def _prepare_for_flows(engine: "Engine") -> None:
    """Import once what runs would import in their own threads, which Prefect's modules don't survive."""
    from deployments.names import FlowName
    from tasks.engine.flow_run import resident
    from tasks.engine.pacing import repeat

    resident.append(engine)
    for module in ("deployments.worker.run_thread", "prefect.task_engine", *(f"flows.{name}" for name in FlowName)):
        import_module(module)
    gc.freeze()  # or each collection walks all that has been imported
    repeat(partial(_end_if_taken_over, engine), 1, engine.ended)


def _end_if_taken_over(engine: "Engine") -> None:
    """It can record nothing more. The launcher starts another."""
    from models.cluster.runs import TAKEN_OVER

    if engine.owner.stop_reason == TAKEN_OVER:
        print(TAKEN_OVER, flush=True)
        os._exit(1)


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
    role, _, number = sys.argv[1].partition("-")
    with suppress(ValueError):  # each lane has a connection, and the usual limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        (partial(_run_engine, int(number)) if number else roles[role])(Heartbeat(launcher))
    except TradewindError as error:
        sys.exit(str(error))
