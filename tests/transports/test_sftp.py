"""SFTP's round trips, and servers that are not a stock OpenSSH."""

import itertools
import random
from dataclasses import replace

import pytest

from rules.errors import DamagedCopyError, FileError, HostError, MissingError
from tests.servers.openssh import openssh
from tests.transports.sites import deliver, download
from transports.contract import Secrets, Verified
from transports.sftp import wire
from transports.sftp.wire import Packet

CONTENT = random.Random(2).randbytes(300_000)


def test_a_small_file_takes_one_round_trip_each_way_with_openssh(openssh_site):
    site = openssh_site
    uploads = [site.upload(str(number), CONTENT[:16_384]) for number in range(5)]
    with site.relayed() as (transport, relay):
        relay.round_trip, relay.round_trips = 0.05, 0
        for upload, upcoming in itertools.pairwise([*uploads, None]):
            transport.stage(upload)
            transport.publish(upload, upcoming)
        assert relay.round_trips <= len(uploads) + 3  # the first open, the last rename, and one to spare
        relay.round_trips = 0
        for upload in uploads:
            download(transport, upload.path, upload.size)
        assert relay.round_trips <= len(uploads) + 1


def test_a_handle_that_was_foreseen_wrongly_costs_only_a_round_trip(openssh_site):
    site, wrong = openssh_site, wire.string(wire.uint32(7))
    first, second = site.upload("a", b"first"), site.upload("b", CONTENT[:50_000])
    transport = site.connect()
    transport.stage(first)
    transport._handles.closed(wrong)
    transport.publish(first, second)
    assert deliver(transport, second) is Verified.SIZE
    transport = site.connect()
    transport._handles.closed(wrong)
    assert download(transport, second.path, second.size) == CONTENT[:50_000]


def test_a_file_sent_ahead_that_can_t_be_opened_or_read_spoils_neither_neighbour(openssh_site):
    def damaged(_):
        raise DamagedCopyError("damaged")

    site, transport = openssh_site, openssh_site.connect()
    unreadable = replace(site.upload("b", b"data"), read=damaged)
    for name, bad, error in [
        ("a", site.upload("no/such/b", b"data"), MissingError),
        ("c", unreadable, DamagedCopyError),
    ]:
        transport.stage(good := site.upload(name, b"good"))
        transport.publish(good, bad)
        with pytest.raises(error):
            transport.stage(bad)
        assert download(transport, good.path, 4) == b"good"
    transport.remove(unreadable.temporary)
    with pytest.raises(MissingError):
        download(transport, unreadable.path, 4)
    assert download(transport, good.path, 4) == b"good"


def test_a_listing_does_not_take_a_round_trip_for_each_reply(openssh_site):
    for number in range(2_000):  # twenty replies
        openssh_site.put(str(number), b"")
    with openssh_site.relayed() as (transport, relay):
        relay.round_trip, relay.round_trips = 0.05, 0
        assert len(list(transport.list(openssh_site.base))) == 2_000
        assert relay.round_trips < 12


def test_a_chain_of_uploads_asks_nothing_else_and_has_one_file_in_flight(scripted, scripted_site):
    transport = scripted_site.connect()
    first, second = scripted_site.upload("a", b"data"), scripted_site.upload("b", b"data")
    transport.stage(first)
    transport.publish(first, second)
    deliver(transport, second)
    assert scripted.requests[1:] == 2 * [
        Packet.OPEN,
        Packet.WRITE,
        Packet.FSTAT,
        Packet.CLOSE,
        Packet.EXTENDED,
    ]
    assert (scripted.peak, scripted.in_flight, scripted.published) == (1, 0, ["/a", "/b"])


def test_a_file_opened_early_and_deleted_by_another_attempt_is_not_made_again(scripted_site):
    transport = scripted_site.connect()
    first, fenced = scripted_site.upload("a", b"data"), scripted_site.upload("b", b"stale")
    transport.stage(first)
    transport.publish(first, fenced)
    list(transport.list("/"))  # by now the open has been carried out
    scripted_site.connect().remove(fenced.temporary)
    with pytest.raises(FileError, match="temporary file is gone"):
        deliver(transport, fenced)
    assert scripted_site.names() == {"a"}


