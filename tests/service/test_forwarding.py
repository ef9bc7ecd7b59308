import hashlib
import os
import time

from tests.installation import eventually
from tests.servers.openssh import openssh


def test_a_feed_goes_between_openssh_servers_byte_for_byte_and_only_once(tw, feed, name, write, tmp_path):
    sent = {f"{number}.grib": os.urandom(number * 997) for number in range(60)} | {"big": os.urandom(20 << 20)}
    for file, content in sent.items():
        write(f"in/{file}", content)
    with openssh(tmp_path / "sshd") as sshd:
        tw.spawn("tradewind", "credentials", "set", "key", "--private-key", sshd.private_key)
        host = {"url": sshd.url, "credentials": "key"}
        destination = feed(
            {
                name("in"): host
                | {"type": "acquisition", "directory": f"{tmp_path}/in/", "acquisition_frequency": "50w"}
            },
            {name("out"): host | {"type": "dissemination", "directory": f"{tmp_path}/out/new/"}},
        )
        tw.run("discover", destination)
        tw.wait(destination)
        out = tmp_path / "out" / "new"
        assert {path.name: path.read_bytes() for path in out.iterdir()} == sent
        transfers = tw.transfers(destination)
        assert {t["target"]: t["checksum"] for t in transfers} == {
            f: hashlib.sha256(c).hexdigest() for f, c in sent.items()
        }
        assert {(t["status"], t["tries"]) for t in transfers} == {("DONE", 1)}
        assert transfers[0]["delivered"] == f"{out}/{transfers[0]['target']}"
        assert "verified: size" in tw.history(transfers[0])[-1]

        for path in out.iterdir():
            path.unlink()
        tw.run("discover", destination)
        tw.wait(destination)
    assert list(out.iterdir()) == []
    assert len(tw.transfers(destination)) == len(sent)
    eventually(lambda: sum(e["payload"]["count"] for e in tw.events(destination, "transfers.delivered")) == len(sent))


