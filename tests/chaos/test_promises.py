"""The campaign's judge, on stories that are made up to break one promise each."""

from collections import Counter

import pytest

from tests.chaos.content import Version, recognise
from tests.chaos.promises import PROMISES, Evidence
from tests.chaos.sabotage import SABOTAGES
from tests.chaos.witness import Arrival, Exposed, Mark, Partial, Place

HERE, OLD, NEW = Place("host", "D"), Version("a", 1, 100), Version("a", 2, 101)
DONE = {"id": 1, "target": "a", "status": "DONE", "host": "host", "checksum": "2", "error": None}


def arrival(version, at=10.0):
    return Arrival(HERE, version.name, at, version, str(version.number))


def opened(*names):
    return [Partial(HERE, name, "opened") for name in names]


def others(count):
    return [arrival(Version(f"other{number}", 1, 100)) for number in range(count)]


def broken(*story, **fields):
    usual = {"owed": {("D", "a"): NEW}, "embargoes": {"a": 5.0}, "limits": {"D": 2}, "transfers": {"D": [DONE]}}
    usual |= {"histories": {}, "failures_told": Counter(), "secrets": ["hunter2"], "texts": {}}
    evidence = Evidence(list(story), **usual | fields)
    return [number for number, promise in enumerate(PROMISES, 1) if list(promise(evidence))]


CRASH = [Mark("disruption", "run", 1), Mark("calm", "run", 1)]


@pytest.mark.parametrize(
    ("story", "promises"),
    [
        ([arrival(OLD), arrival(NEW)], []),
        ([arrival(OLD)], [1, 3]),
        ([arrival(NEW), arrival(OLD)], [2]),
        ([Exposed(HERE, "a"), arrival(NEW)], [2]),
        ([Arrival(HERE, "a", 10.0, None, "torn"), arrival(NEW)], [2]),
        ([arrival(NEW), arrival(NEW)], [4]),
        ([arrival(NEW), *CRASH, arrival(NEW)], []),
        ([arrival(NEW), *others(20), *CRASH, *others(40)[20:], arrival(NEW)], [4]),
        ([*others(7), *CRASH, *others(7), arrival(NEW)], [4]),
        ([arrival(NEW, at=4.0)], [5]),
        ([*opened(".1", ".2", ".3"), arrival(NEW)], [5]),
        ([*opened(".1", ".2"), Partial(HERE, ".1", "renamed"), *opened(".3"), arrival(NEW)], []),
        ([Mark("held", "D"), *others(12), arrival(NEW)], [5]),
    ],
)
def test_each_breach_is_laid_to_its_promise(story, promises):
    assert broken(*story) == promises


def test_a_failure_counts_as_an_ending_only_with_its_event():
    failed = {"D": [DONE | {"status": "FAIL", "error": "550"}]}
    assert (broken(transfers=failed), broken(transfers=failed, failures_told=Counter("D"))) == ([1], [])


def test_a_secret_is_found_wherever_it_is():
    assert broken(arrival(NEW), texts={"a log": "530 hunter2 is wrong"}) == [6]


def test_only_a_whole_file_is_recognised():
    mixed = NEW.content()[:50] + OLD.content()[49:]
    assert [recognise(each) for each in (NEW.content(), NEW.content()[:-1], mixed, b"")] == [NEW, None, None, None]


@pytest.mark.parametrize("name", SABOTAGES)
def test_each_sabotage_still_fits_the_source(name):
    assert SABOTAGES[name].wrong in SABOTAGES[name].source()
