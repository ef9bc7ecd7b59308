import pytest

from rules.aliases import alias_rules, parse_alias_rule, route
from rules.errors import InputError
from rules.properties import DestinationProperties, parse_properties
from rules.scheduling import Terms
from rules.units import DAY, HOUR, parse_time

NOW = parse_time("2027-03-01T12:00")
TERMS = Terms("in/f.dat", 50, NOW + DAY, HOUR, None, False, {"stream": "oper"})


def routing(links, target=TERMS.target, **properties):
    """`links` maps "AB" to the rule of the alias from A to B. The file starts at A."""
    graph = {}
    for (sender, receiver), rule in links.items():
        graph.setdefault(sender, {})[receiver] = parse_alias_rule(rule)
    schedulers = {name: parse_properties(DestinationProperties, its).scheduler for name, its in properties.items()}
    return route(graph, "A", TERMS._replace(target=target), NOW, schedulers)


def received(links, *target):
    routes = routing(links, *target).routes
    assert len({each.destination for each in routes}) == len(routes)
    return {each.destination: each.terms for each in routes}


def test_a_blank_rule_forwards_everything_unchanged_through_chains_and_cycles():
    assert received({"AB": "", "AC": "# all", "BD": "", "CD": "", "DA": "", "DD": ""}) == dict.fromkeys("BCD", TERMS)


def test_a_chain_ends_at_a_link_that_is_not_recursive():
    assert list(received({"AB": "recursive=no", "BC": ""})) == ["B"]


def test_the_next_hop_sees_the_rewritten_file():
    links = {
        "AB": "target=b/$name,priority=1",
        "BC": "(.= b/) target=$destination-$alias/$path",
        "BD": "(.= in/)",
    }
    assert {name: terms[:2] for name, terms in received(links).items()} == {
        "B": ("b/f.dat", 1),
        "C": ("B-C/b/f.dat", 1),
    }


def test_a_direct_alias_wins_over_a_chain_unless_it_turns_the_file_down():
    diamond = {"AB": "", "BC": "priority=2"}
    assert received({**diamond, "AC": "priority=1"})["C"].priority == 1
    assert received({**diamond, "AC": "(=. .nc) priority=1"})["C"].priority == 2


@pytest.mark.parametrize(
    ("rule", "forwarded"),
    [
        (r"(== {(.*)\.dat})", True),
        ("(== in/f.dat)", True),
        ("(!= in/f.dat)", False),
        ("(=. .nc) priority=1\n(.= out/) priority=2", False),
        ("(.= in/, =. .nc)", False),
        ("($name .= f)", True),
        (r"pattern=(.*)\.(dat|nc),ignore=x{1,2}", True),
        ("pattern=f.dat", False),
        ("pattern=.*\nignore=in/.*", False),
        ("(=. .nc)\nignore=.*", False),
        ("(=. .dat) ignore=in/.*\npriority=1", False),
    ],
)
def test_a_file_that_matches_no_rule_is_not_forwarded(rule, forwarded):
    assert bool(received({"AB": rule})) is forwarded


def test_the_first_matching_line_wins_and_the_default_can_stand_anywhere():
    links = {"AB": "priority=3\n(.= in/) priority=1\n(=. .dat) priority=2"}
    assert [received(links, name)["B"].priority for name in ("in/f.dat", "f.dat", "f")] == [1, 2, 3]


@pytest.mark.parametrize("key", ["lifetime", "lifeTime"])
def test_overrides_add_their_delay_once(key):
    terms = received({"AB": f"{key}=P2D;delay=PT1H", "BC": ""})["C"]
    assert (terms.lifetime, terms.scheduled, terms.metadata) == (
        2 * DAY,
        NOW + DAY + 2 * HOUR,
        TERMS.metadata,
    )


def test_asap_never_advances_the_embargo():
    assert received({"AB": "asap=yes"})["B"].scheduled == NOW + DAY
    assert received({"AB": "asap=yes,delay=15m"})["B"].scheduled == NOW + DAY + 900


@pytest.mark.parametrize(
    ("properties", "minutes"),
    [
        ({"A": {"scheduler.delay": "10m"}}, 10),  # of the hour that the file comes with
        ({"A": {"scheduler.delay": "10m"}, "B": {"scheduler.delay": "5m", "scheduler.asap": "yes"}}, 15),
        ({"B": {"scheduler.delay": "5m", "scheduler.force": "(.= in/) asap=yes"}}, 0),
        ({"B": {"incoming.delay": "5m"}}, 0),
    ],
)
def test_asap_drops_all_but_the_delays_that_destinations_impose(properties, minutes):
    assert routing({"AB": "", "BC": "asap=yes"}, **properties).routes[-1].terms.delay == minutes * 60


def test_a_file_whose_hold_cannot_be_worked_out_does_not_pass():
    routes, problems = routing({"AB": "", "BC": ""}, B={"scheduler.force": "($name[0..99] == x) standby=yes"})
    assert (routes, list(problems)) == ([], ["B"])


def test_a_target_can_hold_a_date_from_the_name():
    rule = "target=/mirror/$date/,dateformat=MMdd,datedelta=-1d,datesource=$target[2..12],datepattern=yyyyMMddHH"
    assert received({"AB": rule}, "MT2027010100")["B"].target == "mirror/1231/MT2027010100"


def test_a_rule_that_fails_is_reported_and_blocks_no_other():
    routes, problems = routing({"AB": "target=$name[0..99]", "AC": "", "BD": ""})
    assert [(each.sender, each.destination) for each in routes] == [("A", "C")]
    assert list(problems) == ["B"]
    assert "out of range" in problems["B"]


def test_rules_come_from_the_alias_or_its_property_or_the_common_property():
    properties = parse_properties(DestinationProperties, 'alias.Ec_1 = "priority=1"\nalias.pattern = "priority=2"')
    rules = alias_rules({"Ec_1": "", "B": "", "C": "priority=3"}, properties)
    assert [rule.text for rule in rules.values()] == ["priority=1", "priority=2", "priority=3"]


@pytest.mark.parametrize(
    ("aliases", "problem"),
    [
        ({"ARCHIVES": ""}, "did you mean ARCHIVES"),
        ({"ARCHIVE": "priority=2"}, "keep one"),
        ({"ARCHIVE": "", "B": "(.= a) priorty=2"}, "line 1, column 8: alias to B: .* did you mean priority"),
    ],
)
def test_mistakes_in_a_sender_are_refused(aliases, problem):
    with pytest.raises(InputError, match=problem):
        alias_rules(aliases, parse_properties(DestinationProperties, {"alias.ARCHIVE": "priority=1"}))
