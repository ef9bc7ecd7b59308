"""One Host of a backup: how it is reached, its Properties and its Directory."""

from base64 import b64encode
from typing import NamedTuple

import pytest

from rules.catalogue.hosts import HostSpec
from rules.entries import Entry
from rules.errors import FileError
from rules.facts import HostFacts, TransferFacts
from rules.importer import read_backup, translate
from rules.listing.selection import Selected
from tests.backups import backup, destination, host, rsa_key

NOW = 1803859200.0  # 2027-03-01
KEY = "-----BEGIN PRIVATE KEY-----\nhush-key\n-----END PRIVATE KEY-----\n"


class Result(NamedTuple):
    spec: HostSpec | None
    secrets: dict
    notes: str


def imported(*arguments, **fields):
    translation = translate(read_backup(backup(destination(hosts=[host(*arguments, **fields)]))))
    assert "hush" not in repr(translation) + repr(translation.catalogue.written())
    secrets = translation.blocks[0].fields if translation.blocks else {}
    return Result(translation.catalogue.hosts.get("h"), secrets, "\n".join(map(str, translation.report[-1].notes)))


def source(directory, properties=None, module="sftp", **fields):
    return imported(module, properties, type="Acquisition", dir=directory, **fields)


@pytest.mark.parametrize(
    ("module", "properties", "fields", "url", "endpoint"),
    [
        ("sftp", {"sftp.port": "2222", "ftp.port": "1"}, {}, "sftp://feeds@example.org:2222", None),
        ("sftp", {"sftp.login": "a@b"}, {"host": "::1"}, "sftp://a%40b@[::1]", None),
        ("ftp", {}, {"login": ""}, "ftp://example.org", None),
        ("ftps", {}, {}, "ftps://feeds@example.org", None),
        ("ftps", {"ftps.connectionType": "FTPS"}, {}, "ftps://feeds@example.org:21", None),
        ("ftps", {"ftps.connectionType": "FTP", "ftps.port": "2121"}, {}, "ftp://feeds@example.org:2121", None),
        ("http", {}, {"login": ""}, "http://example.org", None),
        ("http", {"http.scheme": "https", "http.port": "443"}, {"login": ""}, "https://example.org", None),
        ("webdav", {"webdav.scheme": "http", "webdav.path": "/dav/"}, {}, "webdav://feeds@example.org/dav", None),
        ("s3", {"s3.bucketName": "b", "s3.port": "9000"}, {"login": ""}, "s3://b", "http://example.org:9000"),
        ("s3", {}, {"login": "", "host": "s3.eu-west-1.amazonaws.com", "dir": "/b1/x/"}, "s3://b1", None),
        ("gcs", {"gcs.bucketName": "b"}, {"host": "storage.googleapis.com"}, "gs://b", None),
        ("azure", {"azure.containerName": "c"}, {}, "az://c", "https://example.org"),
    ],
)
def test_the_url_comes_from_the_method_and_the_properties(module, properties, fields, url, endpoint):
    spec = imported(module, properties, **fields).spec
    assert (spec.url, getattr(spec.method, "url", None), spec.enabled) == (url, endpoint, True)


@pytest.mark.parametrize(
    ("module", "properties", "fields", "secrets"),
    [
        ("ftp", {"ftp.password": "hush-own"}, {"passwd": "hush-unused"}, {"password": "hush-own"}),
        ("ftp", {"ftp.password": "$host[passwd]"}, {"passwd": " hush it "}, {"password": " hush it "}),
        ("ftp", {}, {"host": "me:hush-p/w@d@example.org"}, {"password": "hush-p/w@d"}),
        ("sftp", {"sftp.privateKey": KEY, "sftp.passPhrase": "hush"}, {}, {"private_key": KEY, "password": "hush"}),
        ("http", {"http.headers": "Authorization: Bearer $host[passwd]"}, {"passwd": "hush"}, {"token": "hush"}),
        ("http", {"http.headers": f"authorization: Basic {b64encode(b'u:hush').decode()}"}, {}, {"password": "hush"}),
        ("http", {"http.headers": "X-API-Key: hush"}, {}, {"token": "hush"}),
        ("http", {}, {"dir": "http://me:hush-url@example.org/in/"}, {"password": "hush-url"}),
        (
            "azure",
            {"azure.containerName": "c"},
            {"passwd": "hush"},
            {"connection_string": "BlobEndpoint=https://example.org;AccountName=feeds;AccountKey=hush"},
        ),
        (
            "azure",
            {"azure.containerName": "c", "azure.url": "https://a.example/?sv=1&sig=hush"},
            {},
            {"connection_string": "BlobEndpoint=https://a.example;SharedAccessSignature=sv=1&sig=hush"},
        ),
    ],
)
def test_a_secret_moves_to_a_block_from_wherever_it_was(module, properties, fields, secrets):
    result = imported(module, properties, **fields)
    assert (result.secrets, result.spec.credentials, result.spec.enabled) == (secrets, "h-login", True)


