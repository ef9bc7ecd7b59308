"""How a Mover spaces out the starts of runs."""

import multiprocessing
import os
import time

import anyio
import psutil
import pytest

from deployments.worker import turnstile
from deployments.worker.turnstile import Turnstile

CROWD = psutil.cpu_count() + 1


def spin(parent):
    while os.getppid() == parent:
        pass


def rest(parent):
    while os.getppid() == parent:
        time.sleep(1)


@pytest.fixture
def run():
    """Makes a process that has yet to start."""
    made = []

    def make(work):
        made.append(multiprocessing.get_context("spawn").Process(target=work, args=[os.getpid()]))
        return made[-1]

    yield make
    for process in made:
        if process.pid:
            process.kill()
            process.join()


def admits_one_more(crowd, late, meanwhile=lambda: None):
    async def story():
        gate = Turnstile()
        for process in crowd:
            await gate.admit(process)
        meanwhile()
        with anyio.move_on_after(20 * turnstile.LOOK):
            await gate.admit(late)

    anyio.run(story)
    return late.pid is not None


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(turnstile, "LONGEST_WAIT", 600)
    monkeypatch.setattr(turnstile, "LOOK", 0.3)  # long enough for each process to get a turn on a crowded machine


def test_a_run_waits_while_new_runs_fill_the_cores(run, patient, monkeypatch):
    monkeypatch.setattr(turnstile, "BUSY", -1)  # whatever share other tests leave them
    assert not admits_one_more([run(spin) for _ in range(CROWD)], run(rest))


def test_runs_that_wait_on_the_network_hold_up_no_other(run, patient):
    for _ in range(CROWD):
        run(spin).start()  # other programs
    assert admits_one_more([run(rest) for _ in range(CROWD)], run(rest))


def test_old_runs_hold_up_no_other(run, patient, monkeypatch):
    crowd = [run(spin) for _ in range(CROWD)]
    assert admits_one_more(crowd, run(rest), lambda: monkeypatch.setattr(turnstile, "NEW_FOR", 0))


def test_a_run_at_the_head_of_the_line_starts_in_the_end(run, monkeypatch):
    monkeypatch.setattr(turnstile, "LONGEST_WAIT", 0.5)
    assert admits_one_more([run(spin) for _ in range(CROWD)], run(rest))
