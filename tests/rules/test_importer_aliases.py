"""Imported aliases send each file where OpenECPDS sent it."""

import pytest

from rules.aliases import route
from rules.importer import read_backup, translate
from rules.scheduling import Request, queue_terms
from tests.backups import SAMPLE, backup, destination

HOUR = 3600


def routes(content, origin, target):
    specs = translate(read_backup(content)).catalogue.destinations
    graph = {name: spec.alias_rules for name, spec in specs.items()}
    terms = queue_terms(Request(target), origin, specs[origin].options, 0.0)
    routing = route(graph, origin, terms, 0.0, {name: spec.options.scheduler for name, spec in specs.items()})
    assert not routing.problems
    return {each.destination: each.terms for each in routing.routes}


def received(rule, target, key="alias.B"):
    content = backup(destination("A", properties={key: rule}), destination("B"), aliases=[("A", "B")])
    return routes(content, "A", target).get("B")


@pytest.mark.parametrize(
    ("rule", "target", "priority"),
    [
        ("", "f", 99),
        ("(=. .grib) priority=1", "f.txt", 99),  # no line matches, and it is still forwarded
        ("(=. .grib) priority=1\nignore=.*", "f.txt", None),
        ("(=. .grib) priority=1\n(.= f) priority=2", "f.grib", 1),
        ("(.= f) priority=1\n(.= f) priority=2", "f", 1),
        ("priority=5\n(=. .grib) priority=1", "f.grib", 5),  # a bare line matches where it stands
        ("(== {.*\\.dat}) priority=1", "f.dat", 1),
        ("(== {f.{1,3}}) priority=1", "f12", 1),
        ("(== {(.*).dat}) ignore=.*", "f.dat", 99),  # the condition ends at the first )
        ("(== {*}) ignore=.*", "f", 99),
        ("(== {f} || == {g}) priority=1", "f", 99),  # one condition, whatever it holds
        ("(.= f || .= g) priority=1", "f", 99),
        ("(!= {f}) priority=1", "f", 1),  # no regex after !=
        ("(.= a,b $x) priority=1", "a,b $x.dat", 1),
        ("(=. .dat) pattern=a.*", "b.dat", None),
        ("pattern=(a|b).*\npriority=3", "b1", 3),
        ("pattern=*.dat", "f.dat", None),
        ("ignore=*.dat", "f.dat", 99),
        ("asap=yes, priority=1", "f", 99),  # names are not trimmed
        ("Priority=1", "f", 99),
    ],
)
def test_a_rule_chooses_as_it_did(rule, target, priority):
    terms = received(rule, target)
    assert (terms and terms.priority) == priority


def test_alias_pattern_is_no_rule():
    assert received("ignore=.*", "f", key="alias.pattern").target == "f"


def test_only_lifetime_with_a_capital_t_counts_and_bare_numbers_are_hours():
    assert received("lifeTime=6", "f").lifetime == 6 * HOUR
    assert received("lifetime=6", "f").lifetime == 48 * HOUR
    assert received("delay=2", "f").delay == 2 * HOUR
    assert received("target=$date/$name[0..1],datedelta=24", "a/fg").target == "19700102/f"


def test_a_target_that_cannot_be_made_forwards_nothing_under_another_name():
    assert received("target=$nonsense", "f") is None


def test_a_chain_is_followed_only_from_a_line_that_says_so():
    def targets(target):
        return {name: terms.target for name, terms in routes(SAMPLE.read_bytes(), "INGEST", target).items()}

    assert targets("a/f.h5") == {"EC_1": "radar/f.h5", "ARCHIVE": "radar/f.h5"}
    assert targets("a/f.grib") == {"EC_1": "a/f.grib"}
    assert targets("scratch/f.h5") == {}


def test_aliases_bypass_the_holds_that_they_bypassed():
    sender = destination("A", properties={"scheduler.delay": "1h", "alias.B": "asap=yes"})
    receiver = destination("B", properties={"scheduler.delay": "6h", "scheduler.standby": "yes"})
    content = backup(sender, receiver, aliases=[("A", "B")])
    aliased = routes(content, "A", "f")["B"]
    submitted = queue_terms(Request("f"), "B", translate(read_backup(content)).catalogue.destinations["B"].options, 0.0)
    assert [(terms.delay, terms.standby) for terms in (aliased, submitted)] == [(0, False), (6 * HOUR, True)]


def test_scheduler_force_is_read_in_the_same_way():
    content = backup(destination(properties={"scheduler.force": "(=. .a) standby=yes\n(== {(b)}) standby=yes"}))
    options = translate(read_backup(content)).catalogue.destinations["D"].options
    assert [queue_terms(Request(target), "D", options, 0.0).standby for target in ("f.a", "b")] == [True, False]
