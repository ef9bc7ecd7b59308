import pytest

from rules.errors import InputError
from rules.units import format_duration, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5min", 300), ("1h30m", 5400), ("500ms", 0.5), ("P2D", 172800), ("-1d", -86400), ("0", 0)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


def test_a_bare_duration_is_refused_naming_the_units():
    with pytest.raises(InputError, match="ms, s, m, h, d or w"):
        parse_duration("-1")


@pytest.mark.parametrize(
    ("text", "size"), [("1500", 1500), ("10K", 10240), ("1KiB", 1024), ("1kB", 1024), ("1.5MB", 1572864)]
)
def test_sizes_are_in_powers_of_1024(text, size):
    assert parse_size(text) == size
