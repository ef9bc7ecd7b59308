"""What operators see and do in Prefect."""

import time
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
import sqlalchemy as sa

from deployments.client import api
from deployments.client.outbox import _saved, send_events
from deployments.names import mover_queue
from deployments.sync.reconcile import sync
from models.catalogue.tables import synced
from models.db.ledger import writing
from models.events.outgoing import give
from models.events.tables import outbox
from models.settings import settings
from rules.events import Event
from tests.installation import eventually


def deployment(name):
    response = api.call("GET", f"/deployments/name/{name.lower()}", allow=[404])
    return response.json() if response.is_success else None


def emit(event, destination):
    body = {"event": event, "resource": {"prefect.resource.id": f"tradewind.destination.{destination.lower()}"}}
    api.call("POST", "/events", [body | {"id": str(uuid4()), "occurred": datetime.now(UTC).isoformat()}])


def test_the_server_wants_its_password_and_allows_no_other_origin(tw):
    url = f"http://127.0.0.1:{tw.port}/api"
    assert httpx.post(f"{url}/deployments/filter", trust_env=False).status_code == 401
    preflight = {"Origin": "http://elsewhere.example", "Access-Control-Request-Method": "POST"}
    assert (
        "access-control-allow-origin" not in httpx.options(f"{url}/flows/", headers=preflight, trust_env=False).headers
    )
    assert tw.home.stat().st_mode & 0o777 == 0o700


def test_a_schedule_starts_the_job(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a")
    destination = feed(source.host("acquisition", acquisition_frequency="2s"), recipient.host())
    eventually(recipient.files, 60)
    tw.apply(source.host("acquisition", enabled=False))
    assert deployment(f"discover/{destination}")["schedules"] == []


def test_the_prefect_command_line_starts_the_job(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a")
    destination = feed(source.host("acquisition"), recipient.host())
    tw.prefect("deployment", "run", f"discover/{destination.lower()}")
    assert eventually(recipient.files) == {"a": b"data"}


def test_a_burst_of_events_starts_the_job(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a")
    destination = feed(source.host("acquisition"), recipient.host())
    for _ in range(20):
        emit("tradewind.discovery.requested", destination)
    eventually(lambda: recipient.published)
    assert len(tw.flow_runs(f"discover/{destination}", "PENDING", "RUNNING", "COMPLETED")) < 10


def test_lanes_are_tasks_named_by_host_and_tagged(tw, feed, site, many):
    recipient = site("out")
    destination = feed(recipient.host())
    tw.run("submit", destination, many(200), "--wait")
    [run] = eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "COMPLETED"))
    assert run["state"]["message"].startswith("Delivered 200 files")
    lanes = eventually(lambda: list(api.every("/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})))
    assert len(lanes) <= 4
    assert (lanes[0]["name"], sorted(lanes[0]["tags"])) == (
        recipient.name,
        [f"destination:{destination.lower()}", f"host:{recipient.name}"],
    )


def test_cancelling_a_run_requeues_its_files_and_frees_its_slots(tw, feed, site, many):
    recipient = site("out")
    destination = feed(recipient.host())
    recipient.gate.clear()
    tw.run("submit", destination, many(4))
    eventually(lambda: recipient.in_flight == 4)
    [run] = eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "RUNNING"))
    api.call("POST", f"/flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
    eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "CANCELLED"))
    assert tw.statuses(destination) == ["INTR"] * 4
    eventually(lambda: not tw.slots_in_use(recipient.name))
    assert recipient.files() == {}
    recipient.gate.set()
    tw.run("flush", destination)
    eventually(lambda: tw.statuses(destination) == ["DONE"] * 4)


def test_a_killed_engine_is_replaced_at_once(tw, feed, site, many):
    recipient = site("out")
    destination = feed(recipient.host())
    recipient.gate.clear()
    tw.run("submit", destination, many(8))
    eventually(lambda: recipient.in_flight == 4)
    [run] = eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "RUNNING"))
    tw.run_process(run).kill()
    eventually(lambda: not recipient.in_flight or len(recipient.opened) > 4)
    recipient.gate.set()
    tw.run("wait", destination, "--timeout", "20s")
    assert sorted(recipient.files()) == [f"f{number:04}" for number in range(8)]
    eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "CRASHED"))
    eventually(lambda: not tw.slots_in_use(recipient.name))


def test_a_sync_writes_only_what_changed_and_removes_what_is_gone(tw, site, name):
    source, destination = site("in"), name()
    tw.apply(source.host("acquisition"), {destination: {"hosts": {source.name: 0}}})
    written = {job: deployment(f"{job}/{destination}")["updated"] for job in ("discover", "retrieve", "disseminate")}
    assert sync().changes == 0
    tw.apply(source.host("acquisition", max_connections=2))
    assert tw.limits()[f"tag:host:{source.name}:{destination.lower()}"]["limit"] == 2
    assert {job: deployment(f"{job}/{destination}")["updated"] for job in written} == written

    kept = tw.json("export")
    del kept["destinations"][destination], kept["hosts"][source.name]
    tw.apply(kept["hosts"], kept["destinations"], "--prune")
    assert deployment(f"discover/{destination}") is None
    assert not [name for name in tw.limits() if f":{destination.lower()}" in name]
    assert not [each for each in api.every("/automations/filter", {}) if f"/{destination.lower()} " in each["name"]]


