from pathlib import Path

import pytest

from rules.errors import InputError, ParseError
from rules.properties import DestinationProperties, HostProperties, parse_properties
from rules.properties.reference import reference_page
from rules.properties.written import assignments


def host(written):
    return parse_properties(HostProperties, written)


@pytest.mark.parametrize(
    "written",
    [
        {"acquisition.priority": 5, "ACQUISITION.STANDBY": True},
        {"acquisition": {"priority": "5", "standby": "Yes", "target": None}},
        'acquisition.priority = "5"\nacquisition.standby = "true"\nacquisition.lifetime = ""',
        '\ufeffacquisition.priority="5"  \r\n\r\n  acquisition.standby = "yes"\t\r\n',
        '# a "prose" line\nacquisition.priority = 5 # why\nacquisition.standby = "yes"  # "why"',
        '#acquisition.target = "two\nlines"\nacquisition.priority = 5\n# acquisition.x = "\nacquisition.standby = "on"',
        "acquisition.target =\n  acquisition.priority = '5'\n  acquisition.standby = yes",
        'acquisition.priority = "5"\nacquisition.standby = "yes"\n###### END-OF-PROPERTIES ######\n// none\n',
    ],
)
def test_every_form_means_the_same(written):
    expected = host({"acquisition.priority": "5", "acquisition.standby": "yes"})
    assert (expected.acquisition.priority, expected.acquisition.standby) == (5, True)
    assert host(written) == expected


def test_values_can_span_lines_and_hold_quotes():
    text = 'a.b = "\n  one "1" # x\n" \na.c = ""$target" == "x""\na.d =\n  (== a) b\n  (== c) d\na.e = x#y'
    with pytest.raises(ParseError, match="line 3"):  # the quote before the comment ends the value
        assignments(text)
    assert {key: value for key, value, _ in assignments(text.replace(" # x", " x"))} == {
        "a.b": '\n  one "1" x\n',
        "a.c": '"$target" == "x"',
        "a.d": "(== a) b\n  (== c) d",
        "a.e": "x#y",
    }


def test_the_last_of_a_repeated_key_counts_and_is_reported():
    properties = host('acquisition.priority = "1"\nacquisition.PRIORITY = "2"')
    assert properties.acquisition.priority == 2
    assert "more than once" in properties.notices[0]


def test_keys_without_meaning_here_are_reported():
    assert host({"ectrans.plugBuffSize": "1MB"}).notices == (
        "ectrans.plugBuffSize is ignored: it tunes Java's streams",
    )
    written = {"mqtt.topic": "x", "alias.B": "event=no", "scheduler.force": "(.= E1) transfergroup=internet"}
    assert [
        notice.partition(" is ignored")[0] for notice in parse_properties(DestinationProperties, written).notices
    ] == [
        "mqtt.topic",
        "scheduler.force: transfergroup",
        "alias.B: event",
    ]


@pytest.mark.parametrize(
    ("text", "line", "column", "problem"),
    [
        ('  scheduler.lifetme = "1d"', 2, 3, "did you mean scheduler.lifetime?"),
        ('asap = "yes"', 2, 1, "did you mean scheduler.asap?"),
        ('scheduler.asap = "yse"', 2, 19, "neither yes nor no"),
        ("scheduler.delay = 900000", 2, 19, "needs a unit"),
        ("scheduler.order = random", 2, 19, "'oldest' or 'newest'"),
        ('scheduler.asap = "yes\nscheduler.delay = "1m"', 2, 18, "no closing"),
        ("some prose", 2, 1, "starts with #"),
        ('scheduler.force = "\n  (.= a) delay=1h\n  (.= b) dely=1h\n"', 4, 10, "did you mean delay?"),
        ('alias.B = "target=$nmae"', 2, 19, "did you mean $name?"),
        ('scheduler.activeTimeRange = "06:00-18:00,25:00-26:00"', 2, 42, "range of UTC times"),
        ("###### END-OF-PROPERTIES ######\nreturn {};", 3, 1, "END-OF-PROPERTIES"),
    ],
)
def test_mistakes_in_text_have_a_line_and_a_column(text, line, column, problem):
    with pytest.raises(ParseError) as caught:
        parse_properties(DestinationProperties, f'incoming.priority = "1"\n{text}')
    assert problem in caught.value.problem
    assert (caught.value.line, caught.value.column) == (line, column)


def test_mistakes_in_a_mapping_name_the_key():
    with pytest.raises(InputError, match=r"did you mean ectrans\.sharedConnectionLimit"):
        host({"ectrans": {"sharedConectionLimit": True}})
    with pytest.raises(InputError, match=r"^acquisition\.target: line 1, column 3: unknown token"):
        host({"acquisition.target": "a/$nmae"})


@pytest.mark.parametrize(
    "written",
    [
        {"sftp.password": "hunter2"},
        {"s3": {"secretKey": "hunter2"}},
        {"acquisition.priority": "http://me:hunter2@example.org"},
        {"http.headers": "Authorization: Bearer hunter2"},
        {"http.headers": "Accept: */*\nX-API-Key: hunter2"},
        {"http.query": "format=grib&access_token=hunter2"},
        'sftp.passPhrase = "hunter2"',
        'http.tokenValue = "hunter2',
        '# sftp.password = "hunter2"',
        "sftp.password: hunter2",
        'acquisition.target = "$host[passwd]"',
    ],
)
def test_secrets_are_refused_unseen(written):
    with pytest.raises(InputError) as caught:
        host(written)
    assert "hunter2" not in str(caught.value)
    assert "unknown" not in str(caught.value)


def test_properties_are_dumped_as_they_can_be_read():
    written = {"fileage": "<6h", "target": "$date/", "datedelta": "-1d", "requeueon": "$size2 > 0"}
    properties = host({"acquisition": written})
    assert host(properties.model_dump(mode="json", by_alias=True)) == properties


def test_every_key_is_described():
    assert [row for row in reference_page().splitlines() if row.endswith("|  |")] == []


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs/properties.md"
    assert page.read_text() == reference_page(), "run: python -m rules.properties.reference > docs/properties.md"
