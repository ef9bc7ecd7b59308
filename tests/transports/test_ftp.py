"""FTP and FTPS against vsftpd."""

import io
import os
import random
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import pytest

from rules.errors import BusyError, FileError, HostError, InputError, MissingError
from rules.properties import HostProperties, parse_properties
from rules.versions import same_version
from tests.servers.vsftpd import RELAY_HOST, vsftpd
from tests.transports.ftp_sites import site_on
from tests.transports.sites import deliver, download
from transports.contract import Verified
from transports.directories import make_directories

DATA = random.Random(2).randbytes(700_001)


@pytest.fixture
def site_with(tmp_path, root):
    @contextmanager
    def start(**settings):
        with vsftpd(tmp_path / "vsftpd", anon_root=root, **settings) as server, site_on(server, root) as site:
            yield site

    return start


def move_three_files(site, transport):
    assert list(transport.list(site.base)) == []
    uploads = [site.upload(name, DATA) for name in "abc"]
    for upload, upcoming in zip(uploads, [*uploads[1:], None], strict=True):
        assert transport.stage(upload) == Verified.SIZE
        transport.publish(upload, upcoming)
    assert [download(transport, site.path(entry.name)) for entry in transport.list(site.base)] == [DATA] * 3


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize(("tls", "passive"), [("explicit", True), ("explicit", False), ("implicit", True)])
def test_every_data_connection_resumes_the_tls_session(vsftpd_server, root, tls, passive, version):
    with site_on(vsftpd_server(tls), root) as site:
        transport = site.connect({"ftps": {"connectionType": tls, "protocol": version, "passive": passive}})
        assert transport._control.link.use(lambda secured: secured.version()) == version
        move_three_files(site, transport)


@pytest.mark.parametrize("passive", [True, False])
@pytest.mark.parametrize("extended", [True, False])
@pytest.mark.parametrize("pipelining", [True, False])
def test_files_move_in_every_mode(vsftpd_site, passive, extended, pipelining):
    options = {"passive": passive, "extended": extended, "pipelining": pipelining}
    move_three_files(vsftpd_site, vsftpd_site.connect({"ftp": options}))


def test_a_server_without_epsv_is_reached_whatever_address_it_announces(site_with):
    with site_with(pasv_address=RELAY_HOST, cmds_denied="EPSV,EPRT") as site:
        move_three_files(site, site.connect())
        assert download(site.connect({"ftp.passive": "no"}), "a") == DATA


def test_a_certificate_is_verified_unless_that_is_turned_off(ftps_site):
    with pytest.raises(HostError, match=r"certificate is not trusted.*ftps\.caFile"):
        ftps_site.connect({"ftps.caFile": ""})
    with pytest.raises(HostError, match=r"can't read /no/ca\.pem"):
        ftps_site.connect({"ftps.caFile": "/no/ca.pem"})
    move_three_files(ftps_site, ftps_site.connect({"ftps.caFile": "", "ftps.strict": "no"}))


def test_a_certificate_for_another_name_is_refused(site_with):
    with (
        site_with(tls="explicit", certified_for=["ftp.example.org"]) as site,
        pytest.raises(HostError, match="mismatch"),
    ):
        site.connect()


def test_a_directory_that_cannot_be_read_does_not_look_empty(vsftpd_site):
    vsftpd_site.put("closed/a", b"data")
    (vsftpd_site.root / "closed").chmod(0o711)
    with pytest.raises(FileError, match="failed to open directory") as raised:
        list(vsftpd_site.connect().list(vsftpd_site.path("closed")))
    assert not isinstance(raised.value, MissingError)


