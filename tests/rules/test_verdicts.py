"""Discovery's verdicts over hours, with a clock of the test's own."""

import pytest

from rules.catalogue.hosts import HostSpec
from rules.entries import Entry
from rules.facts import HostFacts
from rules.units import DAY, HOUR, MINUTE
from rules.verdicts import Look, Stage, Verdict, handling_of, judge

NOON = 1_800_000_000.0


class Source:
    """One remote file, looked at again and again. What is ready is taken."""

    def __init__(self, options="", *, mirrored=False):
        spec = HostSpec(type="acquisition", url="sftp://feeds@source", directory=f"[{options}]/" if options else "/")
        [self._line] = spec.listing.lines(HostFacts(), NOON)
        self._mirrored, self.known, self.handling = mirrored, None, None

    def look(self, after, size=4, time=NOON, *, first=False, **facts):
        look = Look(NOON + after, NOON + after, first, self._mirrored)
        file = self._line.judge(Entry("a", size, time, **facts), look.began)
        verdict, self.known = judge(self.known, file, look)
        if verdict.takes:
            self.handling, self.known = handling_of(file, verdict, self.known, look), self.known.taken(look.began)
        return verdict


@pytest.mark.parametrize(
    ("facts", "ready"),
    [
        ({"time": NOON - 5 * HOUR}, False),
        ({"time": NOON - 27 * HOUR}, True),
        ({"time": NOON - 6 * MINUTE, "age": 6 * MINUTE}, True),
        ({"time": NOON - 9 * DAY, "age": 4 * MINUTE}, False),
        ({"time": 0}, False),
        ({"time": 946_684_800 + HOUR, "age": HOUR}, False),
        ({"time": None}, False),
        ({"time": NOON, "atomic": True}, True),
    ],
)
def test_a_backlog_is_taken_at_once_only_if_its_times_are_plausible_and_old_beyond_doubt(facts, ready):
    assert Source().look(0, first=True, **facts).takes == ready


def test_after_the_first_poll_no_time_is_old_enough():
    source = Source()
    assert [source.look(after, time=NOON - 9 * DAY) for after in (0, 9, 10)] == [*[Verdict.SETTLING] * 2, Verdict.NEW]
    assert source.look(60, size=5, time=NOON - 9 * DAY) is Verdict.SETTLING
    assert source.look(61, size=6, atomic=True).takes


def test_a_file_whose_size_or_time_still_changes_is_never_ready_whatever_its_etag_says():
    growing, touched = Source(), Source()
    assert not any(growing.look(20 * n, size=n, etag="fixed").takes for n in range(200))
    assert not any(touched.look(20 * n, time=NOON + 20 * n, etag="fixed").takes for n in range(200))


def test_an_etag_that_always_changes_is_ignored_from_then_on():
    source = Source()
    verdicts = [source.look(10 * n, etag=str(n)) for n in range(5)]
    assert verdicts == [Verdict.SETTLING, Verdict.SETTLING, Verdict.NEW, Verdict.KNOWN, Verdict.KNOWN]
    assert source.handling.listed.etag is None
    assert [source.look(after, size=5, etag=str(after)) for after in (100, 110)] == [Verdict.SETTLING, Verdict.NEW]


@pytest.mark.parametrize(("quiet", "deletes"), [(22, False), (299, False), (300, True)])
def test_an_original_goes_with_its_retrieval_only_after_five_quiet_minutes(quiet, deletes):
    source = Source("deleteoriginal=yes")
    source.look(0)
    assert (source.look(quiet), source.handling.deletes) == (Verdict.NEW, deletes)


def test_a_message_that_is_cut_short_settles_for_ten_minutes_and_then_goes():
    source = Source()
    source.look(0)
    assert (source.look(10), source.handling.awaits_end) == (Verdict.NEW, True)
    source.known = source.known._replace(stage=Stage.INCOMPLETE)
    assert source.look(599) is Verdict.INCOMPLETE
    assert (source.look(600), source.handling.awaits_end) == (Verdict.NEW, False)


def test_a_new_version_settles_although_mirrors_answer_in_turn():
    source = Source(mirrored=True)
    source.look(0, time=NOON - 2 * DAY, first=True)
    verdicts = [source.look(10 * n, time=NOON - (0 if n % 2 else 2 * DAY)) for n in range(1, 6)]
    assert verdicts == [Verdict.SETTLING, Verdict.SETTLING, Verdict.NEW, Verdict.HELD_BACK, Verdict.KNOWN]


@pytest.mark.parametrize(("mirrored", "taken"), [(False, NOON - DAY), (True, NOON + DAY)])
def test_an_earlier_date_wins_where_there_are_no_mirrors_or_the_last_date_was_in_the_future(mirrored, taken):
    source = Source("settle=0", mirrored=mirrored)
    source.look(0, time=taken)
    assert source.look(60, time=NOON - 2 * DAY) is Verdict.CHANGED
