"""An operator's day, through Prefect's deployments, artifacts and notifications."""

import json

import pytest
import yaml

from deployments.client import api
from deployments.client.outbox import send_events
from models.db.ledger import writing
from models.events.outgoing import give
from rules.events import Event
from tests.installation import eventually
from tests.servers.scripted_http import Answer, ScriptedHttpServer


def message(tw, flow, **parameters):
    run = tw.finished_run(f"{flow}/tradewind", **parameters)
    return run["name"], run["state_type"], run["state"]["message"]


def artifacts(key):
    return list(api.every("/artifacts/filter", {"artifacts": {"key": {"any_": [key.lower()]}}}))


def test_a_destination_is_made_fed_and_steered_from_prefect(tw, site, name):
    recipient, destination = site("out"), name()
    catalogue = yaml.safe_dump(
        {"hosts": recipient.host(), "destinations": {destination: {"hosts": {recipient.name: 1}}}}
    )
    assert message(tw, "apply", catalogue=catalogue, operator="night shift") == (
        "apply a catalogue",
        "COMPLETED",
        "Made 2 changes.",
    )
    form = api.call("GET", "/deployments/name/control/tradewind").json()["parameter_openapi_schema"]["properties"]
    assert destination in form["destination"]["enum"]

    assert (
        message(tw, "control", destination=destination, action="hold", operator="day shift")[0] == f"hold {destination}"
    )
    (tw.place / "outbox" / "a").write_text("data")
    assert (
        message(tw, "submit", destination=destination, path=f"{tw.place}/outbox/a", at="2099-01-01")[1] == "COMPLETED"
    )
    assert "is scheduled for 2099" in message(tw, "report", destination=destination, file="a")[2]
    assert (
        message(tw, "transfers", destination=destination, action="reschedule", value="now", query="a")[1] == "COMPLETED"
    )
    assert message(tw, "host", host=recipient.name, action="disable")[1] == "COMPLETED"
    tw.run("release", destination)
    assert recipient.logins == 0
    tw.run("enable", recipient.name)
    eventually(recipient.files)
    actors = [entry["actor"] for entry in tw.json("changes", destination)]
    assert actors[2:] == ["Prefect/day shift", "Prefect/night shift", "Prefect/night shift"]


def test_a_wrong_request_fails_its_run_with_the_cause(tw, feed, write):
    destination = feed()
    (tw.place / "outbox" / "link").symlink_to(write("elsewhere"))
    for path in (tw.place / "outbox" / "link", tw.place / "outbox", tw.home / "secrets"):
        assert "TRADEWIND_SUBMIT_ROOTS" in message(tw, "submit", destination=destination, path=str(path))[2]
    assert "tick Confirm" in message(tw, "control", destination=destination, action="clean")[2]
    assert tw.transfers(destination) == []


def test_artifacts_show_discoveries_and_progress_and_do_not_pile_up(tw, feed, site, many, write):
    source, recipient = site("in"), site("out")
    many(30, "in")
    write("in/![x](y).part")
    recipient.delay = 1
    destination = feed(source.host("acquisition"), recipient.host(max_connections=1))
    for _ in range(2):
        tw.finished_run(f"discover/{destination}")
    eventually(lambda: artifacts(f"dissemination-{destination}"))
    recipient.delay = 0
    [discovery] = artifacts(f"discovery-{destination}--{source.name}")
    assert "| already taken | 30 |" in discovery["data"]
    assert "| ` /![x](y).part ` | has a temporary name |" in discovery["data"]
    eventually(lambda: [each["data"] for each in artifacts(f"dissemination-{destination}")] == [100])
    tw.finished_run("report/tradewind")
    [everything] = artifacts("destinations")
    assert f"| {destination} | Dissemination | active | 0 |" in everything["data"]


def test_stopping_discovery_leaves_retrievals_going(tw, feed, site, write):
    source = site("in")
    write("in/ready")
    write("in/fresh", age=0)
    source.gate.clear()
    destination = feed(source.host("acquisition", properties={"acquisition.settle": "2m"}))
    tw.run("discover", destination)
    eventually(lambda: source.in_flight)
    assert tw.host(destination, source.name)["discovering"]
    tw.run("discover", destination, "--stop")
    source.gate.set()
    tw.run("wait", destination, "--timeout", "20s")
    assert [(transfer["target"], transfer["status"]) for transfer in tw.transfers(destination)] == [("ready", "HOLD")]


