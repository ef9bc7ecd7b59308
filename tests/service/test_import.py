"""Importing an OpenECPDS backup into the running installation."""

import json

from tests.backups import backup, destination, host, rsa_key


def test_an_imported_destination_waits_and_then_delivers_with_the_imported_password(tw, name, site, write):
    out, first, second = site("out"), name(), name()
    out.password = "hush-imported"
    partner = host("sftp", {"sftp.port": out.port}, nickname=out.name, host="127.0.0.1", passwd=out.password)
    account = {"gcs.bucketName": "b", "gcs.clientEmail": "me@p.example", "gcs.privateKey": rsa_key()}
    unused = {"host": "127.0.0.1", "passwd": "hush-cloud", "active": False}  # for a block of each kind
    hosts = [
        partner,
        host("s3", {"s3.bucketName": "b"}, nickname=name("s3"), **unused),
        host("gcs", account, nickname=name("gcs"), **unused),
        host("azure", {"azure.containerName": "c"}, nickname=name("azure"), **unused),
    ]
    said = tw.spawn("tradewind", "import-ecpds", write("backup.json", backup(destination(first, hosts))))
    assert "Imported 1 Destination, 4 Hosts and 4 blocks." in said.out
    assert "hush" not in said.out + said.err + tw.run("export")

    tw.run("submit", first, write("f.grib", "forecast"))
    assert (tw.json("status", first)["status"], tw.statuses(first), out.files()) == ("stopped", ["WAIT"], {})
    tw.run("release", first)
    tw.wait(first)
    assert out.files() == {"in/f.grib": b"forecast"}

    more = write("more.json", backup(destination(first, hosts), destination(second, hosts)))
    again = json.loads(tw.spawn("tradewind", "import-ecpds", more, "--json").out)
    assert [each["outcome"] for each in again["destinations"]] == ["skipped", "imported"]
    assert ({each["outcome"] for each in again["hosts"]}, again["blocks"]) == ({"reused"}, [])
    assert tw.json("status", first)["status"] == "active"
