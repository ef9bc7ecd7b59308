from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rules.limits import TURN, SlotRequest, next_grants, should_make_way


def slot_requests(held, waiting, shared=5):
    lines = [(line, 0.0) for line in held] + [(line, None) for line in waiting]
    return [SlotRequest(id, line, {"host": shared, line: 4}, at) for id, (line, at) in enumerate(lines)]


@given(st.lists(st.sampled_from("abc"), max_size=12), st.integers(-1, 6))
def test_grants_fill_every_limit_and_exceed_none(waiting, shared):
    everyone = slot_requests("", waiting, shared)
    granted = Counter(everyone[id].line for id in next_grants(everyone))
    most = sum(min(count, 4) for count in Counter(waiting).values())
    assert granted.total() == (most if shared < 0 else min(most, shared))
    assert all(count <= 4 for count in granted.values())


def test_a_free_slot_goes_to_the_line_that_holds_fewest():
    assert next_grants(slot_requests("aaab", "ab")) == {5}


def test_a_lane_makes_way_until_shares_are_even_to_within_one():
    uneven, even = slot_requests("aaaab", "b"), slot_requests("aaabb", "b")
    assert should_make_way(uneven[0], uneven, now=0)
    assert not should_make_way(even[0], even, now=10 * TURN)


def test_lines_take_turns_at_a_single_slot():
    everyone = slot_requests("a", "b", shared=1)
    assert [should_make_way(everyone[0], everyone, now) for now in (TURN / 2, TURN)] == [False, True]


def test_no_lane_makes_way_for_one_that_its_own_limit_stops():
    everyone = [*slot_requests("aaaa", ""), SlotRequest(9, "b", {"host": 5, "b": 0}, None)]
    assert not should_make_way(everyone[0], everyone, now=10 * TURN)