def test_a_file_that_is_listed_but_unreadable_is_refused_until_it_can_be_read(vsftpd_site):
    vsftpd_site.put("a", b"data")
    (vsftpd_site.root / "a").chmod(0o640)
    transport = vsftpd_site.connect()
    with pytest.raises(FileError, match="550 Failed to open file") as raised:
        download(transport, vsftpd_site.path("a"))
    assert not isinstance(raised.value, MissingError)
    (vsftpd_site.root / "a").chmod(0o644)
    assert download(transport, vsftpd_site.path("a")) == b"data"


def test_relative_names_are_never_taken_for_options_patterns_or_times(site_with):
    names = {"-la/-x", "-la/.hidden", "[a]*/b", " x", "~", "20200101000000 other"}
    with site_with() as site:
        for name in {*names, "other"}:
            site.put(name, name.encode())
        transport = site.connect()
        assert {entry.name for entry in transport.list("-la")} == {"-x", ".hidden"}
        assert [entry.name for entry in transport.list("[a]*")] == ["b"]
        assert {download(transport, name).decode() for name in names} == names
        assert (site.root / "other").stat().st_mtime > time.time() - 600


def test_a_name_cannot_carry_a_command(vsftpd_site):
    vsftpd_site.put("kept", b"data")
    transport = vsftpd_site.connect()
    for action in transport.remove, transport.make_directory, transport.staged_size, lambda p: list(transport.list(p)):
        for name in f"a\r\nDELE {vsftpd_site.path('kept')}", "a\nNOOP", "x" * 5000:
            with pytest.raises(FileError, match="not a possible file name"):
                action(name)
    assert download(transport, vsftpd_site.path("kept")) == b"data"


