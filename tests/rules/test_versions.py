import pytest

from rules.entries import Entry
from rules.units import DAY, HOUR
from rules.versions import could_change_unseen, same_version, surely_finished, zone_shift

NOON = 1000 * DAY + 12 * HOUR


@pytest.mark.parametrize(
    ("known", "listed", "same"),
    [
        (Entry("a", 4, NOON), Entry("a", 4, NOON + 1), False),
        (Entry("a", 4, NOON), Entry("a", 5, NOON), False),
        (Entry("a", 4, NOON, 60), Entry("a", 4, 1000 * DAY, DAY), True),
        (Entry("a", 4, NOON, 60), Entry("a", 4, 1001 * DAY, DAY), False),
        (Entry("a", 1024, NOON, exact_size=False), Entry("a", 1030, NOON), True),
        (Entry("a", 4, NOON, etag="1"), Entry("a", 4, NOON, etag="2"), False),
        (Entry("a", 4, NOON, etag="1"), Entry("a", 4, NOON + 9, etag="1"), True),
    ],
)
def test_versions_are_compared_at_the_coarser_precision(known, listed, same):
    assert same_version(known, listed) == same_version(listed, known) == same


def test_only_an_exact_time_or_one_older_than_any_zone_explains_shows_a_file_to_be_finished():
    assert surely_finished(Entry("a", 4, NOON), NOON + 301)
    assert not surely_finished(Entry("a", 4, NOON), NOON + 299)
    assert not surely_finished(Entry("a", 4, NOON, 60), NOON + DAY)
    assert surely_finished(Entry("a", 4, NOON, 60), NOON + 2 * DAY)


def test_a_file_fetched_within_its_listed_minute_is_in_doubt():
    assert [could_change_unseen(Entry("a", 4, NOON, 60), NOON + late) for late in (30, 61)] == [True, False]


def test_a_feed_that_rewrites_every_file_on_the_hour_is_no_zone_shift():
    pairs = [(Entry(name, 4, NOON), Entry(name, 4, NOON + HOUR)) for name in "ab"]
    assert zone_shift(pairs, last_look=NOON + DAY, now=NOON + DAY + 600) == HOUR
    assert zone_shift(pairs, last_look=NOON + HOUR - 300, now=NOON + HOUR + 300) == 0
