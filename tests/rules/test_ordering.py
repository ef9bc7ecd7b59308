from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.metadata import product_moment
from rules.ordering import Rank, Version, product_of, rank

NOW = 1000.0
DAYS = ["", "20270101", "20270102", "20270103"]


@given(st.lists(st.tuples(st.sampled_from(DAYS), st.sampled_from("ABC")), min_size=1, max_size=8), st.randoms())
def test_in_whatever_order_versions_arrive_each_product_ends_as_the_source_last_had_it(seen, chance):
    versions = [Version(product_of({"date": day}), at, content) for at, (day, content) in enumerate(seen)]
    arrivals = versions + chance.sample(versions, len(versions) // 2)  # some come twice
    chance.shuffle(arrivals)
    latest = {}
    for version in arrivals:
        known = latest.get(version.product)
        match rank(version, known, NOW) if known else Rank.NEWER:
            case Rank.NEWER:
                latest[version.product] = version
            case Rank.REPEAT:
                latest[version.product] = known._replace(seen_at=max(known.seen_at, version.seen_at))
    assert latest == {version.product: version for version in versions}


@given(st.permutations(DAYS[1:]), st.permutations([1, 2, 3]))
def test_products_go_by_their_dates_whenever_they_were_seen_and_whatever_their_bytes(days, times):
    one, other = (Version(product_of({"date": day}), at, "same") for day, at in zip(days[:2], times, strict=False))
    assert rank(one, other, NOW) is (Rank.OLDER if days[0] < days[1] else Rank.NEWER)


def test_a_clock_that_was_put_back_keeps_no_later_version_out():
    assert rank(Version("", NOW - 1, "B"), Version("", NOW + 3600, "A"), NOW) is Rank.NEWER


@pytest.mark.parametrize(
    "metadata",
    [
        {"date": "20270102", "time": "06"},
        {"DATE": "2027-01-02", "Time": "6"},
        {"date": "20270102", "time": "0600"},
        {"date": "20270102", "time": "600"},
        {"date": "20270102", "time": "06:00"},
        {"date": "20270102", "time": "06z"},
        {"date": "2027010206"},
        {"date": "2027-01-02T06:00:00Z"},
    ],
)
def test_a_product_is_the_same_however_its_time_is_spelt(metadata):
    assert product_moment(metadata) == datetime(2027, 1, 2, 6, tzinfo=UTC).timestamp()
    assert product_of(metadata) == "2027-01-02T06:00:00"


def test_times_that_cannot_be_read_still_tell_products_apart():
    products = {product_of(each) for each in ({}, {"time": "00"}, {"time": "12"}, {"date": "20271301"}, {"step": "6"})}
    assert products == {"", "time=00", "time=12", "date=20271301"}
