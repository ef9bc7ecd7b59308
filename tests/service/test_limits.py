"""Every count here is taken at the server."""

import time

import pytest

from deployments.client import api
from tests.installation import eventually


def fill(server, count):
    """Wait until so many files are in flight, and long enough to see that no more come."""
    eventually(lambda: server.in_flight >= count)
    time.sleep(0.5)


def test_each_destination_has_the_host_s_maximum_to_itself(tw, feed, site, many):
    recipient = site("out")
    recipient.gate.clear()
    destinations = [feed(recipient.host(max_connections=5, directory="/$destination[name]/")) for _ in range(2)]
    for destination in destinations:
        tw.run("submit", destination, many(20))
    fill(recipient, 8)
    assert tw.slots_in_use(recipient.name) == {f"tag:host:{recipient.name}:{d.lower()}": 4 for d in destinations}
    assert tw.host(destinations[0], recipient.name)["active"] == 4
    recipient.gate.set()
    for destination in destinations:
        tw.wait(destination)
    assert (recipient.peak, len(recipient.files())) == (8, 40)
    eventually(lambda: not tw.slots_in_use(recipient.name))


@pytest.mark.parametrize("maximum", [5, 1])
def test_a_shared_maximum_holds_over_all_destinations_and_starves_none(tw, feed, site, many, maximum):
    recipient = site("out")
    recipient.delay = 0.05
    shared = {"ectrans.sharedConnectionLimit": "true"}
    host = recipient.host(max_connections=maximum, directory="/$destination[name]/", properties=shared)
    greedy, late = feed(host), feed(host)
    tw.run("submit", greedy, many(2000))
    eventually(lambda: recipient.in_flight == min(maximum, 4))
    tw.run("submit", late, many(10 * maximum, "few"), "--wait")
    assert recipient.peak == maximum
    assert "WAIT" in tw.statuses(greedy)


def test_a_destination_s_maximum_caps_retrievals_and_deliveries_apart(tw, feed, site, many):
    source, recipient = site("in"), site("out")
    many(12, "in")
    source.gate.clear()
    recipient.gate.clear()
    destination = feed(
        source.host("acquisition", max_connections=-1), recipient.host(max_connections=9), max_connections=5
    )
    tw.run("submit", destination, many(12), "--target", "local/")
    tw.run("discover", destination)
    eventually(lambda: (source.in_flight, recipient.in_flight) == (5, 5))
    source.gate.set()
    recipient.gate.set()
    tw.wait(destination)
    assert (source.peak, recipient.peak, len(recipient.files())) == (5, 5, 24)


def test_the_overall_retrieval_limit_holds_across_destinations(tw, feed, site, many):
    source = site("in")
    many(10, "in")
    source.gate.clear()
    destinations = [feed(source.host("acquisition", max_connections=-1), max_connections=-1) for _ in range(2)]
    for destination in destinations:
        tw.run("discover", destination)
    eventually(lambda: all(tw.flow_runs(f"retrieve/{destination}", "RUNNING") for destination in destinations))
    fill(source, 7)
    source.gate.set()
    for destination in destinations:
        tw.wait(destination)
    assert source.peak == 7
    assert tw.statuses(destinations[1]) == ["HOLD"] * 10


def test_limits_change_under_load_without_interrupting_a_file(tw, site, name, many):
    recipient, destination = site("out"), name()

    def limit(maximum):
        tw.apply(
            recipient.host(max_connections=maximum),
            {destination: {"hosts": {recipient.name: 1}, "max_connections": -1}},
        )

    limit(0)
    tw.run("submit", destination, many(30))
    assert tw.finished_run(f"disseminate/{destination}")["state_type"] == "COMPLETED"
    assert recipient.logins == 0

    recipient.gate.clear()
    limit(3)
    fill(recipient, 3)
    limit(6)
    fill(recipient, 6)
    assert recipient.peak == 6

    limit(2)
    recipient.delay = 0.1
    recipient.gate.set()
    eventually(lambda: len(recipient.published) >= 6)
    recipient.peak = 0
    eventually(lambda: len(recipient.published) >= 12)
    assert recipient.peak == 2

    recipient.gate.clear()
    limit(-1)
    eventually(lambda: recipient.in_flight >= 10)
    recipient.gate.set()
    tw.wait(destination)
    assert {transfer["tries"] for transfer in tw.transfers(destination)} == {1}


def test_a_full_host_makes_files_wait_rather_than_spill(tw, feed, site, many):
    primary, fallback = site("primary"), site("fallback")
    primary.delay = 0.05
    tw.run("submit", feed(primary.host(max_connections=1), fallback.host()), many(8), "--wait")
    assert (len(primary.files()), fallback.logins) == (8, 0)


def test_slots_that_leaked_in_prefect_are_freed_when_a_lane_needs_them(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host())
    api.call(
        "PATCH", f"/v2/concurrency_limits/tag:destination:{destination.lower()}:dissemination", {"active_slots": 4}
    )
    tw.run("submit", destination, write("a"), "--wait")
    eventually(lambda: not tw.slots_in_use(f":{destination.lower()}:"))
