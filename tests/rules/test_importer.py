"""A backup as a whole: reading it, naming what is in it, and its Destinations."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.catalogue.changes import check_whole, combine
from rules.catalogue.file import read_catalogue, write_catalogue
from rules.catalogue.specs import Catalogue
from rules.errors import InputError
from rules.importer import read_backup, translate
from tests.backups import SAMPLE, backup, destination, host


def imported(content, *installation):
    return translate(read_backup(content), *installation)


def notes(translation, original):
    return "\n".join(str(note) for entry in translation.report if entry.original == original for note in entry.notes)


def applicable(translation, existing=None):
    """As `apply` would take it from a file."""
    written, notices = read_catalogue(write_catalogue(translation.catalogue).encode())
    assert not notices
    return combine(existing or Catalogue(), written, prune=False)


@pytest.fixture(scope="module")
def sample():
    return imported(SAMPLE.read_bytes())


def test_hosts_are_merged_named_and_keep_their_priorities(sample):
    assert {name: spec.hosts for name, spec in applicable(sample).destinations.items()} == {
        "INGEST": {"radar": 0, "open data": 0, "broker": 1},
        "EC_1": {"Meteo primary": 1, "partner": 2},
        "ARCHIVE": {"partner-2": 0, "Meteo primary": 1},
    }


def test_what_cannot_be_translated_is_disabled_or_left_out_with_its_reason(sample):
    odd = {entry.original: entry.outcome for entry in sample.report if entry.outcome != "imported"}
    assert odd == {"broker": "disabled", "americas": "left out"}
    assert "fix: http.mqttMode" in notes(sample, "broker")
    assert "its type is Proxy" in notes(sample, "americas")
    assert "fix: Host americas" in notes(sample, "EC_1")


def test_secrets_are_only_in_the_blocks(sample):
    assert "hush" not in write_catalogue(sample.catalogue) + repr(sample)
    assert {block.name: sorted(block.fields) for block in sample.blocks} == {
        "radar-login": ["password", "private_key"],
        "open-data-login": ["token"],
        "broker-login": ["password"],
        "meteo-primary-login": ["password"],
        "partner-login": ["password"],
        "partner-login-2": ["aws_access_key_id", "aws_secret_access_key"],
    }


def test_a_destination_keeps_its_timing_and_the_rest_is_reported(sample):
    ingest, ec1, archive = sample.catalogue.destinations.values()
    assert (ingest.type, ec1.type, archive.type) == ("Acquisition", "Time Critical", "Type 5")
    assert ingest.written()["expect"] == [{"silence": "6h"}]
    assert (ec1.max_connections, ec1.max_pending, ec1.on_host_failure, ec1.delete_on_success) == (1, 8000, "return", 1)
    assert (ec1.retry_frequency, ec1.start_frequency, ec1.reset_frequency) == (30, 600, 1200)
    assert (ec1.options.scheduler.delay, ec1.options.incoming.lifetime) == (300, 2 * 86400)
    assert (ingest.acquisition, ec1.acquisition, archive.show_in_monitor) == (True, False, False)
    for said in (
        "mailOnError: no mail",
        "notifications: {block: NAME}",
        "hostForSourceName",
        "Transfer Group internet",
    ):
        assert said in notes(sample, "EC_1")
    assert "ignored: filterName" in notes(sample, "ARCHIVE")


def test_a_number_that_is_left_out_is_0_as_in_openecpds_and_is_reported():
    translation = imported(backup({"destination": {"name": "D"}}))
    spec = translation.catalogue.destinations["D"]
    assert (spec.enabled, spec.max_connections, spec.retry_count, spec.reset_frequency) == (False, 0, 0, 0)
    assert "check: active, maxConnections, retryCount" in notes(translation, "D")


def test_a_feed_that_only_acquires_still_retrieves_with_a_limit_of_0():
    translation = imported(backup(destination(hosts=[host(type="Acquisition")], maxConnections=0)))
    assert translation.catalogue.destinations["D"].max_connections == 1


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: re.sub(r'(?m)^ *"\w+":', lambda key: key[0].upper(), text).encode(),
        lambda text: text.replace('"nickname":', '"novelty": [1], "nickname":').encode(),
        lambda text: json.dumps(json.loads(text)["backup"]).encode(),
    ],
)
def test_a_backup_reads_the_same_however_it_was_saved(sample, saved):
    assert imported(saved(SAMPLE.read_text(encoding="utf-8"))).catalogue.written() == sample.catalogue.written()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"success": "no", "error": "Unauthorized"}', "an export that failed: Unauthorized"),
        (b"[1]", "it has no backup.destinations"),
        (b'{"backup": {"destinations": [7]}}', "destinations.0: expected an object"),
        (b"hosts: {}", "not JSON: .* line 1"),
        (b'{"a": "\xe9"}', "not a UTF-8 or UTF-16"),
        (b'{"active": true, "Active": false}', "Active is given twice"),
    ],
)
def test_other_files_are_refused_with_the_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read_backup(content)


def test_a_group_that_is_declared_gets_its_destinations_backups_and_proxy_hosts():
    existing, _ = read_catalogue(
        b"groups: {internet: {movers: [home, tokyo], backup_host: vault}}\n"
        b"hosts: {vault: {type: backup, url: 'file:///vault'}}"
    )
    own = {"transferGroupName": "Internet", "backup": True}
    first, second = (host(type="Proxy", nickname=name, host="tokyo.example.org") for name in ("asia", "east"))
    content = backup(destination("A", [first], **own), destination("B", [second], **own))
    catalogue = applicable(imported(content, existing), existing)
    check_whole(catalogue)
    for spec in catalogue.destinations.values():
        assert (spec.transfer_group, spec.backup, spec.hosts) == ("internet", True, {"asia": 0})
    assert (catalogue.hosts["asia"].movers, catalogue.hosts["asia"].enabled) == (["tokyo"], False)


def test_a_bad_record_does_not_stop_the_rest():
    hosts = [host(nickname="bad", maxConnections="many"), host(nickname="good")]
    translation = imported(backup(destination("A", maxStart=[]), destination("B", hosts), destination("B")))
    assert {name: list(spec.hosts) for name, spec in translation.catalogue.destinations.items()} == {"B": ["good"]}
    assert "maxStart: expected a valid integer" in notes(translation, "A")
    assert "maxConnections: expected a valid integer" in notes(translation, "bad")
    assert "has the same name" in notes(translation, "B")


def test_names_that_are_invalid_or_clash_get_others_and_a_second_run_adds_nothing():
    hosts = [host(nickname=nickname) for nickname in ("a_b", "A.B", "", "<x/y>")]
    content = backup(destination("EC+1", hosts), destination("EC_1"), destination("EC-1"), aliases=[("EC_1", "EC+1")])
    first = applicable(imported(content))
    assert list(first.destinations) == ["EC-1-3", "EC_1-2", "EC-1"]
    assert list(first.destinations["EC_1-2"].aliases) == ["EC-1-3"]
    assert list(first.hosts) == ["a_b", "A.B-2", "host", "x-y"]
    second = imported(content, first)
    assert second.catalogue.written() == {"hosts": {}, "destinations": {}}
    assert {entry.outcome for entry in second.report} == {"skipped"}


def test_an_existing_host_or_block_is_reused_if_it_is_the_same_and_never_overwritten():
    first = imported(backup(destination("A", [host(passwd="hush-one")])))
    saved = {block.name: {"token": None} | block.fields for block in first.blocks}
    installation = applicable(first), lambda scheme, name: saved.get(name)

    same = imported(backup(destination("B", [host(passwd="hush-one")])), *installation)
    assert (same.catalogue.hosts, same.blocks, same.catalogue.destinations["B"].hosts) == ({}, [], {"h": 0})

    other = imported(backup(destination("B", [host(passwd="hush-two")])), *installation)
    assert {name: spec.credentials for name, spec in other.catalogue.hosts.items()} == {"h-2": "h-login-2"}
    assert [block.name for block in other.blocks] == ["h-login-2"]


def test_a_block_that_another_host_is_waiting_for_is_not_filled_with_this_password():
    waiting = {"type": "dissemination", "url": "sftp://me@elsewhere.example", "credentials": "h-login"}
    existing = Catalogue.model_validate({"hosts": {"theirs": waiting}})
    translation = imported(backup(destination(hosts=[host(passwd="hush-one")])), existing)
    assert [block.name for block in translation.blocks] == ["h-login-2"]


def test_an_alias_needs_both_ends_and_never_edits_an_existing_sender():
    existing = Catalogue.model_validate({"destinations": {"OLD": {}}})
    links = [("NEW", "OLD"), ("NEW", "GONE"), ("OLD", "NEW")]
    translation = imported(backup(destination("OLD"), destination("NEW"), aliases=links), existing)
    assert {name: list(spec.aliases) for name, spec in translation.catalogue.destinations.items()} == {"NEW": ["OLD"]}
    assert "fix: alias to GONE" in notes(translation, "NEW")
    assert "fix: alias from OLD" in notes(translation, "NEW")


PIECES = [
    *"()[]{}=<>!,;\"'#$/\\\n .*?&@:-0a",
    *(
        "==",
        "=.",
        "$name",
        "$date",
        "$host[passwd]",
        "hush-password",
        "pattern=",
        "target=",
        "fileage",
        "action=delete",
    ),
    *("https://", "Authorization: ", "\x00", "é", "7"),
]
KEYS = ["sftp.port", "sftp.cwd", "http.headers", "http.scheme", "s3.url", "s3.bucketName", "acquisition.fileage"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(
    st.sampled_from(["sftp", "ftps", "http", "webdav", "s3", "azure", "gcs"]),
    st.sampled_from(["Acquisition", "Dissemination"]),
    st.dictionaries(st.sampled_from(KEYS), texts, max_size=2),
    st.dictionaries(st.sampled_from(["dir", "dir", "host", "comment", "data"]), texts, max_size=2),
    st.dictionaries(st.sampled_from(["alias.B", "scheduler.force", "scheduler.delay"]), texts),
)
def test_any_text_gives_a_catalogue_that_applies_and_holds_no_password(module, type, properties, fields, own):
    for texts in (properties, fields, own):  # a server's name is no secret, and a Destination has no password
        for key in texts.keys() & {"host", "s3.url", "s3.bucketName", *own}:
            texts[key] = texts[key].replace("hush", "")
    odd = host(module, properties, type=type, passwd="hush-password", **fields)
    translation = imported(backup(destination("A", [odd], own), destination("B"), aliases=[("A", "B")]))
    assert list(applicable(translation).destinations) == ["A", "B"]
    assert "hush-password" not in write_catalogue(translation.catalogue) + repr(translation)
