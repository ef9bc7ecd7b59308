"""FTP servers that misbehave in ways that vsftpd can't be made to."""

import os
import socket
import time
from dataclasses import replace

import pytest

from rules.entries import Kind
from rules.errors import BusyError, FileError, HostError, MissingError
from rules.versions import same_version
from tests.servers import free_port
from tests.transports.sites import deliver, download
from transports import connect
from transports.contract import Secrets, Verified

LINE = b"-rw-r--r-- 1 ftp ftp 4 Dec 31  2025 a\r\n"


@pytest.fixture
def site(mlsd_site):
    return mlsd_site


@pytest.fixture
def server(site):
    return site.server


def hang_up_instead_of(server, code):
    def rewrite(handler, reply):
        if not reply.startswith(code):
            return reply
        server.rewrite = lambda _, reply: reply
        handler.close_when_done()
        return None

    server.rewrite = rewrite


def test_a_host_with_no_user_is_anonymous(site, server):
    site.put("a", b"data")
    assert download(site.connect(user=None, login=Secrets()), "a") == b"data"
    assert server.commands[:2] == ["USER anonymous", "PASS anonymous@"]


def test_a_password_is_neither_echoed_nor_able_to_carry_a_command(site, server):
    server.answers["PASS"] = lambda _, password: f"500 'PASS {password}' not understood"
    for password in "hunter2", "hunter2\r\nNOOP":
        with pytest.raises(HostError, match="password") as raised:
            site.connect(login=Secrets(password=password))
        assert "hunter2" not in str(raised.value)
    assert "NOOP" not in server.verbs


def test_ftps_never_logs_in_without_tls(site, server):
    with pytest.raises(HostError, match="refused TLS"):
        connect(replace(site.endpoint, scheme="ftps"))
    assert server.verbs == ["AUTH"]


def test_a_full_server_that_answers_530_is_busy(site, server):
    server.answers["PASS"] = "530 Sorry, the maximum number of clients (10) for this user are already connected."
    with pytest.raises(BusyError):
        site.connect()


def test_a_server_that_never_greets_runs_out_the_connect_time_out(site):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(HostError, match="connectTimeOut"):
        site.connect({"ectrans.connectTimeOut": "100ms"}, port=silent.getsockname()[1])


def test_a_server_that_drops_queued_commands_gets_them_one_at_a_time(site, server):
    server.drops_queued_commands = True
    transport = site.connect()
    assert deliver(transport, site.upload("a", b"data")) == Verified.SIZE
    assert download(transport, "a") == b"data"


def test_commands_after_login_are_sent_and_must_succeed(site):
    site.put("in/a", b"data")
    transport = site.connect({"ftp.postConnectCmd": "NOOP\n CWD in"})
    assert [entry.name for entry in transport.list("/")] == ["in"]
    assert download(transport, "a") == b"data"
    with pytest.raises(HostError, match="postConnectCmd"):
        site.connect({"ftp.postConnectCmd": "CWD out"})


def test_a_blocked_epsv_port_names_the_key_that_helps(site, server):
    server.answers["EPSV"] = f"229 Entering Extended Passive Mode (|||{free_port()}|)"
    with pytest.raises(HostError, match=r"ftp\.extended = no"):
        list(site.connect().list("/"))
    assert list(site.connect({"ftp.extended": "no"}).list("/")) == []


def test_mlsd_is_preferred_and_gives_exact_times_in_any_zone(site, server):
    site.put("a", b"data")
    os.utime(site.root / "a", (0, 1_700_000_007))
    transport = site.connect({"acquisition.serverTimeZoneId": "Asia/Tokyo"})
    for entry in *transport.list("/"), transport.fetch("a", len):
        assert (entry.time, entry.precision) == (1_700_000_007, 1)
    assert "LIST" not in server.verbs


@pytest.mark.parametrize("lacks", ["nothing", "MDTM", "STAT", "working MLSD"])
def test_list_times_in_an_unknown_zone_never_contradict_a_fetch(site, server, lacks):
    site.put("a", b"data")
    os.utime(site.root / "a", (0, time.time() - 7200))
    line = time.strftime("-rw-r--r-- 1 ftp ftp 4 %b %d %H:%M a", time.gmtime())
    server.lists(f"{line}\r\n".encode())
    server.mlsd = lacks == "working MLSD"
    server.answers |= {"STAT": f"213-Status\r\n {line}\r\n213 End", lacks.split()[-1]: "502 No."}
    [listed] = site.connect().list("/")
    fetched = site.connect().fetch("a", len)
    assert same_version(listed, fetched)
    assert (fetched.time is None) == (lacks == "STAT")


