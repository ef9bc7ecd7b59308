import pytest

from rules.errors import InputError
from rules.facts import Stamp
from rules.metadata import parse_metadata, timeline_label
from rules.properties import DestinationProperties, parse_properties
from rules.scheduling import Request, is_duplicate, next_opening, queue_terms
from rules.units import DAY, HOUR, parse_time

NOW = parse_time("2027-03-01T12:00")
INCOMING = {"priority": 80, "delay": "1h", "lifetime": "1d", "standby": True, "metadata": "a=$target;b=$date"}


def terms(properties, target="f", **request):
    return queue_terms(Request(target, **request), "EC1", parse_properties(DestinationProperties, properties), NOW)


def scheduler(**options):
    return parse_properties(DestinationProperties, {"scheduler": options}).scheduler


def test_by_default_a_file_is_due_now_and_never_expires():
    queued = terms({}, "/a//f")
    assert (queued.target, queued.priority, queued.scheduled, queued.expires, queued.standby) == (
        "a/f",
        99,
        NOW,
        None,
        False,
    )


def test_incoming_options_fill_what_a_submission_leaves_out():
    queued = terms({"incoming": {**INCOMING, "dateformat": "yyyy"}})
    assert (queued.priority, queued.scheduled, queued.expires, queued.standby) == (
        80,
        NOW + HOUR,
        NOW + HOUR + DAY,
        True,
    )
    assert queued.metadata == {"a": "f", "b": "2027"}
    said = terms({"incoming": INCOMING}, priority=0, delay=0, lifetime=60, standby=False, metadata={"a": "own"})
    assert (said.priority, said.scheduled, said.lifetime, said.standby) == (0, NOW, 60, False)
    assert said.metadata == {"a": "own", "b": "20270301"}


def test_acquired_files_get_the_scheduler_options_but_not_the_incoming_ones():
    properties = {"scheduler.delay": "1m"}
    assert terms({"incoming": INCOMING, **properties}, acquired=True) == terms(properties)


def test_the_scheduler_adds_its_delay_and_imposes_its_lifetime():
    queued = terms({"scheduler": {"delay": "1h", "lifetime": "3d"}}, at=NOW + DAY, delay=60, lifetime=5)
    assert (queued.scheduled, queued.lifetime) == (NOW + DAY + HOUR + 60, 3 * DAY)


@pytest.mark.parametrize("properties", [{"scheduler.asap": True}, {"scheduler": {"force": "asap=yes", "delay": "1h"}}])
def test_asap_drops_delays_but_never_the_embargo(properties):
    assert terms(properties, delay=HOUR).scheduled == NOW
    assert terms(properties, at=NOW + DAY, delay=HOUR).scheduled == NOW + DAY


@pytest.mark.parametrize(
    ("option", "held"), [("yes", True), (True, True), ("always", True), (False, False), ("Never", False)]
)
def test_the_scheduler_overrules_standby(option, held):
    assert terms({"scheduler.standby": option}, standby=not held).standby is held


def test_force_overrides_the_scheduler_for_the_first_line_that_matches():
    properties = r"""
scheduler.standby = "yes"
scheduler.delay = "1m"
scheduler.force = "
  lifetime=1h; pattern=d(.*)
  (== {avhrr_(n|m).*}) standby=never;delay=2h;ignore=.*\.idx
  (.= a) delay=3h
"
"""
    queued = [terms(properties, name) for name in ("avhrr_n1", "avhrr_n1.idx", "ab", "d", "x")]
    assert [(each.standby, each.delay, each.lifetime) for each in queued] == [
        (False, 2 * HOUR, None),
        (True, 60, None),
        (True, 3 * HOUR, None),
        (True, 60, HOUR),
        (True, 60, None),
    ]


@pytest.mark.parametrize(
    "asked",
    [{"target": "../f"}, {"priority": 100}, {"delay": -1}, {"lifetime": 0}, {"metadata": {"step": "6h"}}],
)
def test_a_bad_request_is_refused(asked):
    with pytest.raises(InputError):
        terms({}, **asked)


def test_a_submission_whose_metadata_cannot_be_made_is_refused():
    with pytest.raises(InputError, match="out of range"):
        terms({"incoming.metadata": "k=$target[0..9]"})


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("05:59:59.5", "06:00"),
        ("06:00", "06:00"),
        ("17:59", "17:59"),
        ("18:00", "22:00"),
        ("01:00", "01:00"),
        ("02:00", "06:00"),
    ],
)
def test_active_hours_can_cross_midnight(now, opens):
    hours = scheduler(activeTimeRange=["06:00-18:00", "22:00-2:00"])
    assert next_opening(hours, parse_time(f"2027-03-01T{now}")) == parse_time(f"2027-03-01T{opens}")


def test_active_hours_open_again_tomorrow_or_never_close():
    assert next_opening(scheduler(activeTimeRange="06:00-07:00"), NOW) == NOW + 18 * HOUR
    assert next_opening(scheduler(activeTimeRange="00:00-24:00"), NOW) == next_opening(scheduler(), NOW) == NOW


@pytest.mark.parametrize(
    ("target", "size", "sent", "held"),
    [
        ("f.grib", 11, True, False),
        ("f.grib", 9, False, True),
        ("f.grib", 10, True, True),
        ("f.grib", 10, False, False),
        ("f.nc", 9, True, False),
        ("x.grib", 9, True, False),
    ],
)
def test_requeueon_holds_a_version_that_does_not_beat_the_earlier_one(target, size, sent, held):
    options = scheduler(requeueon="$size2 > $size1", requeuepattern=r".*\.grib", requeueignore="x.*")
    assert is_duplicate(options, "EC1", target, Stamp(10, NOW), Stamp(size, NOW), sent=sent) is held
    assert not is_duplicate(scheduler(), "EC1", target, Stamp(10, NOW), Stamp(size, NOW), sent=sent)


def test_a_piece_of_metadata_without_a_key_continues_the_value_before_it():
    assert parse_metadata("levels=500,850, url=a=b,empty=,") == {
        "levels": "500,850",
        "url": "a=b",
        "empty": "",
    }
    assert parse_metadata(" ") == {}
    with pytest.raises(InputError, match="expected metadata"):
        parse_metadata("oper,time=12")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("", "00-None-"),
        ("time=12,domain=G,stream=ENFO,type=fc,application=pgen", "12-GENFO-fc"),
        ("stream=OPER,application=wave", "00-OPER-wave-"),
    ],
)
def test_timeline_labels(text, label):
    assert timeline_label(parse_metadata(text)) == label
