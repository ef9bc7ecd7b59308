"""What every transfer method must do, against real servers."""

import errno
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rules.entries import Kind
from rules.errors import ChangedError, FileError, HostError, MissingError
from tests.servers import free_port
from tests.transports.sites import deliver, download, stage
from transports.contract import Secrets, Verified

LARGE = random.Random(1).randbytes(9_000_001)  # more than any transport keeps in flight
AWKWARD = ["a b", "a%20b", "a+b", "a#1", "a?x", "100%", "-x", " x", "x ", "prévision", "予報", "a'\"$(b)*"]
IMPATIENT = {"ectrans.streamTimeout": "500ms"}


def test_files_of_any_size_arrive_and_come_back_byte_for_byte(site):
    transport = site.connect()
    for size in 0, 1, 32_768, 131_072, 131_073, len(LARGE):
        assert deliver(transport, site.upload("a", LARGE[:size])) != Verified.NOTHING
        assert site.get("a") == LARGE[:size]
        assert download(transport, site.path("a"), size) == LARGE[:size]
    assert site.names() == {"a"}


def test_a_wrong_expected_size_changes_nothing(site):
    transport = site.connect()
    for size in 0, 100, 700_000:
        site.put("a", LARGE[:size])
        for hint in None, 0, 1, size // 2, size + 1, 10**12:
            assert download(transport, site.path("a"), hint) == LARGE[:size]


def test_awkward_names_stay_as_they_are(site):
    transport = site.connect()
    for name in AWKWARD:
        deliver(transport, site.upload(name, name.encode()))
    assert site.names() == {entry.name for entry in transport.list(site.base)} == set(AWKWARD)
    for name in AWKWARD:
        assert download(transport, site.path(name)) == name.encode()
        transport.remove(site.path(name))
    assert site.names() == set()


def test_a_name_that_is_not_utf8_is_listed_fetched_and_delivered(posix_site):
    name = os.fsdecode(b"caf\xe9.txt")
    posix_site.put(name, b"latin")
    posix_site.put("plain", b"")
    transport = posix_site.connect()
    assert {entry.name for entry in transport.list(posix_site.base)} == {name, "plain"}
    assert download(transport, posix_site.path(name)) == b"latin"
    deliver(transport, posix_site.upload(f"out/{name}", b"again"))
    assert posix_site.get(f"out/{name}") == b"again"


def test_impossible_names_fail_the_file_and_not_the_connection(posix_site):
    transport = posix_site.connect()
    for name in "a\0b", "x" * 300, "\ud800":
        with pytest.raises(FileError) as raised:
            deliver(transport, posix_site.upload(name, b"data"))
        assert str(raised.value).isprintable()
        with pytest.raises(FileError):
            download(transport, posix_site.path(name))
    deliver(transport, posix_site.upload("fine", b"data"))
    assert posix_site.get("fine") == b"data"


def test_the_old_file_stays_until_the_new_one_is_published(site):
    site.put("a", b"the old version")
    transport = site.connect()
    upload = site.upload("a", b"new")
    transport.stage(upload)
    assert site.get("a") == b"the old version"
    transport.publish(upload)
    assert (site.names(), site.get("a")) == ({"a"}, b"new")


def test_writing_in_place_needs_no_publishing(site):
    site.put("a", b"the old version")
    transport = site.connect()
    upload = site.upload("a", b"new", in_place=True)
    transport.stage(upload)
    assert site.get("a") == b"new"
    transport.publish(upload)
    assert site.names() == {"a"}


def test_an_upcoming_file_in_place_is_untouched_until_its_turn(site):
    site.put("b", b"old")
    transport = site.connect()
    first = site.upload("a", b"first")
    transport.stage(first)
    transport.publish(first, site.upload("b", b"new", in_place=True))
    assert download(transport, site.path("b")) == b"old"


def test_a_chain_of_uploads_makes_its_directories(site):
    transport = site.connect()
    names = ["a", "x/y/z/b", "x/y/z/c", "x/d"]
    uploads = [site.upload(name, name.encode()) for name in names]
    for upload, upcoming in zip(uploads, [*uploads[1:], None], strict=True):
        stage(transport, upload)
        transport.publish(upload, upcoming)
    assert {name: site.get(name) for name in site.names()} == {name: name.encode() for name in names}


def test_lanes_may_race_to_make_one_directory(site):
    transports = [site.connect() for _ in range(3)]
    together = threading.Barrier(3, timeout=20)

    def lane(number):
        for turn in range(5):
            together.wait()
            deliver(transports[number], site.upload(f"{turn}/a/b/{number}", b"data"))

    with ThreadPoolExecutor(3) as lanes:
        list(lanes.map(lane, range(3)))
    assert len(site.names()) == 15