def test_a_dead_primary_sends_one_failure_and_one_recovery_notice(tw, feed, site, block, many, write):
    primary, fallback = site("primary"), site("fallback")
    with ScriptedHttpServer() as pager:
        pager.answers["/page"] = Answer(200)
        hook = block("webhook", url=f"{pager.url}/page", method="PUT", allow_private_urls=True)
        destination = feed(primary.host(retry_frequency="10ms"), fallback.host(), notifications=hook)
        primary.stop()
        tw.run("submit", destination, many(20), "--wait")
        tw.run("reconfigure", destination)
        tw.run("submit", destination, write("still down"), "--wait")
        primary.start()
        tw.run("reconfigure", destination)
        tw.run("submit", destination, write("back"), "--wait")
        eventually(lambda: any(b"recovered" in asked.body for asked in pager.asked))
        notices = [json.loads(asked.body) for asked in pager.asked]
    assert [notice["event"] for notice in notices] == ["tradewind.host.failed", "tradewind.host.recovered"]
    assert f"deliveries go to {fallback.name}" in notices[0]["message"]


def test_a_notification_block_gets_the_events_that_are_asked_for(tw, site, name, block, write):
    recipient, destination = site("out"), name()
    with ScriptedHttpServer() as chat:
        chat.answers["/"] = Answer(200)
        spec = {"hosts": {recipient.name: 1}, "notifications": {"block": "not-yet", "events": ["transfers.delivered"]}}
        assert "notifies nobody" in tw.attempt("apply", tw.catalogue(recipient.host(), {destination: spec})).err
        spec["notifications"]["block"] = block(
            "custom-webhook", name="chat", url=chat.url, method="PUT", json_data={"text": "{{body}}"}
        )
        tw.apply({}, {destination: spec})
        tw.run("submit", destination, write("a"), "--wait")
        assert json.loads(eventually(lambda: chat.asked)[0].body) == {"text": "1 file (4 B) delivered"}


def raise_alarms(destination, *messages):
    with writing() as db:
        for text in messages:
            give(db, Event.HELD, destination, text)
    send_events()


def problem(tw, destination):
    return "".join(tw.json("status", destination)["problems"])


@pytest.fixture
def pager():
    with ScriptedHttpServer() as server:
        yield server


def test_alerts_are_kept_in_order_until_their_blocks_take_them(tw, feed, block, pager):
    pager.answers = {"/hook": Answer(500), "/chat": Answer(500)}
    hooked = feed(notifications=block("webhook", url=f"{pager.url}/hook", method="PUT", headers={"X-Key": "k"}))
    chatty = feed(notifications=block("slack-webhook", url=f"json://127.0.0.1:{pager.port}/chat?method=PUT"))
    for destination in (hooked, chatty):
        raise_alarms(destination, "first", "second")
    eventually(lambda: "2 alerts can't be sent" in problem(tw, hooked) and problem(tw, chatty))
    assert "its receiver answers 500" in tw.run("why", hooked)

    pager.answers = {"/hook": Answer(200), "/chat": Answer(200)}
    for destination, path in ((hooked, "/hook"), (chatty, "/chat")):
        eventually(lambda destination=destination: tw.events(destination, "problem.ended"))
        *tries, last = [json.loads(asked.body)["message"] for asked in pager.asked if asked.target == path]
        assert (set(tries), last) == ({"first"}, "second")
        assert len(tw.events(destination, "problem.started")) == 1
    headers = next(asked.headers for asked in pager.asked if asked.target == "/hook")
    assert (headers["content-type"], headers["x-key"]) == ("application/json", "k")


def test_a_deleted_block_is_a_problem_and_one_made_in_its_place_gets_what_waited(tw, feed, block, pager):
    pager.answers["/"] = Answer(200)
    hook = block("webhook", url=pager.url, method="PUT")
    destination = feed(notifications=hook)
    document = api.call("GET", f"/block_types/slug/webhook/block_documents/name/{hook}?include_secrets=true").json()
    api.call("DELETE", f"/block_documents/{document['id']}")
    eventually(lambda: f"there is no notification block {hook}" in problem(tw, destination))
    raise_alarms(destination, "meanwhile")
    api.call(
        "POST",
        "/block_documents/",
        {key: document[key] for key in ("name", "data", "block_type_id", "block_schema_id")},
    )
    assert json.loads(eventually(lambda: pager.asked)[0].body)["message"] == "meanwhile"


def test_an_alert_that_is_rejected_holds_up_no_other(tw, feed, block, pager):
    pager.answers["/"] = [Answer(413), Answer(200), Answer(200)]
    destination = feed(notifications=block("webhook", url=pager.url, method="PUT"))
    raise_alarms(destination, "too long", "short")
    eventually(lambda: len(pager.asked) == 3)
    assert [json.loads(asked.body)["message"] for asked in pager.asked] == ["too long", "short", "too long"]
