"""Running other people's programs."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.report import MeasurementError
from tests.servers import require
from tests.servers.object_stores import TOOLS

Command = Sequence[object]


class TooSlowError(MeasurementError):
    pass


def rclone(*arguments: object) -> Command:
    """The one among the test tools comes first, because a distribution's is years behind."""
    program = TOOLS / "rclone" if (TOOLS / "rclone").exists() else require("rclone")
    return [program, "--config=/dev/null", "--quiet", "--retries=1", *arguments]


def output_of(command: Command) -> str:
    done = subprocess.run(list(map(str, command)), env=_environment(), capture_output=True, text=True)
    if done.returncode:
        raise _failure(command, done.stderr)
    return done.stdout


def seconds_for(commands: Sequence[Command], limit: float) -> float:
    """Run them all at once, and time them from the first spawn to the last exit."""
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        started = time.monotonic()
        processes = [
            subprocess.Popen(
                list(map(str, command)),
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            for command in commands
        ]
        deadline = threading.Timer(limit, _end, [processes])  # waiting with a time-out would poll, and round up
        deadline.start()
        try:
            codes = [process.wait() for process in processes]
        finally:
            deadline.cancel()
            _end(processes)
        seconds = time.monotonic() - started
        if seconds >= limit:
            raise TooSlowError(f"{Path(str(commands[0][0])).name} took over {limit:.0f} s")
        if any(codes):
            errors.seek(0)
            raise _failure(commands[0], errors.read())
        return seconds


def _end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the ssh that it started


def _failure(command: Command, said: str) -> MeasurementError:
    return MeasurementError(f"{Path(str(command[0])).name} failed: {said.strip()[-200:]}")


def _environment() -> dict[str, str]:
    """None of the user's proxies, cloud identities or start-up files."""
    return {"PATH": os.environ["PATH"], "HOME": os.devnull, "LC_ALL": "C.UTF-8"}