def test_an_attempt_whose_temporary_file_was_deleted_cannot_publish(site):
    late, fresh = site.connect(), site.connect()
    stale = site.upload("a", b"stale")
    late.stage(stale)
    fresh.remove(stale.temporary)
    deliver(fresh, site.upload("a", b"fresh"))
    with pytest.raises(FileError, match="temporary file is gone"):
        late.publish(stale)
    assert (site.names(), site.get("a")) == ({"a"}, b"fresh")


def test_the_upcoming_file_goes_through_after_a_failed_publish(posix_site):
    posix_site.put("taken/inside", b"kept")
    transport = posix_site.connect()
    blocked, upcoming = posix_site.upload("taken", b"data"), posix_site.upload("b", b"next")
    transport.stage(blocked)
    with pytest.raises(FileError, match="taken: it is a directory"):
        transport.publish(blocked, upcoming)
    transport.remove(blocked.temporary)
    deliver(transport, upcoming)
    assert posix_site.names() == {"taken/inside", "b"}


def test_an_upcoming_file_that_cannot_be_written_fails_in_its_own_turn(posix_site):
    transport = posix_site.connect()
    for name in "a/under-a-file", "nul\0/b":
        first, upcoming = posix_site.upload("a", b"data"), posix_site.upload(name, b"next")
        transport.stage(first)
        transport.publish(first, upcoming)
        with pytest.raises(FileError) as raised:
            stage(transport, upcoming)
        assert not isinstance(raised.value, MissingError)
    assert posix_site.names() == {"a"}


def test_an_upcoming_file_that_is_given_up_leaves_nothing(site):
    transport = site.connect()
    first, upcoming = site.upload("a", b"data"), site.upload("b", b"never")
    transport.stage(first)
    transport.publish(first, upcoming)
    transport.remove(upcoming.temporary)
    deliver(transport, site.upload("c", b"data"))
    assert site.names() == {"a", "c"}


def test_a_source_of_another_size_than_promised_is_not_staged(site):
    transport = site.connect()
    for size in 3, 5:
        with pytest.raises(FileError, match=f"should have {size} bytes"):
            transport.stage(replace(site.upload("a", b"four"), size=size))


def test_the_callers_own_errors_pass_through(site):
    trouble = OSError(errno.ENOSPC, "the store is full")

    def fail(_):
        raise trouble

    site.put("a", b"data")
    with pytest.raises(OSError, match="the store is full") as reading:
        site.connect().fetch(site.path("a"), fail)
    with pytest.raises(OSError, match="the store is full") as writing:
        site.connect().stage(replace(site.upload("b", b"data"), read=fail))
    assert reading.value is writing.value is trouble


def test_a_listing_and_a_fetch_describe_a_file_alike(site):
    site.put("a", b"12345")
    transport = site.connect()
    [listed] = transport.list(site.base)
    fetched = transport.fetch(site.path("a"), len)
    assert (listed.name, listed.size, listed.kind) == (fetched.name, fetched.size, fetched.kind)
    assert (listed.name, listed.size, listed.kind) == ("a", 5, Kind.FILE)
    assert abs(listed.time - fetched.time) < max(listed.precision, fetched.precision)


def test_a_listing_says_how_far_its_times_can_be_trusted_and_whether_files_appear_whole(site):
    site.put("a", b"12345")
    scheme, transport = site.endpoint.scheme, site.connect()
    [listed] = transport.list(site.base)
    assert listed.atomic == (scheme in ("s3", "gs", "az"))
    assert listed.zoned == transport.fetch(site.path("a"), len).zoned == (listed.precision < 60)
    if scheme in ("sftp", "ftp", "ftps"):
        assert listed.age is None
    else:
        assert -2 < listed.age < 600


def test_a_listing_gives_kinds_times_and_where_links_lead(posix_site):
    root = posix_site.root
    posix_site.put("directory/file", b"12345")
    os.utime(root / "directory/file", (0, 1_700_000_000))
    os.mkfifo(root / "pipe")
    for link, target in {
        "to-file": "directory/file",
        "up": "directory",
        "broken": "no",
        "loop": "loop",
    }.items():
        (root / link).symlink_to(target)
    transport = posix_site.connect()
    listed = {entry.name: entry for entry in transport.list(posix_site.base)}
    assert {name: (entry.kind, entry.link) for name, entry in listed.items()} == {
        "directory": (Kind.DIRECTORY, None),
        "pipe": (Kind.OTHER, None),
        "to-file": (Kind.FILE, "directory/file"),
        "up": (Kind.DIRECTORY, "directory"),
        "broken": (Kind.OTHER, "no"),
        "loop": (Kind.OTHER, "loop"),
    }
    assert (listed["to-file"].size, listed["to-file"].time) == (5, 1_700_000_000)
    assert download(transport, posix_site.path("to-file")) == b"12345"