def test_lines_that_cannot_be_read_are_listed_beside_the_others(site, server):
    server.lists(b"total 1\r\nwhat \xe9\x85 is this\n03-12-26  01:05PM  4 b\r\n" + LINE)
    listing = list(site.connect({"ftp.dateOrder": "dmy"}).list("/"))
    assert [(entry.name, entry.kind) for entry in listing] == [
        ("what \udce9\udc85 is this", Kind.UNREAD),
        ("b", Kind.FILE),
        ("a", Kind.FILE),
    ]
    assert time.gmtime(listing[1].time)[:4] == (2026, 12, 3, 13)


@pytest.mark.parametrize("answer", ["550 -a: No such file", "150 Here it comes\r\n226 Done"])
def test_a_server_that_takes_dash_a_for_a_name_does_not_look_empty(site, server, answer):
    def look_for(handler, name):
        if name:
            handler.call_later(0.02, lambda: (handler.data_channel.close(), handler.respond(answer)))
        return "" if name else None

    server.mlsd = False
    server.answers["LIST"] = look_for
    site.put("a", b"data")
    assert [entry.name for entry in site.connect().list("/")] == ["a"]


@pytest.mark.parametrize(
    ("ending", "error"),
    [("226 Output truncated to 1 matches", FileError), ("451 Local error", FileError), ("426 Aborted", HostError)],
)
def test_a_listing_that_the_server_cuts_short_raises(site, server, ending, error):
    server.lists(LINE)
    server.rewrite = lambda _, reply: ending if reply.startswith("226") else reply
    with pytest.raises(error, match=ending) as raised:
        list(site.connect().list("/"))
    assert not isinstance(raised.value, MissingError)


def test_a_short_download_is_not_taken_for_the_file(site, server):
    site.put("a", b"data")
    server.answers["RETR"] = lambda handler, _: handler.push_dtp_data(b"da", cmd="RETR") or ""
    with pytest.raises(FileError, match="sent 2 bytes of a file of 4"):
        download(site.connect(), "a")


def test_a_short_upload_is_noticed_unless_the_check_is_off(site, server):
    server.answers["SIZE"] = "213 2"
    with pytest.raises(FileError, match="holds 2 bytes of the 4"):
        site.connect().stage(site.upload("a", b"data"))
    assert deliver(site.connect({"ftp.ignoreCheck": "yes"}), site.upload("a", b"data")) == Verified.NOTHING


@pytest.mark.parametrize("ending", ["552 Quota exceeded", "426 No space left on device"])
def test_a_disk_that_fills_up_fails_the_file_and_not_the_connection(site, server, ending):
    server.rewrite = lambda _, reply: ending if reply.startswith("426") else reply
    server.answers["STOR"] = lambda handler, _: handler.ftp_STOR("/dev/full") and ""
    transport = site.connect()
    with pytest.raises(FileError, match=ending):
        transport.stage(site.upload("a", bytes(20_000_000)))
    del server.answers["STOR"]
    assert deliver(transport, site.upload("b", b"data")) == Verified.SIZE


def test_the_server_can_tell_a_failed_upload_from_a_whole_one(site, server):
    def fail(_):
        raise EOFError

    with socket.create_server(("127.0.0.1", 0)) as port:
        server.answers |= {"EPSV": f"229 Here (|||{port.getsockname()[1]}|)", "STOR": "150 Go on"}
        with pytest.raises(EOFError):
            site.connect().stage(replace(site.upload("a", b"data", in_place=True), read=fail))
        with port.accept()[0] as data, pytest.raises(ConnectionResetError):
            data.recv(1)


def test_a_file_that_the_recipient_takes_at_once_is_delivered(site, server):
    server.handler.on_file_received = lambda _, path: (site.root / path).unlink()
    assert deliver(site.connect(), site.upload("a", b"data", in_place=True)) == Verified.NOTHING
    assert (server.verbs.count("STOR"), site.names()) == (1, set())


