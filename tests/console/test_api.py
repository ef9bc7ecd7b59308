"""Logins, permissions, the API and the metrics."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.cluster import fleet, liveness
from rules.catalogue.fields import FieldError
from rules.catalogue.forms import form_fields, read_form
from rules.catalogue.hosts import HostSpec
from tasks.operations import accounts
from tests.console.serving import serving
from tests.installation import Installation
from tests.ledger import steps

OUT = {"out": {"type": "dissemination", "url": "file:///out"}}


@pytest.fixture
def tw(tmp_path, database):
    with Installation(tmp_path, **database).entered() as tw, serving() as tw.console:
        tw.apply(OUT, {"D": {"hosts": {"out": 1}, "aliases": {"E": ""}}, "E": {}})
        yield tw


def add(tw, name, *options):
    return tw.run("user", "add", name, *options).split()[-1]


def log_in(client, name, password, next=""):
    token = re.search(r'name="token" value="(.*?)"', client.get("/login").text)[1]
    return client.post("/login", params={"next": next}, data={"name": name, "password": password, "token": token})


def test_every_route_needs_a_login_and_every_action_more_than_a_viewer(tw):
    viewer, nobody = tw.console.client(auth=("eye", add(tw, "eye", "--client"))), tw.console.client()
    for path, methods in viewer.get("/api/v1/openapi.json").json()["paths"].items():
        url = path.format(destination="D", host="out", action="cancel", id=1)
        for method in methods:
            assert nobody.request(method, url).status_code == (503 if url == "/health" else 401), url
            assert method == "get" or viewer.request(method, url, json={}).status_code == 403, url
    assert viewer.get("/destinations/D").headers["location"] == "/login?next=%2Fdestinations%2FD"
    assert "script-src 'self';" in nobody.get("/login").headers["content-security-policy"]
    tw.run("user", "role", "eye", "operator")
    assert viewer.post("/api/v1/destinations/D/hold").status_code == 200
    assert viewer.post("/api/v1/destinations/D/clean").status_code == 403
    tw.run("user", "password", "eye")
    assert viewer.get("/metrics").status_code == 401


def test_health_and_the_metrics_show_a_silent_mover_or_monitor(tw, monkeypatch):
    client = tw.console.client(auth=("eye", add(tw, "eye", "--client")))

    def seen():
        fleet.forget_fleet()
        gauges = dict(re.findall(r"^tradewind_(\w+)_up\S* (\d)", client.get("/metrics").text, re.MULTILINE))
        return client.get("/health").status_code, gauges

    fleet.beat()
    assert seen() == (503, {"mover": "1", "monitor": "0"})
    liveness.claim_monitoring()
    assert seen() == (200, {"mover": "1", "monitor": "1"})
    steps.skip_ahead(monkeypatch, 20)
    liveness.claim_monitoring()
    assert seen() == (503, {"mover": "0", "monitor": "1"})
    fleet.beat()
    tw.run("apply", tw.catalogue({}, {"FAR": {"transfer_group": "asia"}}, groups={"asia": {}}))
    assert seen() == (503, {"mover": "1", "monitor": "1"})


def test_a_session_needs_its_token_ends_with_its_password_and_guesses_are_throttled(tw):
    password, client = add(tw, "ann", "--role", "operator"), tw.console.client()
    assert "already" in tw.refusal("user", "add", "ANN")
    assert client.post("/login", data={"name": "ann", "password": password}).status_code == 403
    assert log_in(client, "Ann", password, next="//elsewhere.example").headers["location"] == "/"
    token = {"X-CSRF-Token": re.search(r'name="csrf" content="(\w+)"', client.get("/").text)[1]}
    hold = "/api/v1/destinations/D/hold"
    assert client.post(hold).status_code == 403
    assert client.post(hold, headers=token | {"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert client.post(hold, headers=token).status_code == 200
    assert client.get("/destinations/D/edit").status_code == 403
    assert client.post("/login", content=b"x" * 20_000).status_code == 413
    password = tw.run("user", "password", "ann").split()[-1]
    assert client.get("/").status_code == 303
    assert [log_in(client, "ann", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert log_in(client, "ann", password).status_code == 429


def test_a_client_reads_acts_and_restores_a_backup_under_its_own_name(tw, write):
    client = tw.console.client(auth=("robot", add(tw, "robot", "--client", "--role", "administrator")))
    steps.submit(write("f"), "a", "caf\udce9")
    api = "/api/v1/destinations/D"
    assert client.get(f"{api}/transfers").json()["transfers"][0]["target"] == "caf\udce9"
    assert client.get(f"{api}/timeline", params={"q": "CAF"}).json()["total"] == 1
    assert 'tradewind_queued_transfers{destination="D"} 2.0' in client.get("/metrics").text
    assert "say which transfers" in client.post(f"{api}/transfers/cancel", json={}).json()["error"]
    assert client.post(f"{api}/transfers/cancel", json={"query": "a"}).json()["changed"] == 1
    assert client.get("/api/v1/destinations/X").status_code == 404
    for format in ("json", "yaml"):
        backup = client.get("/api/v1/backup", params={"format": format}).content
        assert client.delete("/api/v1/hosts/out").status_code == 200
        assert len(client.post("/api/v1/backup", content=backup).json()["changes"]) == 2
        latest = client.get(f"{api}/changes").json()[0]
        assert (latest["actor"], latest["kind"]) == ("API/robot", "Host allocated")
    theirs = {"backup": {"destinations": [{"destination": {"name": "OLD", "active": True}}]}}
    assert client.post("/api/v1/backup", json=theirs).json()["format"] == "openecpds"
    assert tw.json("status", "OLD")["status"] == "stopped"
    add(tw, "ann")
    person = tw.console.client("ann")
    for path in ("/", "/hosts", "/hosts/out", "/api", "/account", "/destinations/D", "/destinations/E/aliases"):
        assert person.get(path).status_code == 200


def test_a_body_that_is_too_large_or_too_intricate_is_refused_before_it_is_parsed(offline):
    robot, cancel = ("robot", add(offline, "robot", "--client", "--role", "operator")), "/transfers/cancel"
    offline.apply({}, {"D": {}})
    with serving() as console:

        def answer(content, path=cancel, auth=robot):
            url, headers = f"/api/v1/destinations/D{path}", {"Content-Type": "application/json"}
            reply = console.client(auth=auth).post(url, content=content, headers=headers)
            return f"{reply.status_code} {reply.text}"

        assert "No transfer matches" in answer(json.dumps({"ids": list(range(10**12, 10**12 + 200_000))}))
        assert "No transfer matches" in answer(json.dumps({"query": '"' + "[:" * 101 + '"'}))
        assert "at most 200000 items" in answer(json.dumps({"ids": [1] * 200_001}))
        assert "ids: Input should be a valid integer" in answer(json.dumps({"ids": ["x"] * 200_000}))
        assert answer(b" " * (5 << 20), auth=None).startswith("413")
        assert answer(iter([b"{}"]), auth=None).startswith("411")
        assert answer(b"[" * 100_000, auth=None).startswith("401")
        for body in ("[" * 100_000, json.dumps(dict.fromkeys(range(201))), json.dumps({"ids": [""] * 300_000})):
            for encoding in ("utf-8", "utf-16"):
                assert "must be JSON nested at most 8 deep" in answer(body.encode(encoding))
        assert "20,000 values" in answer(json.dumps({"name": [1] * 20_001}), "/copy")


def test_the_first_administrator_is_made_once_and_its_file_goes_with_its_password(offline):
    accounts.ensure_administrator()
    accounts.ensure_administrator()
    file = accounts.first_password_file()
    assert accounts.Gate().check("admin", file.read_text(), None).role == "administrator"
    assert file.stat().st_mode & 0o777 == 0o600
    offline.run("user", "password", "admin")
    assert not file.exists()
    assert [user["name"] for user in offline.json("user", "list")] == ["admin"]


@given(st.sampled_from(["comment", "properties", "max_connections"]), st.text("a1.:=#- \n\r\"'[{&*\x85\u2028"))
def test_whatever_is_typed_changes_or_blames_only_its_own_field(field, text):
    base = HostSpec(**OUT["out"])
    try:
        saved = read_form("hosts", "out", base, {field: text})[0].written()
    except FieldError as error:
        saved = error.field
    else:
        saved["hosts"]["out"].pop(field, None)
    assert field in form_fields("hosts")
    assert saved in (field, {"hosts": OUT})