def test_the_automation_by_which_an_earlier_release_notified_is_removed(tw, name):
    trigger = {"type": "event", "posture": "Reactive", "expect": ["tradewind.host.failed"]}
    body = {"name": f"notify about {name()}", "trigger": trigger, "actions": [{"type": "do-nothing"}]}
    id = api.call("POST", "/automations/", body).json()["id"]
    with writing() as db:
        db.execute(synced.insert(), {"key": f"automation {body['name']}", "prefect_id": id, "body": body})
    sync()
    assert not api.call("GET", f"/automations/{id}", allow=[404]).is_success


def test_housekeeping_repairs_what_was_deleted_or_edited_in_prefect(tw, feed, site):
    recipient = site("out")
    destination = feed(recipient.host())
    limit = f"tag:host:{recipient.name}:{destination.lower()}"
    api.call("DELETE", f"/deployments/{deployment(f'disseminate/{destination}')['id']}")
    api.call("PATCH", f"/v2/concurrency_limits/{limit}", {"limit": 99, "active_slots": 2})
    assert tw.finished_run("housekeeping/tradewind")["state_type"] == "COMPLETED"
    assert (tw.limits()[limit]["limit"], tw.limits()[limit]["active_slots"]) == (4, 0)
    emit("tradewind.delivery.requested", destination)
    eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "COMPLETED"))


def test_a_deleted_or_edited_schedule_or_trigger_is_put_back_with_an_event_and_pauses_stay(tw, feed, site):
    sources = [site(directory) for directory in ("deleted", "edited", "paused")]
    destination, bystander = feed(*(source.host("acquisition") for source in sources)), feed()
    before = deployment(f"discover/{destination}")
    path = f"/deployments/{before['id']}"
    deleted, edited, paused = sorted(before["schedules"], key=lambda schedule: schedule["slug"])

    def triggers():
        match = {"prefect.resource.id": f"tradewind.destination.{destination.lower()}"}
        return [each for each in api.every("/automations/filter", {}) if each["trigger"].get("match") == match]

    api.call("PATCH", f"{path}/schedules/{paused['id']}", {"active": False})
    api.call("POST", f"{path}/pause_deployment")
    assert sync(repair=True).changes == 0
    api.call("DELETE", f"{path}/schedules/{deleted['id']}")
    tw.run("reconfigure", destination)
    assert len(deployment(f"discover/{destination}")["schedules"]) == 3
    [started] = eventually(lambda: tw.events(destination, "problem.started"))
    assert f"discover/{destination.lower()} has a deleted or edited schedule" in started["payload"]["message"]
    eventually(lambda: tw.events(destination, "problem.ended"))
    assert (tw.json("status", destination)["problems"], tw.events(bystander, "problem.started")) == ([], [])

    [edited] = [each for each in deployment(f"discover/{destination}")["schedules"] if each["slug"] == edited["slug"]]
    api.call("PATCH", f"{path}/schedules/{edited['id']}", {"schedule": {"cron": "0 0 1 1 *"}})
    api.call(
        "PATCH", f"/deployments/{deployment(f'retrieve/{destination}')['id']}", {"parameters": {"destination": "X"}}
    )
    trigger = triggers()[0]
    renamed = {"name": "mine", "enabled": False, "trigger": trigger["trigger"], "actions": trigger["actions"]}
    api.call("PUT", f"/automations/{trigger['id']}", renamed)
    tw.run("reconfigure", destination)
    after = deployment(f"discover/{destination}")
    assert after["paused"]
    assert {each["slug"]: (each["schedule"]["interval"], each["active"]) for each in after["schedules"]} == {
        each["slug"]: (each["schedule"]["interval"], each is not paused) for each in before["schedules"]
    }
    assert deployment(f"retrieve/{destination}")["parameters"] == {"destination": destination}
    assert [each["name"] for each in triggers() if not each["enabled"]] == [trigger["name"]]
    assert len(triggers()) == 2


@pytest.mark.parametrize("path", ["/work_pools/tradewind/queues/{queue}", "/work_pools/tradewind"])
def test_a_deleted_queue_or_work_pool_is_made_again_and_files_go_on(tw, feed, site, write, path):
    recipient = site("out")
    destination = feed(recipient.host())
    api.call("DELETE", path.format(queue=mover_queue(settings().mover_name)))
    tw.run("reconfigure", destination)
    tw.run("submit", destination, write("a"))
    eventually(recipient.files, 60)
    [started] = eventually(lambda: tw.events(destination, "problem.started"))
    assert started["payload"]["kind"] == "schedule"