def test_a_relative_path_starts_at_the_login_directory(scripted_site):
    scripted_site.base = ""
    transport = scripted_site.connect()
    deliver(transport, scripted_site.upload("-la/sub/-foo", b"data"))
    assert [entry.name for entry in transport.list("")] == ["-la"]
    assert download(transport, "-la/sub/-foo") == b"data"


def test_a_listed_file_that_cannot_be_read_gives_the_servers_reply_and_no_bytes(scripted, scripted_site):
    scripted_site.put("a", b"data")
    transport = scripted_site.connect()
    received = []
    for denied in Packet.OPEN, Packet.READ:
        scripted.denied = {denied}
        with pytest.raises(FileError, match="can't read /a: Permission denied") as raised:
            transport.fetch("/a", received.append, 4)
        assert not isinstance(raised.value, MissingError)
    assert received == []
    scripted.denied = set()
    assert download(transport, "/a") == b"data"


@pytest.mark.parametrize("posix_rename", ["absent", "broken"])
def test_a_file_is_replaced_where_rename_will_not_overwrite(scripted, scripted_site, posix_rename):
    scripted.posix_rename = posix_rename
    transport = scripted_site.connect()
    for version in b"one", b"two", b"three":
        deliver(transport, scripted_site.upload("a", version))
        assert (scripted_site.names(), scripted_site.get("a")) == ({"a"}, version)
    assert scripted.requests.count(Packet.EXTENDED) == (posix_rename == "broken")


@pytest.mark.parametrize("fenced_at_request", range(5))
def test_the_target_survives_whenever_the_temporary_file_goes(scripted, scripted_site, fenced_at_request):
    scripted.posix_rename = "absent"
    scripted_site.put("a", b"newer")
    transport = scripted_site.connect()
    upload = scripted_site.upload("a", b"stale")
    transport.stage(upload)
    requests = itertools.count()

    def fence(_):
        if next(requests) == fenced_at_request:
            (scripted.root / upload.temporary[1:]).unlink()

    scripted.before = fence
    with pytest.raises(FileError, match="temporary file is gone"):
        transport.publish(upload)
    assert (scripted_site.names(), scripted_site.get("a")) == ({"a"}, b"newer")


def test_a_server_that_never_renames_keeps_its_file_and_the_way_out_is_named(scripted, scripted_site):
    scripted.denied = {Packet.RENAME, Packet.EXTENDED}
    scripted_site.put("a", b"old")
    with pytest.raises(FileError, match=r"Permission denied.*sftp.usetmp = no"):
        deliver(scripted_site.connect(), scripted_site.upload("a", b"new"))
    assert scripted_site.get("a") == b"old"


@pytest.mark.parametrize("moment", ["close", "rename"])
def test_a_file_that_the_recipient_takes_at_once_is_delivered(scripted, scripted_site, moment):
    scripted.takes_on = moment
    upload = scripted_site.upload("a", CONTENT, in_place=moment == "close")
    assert deliver(scripted_site.connect(), upload) == Verified.SIZE
    assert scripted.taken == {"/a": CONTENT}


def test_a_drop_box_that_allows_only_writing_is_served_unverified(openssh_site, tmp_path):
    with openssh(tmp_path / "sshd", Subsystem="sftp internal-sftp -p open,write,close") as server:
        transport = openssh_site.connect(port=server.port, login=Secrets(None, server.private_key.read_text()))
        assert deliver(transport, openssh_site.upload("a", CONTENT, in_place=True)) == Verified.NOTHING
        with pytest.raises(FileError, match=r"can't make the directory .*/sub: Permission denied"):
            deliver(transport, openssh_site.upload("sub/a", CONTENT, in_place=True))
    assert openssh_site.get("a") == CONTENT


def test_the_size_check_can_be_turned_off(scripted, scripted_site):
    transport = scripted_site.connect({"sftp.ignoreCheck": "yes"})
    assert deliver(transport, scripted_site.upload("a", b"data")) == Verified.NOTHING
    assert Packet.FSTAT not in scripted.requests


def test_a_size_that_is_right_only_after_closing_is_accepted(scripted, scripted_site):
    scripted.size_while_open = 0
    assert deliver(scripted_site.connect(), scripted_site.upload("a", CONTENT)) == Verified.SIZE


