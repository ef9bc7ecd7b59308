"""The launcher's judgement of a service, on a clock that the test moves."""

import socket
import subprocess
import time

import psutil
import pytest

from tests.installation import eventually
from tradewind.heartbeat import Listener


@pytest.fixture
def service(offline, monkeypatch):
    """Its process, its end of the socket, and a function that lets time pass and says whether it is frozen."""
    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen(["sleep", "600"]) as process:
        listener = Listener(ours, process.pid)

        def frozen_after(seconds, looks):
            for _ in range(looks):
                now = time.monotonic() + seconds / looks
                monkeypatch.setattr(time, "monotonic", lambda now=now: now)
                verdict = listener.is_frozen()
            return verdict

        yield psutil.Process(process.pid), theirs, frozen_after
        process.kill()


def test_a_stopped_service_is_frozen_but_not_for_the_time_that_the_launcher_slept_too(service):
    process, _, frozen_after = service
    process.suspend()
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    assert not frozen_after(3600, looks=1)
    assert not frozen_after(40, looks=80)
    assert frozen_after(10, looks=20)


def test_a_service_that_may_be_busy_gets_longer_and_one_beat_clears_it(service):
    _, its_end, frozen_after = service
    assert not frozen_after(170, looks=200)
    its_end.send(b".")
    assert not frozen_after(170, looks=200)
    assert frozen_after(20, looks=40)