def test_the_pause_of_a_common_schedule_outlasts_its_repair(tw):
    def change(**fields):
        probe = deployment("probe/tradewind")
        api.call("PATCH", f"/deployments/{probe['id']}/schedules/{probe['schedules'][0]['id']}", fields)

    change(active=False, schedule={"interval": 9999})
    sync(repair=True)
    [schedule] = deployment("probe/tradewind")["schedules"]
    change(active=True)
    assert (schedule["schedule"]["interval"], schedule["active"]) == (300, False)


def test_prefect_deploy_takes_our_prefect_yaml(tw):
    before = deployment("housekeeping/tradewind")
    tw.prefect("--no-prompt", "deploy", "--all", "--prefect-file", Path(__file__).parents[2] / "prefect.yaml")
    after = deployment("housekeeping/tradewind")
    assert after["updated"] != before["updated"]
    assert (after["id"], after["entrypoint"], after["pull_steps"]) == (before["id"], before["entrypoint"], [])
    assert sync(repair=True).changes == 0


def test_a_run_takes_the_prefect_settings_in_its_job_variables(tw, feed, site):
    id = deployment(f"disseminate/{feed(site('out').host())}")["id"]

    def finished(**variables):
        run = api.call("POST", f"/deployments/{id}/create_flow_run", {"job_variables": {"env": variables}}).json()
        eventually(lambda: api.call("GET", f"/flow_runs/{run['id']}").json()["state_type"] == "COMPLETED")
        return run

    quiet, usual = finished(PREFECT_LOGGING_TO_API_ENABLED="false"), finished()
    eventually(lambda: "Delivered 0 files" in " ".join(tw.logs(usual)))
    assert "Delivered" not in " ".join(tw.logs(quiet))


def test_an_event_that_the_server_took_and_lost_is_sent_again_and_is_then_found_saved(tw, name):
    destination = name()
    with writing() as db:
        give(db, Event.HELD, destination, "lost")
        db.execute(
            outbox.update()
            .where(outbox.c.id == sa.select(sa.func.max(outbox.c.id)).scalar_subquery())
            .values(sent_at=1.0)
        )
    send_events()
    [saved] = eventually(lambda: tw.events(destination, "destination.held"))
    assert _saved([saved, saved | {"id": str(uuid4())}]) == {saved["id"]}


def test_a_short_schedule_is_one_run_and_pausing_it_or_its_pool_stops_the_polls(tw, feed, site, write):
    source = site("in")
    destination = feed(source.host("acquisition", acquisition_frequency="1s"))
    found = deployment(f"discover/{destination}")
    schedule = f"/deployments/{found['id']}/schedules/{found['schedules'][0]['id']}"
    eventually(lambda: source.logins > 2)
    [run] = eventually(lambda: tw.flow_runs(f"discover/{destination}", "RUNNING", "COMPLETED"))
    assert run["state_type"] == "RUNNING"

    for path, pause, resume, said in [
        (schedule, {"active": False}, {"active": True}, "polls of"),
        ("/work_pools/tradewind", {"is_paused": True}, {"is_paused": False}, "work pool"),
    ]:
        api.call("PATCH", path, pause)
        try:
            eventually(lambda: not tw.flow_runs(f"discover/{destination}", "RUNNING", "PENDING"), 60)
            logins = source.logins
            time.sleep(1.5)
            assert (source.logins, said in tw.run("why", destination)) == (logins, True)
        finally:
            api.call("PATCH", path, resume)
        eventually(lambda: tw.flow_runs(f"discover/{destination}", "RUNNING"), 60)
    tw.apply(source.host("acquisition", enabled=False))


def test_a_limit_that_is_lowered_in_prefect_stops_the_lanes_that_it_refuses(tw, feed, site, many, request):
    recipient = site("out")
    recipient.delay = 0.05
    destination = feed(recipient.host())
    limit = f"/v2/concurrency_limits/tag:destination:{destination.lower()}:dissemination"
    housekeeping = f"/deployments/{deployment('housekeeping/tradewind')['id']}"
    request.addfinalizer(lambda: api.call("POST", f"{housekeeping}/resume_deployment"))
    api.call("POST", f"{housekeeping}/pause_deployment")  # or it would put the limit back
    api.call("PATCH", limit, {"limit": 1})
    tw.run("submit", destination, many(1500))
    eventually(lambda: recipient.peak > 1)

    def one_at_a_time():
        recipient.peak = 0
        time.sleep(1)
        return recipient.peak == 1

    eventually(one_at_a_time)


def test_an_urgent_file_goes_before_those_that_are_claimed_ahead(tw, feed, site, many, write):
    recipient = site("out")
    recipient.delay = 0.1
    destination = feed(recipient.host(max_connections=1))
    tw.run("submit", destination, many(100))
    eventually(lambda: len(recipient.published) > 3)
    tw.run("submit", destination, write("urgent"), "--priority", "0")
    before = len(recipient.published)
    eventually(lambda: "/urgent" in recipient.published)
    assert recipient.published.index("/urgent") <= before + 2  # one was being sent, and the next may have been opened
