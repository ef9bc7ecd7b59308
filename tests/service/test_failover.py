import time

from tests.installation import eventually
from tests.servers.openssh import openssh


def test_a_lone_file_reaches_the_fallback_at_no_cost_to_its_attempts(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(primary.host(), fallback.host())
    primary.stop()
    tw.run("submit", destination, write("a"), "--wait")
    [transfer] = tw.transfers(destination)
    assert (transfer["host"], transfer["tries"]) == (fallback.name, 1)
    assert tw.host(destination, primary.name)["failures"] == 2
    assert len(eventually(lambda: tw.events(destination, "destination.failover"))) == 1
    [failed] = tw.events(destination, "host.failed")
    assert "connection refused" in failed["payload"]["message"]

    eventually(lambda: not tw.flow_runs(f"disseminate/{destination}", "RUNNING"))
    primary.start()
    tw.run("submit", destination, write("b"), "--wait")
    assert sorted(fallback.files()) == ["a", "b"], "the selection outlives the run"


def test_lanes_that_fail_together_count_once_and_leave_nothing_behind(tw, feed, site, many):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(primary.host(retry_frequency="2s"), fallback.host())
    primary.gate.clear()
    tw.run("submit", destination, many(12))
    eventually(lambda: primary.in_flight == 4)
    primary.stop()
    primary.gate.set()
    primary.start()
    tw.wait(destination)
    assert sorted(primary.files()) == [f"f{number:04}" for number in range(12)]
    assert fallback.logins == 0


def test_a_failing_host_is_tried_by_one_lane_at_a_time(tw, feed, site, many):
    recipient = site("out")
    recipient.password = "changed"
    destination = feed(recipient.host(retry_count=50, retry_frequency="100ms"))
    tw.run("submit", destination, many(20))
    eventually(lambda: tw.host(destination, recipient.name)["failures"] >= 3)
    tried, counted = len(recipient.passwords_seen), tw.host(destination, recipient.name)["failures"]
    eventually(lambda: tw.host(destination, recipient.name)["failures"] >= counted + 5)
    assert len(recipient.passwords_seen) - tried <= tw.host(destination, recipient.name)["failures"] - counted + 2
    assert {transfer["tries"] for transfer in tw.transfers(destination)} == {1}


def test_the_primary_is_used_again_once_a_probe_finds_it_well(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(primary.host(retry_count=1), fallback.host(), reset_frequency="300ms")
    primary.stop()
    for file in "ab":
        tw.run("submit", destination, write(file), "--wait")
        time.sleep(0.4)
    assert tw.host(destination, primary.name)["failures"] == 1, "a probe that fails moves nothing"
    primary.start()
    tw.run("submit", destination, write("c"), "--wait")
    assert (list(primary.files()), sorted(fallback.files())) == (["c"], ["a", "b"])
    assert len(eventually(lambda: tw.events(destination, "host.recovered"))) == 1
    assert len(tw.events(destination, "host.failed")) == 1


def test_return_goes_back_to_the_primary_after_each_success(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(primary.host(retry_count=1), fallback.host(), on_host_failure="return")
    primary.stop()
    tw.run("submit", destination, write("a"), "--wait")
    primary.start()
    tw.run("submit", destination, write("b"), "--wait")
    assert (list(fallback.files()), list(primary.files())) == (["a"], ["b"])


def test_a_destination_is_held_when_its_passes_are_used_up(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    destination = feed(
        primary.host(retry_count=1), fallback.host(retry_count=1), retry_count=2, retry_frequency="100ms"
    )
    primary.stop()
    fallback.stop()
    tw.run("submit", destination, write("a"))
    eventually(lambda: tw.events(destination, "destination.held"))
    assert tw.json("status", destination)["status"] == "held"
    assert [host["failures"] for host in tw.json("status", destination)["hosts"]] == [2, 2]
    primary.start()
    tw.run("release", destination)
    tw.wait(destination)
    assert list(primary.files()) == ["a"]


def test_a_file_that_the_primary_refuses_is_offered_to_the_fallback(tw, feed, site, write):
    primary, fallback = site("primary"), site("fallback")
    primary.refuse = lambda path: path.startswith("/closed/")
    destination = feed(primary.host(), fallback.host())
    tw.run("submit", destination, write("a"), "--target", "closed/a", "--wait")
    tw.run("submit", destination, write("b"), "--wait")
    assert (list(fallback.files()), list(primary.files())) == (["closed/a"], ["b"])


def test_a_primary_that_refuses_every_file_loses_the_selection(tw, feed, site, many):
    primary, fallback = site("primary"), site("fallback")
    primary.refuse = lambda path: True
    destination = feed(primary.host(), fallback.host())
    tw.run("submit", destination, many(30), "--wait")
    assert len(fallback.files()) == 30
    assert tw.host(destination, fallback.name)["selected"]


def test_a_file_that_every_host_refuses_is_put_off_without_delaying_the_others(tw, feed, site, write, many):
    primary, fallback = site("primary"), site("fallback")
    primary.refuse = fallback.refuse = lambda path: path.startswith("/closed/")
    destination = feed(primary.host(retry_frequency="50ms"), fallback.host(retry_frequency="50ms"))
    tw.run("submit", destination, write("a"), "--target", "closed/a", "--priority", "0")
    tw.run("submit", destination, many(10))
    tw.wait(destination)
    refused = tw.transfers(destination)[0]
    assert (refused["status"], refused["tries"]) == ("RETR", 5)
    assert "put off for 10m" in tw.history(refused)[-1]
    assert (len(primary.files()), fallback.files()) == (10, {})
    assert tw.host(destination, primary.name)["selected"]


def test_a_file_fails_after_its_last_put_off(tw, feed, site, write):
    recipient = site("out")
    recipient.refuse = lambda path: True
    destination = feed(recipient.host(retry_frequency="10ms"), start_frequency="50ms", max_requeue=2)
    assert "a is FAIL" in tw.refusal("submit", destination, write("a"), "--wait")
    assert len(recipient.refused) == 4
    eventually(lambda: tw.events(destination, "transfers.failed"))


def test_a_missing_block_and_a_wrong_password_are_named_and_lose_nothing(tw, site, name, write):
    recipient, destination, block = site("out"), name(), name("block")
    catalogue = tw.catalogue(recipient.host(credentials=block), {destination: {"hosts": {recipient.name: 1}}})
    assert f"tradewind credentials set {block}" in tw.attempt("apply", catalogue).err
    tw.run("submit", destination, write("a"))
    eventually(lambda: f"no credentials block {block}" in tw.run("status", destination))

    tw.spawn("tradewind", "credentials", "set", block, "--password-stdin", input="hunter2")
    eventually(lambda: "password" in (tw.transfers(destination)[0]["error"] or ""))
    logs = [line for run in tw.flow_runs(f"disseminate/{destination}") for line in tw.logs(run)]
    assert "hunter2" not in str([logs, tw.run("status", destination), tw.run("export")])

    tw.spawn("tradewind", "credentials", "set", block, "--password-stdin", input="secret\r\n")
    tw.wait(destination)
    assert list(recipient.files()) == ["a"]


def test_a_changed_host_key_is_refused_with_the_command_that_accepts_it(tw, feed, name, block, write, tmp_path):
    with openssh(tmp_path / "old") as sshd:
        key = block(private_key=sshd.private_key.read_text())
        host = {"type": "dissemination", "url": sshd.url, "credentials": key, "directory": f"{tmp_path}/out/"}
        destination = feed({name("out"): host})
        tw.run("submit", destination, write("a"), "--wait")
    with openssh(tmp_path / "new", Port=sshd.port, AuthorizedKeysFile=sshd.authorized_keys):
        tw.run("submit", destination, write("b"))
        [problem] = eventually(lambda: [p for p in tw.json("status", destination)["problems"] if "has changed" in p])
        assert not (tmp_path / "out" / "b").exists()
        tw.run(*problem.partition("run: tradewind ")[2].split())
        tw.wait(destination)
    assert (tmp_path / "out" / "b").exists()
