"""`&&`, `||` and the comma, in selectors, alias rules and `scheduler.force`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.aliases import parse_alias_rule
from rules.errors import ParseError
from rules.facts import FileFacts, HostFacts, TransferFacts
from rules.properties import DestinationProperties, parse_properties
from rules.scheduling import Request, queue_terms
from rules.templates import parse_template

NAME = "$dataTransfer[name]"


def place(directory, target):
    return parse_template(directory.replace("NAME", NAME)).resolve(TransferFacts(HostFacts(), target, 0.0))


def selected(condition, target):
    return place(f"({condition}) /yes/\n/no/", target).startswith("/yes/")


def forwarded(condition, target):
    return bool(parse_alias_rule(f"({condition.replace('NAME', '')})").choose(FileFacts(0.0, "A", target)))


def forced(condition, target):
    rule = {"scheduler.force": f"({condition.replace('NAME', '$name')}) standby=yes"}
    return queue_terms(Request(target), "A", parse_properties(DestinationProperties, rule), 0.0).standby


@pytest.mark.parametrize("chosen", [selected, forwarded, forced])
def test_and_needs_both_or_needs_either_and_the_comma_keeps_its_meaning(chosen):
    def taken(joiner):
        names = ["PUBLIC_a.grib", "PUBLIC_a.txt", "SECRET.grib", "SECRET.txt"]
        return [name for name in names if chosen(f"NAME .= PUBLIC_{joiner}NAME =. .grib", name)]

    assert taken(" && ") == taken("&&") == ["PUBLIC_a.grib"]
    assert taken(" || ") == ["PUBLIC_a.grib", "PUBLIC_a.txt", "SECRET.grib"]
    assert taken(", ") == taken("||" if chosen is selected else "&&")


def joined(parts):
    pairs = st.tuples(parts, st.sampled_from(["&&", "||"]), parts).map(" ".join)
    return pairs | pairs.map("({})".format)


@given(st.recursive(st.sampled_from("abc"), joined, max_leaves=8), st.sets(st.sampled_from("abc")))
def test_conditions_combine_as_in_any_language(formula, true):
    expected = eval(formula.replace("&&", "and").replace("||", "or"), {letter: letter in true for letter in "abc"})
    condition = "".join(f"NAME == {{.*{each}.*}}" if each in "abc" else each for each in formula)
    target = "f" + "".join(sorted(true))
    assert selected(condition, target) == forwarded(condition, target) == expected


def test_the_line_with_more_true_comparisons_wins():
    directory = "(NAME .= a) /a/\n(NAME .= a && NAME =. z) /az/"
    assert [place(directory, name) for name in ("ab", "abz")] == ["/a/ab", "/az/abz"]


def test_a_condition_guards_the_one_after_it():
    assert not selected("NAME .= EC && NAME[2..12] == 2027030112", "f")


@pytest.mark.parametrize("condition", ["NAME == {[a-z&&[^c]]&&b|x||y}", 'NAME == "a&&b"', "NAME =. '&&b'"])
def test_a_regex_or_quoted_text_may_hold_the_signs(condition):
    assert selected(condition, "a&&b")


@pytest.mark.parametrize(
    "condition", ["== a &&", "|| == a", "== a && || == b", "(== a, == b) && == c", "(" * 99 + "==a" + ")" * 99]
)
def test_a_broken_condition_is_refused(condition):
    with pytest.raises(ParseError):
        parse_alias_rule(f"({condition})")


@pytest.mark.parametrize(
    ("condition", "notice"),
    [
        ("NAME .= PUBLIC_, NAME =. .grib", "a comma is read as ||"),
        ("NAME =. .gz; NAME =. .tar.gz", "a comma is read as ||"),
        ("NAME != a, NAME != b", "a comma is read as ||"),
        ("NAME == a, $host[name] == b", "a comma is read as ||"),
        ("NAME =. .index, NAME =. .idx, NAME == README", None),
        ("NAME .= a && NAME =. b || NAME==.hidden", None),
        ("NAME != a and NAME != b", "read as one comparison"),
        ("name .= PUBLIC_", "a token starts with $"),
        ("NAME != *.tmp", "no wildcard"),
    ],
)
def test_a_selector_says_how_it_is_read_where_that_may_surprise(condition, notice):
    notices = parse_template(f"({condition.replace('NAME', NAME)}) /a/").notices
    assert [notice in each for each in notices] == ([True] if notice else [])
