import os
import resource
import shutil
import signal
import subprocess
import time
from datetime import UTC, datetime

import psutil
import pytest

from models.db.ledger import writing
from models.storage import store
from tests.installation import BIN, Installation, eventually

OUT = {"out": {"type": "dissemination", "url": "file:///out"}}


@pytest.fixture
def tw(offline):
    offline.apply(OUT, {"D": {"hosts": {"out": 1}}})
    return offline


def configure(tw, **fields):
    tw.apply({}, {"D": {"hosts": {"out": 1}} | fields})


def seconds(transfer, field):
    return datetime.fromisoformat(transfer[field]).timestamp()


@pytest.mark.parametrize(
    ("arguments", "targets"),
    [
        (["tree/a"], ["a"]),
        (["tree"], ["a", "sub/b"]),
        (["tree/a", "--target", "x/y"], ["x/y"]),
        (["tree/a", "--target", "/x/"], ["x/a"]),
        (["tree", "--target", "x"], ["x/a", "x/sub/b"]),
        (["tree/a", "tree/sub/b", "tree/a", "--target", "x"], ["x/a", "x/b"]),
    ],
)
def test_targets_follow_the_names_given(tw, write, tmp_path, monkeypatch, arguments, targets):
    write("tree/a")
    write("tree/sub/b")
    monkeypatch.chdir(tmp_path)
    assert [receipt["target"] for receipt in tw.json("submit", "D", *arguments)] == targets


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a", "missing"], "missing: No such file or directory"),
        (["a", "other/a"], "would both be delivered as a"),
        (["a", "pipe"], "neither a file nor a directory"),
        (["loop"], "link back to a directory"),
        (["empty"], "there are no files in empty"),
        (["a", "--target", "../a"], "climbs out"),
        (["a", "--priority", "100"], "from 0 to 99"),
        (["a", "--delay", "5"], "needs a unit"),
        (["a", "--at", "01/02/2027"], "is not a time"),
        (["a", "--metadata", "oper"], "expected metadata"),
        ([], "name the files"),
    ],
)
def test_a_wrong_submission_names_its_cause_and_queues_nothing(tw, write, tmp_path, monkeypatch, arguments, cause):
    write("a")
    write("other/a")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").mkdir()
    (write("loop/x").parent / "again").symlink_to(tmp_path / "loop")
    monkeypatch.chdir(tmp_path)
    assert cause in tw.refusal("submit", "D", *arguments)
    assert (tw.transfers("D"), tw.stored()) == ([], [])


def test_a_file_that_can_not_be_read_is_named_and_the_others_are_queued(tw, write):
    assert "1 file could not be queued: /proc/self/mem" in tw.refusal("submit", "D", "/proc/self/mem", write("a"))
    assert ([transfer["target"] for transfer in tw.transfers("D")], len(tw.stored())) == (["a"], 1)


def test_files_are_queued_while_prefect_is_away(tw, write):
    output = tw.attempt("submit", "d", write("a"))
    assert (output.code, output.out, tw.statuses("D")) == (0, "Queued 1 file.\n", ["WAIT"])
    assert "tradewind up" in output.err


def test_the_same_bytes_make_no_second_transfer_but_take_a_new_time_and_priority(tw, write):
    tw.run("submit", "D", write("a"), "--priority", "7")
    assert "unchanged" in tw.run("submit", "D", write("a"))
    assert "updated" in tw.run("submit", "D", write("a"), "--at", "2099-01-01 06:00")
    [transfer] = tw.transfers("D")
    assert (transfer["priority"], transfer["scheduled"], len(tw.stored())) == (7, "2099-01-01T06:00:00Z", 1)
    tw.run("submit", "D", write("a"), "--force")
    assert [(t["status"], t["error"]) for t in tw.transfers("D")] == [
        ("STOP", "superseded by a newer version"),
        ("WAIT", None),
    ]


def test_an_earlier_content_that_comes_back_is_a_new_version(tw, write):
    for content in "ABA":
        tw.run("submit", "D", write("a", content))
    assert tw.statuses("D") == ["STOP", "STOP", "WAIT"]


