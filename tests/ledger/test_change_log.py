import getpass

import pytest
import sqlalchemy as sa

from models.db.ledger import writing
from rules.catalogue.specs import Catalogue
from tasks.operations import actions
from tests.installation import Installation

SHARED = {"type": "dissemination", "url": "sftp://feeds@127.0.0.1:2222", "credentials": "top-secret-login"}


@pytest.fixture
def tw(tw):
    tw.apply({"shared": SHARED}, {"A": {"hosts": {"shared": 1}}, "B": {"hosts": {"shared": 7}}})
    return tw


def latest(tw, destination):
    entry = tw.json("changes", destination)[0]
    return entry["kind"], entry["host"] and entry["host"]["priority"]


def test_a_change_of_settings_has_its_user_its_time_and_both_comparisons(tw):
    for maximum in (5, 6):
        tw.apply({}, {"A": {"hosts": {"shared": 1}, "max_connections": maximum}})
    entry = tw.json("changes", "A")[1]
    assert (entry["actor"], entry["kind"], entry["at"][-1]) == (getpass.getuser(), "settings changed", "Z")
    assert entry["vs_previous"] == [{"field": "max_connections", "from": 4, "to": 5}]
    assert entry["vs_current"] == [{"field": "max_connections", "from": 5, "to": 6}]
    assert "max_connections: 5 -> 6" in tw.run("changes", "A", "--vs-current").splitlines()[2]


def test_allocation_priority_and_removal_are_told_apart_and_compare_only_with_before(tw):
    for hosts in ({"shared": 1, "out": 2}, {"shared": 1, "out": 3}, {"shared": 1}):
        tw.apply({}, {"A": {"hosts": hosts}})
    entries = tw.json("changes", "A")[2::-1]
    assert [(entry["kind"], entry["vs_previous"], entry["vs_current"]) for entry in entries] == [
        ("Host allocated", [{"field": "priority", "from": None, "to": 2}], None),
        ("Host priority changed", [{"field": "priority", "from": 2, "to": 3}], None),
        ("Host removed", [{"field": "priority", "from": 3, "to": None}], None),
    ]


def test_a_shared_host_s_fate_is_in_every_destination_that_had_it_and_its_identity_outlives_it(tw):
    steps = [
        (["disable", "shared"], "disabled"),
        (["enable", "shared"], "enabled"),
        (["delete", "host", "shared", "--yes"], "deleted"),
    ]
    for command, fate in steps:
        tw.run(*command)
        assert (latest(tw, "A"), latest(tw, "B")) == ((f"Host {fate}", 1), (f"Host {fate}", 7))
    assert tw.json("changes", "B")[0]["host"] == {"id": 2, "name": "shared", "address": "127.0.0.1:2222", "priority": 7}
    assert "top-secret-login" not in tw.run("changes", "B", "--json")
    assert latest(tw, "D") == ("Host allocated", 1)


def test_copying_records_the_allocations_and_a_copied_destination_starts_stopped(tw):
    tw.run("copy", "host", "shared", "twin", "--into", "B")
    assert latest(tw, "B") == ("Host allocated", 8)
    tw.run("copy", "destination", "B", "C")
    assert [entry["kind"] for entry in tw.json("changes", "C")] == ["Host allocated", "Host allocated", "created"]
    assert tw.json("status", "C")["status"] == "stopped"


def test_what_changes_nothing_or_fails_leaves_no_entry(tw):
    before = tw.json("changes", "A")
    tw.apply({"shared": SHARED}, {"A": {"hosts": {"shared": 1}}})
    tw.run("enable", "shared")
    tw.run("release", "A")
    tw.refusal("apply", tw.catalogue({}, {"A": {"hosts": {"shared": 2, "nowhere": 3}}}))
    assert "confirm it with --yes" in tw.refusal("delete", "host", "shared")
    assert tw.json("changes", "A") == before


def test_an_api_client_is_named_and_anonymous_or_excluded_actors_are_not_recorded(tmp_path):
    with Installation(tmp_path, TRADEWIND_DONT_RECORD_ACTIONS="robot, API/sync").entered() as tw:
        for number, actor in enumerate(["API/portal", None, "robot", "API/sync"]):
            actions.apply(Catalogue(destinations={"A": {"comment": str(number)}}), actor=actor)
        assert [entry["actor"] for entry in tw.json("changes", "A")] == ["API/portal"]
        assert tw.json("status", "A")["comment"] == "3"


def test_a_change_stands_when_it_can_not_be_recorded(tw):
    with writing() as db:
        db.execute(sa.text('DROP TABLE "change"'))
    output = tw.attempt("disable", "shared")
    assert (output.code, "is not in the change log" in output.err) == (0, True)
    assert tw.host("A", "shared")["enabled"] is False


def test_a_host_that_an_operator_disabled_stays_so_until_a_catalogue_mentions_it(tw):
    tw.run("disable", "shared")
    tw.apply({"shared": SHARED | {"comment": "edited"}})
    assert tw.host("A", "shared")["enabled"] is False
    tw.apply({"shared": SHARED | {"enabled": True}})
    tw.apply({"shared": SHARED})
    assert tw.host("A", "shared")["enabled"] is True


def test_an_edit_of_its_source_host_is_in_a_destination_s_log(tw):
    source = {"type": "source", "url": "file:///archive"}
    tw.apply({"origin": source}, {"A": {"hosts": {"shared": 1}, "source_host": "origin"}})
    tw.apply({"origin": source | {"max_connections": 2}})
    assert latest(tw, "A") == ("Host settings changed", 0)
