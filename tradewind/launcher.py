"""`tradewind up`: the Prefect server, a Mover with its engines, the monitor and the console, kept running."""

import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from typing import IO

from deployments.client.environment import mover_variables, own_variables, server_variables
from models.settings import settings
from rules.errors import InputError, UnavailableError
from tasks.operations import accounts
from tasks.operations.movers import enrol
from tradewind.heartbeat import Listener
from tradewind.service import ANSWERING, MONITORING, READY, WORKING

STOPPING = 15.0  # seconds that a service gets before it is killed
RESTART_PAUSE = 1.0


class Service:
    """A child process in a group of its own, so that Ctrl-C reaches us alone and we stop it in order."""

    def __init__(self, role: str, title: str, variables: dict[str, str]) -> None:
        self.role, self.title, self._variables = role, title, variables
        self.log_path = settings().directory("logs") / (
            f"{role}-{settings().mover_name}.log" if role not in ("server", "console") else f"{role}.log"
        )
        self._log = RotatingFileHandler(self.log_path, maxBytes=20 << 20, backupCount=3)
        self.ready = threading.Event()
        self._last_line, self._stopping = "", False
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        # -P and the home as its directory: a `flows/` or `tasks/` where the operator stands must not be imported.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tradewind.service", self.role],
            cwd=settings().home,
            env=os.environ | self._variables,
            stdin=theirs.fileno(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="backslashreplace",
            start_new_session=True,
        )
        theirs.close()
        self._heartbeats = Listener(ours, self._process.pid)
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()

    def _read(self, output: IO[str]) -> None:
        with output:
            for line in map(str.rstrip, output):
                self._log.handle(logging.makeLogRecord({"msg": line}))
                self._last_line = line or self._last_line
                if line in (READY, WORKING, MONITORING, ANSWERING):
                    self.ready.set()

    def cause_of_death(self) -> str | None:
        """One that is frozen is killed here, which frees any lock that it holds."""
        code = self._process.poll()
        if code is None and not self._heartbeats.is_frozen():
            return None
        self._kill()
        if code is None:
            cause = "was frozen, and has been killed"
        else:
            cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"stopped: {self._last_line}"
        return f"{self.title} {cause} (its log is {self.log_path})"

    def restart(self) -> None:
        time.sleep(RESTART_PAUSE)
        self._start()

    def ask_to_stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)  # a stopped process would not act on it

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOPPING)
        self._kill()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join(2)
        self._heartbeats.close()


@contextmanager
def running(say: Callable[[str], object], *, mover_only: bool = False) -> Iterator[threading.Event]:
    """Start the services and restart any that dies or freezes, until the block ends.

    The event is set by SIGINT, SIGTERM or SIGHUP. One that comes before they are ready ends the program.
    """
    config, stopping = settings(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: stopping.set())
    with ExitStack() as stack:
        locks = config.directory("locks")
        if not mover_only:
            _claim(stack.enter_context((locks / "up").open("w")), "`tradewind up`")
        _claim(stack.enter_context((locks / f"mover-{config.mover_name}").open("w")), f"the Mover {config.mover_name}")
        group = enrol()
        if not mover_only:
            _check_ports()
        services = []
        if config.embeds_prefect and not mover_only:
            services.append(Service("server", "The Prefect server", server_variables()))
            stack.callback(services[-1].stop)
        variables = mover_variables() | {"TRADEWIND_GROUP": group}
        mover = [Service("mover", "The Mover", variables)]
        stack.callback(_stop_together, mover)
        mover += (Service(f"engine-{number}", f"Engine {number}", variables) for number in range(config.engines))
        services += mover
        services.append(monitor := Service("monitor", "The monitor", own_variables()))
        stack.callback(monitor.stop)
        if not mover_only:
            accounts.ensure_administrator()
            services.append(Service("console", "The console", {"TRADEWIND_HOME": str(config.home)}))
            stack.callback(services[-1].stop)
        while not all(service.ready.wait(0.1) for service in services if service.role != "server"):
            if stopping.is_set():
                raise SystemExit
            for service in services:
                if cause := service.cause_of_death():
                    raise UnavailableError(cause)
        keeper = threading.Thread(target=_keep_alive, args=[services, stopping, say])
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(stopping.set)
        yield stopping


def _stop_together(services: list[Service]) -> None:
    for service in services:
        service.ask_to_stop()
    for service in services:
        service.stop()


def way_in() -> str:
    """Names the first password's file, and not the password: what `up` prints often goes to a log."""
    file, where = accounts.first_password_file(), f"The console is at {settings().console_url}"
    if file.exists():
        return f"{where}; log in as {accounts.FIRST_ADMINISTRATOR}, with the password in {file}"
    return f"{where}; `tradewind user` manages who may log in"


def _check_ports() -> None:
    config = settings()
    ports = {"PREFECT": config.prefect_port} if config.embeds_prefect else {}
    if config.console_port in ports.values():
        raise InputError("TRADEWIND_CONSOLE_PORT and TRADEWIND_PREFECT_PORT must differ")
    for name, port in (ports | {"CONSOLE": config.console_port}).items():
        if not port_is_free(port):
            raise InputError(f"port {port} is in use; set TRADEWIND_{name}_PORT to another")


def _claim(lock: IO[str], what: str) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"{what} is already running for {settings().home}") from None


def port_is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _keep_alive(services: list[Service], stopping: threading.Event, say: Callable[[str], object]) -> None:
    while not stopping.wait(0.2):
        for service in services:
            if cause := service.cause_of_death():
                say(f"{cause}; starting it again.")
                service.restart()