def test_awkward_names_arrive_as_they_are(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    names = ["a b", " x", "a%20b", "-x", "café", os.fsdecode(b"caf\xe9"), "$name", "[red]<b>'\""]
    for file in [*names, "line\nbreak"]:
        write(f"in/{file}", os.fsencode(file))
    destination = feed(source.host("acquisition"), recipient.host())
    tw.run("discover", destination)
    tw.wait(destination)
    assert recipient.files() == {file: os.fsencode(file) for file in names}
    assert sorted(transfer["target"] for transfer in tw.transfers(destination)) == sorted(names)
    assert "control character" in tw.run("status", destination)


def test_files_leave_by_priority_then_time_and_an_urgent_one_goes_next(tw, feed, site, many, write):
    recipient = site("out")
    destination = feed(recipient.host(max_connections=1))
    recipient.gate.clear()
    tw.run("submit", destination, many(5))
    eventually(lambda: recipient.in_flight)
    tw.run("submit", destination, write("soon"), "--priority", "50")
    tw.run("submit", destination, write("urgent"), "--priority", "0")
    recipient.gate.set()
    tw.wait(destination)
    assert recipient.published == ["/f0000", "/urgent", "/soon", "/f0001", "/f0002", "/f0003", "/f0004"]


def test_newest_order_sends_fresh_data_first(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host(max_connections=1), properties={"scheduler.order": "newest"})
    tw.run("hold", destination)
    for file, priority in [("old", 99), ("urgent", 1), ("new", 99)]:
        tw.run("submit", destination, write(file), "--priority", priority)
    tw.run("release", destination)
    tw.wait(destination)
    assert recipient.published == ["/urgent", "/new", "/old"]


def test_no_file_leaves_before_its_time(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host())
    earliest = time.time() + 3
    tw.run("submit", destination, write("embargoed"), "--delay", "3s")
    eventually(lambda: recipient.opened)
    assert time.time() >= earliest


def test_a_file_for_later_is_not_waited_for(tw, feed, site, write):
    destination = feed(site("out").host())
    assert "scheduled for 2099-01-01T05:00:00Z" in tw.run(
        "submit", destination, write("a"), "--at", "2099-01-01T06:00+01:00"
    )
    tw.wait(destination)
    assert (tw.statuses(destination), tw.flow_runs(f"disseminate/{destination}")) == (["WAIT"], [])


def test_a_newer_version_waits_for_the_one_being_sent_and_wins(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host())
    recipient.gate.clear()
    for version in ("one", "two", "three"):
        tw.run("submit", destination, write("latest", version))
        eventually(lambda: recipient.in_flight)
    recipient.gate.set()
    tw.wait(destination)
    assert tw.statuses(destination) == ["DONE", "STOP", "DONE"]
    assert recipient.files() == {"latest": b"three"}
    assert recipient.peak == 1


def test_two_destinations_never_write_one_remote_path_at_once(tw, feed, site, write):
    recipient = site("out")
    recipient.gate.clear()
    destinations = [feed(recipient.host()), feed(recipient.host())]
    for destination in destinations:
        tw.run("submit", destination, write("same", destination))
    eventually(lambda: any("same path" in note for d in destinations for note in tw.history(tw.transfers(d)[0])))
    recipient.gate.set()
    for destination in destinations:
        tw.wait(destination)
    assert (recipient.published, recipient.peak) == (["/same", "/same"], 1)


def test_a_connection_that_died_while_idle_is_replaced_without_a_failure(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host(retry_count=1))
    tw.run("submit", destination, write("a"), "--wait")
    recipient.stop()
    recipient.start()
    tw.run("submit", destination, write("b"), "--wait")
    assert [transfer["tries"] for transfer in tw.transfers(destination)] == [1, 1]
    assert tw.host(destination, recipient.name)["failures"] == 0


def test_hold_stops_deliveries_while_retrieval_goes_on(tw, feed, site, many):
    source, recipient = site("in"), site("out")
    many(3, "in")
    destination = feed(source.host("acquisition"), recipient.host())
    tw.run("hold", destination)
    tw.run("discover", destination)
    eventually(lambda: tw.statuses(destination) == ["WAIT"] * 3)
    assert tw.finished_run(f"disseminate/{destination}")["state_type"] == "COMPLETED"
    assert "it is held" in tw.refusal("wait", destination, "--timeout", "0")
    assert recipient.logins == 0
    tw.run("release", destination)
    tw.wait(destination)
    assert len(recipient.files()) == 3


def test_stop_lets_running_files_finish_and_now_interrupts_them(tw, feed, site, many):
    recipient = site("out")
    destination = feed(recipient.host(max_connections=1))
    recipient.gate.clear()
    tw.run("submit", destination, many(3))
    eventually(lambda: recipient.in_flight)
    tw.run("stop", destination)
    recipient.gate.set()
    eventually(lambda: tw.flow_runs(f"disseminate/{destination}", "COMPLETED"))
    assert tw.statuses(destination) == ["DONE", "WAIT", "WAIT"]

    recipient.gate.clear()
    tw.run("release", destination)
    eventually(lambda: recipient.in_flight)
    tw.run("stop", destination, "--now")
    eventually(lambda: tw.statuses(destination) == ["DONE", "INTR", "WAIT"])
    eventually(lambda: list(recipient.files()) == ["f0000"])
    recipient.gate.set()
    tw.run("release", destination)
    tw.wait(destination)
    assert [transfer["tries"] for transfer in tw.transfers(destination)] == [1, 2, 1]


def test_a_damaged_copy_is_never_delivered(tw, feed, site, write):
    recipient = site("out")
    destination = feed(recipient.host())
    tw.run("hold", destination)
    before = set(tw.stored())
    tw.run("submit", destination, write("a", "the right bytes"))
    [copy] = set(tw.stored()) - before
    copy.write_text("the wrong bytes")
    tw.run("release", destination)
    tw.wait(destination)
    [transfer] = tw.transfers(destination)
    assert transfer["status"] == "FAIL"
    assert "does not match its checksum" in transfer["error"]
    eventually(lambda: recipient.files() == {})
    assert recipient.published == []
    eventually(lambda: tw.events(destination, "transfers.failed"))


def test_a_lost_copy_of_an_acquired_file_is_fetched_again(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a", "only here")
    destination = feed(source.host("acquisition"), recipient.host())
    tw.run("hold", destination)
    tw.run("discover", destination)
    eventually(lambda: tw.statuses(destination) == ["WAIT"])
    next(copy for copy in tw.stored() if copy.stat().st_size == 9 and copy.read_text() == "only here").unlink()
    tw.run("release", destination)
    tw.wait(destination)
    assert recipient.files() == {"a": b"only here"}


def test_a_file_host_can_not_reach_into_the_home(tw, feed, name):
    secrets = {"type": "acquisition", "url": f"file://{tw.home}/secrets", "acquisition_frequency": "50w"}
    destination = feed({name("in"): secrets})
    assert tw.finished_run(f"discover/{destination}")["state_type"] == "FAILED"
    assert tw.transfers(destination) == []
