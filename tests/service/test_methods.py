"""Feeds from one method to another, through Prefect."""

import gzip
import json
import os
import time

import pytest

from tests.installation import eventually
from tests.servers import free_port
from tests.servers.object_stores import azurite, gcs_emulator, minio
from tests.servers.openssh import openssh
from tests.servers.scripted_http import Answer, ScriptedHttpServer
from tests.servers.vsftpd import vsftpd
from tests.servers.web import apache, nginx
from transports.sftp.wire import Packet

FILES = {name: os.urandom(size) for size, name in enumerate(["a b", "a%20b", "a+b", "a#1", "-x", "100%", "café"])}
FILES["large"] = os.urandom(9 << 20)


def source(url, directory="/", **fields):
    fields["properties"] = {"acquisition.settle": "0"} | fields.get("properties", {})
    return {"type": "acquisition", "url": url, "directory": directory, "acquisition_frequency": "50w"} | fields


def recipient(url, directory="/", **fields):
    return {"type": "dissemination", "url": url, "directory": directory} | fields


def forward(tw, destination):
    tw.run("discover", destination)
    tw.wait(destination)
    assert set(tw.statuses(destination)) == {"DONE"}


def test_a_feed_goes_from_nginx_to_s3(tw, feed, name, tmp_path):
    with nginx() as web, minio(tmp_path) as store:
        for file, content in FILES.items():
            web.put(f"data/{file}", content)
        bucket, keys = store.bucket(), name("aws")
        (tmp_path / "aws.json").write_text(json.dumps(store.block))
        tw.spawn("tradewind", "credentials", "set", keys, "--kind", "aws", "--from-json", tmp_path / "aws.json")
        to = recipient(bucket.url, "out/", credentials=keys, properties=store.properties())
        destination = feed({name("in"): source(web.url, "/rounded/data/")}, {name("out"): to})
        forward(tw, destination)
        assert {key: bucket.get(key) for key in bucket.names()} == {f"out/{f}": content for f, content in FILES.items()}
    assert "verified: checksum" in tw.history(tw.transfers(destination)[0])[-1]


def test_a_feed_goes_from_vsftpd_to_azure(tw, feed, name, block, tmp_path):
    with vsftpd(tmp_path / "ftp", tls="explicit") as ftp, azurite(tmp_path) as store:
        for file, content in FILES.items():
            (ftp.root / file).write_bytes(content)
        bucket = store.bucket()
        origin = source(
            ftp.url,
            f"{ftp.root}/",
            credentials=block(password=ftp.password),
            properties={"ftps.caFile": str(ftp.ca_file)},
        )
        keys = block("azure-blob-storage-credentials", **store.block)
        forward(
            tw,
            feed(
                {name("in"): origin},
                {name("out"): recipient(bucket.url, credentials=keys, properties=store.properties())},
            ),
        )
        assert {key: bucket.get(key) for key in bucket.names()} == FILES


def test_a_feed_goes_from_a_public_gcs_bucket_to_sftp(tw, feed, name, site, tmp_path):
    out = site("out")
    with gcs_emulator(tmp_path) as store:
        bucket = store.bucket()
        for file, content in FILES.items():
            bucket.put(f"data/{file}", content)
        forward(tw, feed({name("in"): source(bucket.url, "data/", properties=store.properties())}, out.host()))
    assert out.files() == FILES


def test_a_destination_fails_over_from_ftp_to_webdav_and_compresses(tw, feed, name, block, write):
    with apache() as web:
        web.directory("in")
        dav = recipient(
            f"webdav://{web.user}@127.0.0.1:{web.port}/dav", "/in/new/", credentials=block(password=web.password)
        )
        destination = feed(
            {name("ftp"): recipient(f"ftp://127.0.0.1:{free_port()}", retry_count=1)},
            {name("dav"): dav | {"filter_name": "gzip", "properties": {"ectrans.filterpattern": r".*\.txt"}}},
        )
        tw.run("submit", destination, write("a.txt", "text"), write("b.grib", "GRIB"), "--wait")
        assert gzip.decompress((web.root / "in/new/a.txt.gz").read_bytes()) == b"text"
        assert (web.root / "in/new/b.grib").read_bytes() == b"GRIB"
    assert [transfer["delivered"] for transfer in tw.transfers(destination)] == ["/in/new/a.txt.gz", "/in/new/b.grib"]


def test_a_dead_http_host_costs_a_file_no_attempt(tw, feed, name, site, write):
    destination = feed({name("web"): recipient(f"http://127.0.0.1:{free_port()}", retry_count=1)}, site("out").host())
    tw.run("submit", destination, write("a"), "--wait")
    assert tw.transfers(destination)[0]["tries"] == 1


