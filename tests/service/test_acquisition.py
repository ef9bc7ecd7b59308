import os
import threading
import time

from models.db.ledger import BATCH
from tests.installation import eventually
from tests.service.steps import age_records, discover


def test_a_fresh_file_is_taken_on_the_second_look_and_a_growing_one_is_left(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/finished", age=0)
    growing, stop = write("in/growing", "", age=0), threading.Event()

    def grow():
        while not stop.wait(0.02):
            with growing.open("a") as file:
                file.write("more")

    destination = feed(source.host("acquisition", properties={"acquisition.settle": "400ms"}), recipient.host())
    writer = threading.Thread(target=grow)
    writer.start()
    try:
        run = tw.finished_run(f"discover/{destination}")
        tw.wait(destination)
    finally:
        stop.set()
        writer.join()
    assert run["state_type"] == "COMPLETED"
    assert list(recipient.files()) == ["finished"]
    discover(tw, destination)
    assert recipient.files()["growing"] == growing.read_bytes()


def test_a_changed_file_goes_again_and_a_touched_one_does_not(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    destination = feed(source.host("acquisition"), recipient.host())
    for content, age in [("AAAA", 3000), ("BBBB", 2000), ("BBBB", 1000)]:
        write("in/latest", content, age)
        discover(tw, destination)
    assert recipient.published == ["/latest", "/latest"]
    assert recipient.files() == {"latest": b"BBBB"}
    assert tw.statuses(destination) == ["DONE", "DONE"]


def test_a_change_during_the_download_discards_it(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a", "first")
    destination = feed(source.host("acquisition"), recipient.host())
    source.gate.clear()
    tw.run("discover", destination)
    eventually(lambda: source.in_flight)
    write("in/a", "second, longer", age=1000)
    source.gate.set()
    eventually(recipient.files)
    tw.wait(destination)
    assert (recipient.published, recipient.files()) == (["/a"], {"a": b"second, longer"})


def test_an_unreadable_file_fails_visibly_and_is_fetched_once_it_can_be_read(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/open")
    write("in/secret")
    source.refuse = lambda path: path == "/secret"
    destination = feed(source.host("acquisition"), recipient.host())
    for _ in range(2):
        discover(tw, destination)
    [failed] = [transfer for transfer in tw.transfers(destination) if transfer["status"] == "FAIL"]
    assert "permission denied" in failed["error"].lower()
    assert list(recipient.files()) == ["open"]
    source.refuse = lambda path: False
    discover(tw, destination)
    assert tw.statuses(destination) == ["DONE", "DONE"]
    assert len(eventually(lambda: tw.events(destination, "transfers.failed"))) == 1


def test_a_failed_or_empty_listing_forgets_nothing(tw, feed, site, write, tmp_path):
    source = site("in")
    write("in/data/a")
    destination = feed(source.host("acquisition", directory="/data/\n/not-yet/"))
    discover(tw, destination)
    source.stop()
    run = tw.finished_run(f"discover/{destination}")
    assert (run["state_type"], "connection refused" in run["state"]["message"]) == ("FAILED", True)
    source.start()
    (tmp_path / "in/data").rename(tmp_path / "in/away")
    assert tw.finished_run(f"discover/{destination}")["state_type"] == "COMPLETED"
    (tmp_path / "in/away").rename(tmp_path / "in/data")
    discover(tw, destination)
    assert source.opened == ["/data/a"]


def test_a_directory_that_shifts_by_a_time_zone_has_not_changed(tw, feed, site, write):
    source = site("in")
    paths = [write(f"in/{file}") for file in "abc"]
    destination = feed(source.host("acquisition"))
    discover(tw, destination)
    for path in paths:
        os.utime(path, (time.time(), path.stat().st_mtime + 3600))
    discover(tw, destination)
    assert len(source.opened) == 3


def test_two_files_with_one_target_are_reported_and_neither_replaces_the_other(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/00/t2m", "midnight")
    write("in/12/t2m", "noon")
    destination = feed(source.host("acquisition", directory="/00/\n/12/"), recipient.host())
    for _ in range(2):
        discover(tw, destination)
    assert recipient.files() == {"t2m": b"midnight"}
    assert [(t["status"], t["error"]) for t in tw.transfers(destination)] == [
        ("DONE", None),
        ("FAIL", "/12/t2m: its target t2m is also that of /00/t2m"),
    ]


def test_marked_files_are_not_fetched_and_later_ones_are(tw, feed, site, write):
    source = site("in")
    write("in/old")
    destination = feed(source.host("acquisition"))
    assert "Marked 1 file" in tw.run("discover", destination, "--mark-seen")
    write("in/new")
    discover(tw, destination)
    assert source.opened == ["/new"]


def test_a_listing_that_is_still_being_recorded_as_retrieval_begins_is_fetched_whole_and_once(tw, feed, site, many):
    source, count = site("in"), BATCH + 50
    many(count, "in")
    discover(tw, feed(source.host("acquisition", properties={"acquisition.settle": "0"})))
    assert sorted(source.opened) == [f"/f{number:04}" for number in range(count)]


def test_retrieval_pauses_at_max_stored_and_goes_on_as_files_are_delivered(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    for number in range(6):
        write(f"in/{number}", str(number) * 1000)
    write("in/huge", "x" * 4000)
    destination = feed(source.host("acquisition"), recipient.host(), max_stored=3500)
    tw.run("hold", destination)
    tw.run("discover", destination)
    eventually(lambda: tw.events(destination, "store.full"))
    assert tw.json("status", destination)["stored"] == 3000
    assert "max_stored" in tw.refusal("submit", destination, write("more", "x" * 1000))
    tw.run("release", destination)
    tw.wait(destination)
    assert sorted(recipient.files()) == list("012345")
    assert "may ever store" in next(t["error"] for t in tw.transfers(destination) if t["target"] == "huge")


def test_standby_retrieves_and_then_holds(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a")
    destination = feed(source.host("acquisition", directory="[standby=yes;priority=7]/"), recipient.host())
    discover(tw, destination)
    [transfer] = tw.transfers(destination)
    assert (transfer["status"], transfer["priority"], bool(transfer["checksum"])) == ("HOLD", 7, True)
    assert recipient.logins == 0


def test_deleteoriginal_deletes_what_is_stored_and_takes_the_name_again(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/unreadable")
    source.refuse = lambda path: path == "/unreadable"
    destination = feed(source.host("acquisition", directory="[deleteoriginal=yes]/"), recipient.host())
    os.utime(write("in/a"), (1e9, 1e9))
    discover(tw, destination)
    eventually(lambda: list(source.files()) == ["unreadable"])

    os.utime(write("in/a"), (1e9, 1e9))
    discover(tw, destination)
    age_records(300)
    discover(tw, destination)
    assert list(source.files()) == ["unreadable"]
    assert recipient.published == ["/a", "/a"]


def test_a_delete_line_removes_old_files_but_none_that_awaits_retrieval(tw, feed, site, write):
    source = site("in")
    for file, age in [("old.log", 200_000), ("young.log", 600), ("old.grib", 200_000)]:
        write(f"in/{file}", age=age)
    source.refuse = lambda path: True
    destination = feed(source.host("acquisition", directory="/{.*grib}\n[action=delete;fileage>1h]/"))
    discover(tw, destination)
    assert sorted(source.files()) == ["old.grib", "young.log"]
    source.refuse = lambda path: False
    discover(tw, destination)
    discover(tw, destination)
    assert list(source.files()) == ["young.log"]


def test_noretrieval_reads_the_file_only_when_it_is_delivered(tw, feed, site, write):
    source, recipient = site("in"), site("out")
    write("in/a", "left there")
    destination = feed(source.host("acquisition", directory="[noretrieval=yes]/"), recipient.host())
    tw.run("hold", destination)
    tw.run("discover", destination)
    eventually(lambda: tw.statuses(destination) == ["WAIT"])
    assert source.opened == []
    tw.run("release", destination)
    tw.wait(destination)
    assert recipient.files() == {"a": b"left there"}
    assert tw.json("status", destination)["stored"] == 0


def test_an_endless_script_ends_with_a_message_and_other_hosts_go_on(tw, feed, site, write):
    broken, sound = site("broken"), site("in")
    write("in/a")
    destination = feed(broken.host("acquisition", directory="$(js: while (true) {} )"), sound.host("acquisition"))
    run = tw.finished_run(f"discover/{destination}")
    tw.wait(destination)
    assert run["state_type"] == "FAILED"
    assert "script" in run["state"]["message"]
    assert tw.statuses(destination) == ["HOLD"]