def test_a_google_service_account_is_put_together_from_its_parts():
    properties = {"gcs.bucketName": "b", "gcs.clientEmail": "me@p1.iam.example", "gcs.privateKey": rsa_key()}
    account = imported("gcs", properties, passwd="hush-id").secrets["service_account_info"]
    assert (account["private_key"], account["private_key_id"], account["project_id"]) == (rsa_key(), "hush-id", "p1")
    spec, secrets, _ = imported("gcs", properties | {"gcs.privateKey": KEY})
    assert (spec.enabled, secrets) == (False, {})


def test_a_password_in_a_query_string_is_still_sent_there():
    spec, secrets, _ = source("/latest?format=grib&k=$host[passwd]", {"http.dodir": "no"}, "http", passwd="hush")
    assert (spec.directory, spec.method.query, spec.method.token_parameter) == ("/latest", "format=grib", "k")
    assert secrets == {"token": "hush"}


@pytest.mark.parametrize(
    "directory", ["/in/$host[passwd]/", "/in/hush-word/", "/$host[name]/", "/$ecuser[dir]/", "/${Server[home]}/"]
)
def test_a_directory_that_cannot_be_used_disables_the_host_and_delivers_nowhere(directory):
    spec, _, notes = imported(dir=directory, passwd="hush-word")
    assert not spec.enabled
    assert "fix: dir: commented out" in notes
    with pytest.raises(FileError, match="no line of the Directory matches"):
        spec.name_for(TransferFacts(HostFacts(), "f", NOW))


@pytest.mark.parametrize(
    ("arguments", "fields", "cause"),
    [
        (["test"], {}, "nothing like the transfer module test"),
        (["s3"], {"dir": ""}, "it has no s3.bucketName"),
        (["sftp", {"sftp.port": "ssh"}], {}, "sftp.port is not a port"),
        (["sftp"], {"login": ""}, "names a user"),
        (["sftp"], {"host": "$dataFile[ecauthHost]"}, "host is not the name of a server"),
    ],
)
def test_a_host_that_cannot_be_reached_is_left_out_with_the_reason(arguments, fields, cause):
    spec, _, notes = imported(*arguments, **fields)
    assert spec is None
    assert cause in notes


def test_defaults_that_decide_what_is_taken_and_when_are_written_out():
    spec = source("/out/", retryCount=0).spec
    options = spec.options.acquisition
    assert (options.lifetime, options.requeue_on_update, options.requeue_on_same_size) == (2 * 86400, False, False)
    assert (spec.method.list_recursive, spec.max_connections, spec.retry_count) == (True, -1, 1)
    assert (spec.retry_frequency, spec.acquisition_frequency) == (15, 600)


def test_unsafe_defaults_are_not_carried_over_unless_they_were_set():
    spec, _, notes = imported("ftps")
    assert (spec.method.strict, spec.method.ignore_check) == (True, False)
    for key in ("ftps.strict", "ftps.ignoreCheck", "ftps.connectionType"):
        assert f"check: {key}" in notes
    assert "check: acquisition.settle" in source("/").notes
    spec = imported("ftps", {"ftps.strict": "no", "ftps.ignoreCheck": "yes"}).spec
    assert (spec.method.strict, spec.method.ignore_check) == (False, True)


def test_values_mean_what_they_did():
    properties = {"ectrans.connectTimeOut": "5000", "acquisition.datedelta": "-1", "acquisition.standby": "on"}
    options = source("/", properties | {"acquisition.fileage": "2d"}).spec.options
    assert (options.ectrans.connect_timeout, options.acquisition.date_delta) == (5, -3600)
    assert (options.acquisition.standby, options.acquisition.file_age) == (False, None)


