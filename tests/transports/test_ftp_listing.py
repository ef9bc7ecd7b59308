"""Reading FTP listings."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.entries import Entry, Kind
from rules.units import DAY, HOUR, parse_time
from rules.versions import same_version
from transports.ftp.listing import ListParser, parse_mlsd

NOW = "2027-01-02T03:00"
FILE = "-rw-r--r--   1 ftp ftp   4096 "


def listed(*lines, now=NOW, **options):
    return list(ListParser(parse_time(now), **options).parse(lines))


def entry(name, size, time, precision=60, **others):
    return Entry(name, size, time and parse_time(time), precision, **{"zoned": False} | others)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (FILE + "Dec 31 23:58 late.bufr", entry("late.bufr", 4096, "2026-12-31T23:58")),
        (FILE + "Feb 29 10:00 leap.bufr", entry("leap.bufr", 4096, "2024-02-29T10:00")),
        (FILE + "Jul  1  2026  two  gaps.txt ", entry(" two  gaps.txt ", 4096, "2026-07-01", DAY)),
        (
            "-rw-r--r--   1 met Domain Users 7 6600000000 Dec 17 11:07 run 2026 Mar 3 10:00.grb",
            entry("run 2026 Mar 3 10:00.grb", 6_600_000_000, "2026-12-17T11:07"),
        ),
        ("-rw-r--r--   1 met   81234 Dec 25  3:07 nogroup.dat", entry("nogroup.dat", 81234, "2026-12-25T03:07")),
        ("-rw-r--r--   1 jan 10 2026 Dec 25  3:07 a -> b", entry("a -> b", 2026, "2026-12-25T03:07")),
        (
            "drwxr-x---+1208 met met  36864 Dec 25 13:17 20261225",
            entry("20261225", None, "2026-12-25T13:17", kind=Kind.DIRECTORY),
        ),
        (
            "lrwxrwxrwx   1 met met     12 Jan  1 00:17 latest -> run/00/x.grb",
            entry("latest", None, "2027-01-01T00:17", kind=Kind.OTHER, link="run/00/x.grb"),
        ),
        (FILE + "25 Dec 13:17 a", entry("a", 4096, "2026-12-25T13:17")),
        (FILE + "2026-12-25 13:17 a", entry("a", 4096, "2026-12-25T13:17")),
        (FILE + "Feb 30 10:00 no such day", entry("no such day", 4096, None, 1)),
        (FILE + "déc. 25 13:17 a b", entry("a b", 4096, None, 1)),
        (FILE + "12月 25日 2025年 予報", entry("予報", 4096, None, 1)),
        (
            "12-31-26  12:08AM           6600000000 10 day total.grb",
            entry("10 day total.grb", 6_600_000_000, "2026-12-31T00:08"),
        ),
        ("12-31-99  12:08PM     1,024 noon", entry("noon", 1024, "1999-12-31T12:08")),
        (
            "12-03-2026  18:38       <DIR>          2026 12",
            entry("2026 12", None, "2026-12-03T18:38", kind=Kind.DIRECTORY),
        ),
    ],
)
def test_a_line_is_read_as_it_was_meant(line, expected):
    assert listed(line) == [expected]


@pytest.mark.parametrize(
    ("date", "now", "meant"),
    [
        ("Jan  1 00:01", "2026-12-31T23:59", "2027-01-01T00:01"),
        ("Feb 29 10:00", "2028-03-01", "2028-02-29T10:00"),
        ("Jan 20 10:00", "2026-08-15", "2026-01-20T10:00"),
    ],
)
def test_a_date_without_a_year_is_the_latest_that_can_be(date, now, meant):
    assert listed(f"{FILE}{date} a", now=now)[0].time == parse_time(meant)


def test_a_file_that_turns_six_months_old_is_the_same_version():
    assert same_version(*listed(FILE + "Jul  1 07:10 a", FILE + "Jul  1  2026 a"))


def test_windows_dates_can_have_the_day_first():
    assert listed("12-03-2026  18:38  5 a", day_first=True) == [entry("a", 5, "2026-03-12T18:38")]


def test_the_hour_that_comes_twice_covers_both():
    assert listed(FILE + "Oct 25 02:30 a", zone=ZoneInfo("Europe/Berlin")) == [
        entry("a", 4096, "2026-10-25T00:30", HOUR + 60)
    ]


def test_a_vms_listing_gives_the_highest_version_of_each_file():
    assert listed(
        "Directory DISK$MET:[OBS]",
        "",
        "SURFACE_OBSERVATIONS_HOURLY.TXT;9",
        "                    2/16         23-DEC-2026 14:35:40  [MET,OPS]    (RWE,RWE,RE,)",
        "SURFACE_OBSERVATIONS_HOURLY.TXT;12",
        "                    14/16         24-DEC-2026 14:35:40  [MET,OPS]    (RWE,RWE,RE,)",
        "X.DIR;1   1/16   1-DEC-2026 09:00  [MET,OPS]    (RWE,RWE,RE,)",
        "Total of 3 files, 17/48 blocks.",
    ) == [
        entry("SURFACE_OBSERVATIONS_HOURLY.TXT", 7168, "2026-12-24T14:35:40", 1, exact_size=False),
        entry("X", None, "2026-12-01T09:00", kind=Kind.DIRECTORY),
    ]


def test_mlsd_facts_ignore_case_and_may_be_missing():
    lines = [
        "type=cdir;modify=20270101000000; /pub",
        "Type=PDIR; ..",
        "Modify=20270101175250.125;Size=812;Type=FILE;UNIX.mode=0644; a;b=c d.txt",
        "type=file;modify=yesterday;  x=y; z",
        "type=OS.unix=slink:/run 00/x;size=9; latest",
        "type=dir;size=4096 old",
        "nonsense",
    ]
    assert list(parse_mlsd(lines)) == [
        entry("a;b=c d.txt", 812, "2027-01-01T17:52:50.125", 1, zoned=True),
        Entry(" x=y; z"),
        Entry("latest", kind=Kind.OTHER, link="/run 00/x"),
        Entry("old", kind=Kind.DIRECTORY),
        Entry("nonsense", kind=Kind.UNREAD),
    ]


def test_totals_dots_and_devices_are_not_entries():
    dots = [f"drwxr-xr-x 2 0 0 4096 Jan  1 00:17 {name}" for name in (".", "..")]
    assert listed("total 12", *dots, "crw-rw-rw- 1 root root 1,   3 Jan  1 00:17 null", "") == []


def test_what_cannot_be_read_or_is_a_path_is_shown_as_it_came():
    lines = ["ls: can't open", "LONELY.TXT;1", FILE + "Dec 31 23:58 ../../etc/passwd", "LAST.TXT;2"]
    assert listed(*lines) == [Entry(line, kind=Kind.UNREAD) for line in lines]


SOME = settings(max_examples=60, deadline=None)
PIECES = [" ", "  ", "12", "2026", "Dec", " 3 10:00 ", " -> ", ";1", "=", "; ", "\x85", "\udce9", "a", "<DIR>"]
names = st.lists(st.sampled_from(PIECES) | st.text(st.characters(exclude_characters="/\n."), min_size=1), min_size=1)
names = names.map("".join)
sizes = st.integers(0, 2**63)
zones = st.sampled_from(["UTC", "Europe/Berlin", "America/New_York", "Pacific/Kiritimati", "Australia/Lord_Howe"])
times = st.integers(10**9, 3 * 10**9)


@SOME
@given(names, sizes, times, st.integers(-3600, 400 * 86400), zones, st.sampled_from(["0 0", "met", "a Domain Users 7"]))
def test_any_file_that_ls_lists_is_read_back(name, size, time, age, zone, owners):
    local = datetime.fromtimestamp(time, ZoneInfo(zone))
    date = f"{local:%b} {local.day:2} " + (f"{local:%H:%M}" if age < 182 * DAY else f" {local.year}")
    [read] = ListParser(time + age, ZoneInfo(zone)).parse([f"-rw-r--r--    1 {owners} {size:8} {date} {name}"])
    assert (read.name, read.size, read.kind) == (name, size, Kind.FILE)
    assert read.time <= time < read.time + read.precision


@SOME
@given(names, sizes, times)
def test_any_file_that_windows_or_mlsd_lists_is_read_back(name, size, time):
    at = datetime.fromtimestamp(time, UTC)
    assert listed(f"{at:%m-%d-%y  %I:%M%p} {size:20} {name}") == [Entry(name, size, time // 60 * 60, 60, zoned=False)]
    assert list(parse_mlsd([f"size={size};modify={at:%Y%m%d%H%M%S};type=file; {name}"])) == [Entry(name, size, time)]


@SOME
@given(st.lists(st.tuples(st.sampled_from(["?", FILE, "99-99-00 77:77 ", FILE + "Jan 1 0000 "]), names).map("".join)))
def test_no_line_raises_or_vanishes(lines):
    lines = [line + "!" for line in lines]
    assert len(listed(*lines)) == len(list(parse_mlsd(lines))) == len(lines)
