import pytest

from rules.entries import Entry
from rules.units import DAY, HOUR
from rules.versions import agrees, could_change_unseen, may_be_written_since, same_version, zone_shift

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
        (Entry("a", 4, NOON, etag="1"), Entry("a", 5, NOON, etag="1"), False),
    ],
)
def test_versions_are_compared_at_the_coarser_precision(known, listed, same):
    assert same_version(known, listed) == same_version(listed, known) == same


@pytest.mark.parametrize(
    ("listed", "agreed"),
    [
        (Entry("a"), True),
        (Entry("a", 1_500_000, NOON + 30), True),
        (Entry("a", 1_500_001, NOON + 30), False),
        (Entry("a", 1_500_000, NOON - 5 * HOUR + 30), False),
        (Entry("a", 1 << 20, NOON - 5.75 * HOUR, 60, exact_size=False, zoned=False), True),
        (Entry("a", 9 << 20, NOON, 60, exact_size=False, zoned=False), False),
        (Entry("a", None, NOON + 120, 60, zoned=False), False),
        (Entry("a", None, NOON + DAY, 60, zoned=False), False),
    ],
)
def test_missing_facts_rounding_and_a_zone_are_no_disagreement_with_a_download(listed, agreed):
    assert agrees(listed, Entry("a", 1_500_000, NOON + 30)) == agreed


def test_a_file_fetched_within_its_listed_minute_is_in_doubt():
    assert [could_change_unseen(Entry("a", 4, NOON, 60), NOON + late) for late in (30, 61)] == [True, False]
    assert could_change_unseen(Entry("a", 4, NOON - 5 * HOUR, 60, zoned=False), NOON + 30)


def test_a_feed_that_rewrites_every_file_on_the_hour_is_not_excused_as_a_zone_shift_in_any_zone():
    pairs = [(Entry(name, 4, NOON), Entry(name, 4, NOON + HOUR)) for name in "ab"]
    assert zone_shift(pairs) == HOUR
    looks = [NOON + HOUR - 300, NOON + 6 * HOUR, NOON + DAY]
    assert [may_be_written_since(pairs[0][1], last_look) for last_look in looks] == [True, True, False]