def test_properties_that_are_unknown_refused_or_were_never_in_effect_are_reported():
    text = 'sftp.Port = "1"\n# the mode\nsftp.chmod = "600"\nsftp.novelty = "x"\nsftp.execCode = "999"\n'
    spec, _, notes = imported(data=text + '#sftp.password = "hush-old"\nsftp.cwd = "/a" \nsftp.password = "hush"\n')
    assert (spec.enabled, spec.address.port, spec.method.mode, spec.method.cwd) == (True, None, None, None)
    for said in ("check: sftp.Port", "check: sftp.chmod, sftp.cwd", "ignored: sftp.novelty", "ignored: sftp.execCode"):
        assert said in notes


@pytest.mark.parametrize(
    ("properties", "fields"),
    [({"sftp.commit": "x"}, {}), ({"sftp.fingerPrint": "?"}, {}), ({}, {"filterName": "zip"}), ({}, {"active": False})],
)
def test_a_host_that_would_deliver_differently_or_was_off_is_disabled(properties, fields):
    assert not imported("sftp", properties, **fields).spec.enabled


def test_an_md5_file_is_sent_only_if_it_was():
    assert imported("ftp", {"ectrans.createChecksum": "yes"}).spec.method.md5_extension == ".md5"
    assert imported("ftp", {"ftp.md5Ext": ".sum"}).spec.method.md5_extension is None


@pytest.mark.parametrize(
    ("directory", "path", "said"),
    [
        ("/other/\n($dataTransfer[name]=.grib) /grib/", "/grib/a/f.grib", ""),
        ("($dataTransfer[name]=.grib) /grib/\n/other/", "/other/a/f.grib", "line 2, with no condition, overrode it"),
        ("/other/\n($$dataTransfer[name]==f.grib) /grib/", "/other/a/f.grib", "never held"),
        ("/other/\n($dataTransfer[name]=={(f|g).grib}) /grib/", "/other/a/f.grib", "never held"),
        ("/other/\n($dataTransfer[name]!={.*}) /grib/", "/grib/a/f.grib", "always held"),
        ("/out/latest.grib", "/out/latest.grib", "still the file's name"),
        ("/out/$dataFile[metaTime]", "/out/00", "still the file's name"),
        ("/out", "/out/a/f.grib", "here it is a directory"),
        ("/$transferMethod[name]/$host[nickname]/", "/genericSftp/h/a/f.grib", "written out"),
    ],
)
def test_a_file_goes_where_it_went_or_the_difference_is_reported(directory, path, said):
    spec, _, notes = imported(dir=directory)
    assert spec.name_for(TransferFacts(HostFacts(name="renamed"), "a/f.grib", NOW)).name == path
    assert said in notes


def lines(result):
    return result.spec.listing.lines(HostFacts(), NOW)


def test_a_listing_line_keeps_only_the_options_that_were_in_effect():
    result = source(
        "[datedelta=-1;priority=5;priority=7; standby=yes;colour=red;filesize=>=9]/$date/$date[datedelta=24]/"
    )
    [line] = lines(result)
    assert line.path == "/20270228/20270302/"
    assert (line.options.priority, line.options.standby, line.options.file_size) == (7, False, None)
    assert "standby in dir line 1, colour in dir line 1, filesize in dir line 1" in result.notes


def test_a_regex_on_sftp_still_sees_the_sub_directories():
    [line] = lines(source("/out/{ab.*}"))
    taken = [name for name in ("ab1", "abc/x", "sub/ab1") if isinstance(line.judge(Entry(name, 1, 0), NOW), Selected)]
    assert taken == ["ab1", "abc/x"]


@pytest.mark.parametrize(
    ("directory", "properties", "paths"),
    [
        ("[deleteoriginal=yes]/a/\n[action=delete;fileage>7d]/b/", {}, ["/a/"]),
        ("/a/", {"acquisition.deleteoriginal": "yes"}, ["/a/"]),
        ("/a/\n[action=queue]/b/", {"acquisition.action": "delete"}, ["/b/"]),
        ("", {"acquisition.action": "delete"}, []),
        ('$(js:"[deleteoriginal=yes]/a/")', {}, ["/a/"]),
        ('$(js:"[action=delete;fileage>7d]/a/")', {}, []),
    ],
)
def test_nothing_is_deleted_and_what_was_to_be_deleted_is_not_fetched(directory, properties, paths):
    result = source(directory, properties)
    assert [(line.path, line.options.delete_original, line.options.action) for line in lines(result)] == [
        (path, False, "queue") for path in paths
    ]
    assert "delet" in result.notes


def test_a_selector_that_openecpds_read_without_and_or_or_disables_the_host():
    result = imported(dir="($dataTransfer[name] .= a || $dataTransfer[name] .= b) /ab/")
    assert not result.spec.enabled
    assert "compared them as text" in result.notes
