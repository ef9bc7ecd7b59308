"""The engine's decisions alone: the time is given, and lanes are never started."""

import threading
from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from models.queue.deliveries import Demand
from rules.limits import SlotRequest, contested_tags, next_grants
from rules.polling import poll_times
from tasks.engine.lane_pool import LanePool
from tasks.engine.pacing import LANE_EVERY, MANY, Load
from tasks.engine.window import MOST_AHEAD, Window


class Host(NamedTuple):
    id: int = 1


class Assignment(NamedTuple):
    host: Host = Host()
    turn: int = 0
    on_trial: bool = False
    via: int = 0
    line: str = "line"

    @property
    def limits(self):
        return {"line": 4}


class IdleLane:
    """Stands for a lane that has been given its slot, and does only what the test says."""

    def __init__(self, host):
        self.host, self.slot, self.busy, self.ending, self.idle_since = host, None, False, False, None
        self.finished = threading.Event()

    def assign(self, slot, window):
        self.slot, self.window, slot.holder = slot, window, self

    def start(self):
        pass

    def end(self):
        self.ending = True


class Job:
    def __init__(self, load=None):
        self.pool = LanePool(self, load or Load(lambda: 0.0))
        self.slots, self.asked, self.returned = [], [], []
        self.new_lane, self.ask_for = IdleLane, self.slots.append

    def new_window(self, assignment):
        self.window = Window(assignment, threading.Condition(), self.asked.append, self.returned.extend, lambda n: n)
        return self.window

    def room_on(self, host):
        return None

    def plan(self, due, now=0.0):
        """Every slot that is asked for is granted. Returns how many lanes there then are."""
        self.pool.plan(due, now)
        for slot in self.slots:
            if not (slot.holder or slot.given_up):
                slot.on_granted(slot)
        return len(self.pool.lanes)


def test_there_is_a_lane_for_each_file_up_to_the_limit_and_one_for_a_failing_host():
    assert [Job().plan({Assignment(): files}) for files in (1, 3, 64)] == [1, 3, 4]
    assert Job().plan({Assignment(on_trial=True): 64}) == 1


def test_a_lane_that_is_free_is_used_before_another_starts():
    job = Job()
    job.plan({Assignment(): 1})
    assert job.plan({Assignment(): 1}) == 1
    job.pool.lanes[0].busy = True
    assert job.plan({Assignment(): 1}) == 2


def test_with_many_destinations_due_further_lanes_start_only_where_the_cpu_is_spare():
    cpu = [0.0]
    load = Load(lambda: cpu[0])
    jobs = [Job(load) for _ in range(MANY + 2)]

    def lanes_at(now):
        load.update(now)
        for job in jobs:
            load.note_due(job, now)
        return sum(job.plan({Assignment(): 64}, now) for job in jobs)

    busy = []
    for half_seconds in range(int(2 * LANE_EVERY) + 1):
        busy.append(lanes_at(10 + half_seconds / 2))
        cpu[0] += 0.5
    assert (busy[0], busy[-2], busy[-1]) == (len(jobs) + 1, len(jobs) + 1, len(jobs) + 2)
    assert [lanes_at(10 + LANE_EVERY + later) for later in (0.5, 1)] == [len(jobs) + 2, 4 * len(jobs)]


def test_an_idle_lane_ends_when_it_has_lingered():
    job = Job()
    job.plan({Assignment(): 1})
    [lane] = job.pool.lanes
    lane.idle_since = 100.0
    assert (job.pool.end_idle(119.0, 20), lane.ending) == (120.0, False)
    assert (job.pool.end_idle(120.0, 20), lane.ending) == (None, True)


def quick_window(pace=0.001):
    """One that a lane has been taking files from."""
    job = Job()
    job.plan({Assignment(): 1})
    job.window.take(lambda: False, until_one_comes=False)
    job.window.note_pace(pace)
    job.window.note_due(64)
    return job


def test_files_are_claimed_ahead_by_time_and_not_for_a_slow_host():
    assert [quick_window(pace).window.demand() for pace in (1e-6, 0.001, 0.1, 5)] == [
        Demand(0, MOST_AHEAD),
        Demand(0, 40),
        Demand(0, 1),
        Demand(0, 0),
    ]


def test_an_urgent_file_is_claimed_beside_a_full_window_and_goes_next():
    window = quick_window().window
    window.fill([99] * 40, window.demand())
    window.note_due(64, first_priority=0)
    demand = window.demand()
    assert demand.now == 1
    window.fill([0], demand)
    assert window.take(lambda: True, until_one_comes=False) == 0


def test_claims_go_back_after_a_failover_and_when_the_lanes_have_stalled():
    for due, now in ({Assignment(turn=1): 5}, 0.0), ({}, 1e12):
        job = quick_window()
        job.window.fill([1, 2], job.window.demand())
        job.plan(due, now)
        assert job.returned == [1, 2]


@given(st.lists(st.sampled_from("abc"), max_size=12), st.integers(0, 6))
def test_lines_that_wait_together_get_even_shares_of_a_limit(lines, limit):
    requests = [SlotRequest(id, line, {"host": limit, line: -1}, None) for id, line in enumerate(lines)]
    granted = next_grants(requests)
    assert len(granted) == min(limit, len(lines))
    got = {line: sum(lines[id] == line for id in granted) for line in lines}
    assert all(got[line] >= max(got.values()) - 1 for line in got if got[line] < lines.count(line))
    now = [each._replace(granted_at=1.0) if each.id in granted else each for each in requests]
    assert contested_tags(now) == ({"host"} if len(lines) > limit else set())


@given(st.integers(1, 10**6), st.integers(1_700_000_000, 2_000_000_000))
def test_polls_keep_their_phase(interval, now):
    times = poll_times("D", "in", interval)
    assert times.latest(now) <= now < times.following(now) == times.latest(now) + interval
    assert times.latest(times.following(now)) == times.following(now)