def test_names_are_in_the_hosts_charset(vsftpd_site):
    name = "ゅ予報"  # its second byte is 0x85, a line break in Latin-1
    transport = vsftpd_site.connect({"ftp.charset": "Shift_JIS"})
    deliver(transport, vsftpd_site.upload(name, b"data"))
    assert vsftpd_site.names() == {os.fsdecode(name.encode("shift_jis"))}
    assert [entry.name for entry in transport.list(vsftpd_site.base)] == [name]
    with pytest.raises(FileError, match="shift_jis"):
        deliver(transport, vsftpd_site.upload("prévision", b"data"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
def test_a_fetched_file_is_the_listed_version_whatever_zone_is_set(site_with, zone):
    now = time.time() // 900 * 900
    times = {"new": now - 10, "minutes before": now - 500, "days before": now - 9e5, "old": 1_700_000_000}
    with site_with(use_localtime=True, environment={"TZ": "JST-9"}) as site:
        for name, modified in times.items():
            site.put(name, b"data")
            os.utime(site.root / name, (0, modified))
        (site.root / "z-link").symlink_to("new")
        properties = {"acquisition.serverTimeZoneId": zone or ""}
        listing = {entry.name: entry for entry in site.connect(properties).list(".")}
        transport = site.connect(properties)
        for name, listed in listing.items():
            fetched = transport.fetch(name, len)
            assert same_version(listed, fetched)
            if name in times:
                assert (fetched.time, fetched.precision) == (listed.time, listed.precision)
                assert zone != "Asia/Tokyo" or listed.time <= times[name] < listed.time + listed.precision
        os.utime(site.root / "new", (0, now - 200))
        assert not same_version(listing["new"], transport.fetch("new", len))


def test_a_drop_box_needs_only_stor(site_with):
    with site_with(cmds_allowed="USER,PASS,TYPE,PASV,STOR") as site:
        transport = site.connect()
        for name in "ab":
            assert deliver(transport, site.upload(name, DATA, in_place=True)) == Verified.NOTHING
        with pytest.raises(FileError, match=r"550 Permission denied.*ftp\.usetmp = no"):
            deliver(transport, site.upload("c", DATA))
        with pytest.raises(FileError, match="can't remove"):
            transport.remove("a")
        assert site.get("a") == site.get("b") == DATA


def test_too_many_connections_mean_busy(site_with):
    with site_with(max_per_ip=2) as site, pytest.raises(BusyError, match="421 There are too many connections"):
        [site.connect() for _ in range(3)]


def test_a_missing_directory_is_reported_and_can_be_made(vsftpd_site):
    transport = vsftpd_site.connect()
    with pytest.raises(MissingError):
        transport.stage(vsftpd_site.upload("x/y/a", b"data"))
    assert make_directories(transport, vsftpd_site.path("x/y")) is None
    deliver(transport, vsftpd_site.upload("x/y/a", b"data"))
    assert "x/y/a: 550" in str(make_directories(transport, vsftpd_site.path("x/y/a/z")))


def test_an_upload_of_unknown_size_is_verified(ftps_site):
    assert deliver(ftps_site.connect(), replace(ftps_site.upload("a", DATA), size=None)) == Verified.SIZE
    assert ftps_site.get("a") == DATA


def test_a_cut_upload_is_resumed_only_where_it_stopped(vsftpd_site):
    transport, upload = vsftpd_site.connect(), vsftpd_site.upload("a", DATA)
    rest = replace(upload, offset=1000, read=io.BytesIO(DATA[1000:]).read)
    assert transport.staged_size(upload.temporary) == 0
    with pytest.raises(FileError, match="can't resume"):
        transport.stage(rest)
    vsftpd_site.put(upload.temporary, DATA[:1001])
    with pytest.raises(FileError, match="can't resume"):
        transport.stage(rest)
    vsftpd_site.put(upload.temporary, DATA[:1000])
    assert transport.staged_size(upload.temporary) == 1000
    assert deliver(transport, rest) == Verified.SIZE
    assert vsftpd_site.get("a") == DATA


@pytest.mark.parametrize(("denied", "offset", "start"), [("HELP", 1000, 1000), ("HELP", 10**9, 0), ("REST", 1000, 0)])
def test_a_download_starts_at_its_offset_if_it_can(site_with, denied, offset, start):
    with site_with(cmds_denied=denied) as site:
        site.put("a", DATA)
        transport, received, begun = site.connect(), io.BytesIO(), []
        fetched = transport.fetch("a", received.write, offset=offset, begin=lambda *told: begun.extend(told))
        assert (begun[1], received.getvalue()) == (start, DATA[start:])
        assert (begun[0].size, begun[0].etag) == (len(DATA), fetched.etag)
        assert fetched.etag
        assert download(transport, "a") == DATA


def test_a_small_file_takes_two_round_trips_up_and_one_down(vsftpd_site):
    uploads = [vsftpd_site.upload(str(number), b"data") for number in range(6)]
    with vsftpd_site.relayed() as (transport, relay):
        relay.round_trip = 0.03
        counts = []
        for upload, upcoming in pairwise(uploads):
            transport.stage(upload)
            transport.publish(upload, upcoming)
            counts.append(relay.round_trips)
        for _ in range(4):
            download(transport, vsftpd_site.path("0"))
            counts.append(relay.round_trips)
    assert counts[4] - counts[1] <= 3 * 2 + 1
    assert counts[8] - counts[5] <= 3


def test_pasted_properties_work_or_are_reported_or_refused():
    pasted = 'ftp.passive = "shared"\nftp.mkdirs = "remote"\nftp.commTimeOut = "2m"\nftps.connectionType = "ftpes"'
    properties = parse_properties(HostProperties, pasted)
    assert (properties.ftp.passive, properties.ftp.make_directories) == (True, True)
    assert properties.ftps.connection_type == "FTPES"
    assert [notice.split()[0] for notice in properties.notices] == ["ftp.commTimeOut"]
    for key, value in {
        "ftps.connectionType": "FTP",
        "ftp.useAppend": "yes",
        "ftp.charset": "utf-16",
        "ftp.chmod": "644 other",
        "acquisition.serverTimeZoneId": "Europe",
    }.items():
        with pytest.raises(InputError, match=key):
            parse_properties(HostProperties, {key: value})