def test_a_long_listing_is_whole_and_the_connection_can_be_used_meanwhile(site):
    names = [f"{number:05}" for number in range(1_200)]
    for name in names:
        site.put(name, b"x")
    transport = site.connect()
    abandoned = transport.list(site.base)
    next(abandoned)
    abandoned.close()
    listing = transport.list(site.base)
    first = next(listing)
    assert download(transport, site.path(first.name)) == b"x"
    assert sorted(entry.name for entry in [first, *listing]) == names


def test_what_is_missing_is_said_to_be_and_needs_no_removing(site):
    transport = site.connect()
    with pytest.raises(MissingError, match="nowhere"):
        list(transport.list(site.path("nowhere")))
    with pytest.raises(MissingError, match="nothing"):
        download(transport, site.path("nothing"))
    transport.remove(site.path("nothing"))
    transport.remove(site.path("nowhere/nothing"))
    assert list(transport.list(site.base)) == []


def test_a_directory_is_neither_fetched_nor_removed(posix_site):
    posix_site.put("directory/file", b"kept")
    transport = posix_site.connect()
    with pytest.raises(FileError, match=r"not a regular file|is a directory"):
        download(transport, posix_site.path("directory"), 4096)
    with pytest.raises(FileError, match="can't remove"):
        transport.remove(posix_site.path("directory"))
    assert download(transport, posix_site.path("directory/file")) == b"kept"


@pytest.mark.parametrize("change", ["grows", "shrinks", "is rewritten"])
def test_a_file_that_changes_while_it_is_read_is_discarded(posix_site, change):
    posix_site.put("a", LARGE)
    file = posix_site.root / "a"
    os.utime(file, (0, 1_700_000_000))

    def meddle(*_):
        if change == "is rewritten":
            file.touch()
        else:
            os.truncate(file, len(LARGE) + 1 if change == "grows" else 100)

    with pytest.raises(ChangedError):
        posix_site.connect().fetch(posix_site.path("a"), meddle, begin=meddle)


def test_closing_ends_the_operation_under_way_and_all_later_ones(site):
    site.put("a", LARGE)
    transport = site.connect()
    with pytest.raises(HostError):
        transport.fetch(site.path("a"), lambda _: transport.close())
    transport.close()
    with pytest.raises(HostError):
        list(transport.list(site.base))
    with pytest.raises(HostError):
        transport.stage(site.upload("b", b"data"))
    with pytest.raises(HostError):
        transport.remove(site.path("a"))


def test_another_thread_can_end_a_stalled_operation(network_site):
    with network_site.relayed({"ectrans.streamTimeout": "1h"}) as (transport, relay):
        relay.stall_after(100_000)
        threading.Timer(0.2, transport.close).start()
        with pytest.raises(HostError):
            transport.stage(network_site.upload("a", LARGE))


@pytest.mark.parametrize(("fault", "message"), [("cut_after", "was lost"), ("stall_after", "no progress")])
@pytest.mark.parametrize("operation", ["upload", "download", "listing"])
def test_a_link_that_fails_half_way_is_the_hosts_fault(network_site, operation, fault, message):
    site = network_site
    for number in range(300 if operation == "listing" else 0):
        site.put(f"{number:040}", b"")
    site.put("source", LARGE)
    with site.relayed(IMPATIENT if fault == "stall_after" else None) as (transport, relay):
        getattr(relay, fault)(12_000)
        run = {
            "upload": lambda: deliver(transport, site.upload("a", LARGE)),
            "download": lambda: download(transport, site.path("source")),
            "listing": lambda: list(transport.list(site.base)),
        }[operation]
        with pytest.raises(HostError, match=message):
            run()
    assert "a" not in site.names()


def test_a_slow_transfer_that_keeps_moving_outlasts_the_stall_time_out(network_site):
    content = LARGE[:900_000]
    with network_site.relayed({"ectrans.streamTimeout": "700ms"}) as (transport, relay):
        relay.rate = 1_000_000
        deliver(transport, network_site.upload("a", content))
        assert download(transport, network_site.path("a")) == content


def test_a_refused_connection_names_the_server(network_site):
    port = free_port()
    with pytest.raises(HostError, match=rf"127.0.0.1:{port}: connection refused"):
        network_site.connect(port=port)


def test_a_wrong_password_is_reported_and_not_shown(network_site):
    with pytest.raises(HostError, match="password") as raised:
        network_site.connect(login=Secrets(password="hunter2"))
    assert "hunter2" not in repr(raised.value)