def test_an_unchanged_http_directory_costs_one_request(tw, feed, name):
    with nginx() as web:
        for number in range(2000):
            (web.directory("data") / str(number)).touch()
            os.utime(web.root / "data" / str(number), (0, 1e9))
        destination = feed({name("in"): source(web.url, "/data/")})
        tw.run("discover", destination, "--mark-seen")
        (web.workdir / "requests").write_text("")
        tw.run("discover", destination)
        tw.wait(destination)
        assert (web.workdir / "requests").read_text().strip("\0") == "GET /data/ 200\n"


def test_a_single_file_url_is_fetched_again_when_it_changes(tw, feed, name, site):
    out = site("out")
    with nginx() as web:
        destination = feed(
            {name("in"): source(f"{web.url}/latest.txt", "", properties={"http.dodir": "no"})}, out.host()
        )
        for content, modified in [(b"AAAA", 1e9), (b"BBBB", 1e9 + 5)]:
            web.put("latest.txt", content)
            os.utime(web.root / "latest.txt", (0, modified))
            forward(tw, destination)
            assert out.files() == {"latest.txt": content}


def test_destinations_share_a_server_s_request_budget_and_its_retry_after(tw, feed, name):
    with ScriptedHttpServer() as web:
        web.answers["/"] = Answer(
            200,
            b"<title>Index of /</title>" + b"".join(b'<a href="%d">%d</a>\n' % (n, n) for n in range(5)),
            {"Content-Type": "text/html"},
        )
        web.answers |= {f"/{n}": Answer(200, b"data") for n in range(5)}
        web.answers["/3"] = [Answer(429, headers={"Retry-After": "2"}), *[Answer(200, b"data")] * 2]
        limited = source(web.url, properties={"ectrans.requestsPerMinute": "300"})
        destinations = [feed({name("in"): limited}), feed({name("in"): source(web.url)})]
        started = time.monotonic()
        for destination in destinations:
            tw.run("discover", destination)
        for destination in destinations:
            tw.wait(destination)
            assert [(transfer["status"], transfer["tries"]) for transfer in tw.transfers(destination)] == [
                ("HOLD", 1)
            ] * 5
        assert len(web.asked) == 13
        assert time.monotonic() - started >= 12 * 0.2


def test_a_server_that_lets_few_connections_in_is_not_failing(tw, feed, name, block, site, many, tmp_path):
    fallback = site("fallback")
    with openssh(tmp_path / "sshd", MaxStartups=2, MaxSessions=1) as sshd:
        host = recipient(sshd.url, f"{tmp_path}/out/", credentials=block(private_key=sshd.private_key.read_text()))
        destination = feed(
            {name("out"): host | {"max_connections": 10, "retry_count": 1}}, fallback.host(), max_connections=10
        )
        tw.run("submit", destination, many(50), "--wait")
    assert (len(list((tmp_path / "out").iterdir())), fallback.logins) == (50, 0)


@pytest.mark.parametrize(
    ("denied", "suggestions"), [(set(), []), ({Packet.RENAME, Packet.EXTENDED}, ["set sftp.usetmp = no"])]
)
def test_a_probe_finds_what_a_server_can_do_and_cleans_up(tw, feed, site, denied, suggestions):
    out = site("out")
    out.denied = denied
    feed(out.host(directory="/in/$date/", max_connections=0))
    found = tw.json("probe", out.name, "--write")
    assert found["can"] == {"write": True, "rename": not denied, "overwrite": True, "verify": True, "delete": True}
    assert [text.partition(";")[0] for text in found["suggestions"]] == suggestions
    assert found["connect"] > found["round_trip"] > 0
    assert out.files() == {}


def test_the_scheduled_probe_takes_the_hosts_that_ask_for_it_when_they_are_due(tw, feed, site):
    checked, dead, unchecked = site("checked"), site("dead"), site("unchecked")
    feed(checked.host(check=True), dead.host(check=True), unchecked.host())
    dead.stop()
    tw.finished_run("probe/tradewind")
    assert any(
        dead.name in run["state"]["message"] for run in eventually(lambda: tw.flow_runs("probe/tradewind", "FAILED"))
    )
    assert tw.finished_run("probe/tradewind")["state_type"] == "COMPLETED"
    assert (checked.logins, unchecked.logins) == (1, 0)
    tw.apply(checked.host() | dead.host())
    assert "connection refused" in tw.refusal("probe", dead.name)
