"""What holds files back at a Destination does so however they came."""

import time

import pytest

from rules.units import HOUR, parse_time
from tests.ledger import steps

AT = "2031-01-01T00:00:00Z"


def chain(tw, rules, **properties):
    """From A to B to C, with those rules."""
    specs = {name: {"hosts": {"out": 1}, "properties": properties.get(name, {})} for name in "ABC"}
    specs["A"] |= {"aliases": {"B": rules[0]}, "hosts": {"in": 0, "out": 1}}
    specs["B"] |= {"aliases": {"C": rules[1]}}
    tw.apply({"in": {"type": "acquisition", "url": "file:///in"}}, specs)


def hours_after(records, start):
    return [round((parse_time(record["scheduled"]) - start) / HOUR) for record in records]


def queued(tw):
    return [transfer for name in "ABC" for transfer in tw.transfers(name)]


def test_a_receiver_s_delay_holds_aliased_files_down_the_chain_whatever_asap_says(tw, write):
    chain(tw, ["asap=yes", "asap=yes, delay=1h"], B={"scheduler.delay": "6h"})
    assert hours_after(tw.json("preview", "A", "f", "--at", AT), parse_time(AT)) == [0, 6, 7]
    for delay in (2, 3):  # the second is a repeat, which changes the waiting transfers
        tw.run("submit", "A", write("f"), "--at", AT, "--delay", f"{delay}h")
        assert hours_after(queued(tw), parse_time(AT)) == [delay, 6, 7]


def test_a_retrieved_file_is_held_in_the_same_way(tw):
    chain(tw, ["target=late/$name", "asap=yes"], B={"scheduler.force": "(.= late/) delay=6h"})
    steps.discover("A", "f")
    steps.retrieve("A")
    assert hours_after(queued(tw), time.time()) == [0, 6, 6]


@pytest.mark.parametrize("hold", [{"scheduler.standby": "yes"}, {"scheduler.force": "(=. .grib) standby=yes"}])
def test_a_receiver_s_standby_holds_aliased_files_down_the_chain(tw, write, hold):
    chain(tw, ["asap=yes", ""], B=hold, C={"scheduler.standby": "never"})
    assert [record["standby"] for record in tw.json("preview", "A", "f.grib")] == [False, True, True]
    assert tw.run("preview", "A", "f.grib").count("on standby") == 2
    tw.run("submit", "A", write("f.grib"))
    assert [transfer["status"] for transfer in queued(tw)] == ["WAIT", "HOLD", "HOLD"]