def test_the_mode_is_set_before_the_rename_and_a_refusal_is_a_warning(site, server, caplog):
    transport, upload = site.connect({"ftp.chmod": "604"}), site.upload("a", b"data")
    transport.stage(upload)
    assert (site.root / upload.temporary[1:]).stat().st_mode & 0o777 == 0o604
    server.answers["SITE"] = "502 No modes here"
    assert deliver(transport, site.upload("b", b"data")) == Verified.SIZE
    assert "No modes here" in caplog.text


def test_a_server_that_will_not_overwrite_still_gets_the_new_version(site, server):
    server.answers["RNTO"] = lambda _, path: "550 File exists" if (site.root / path[1:]).exists() else None
    site.put("a", b"old")
    transport, first, second = site.connect(), site.upload("a", b"new"), site.upload("b", b"next")
    transport.stage(first)
    transport.publish(first, second)
    deliver(transport, second)
    assert {name: site.get(name) for name in site.names()} == {"a": b"new", "b": b"next"}
    with pytest.raises(FileError, match="File exists"):
        deliver(site.connect({"ftp.deleteOnRename": "no"}), site.upload("a", b"newer"))
    assert site.get("a") == b"new"


def test_the_old_file_is_put_back_if_it_was_not_the_obstacle(site, server):
    site.put("a", b"old")
    upload = site.upload("a", b"new")
    server.answers["RNFR"] = lambda _, path: "450 In use" if path == upload.temporary else None
    with pytest.raises(FileError, match="In use"):
        deliver(site.connect(), upload)
    assert site.get("a") == b"old"


def test_a_refused_rename_cannot_give_its_file_the_next_ones_name(site, server):
    server.answers["RNTO"] = lambda _, path: "553 Bad name" if path == "/a" else None
    transport, second = site.connect(), site.upload("b", b"second")
    with pytest.raises(FileError, match="Bad name"):
        deliver(transport, site.upload("a", b"first"))
    transport.stage(second)
    transport.remove(second.temporary)
    with pytest.raises(FileError, match="temporary file is gone"):
        transport.publish(second)
    assert "b" not in site.names()


@pytest.mark.parametrize("lost", ["226", "350", "250"])
def test_a_delivery_whose_reply_is_lost_is_checked_and_not_sent_again(site, server, lost):
    transport = site.connect()
    hang_up_instead_of(server, lost)
    assert deliver(transport, site.upload("a", b"data")) == Verified.SIZE
    assert (site.names(), site.get("a"), server.verbs.count("STOR"), server.logins) == ({"a"}, b"data", 1, 2)


def test_a_lost_reply_is_a_failure_if_the_upload_is_short(site, server):
    transport = site.connect()
    hang_up_instead_of(server, "226")
    server.answers["SIZE"] = "213 2"
    with pytest.raises(HostError, match="was lost"):
        transport.stage(site.upload("a", b"data"))


def test_a_whole_download_whose_reply_never_comes_is_kept(site, server):
    site.put("a", b"data")
    server.rewrite = lambda _, reply: None if reply.startswith("226") else reply
    assert download(site.connect({"ectrans.streamTimeout": "500ms"}), "a") == b"data"
    assert (server.verbs.count("RETR"), server.logins) == (1, 2)


def test_an_idle_time_out_is_a_lost_connection_and_not_a_busy_server(site, server):
    transport = site.connect()
    server.answers["EPSV"] = "421 Timeout."
    with pytest.raises(HostError, match="421 Timeout") as raised:
        download(transport, "a")
    assert not isinstance(raised.value, BusyError)


def test_a_directory_that_may_not_be_entered_is_not_taken_for_a_missing_one(site, server):
    site.put("shut/inner/a", b"data")
    server.answers["CWD"] = lambda _, path: "550 Failed to change directory." if "shut" in path else None
    transport = site.connect()
    for directory in "shut", "shut/inner/":
        with pytest.raises(FileError, match="may not be entered") as raised:
            list(transport.list(site.path(directory)))
        assert not isinstance(raised.value, MissingError)
    with pytest.raises(MissingError):
        list(transport.list(site.path("absent/inner")))
