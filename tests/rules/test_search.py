import csv
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.columns import MODES, Order, choose_columns, csv_lines, parse_sort
from rules.errors import InputError
from rules.search import KEYS, parse_moment, parse_query, quote
from rules.units import parse_time

NOW = parse_time("2027-01-02")


def finds(query, name):
    return all(condition.value.matches(name) for condition in parse_query(query).conditions)


@pytest.mark.parametrize(
    ("query", "yes", "no"),
    [
        ("a.dat", "a.dat", "xa.dat"),
        ("TARGET=*.dat", "x/y.dat", "y.DAT"),
        ("case=i \t target=é?.DAT\r\n", "Éx.dat", "É.dat"),
        ('"a b*"', "a bc", "ab"),
        (r"a\ b\*", "a b*", "a bc"),
        ('"day=1/*"', "day=1/x", "1/x"),
        ("target=a=b", "a=b", "b"),
        ("it's", "it's", "its"),
        ("a* *z", "a-z", "a-y"),
        ("[a]%_", "[a]%_", "a%_"),
    ],
)
def test_a_pattern_matches_the_whole_name(query, yes, no):
    assert (finds(query, yes), finds(query, no)) == (True, False)


def test_numbers_sizes_times_and_lists_are_read():
    query = parse_query("size>=1.5kb finished>-24h scheduled<2027-01-02T01:00+01:00 status=done,Fail id!=1,2", NOW)
    assert [c.value for c in query.conditions] == [(1536,), NOW - 86400, NOW, ("DONE", "FAIL"), (1, 2)]
    assert [parse_moment(text, NOW, "+") - NOW for text in ("now", "1h30m", "PT1M", "20270102T00Z")] == [0, 5400, 60, 0]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("taget=x", "did you mean target"),
        ("zzz=x", "the keys are asap"),
        ("groupby=x", "not grouped"),
        ("size==1", "not =="),
        ("size=>1", "not =>"),
        ("target>a", "takes = or !="),
        ("size > 1", "has no key"),
        ("target=a b", "both quotes"),
        ('target="a', "never closed"),
        ("a\\", "backslash"),
        ("priority=1*", "wildcards"),
        ("priority=", "a value must follow"),
        ("tries>1,2", "whole number"),
        ("id=" + "9" * 30, "too large"),
        ("status=LATE", "not one of INIT"),
        ("finished=2027-01-01", "takes <"),
        ("finished>24h", "write -24h"),
        ("finished>9999-12-31", "100 years"),
        ("asap=maybe", "neither yes nor no"),
        ("case=x", "case=i"),
        ("\ud800", "Unicode"),
        pytest.param("x" * 5000, "at most", id="long"),
        pytest.param("id>1 " * 51, "at most 50", id="many"),
    ],
)
def test_a_mistake_is_named(query, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        parse_query(query)


@given(st.lists(st.sampled_from([*KEYS, "case", *'=!<>"\\*?, -+.1hpé\0', "now", "2027-01-01"]), max_size=12))
def test_any_text_is_a_query_or_an_input_error(pieces):
    with suppress(InputError):
        assert all(condition.key in KEYS for condition in parse_query("".join(pieces)).conditions)


@given(st.text(min_size=1), st.text())
def test_a_quoted_name_finds_itself_and_no_other(name, other):
    assert finds(quote(name), name)
    assert finds(f"target={quote(name)}", other) == (other == name)


def test_tries_and_delivered_are_in_no_mode_and_delivered_follows_target():
    assert all({"tries", "delivered"}.isdisjoint(choose_columns(mode)) for mode in MODES)
    assert choose_columns("Small, tries,delivered,status") == ["target", "delivered", "status", "tries"]
    assert parse_sort("status,-size,id:desc") == [Order("status"), Order("size", True), Order("id", True)]


@given(st.text(st.sampled_from('=+-@\t\r\n ",a\udcff\uff1d')))
def test_a_csv_cell_is_one_line_and_never_a_formula(name):
    [_, line] = csv_lines(["target", "size"], [{"target": name, "size": -1}])
    [[cell, size]] = csv.reader(line.encode().decode().splitlines())
    assert (cell.lstrip().startswith(tuple("=+-@\uff1d")), size) == (False, "-1")