def test_bytes_that_were_acknowledged_but_not_kept_fail_the_file(scripted, scripted_site):
    scripted.drops_writes = True
    with pytest.raises(FileError, match="holds 0 bytes of the 300000 sent"):
        scripted_site.connect().stage(scripted_site.upload("a", CONTENT))


def test_a_refused_close_fails_the_file(scripted, scripted_site):
    scripted.denied = {Packet.CLOSE}
    with pytest.raises(FileError, match="can't write /a"):
        scripted_site.connect().stage(scripted_site.upload("a", CONTENT))


@pytest.mark.parametrize("size", [300_000, 9_000_000])
def test_a_full_disk_fails_the_file_and_keeps_the_connection(scripted, scripted_site, size):
    scripted.capacity = 100_000
    transport = scripted_site.connect()
    with pytest.raises(FileError, match="can't write /a: No space left"):
        transport.stage(scripted_site.upload("a", bytes(size)))
    assert deliver(transport, scripted_site.upload("b", b"small")) == Verified.SIZE


@pytest.mark.parametrize("longest_read", [1_000, 20_000])
@pytest.mark.parametrize("hint", [None, len(CONTENT)])
def test_a_short_read_is_not_the_end_of_the_file(scripted, scripted_site, longest_read, hint):
    scripted.longest_read = longest_read
    scripted_site.put("a", CONTENT)
    assert download(scripted_site.connect(), "/a", hint) == CONTENT


@pytest.mark.parametrize("denied", [set(), {Packet.FSTAT}])
def test_an_end_that_comes_too_early_fails_the_file(scripted, scripted_site, denied):
    scripted.ends_at, scripted.denied = 100_000, denied
    scripted_site.put("a", CONTENT)
    with pytest.raises(FileError, match="sent 100000 bytes of a file of 300000"):
        download(scripted_site.connect(), "/a", len(CONTENT))


def test_a_file_is_read_from_a_server_that_describes_nothing(scripted, scripted_site):
    scripted.denied = {Packet.FSTAT, Packet.STAT}
    scripted_site.put("a", CONTENT)
    transport = scripted_site.connect()
    for hint in None, 10, len(CONTENT):
        assert download(transport, "/a", hint) == CONTENT


def test_reading_ahead_is_bounded(scripted, scripted_site):
    with (scripted.root / "a").open("wb") as sparse:
        sparse.truncate(1 << 30)
    transport = scripted_site.connect()

    def stop(_):
        transport.remove("/nothing")  # answered after every read that was sent
        raise InterruptedError

    with pytest.raises(InterruptedError):
        transport.fetch("/a", stop, 1 << 30)
    assert scripted.requests.count(Packet.READ) * 32_768 <= 8 << 20


def test_a_listing_that_the_server_gives_up_on_raises(scripted, scripted_site):
    for number in range(250):
        scripted_site.put(str(number), b"")

    def give_up(kind):
        if scripted.requests.count(Packet.READDIR) > 1 and kind == Packet.READDIR:
            raise OSError("Out of memory")

    scripted.before = give_up
    with pytest.raises(FileError, match="can't finish listing /: Out of memory"):
        list(scripted_site.connect().list("/"))


def test_a_server_whose_disk_hangs_meets_the_stall_time_out(scripted, scripted_site):
    scripted.gate.clear()
    transport = scripted_site.connect({"ectrans.streamTimeout": "300ms"})
    with pytest.raises(HostError, match=r"no progress for 0.3 s \(ectrans.streamTimeout\)"):
        transport.stage(scripted_site.upload("a", bytes(9_000_000)))


def test_a_write_that_blocks_in_the_socket_meets_the_stall_time_out(scripted, scripted_site):
    scripted.window = 1 << 30  # so that the socket fills before the server's window does
    with scripted_site.relayed({"ectrans.streamTimeout": "300ms"}) as (transport, relay):
        relay.stall_after(10_000)
        with pytest.raises(HostError, match="no progress"):
            transport.stage(scripted_site.upload("a", bytes(30_000_000)))


def test_transfers_carry_on_through_changes_of_key(openssh_site, tmp_path):
    content = CONTENT * 30
    with openssh(tmp_path / "sshd", RekeyLimit="1M") as server:
        transport = openssh_site.connect(port=server.port, login=Secrets(None, server.private_key.read_text()))
        deliver(transport, openssh_site.upload("a", content))
        assert download(transport, openssh_site.path("a")) == content