def test_incoming_defaults_fill_what_a_submission_leaves_out(tw, write):
    defaults = {"priority": "20", "delay": "1h", "lifetime": "2h", "metadata": "time=12,stream=oper,type=fc"}
    configure(tw, properties={"incoming": defaults})
    tw.run("submit", "D", write("a"))
    tw.run("submit", "D", write("b"), "--priority", "5", "--delay", "0", "--metadata", "type=an", "--standby")
    first, second = tw.transfers("D")
    assert (first["priority"], first["label"], first["status"]) == (20, "12-oper-fc", "WAIT")
    assert (second["priority"], second["label"], second["status"]) == (5, "12-oper-an", "HOLD")
    assert seconds(first, "scheduled") - datetime.now(UTC).timestamp() == pytest.approx(3600, abs=60)
    assert seconds(first, "expires") - seconds(first, "scheduled") == 7200


def test_an_alias_can_delay_a_file_but_never_advance_its_embargo(tw, write):
    tw.apply({}, {"A": {"aliases": {"D": "asap=yes", "LATER": "delay=1h"}}, "LATER": {}})
    tw.run("submit", "A", write("a"), "--at", "2099-01-01T00:00")
    tw.run("submit", "A", write("a"), "--at", "2099-02-01T00:00")
    scheduled = [transfer["scheduled"] for destination in ("D", "LATER") for transfer in tw.transfers(destination)]
    assert scheduled == ["2099-02-01T00:00:00Z", "2099-02-01T01:00:00Z"]


def test_requeueon_holds_a_version_that_loses(tw, write):
    configure(tw, properties={"scheduler.requeueon": "$size2 > $size1"})
    for content in ("medium", "tiny", "the longest"):
        tw.run("submit", "D", write("a", content))
    assert tw.statuses("D") == ["STOP", "HOLD", "WAIT"]


def test_max_pending_and_max_file_size_refuse_by_name(tw, write):
    configure(tw, max_pending=2, max_file_size="1K")
    assert "max_file_size" in tw.refusal("submit", "D", write("big", "x" * 1025))
    assert "max_pending of 2" in tw.refusal("submit", "D", write("a"), write("b"), write("c"))
    assert ([transfer["target"] for transfer in tw.transfers("D")], len(tw.stored())) == (["a", "b"], 2)


def test_a_store_at_its_reserve_refuses_submissions(tmp_path, write):
    with Installation(tmp_path, TRADEWIND_STORE_RESERVE=str(shutil.disk_usage(tmp_path).total)).entered() as tw:
        tw.apply({}, {"D": {}})
        assert "the store is full" in tw.refusal("submit", "D", write("a"))
        assert "no room" in tw.run("status")
        assert tw.stored() == []


def test_one_destination_can_not_take_the_whole_store(tw, tmp_path):
    with (tmp_path / "big").open("wb") as sparse:
        sparse.truncate(int(store.room() * 0.9))
    assert "kept for other Destinations" in tw.refusal("submit", "D", tmp_path / "big")


def test_a_write_that_fails_half_way_leaves_nothing(tw, write):
    big = write("big", b"x" * (8 << 20))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
    try:
        refusal = tw.refusal("submit", "D", big)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "the store can't be written" in refusal
    assert (tw.transfers("D"), tw.stored()) == ([], [])


def test_a_submission_that_is_suspended_holds_up_no_other_writer(offline, write):
    offline.apply({}, {"D": {}})
    with writing():  # it is then surely in the midst of a write: waiting for its turn
        process = psutil.Popen([BIN / "tradewind", "submit", "D", write("a")], stdout=subprocess.DEVNULL)
        eventually(lambda: any(file.path.endswith("-turn") for file in process.open_files()))
        process.send_signal(signal.SIGTSTP)
        time.sleep(0.3)
        assert process.status() != psutil.STATUS_STOPPED
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        offline.run("hold", "D")
    finally:
        process.resume()
    assert (process.wait(), offline.statuses("D")) == (0, ["HOLD"])
