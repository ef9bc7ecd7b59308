import socket

import pytest

from tests.installation import Installation


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hold", "ec2"], "there is no Destination ec2; did you mean EC1?"),
        (["discover", "EC1"], "EC1 has no enabled Acquisition Host"),
        (["apply", "/no/such/file"], "No such file or directory"),
        (["hodl"], "hold"),
        (["wait", "EC1", "--timeout", "soon"], "is not a duration"),
        (["history", "7"], "there is no transfer 7"),
        (["credentials", "set", "x"], "give --password-stdin"),
        (["credentials", "set", "x", "--private-key", __file__], "is not a private key"),
    ],
)
def test_a_wrong_command_gets_one_line_that_names_the_cause(offline, arguments, cause):
    offline.apply({}, {"EC1": {}})
    assert cause in offline.refusal(*arguments)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TRADEWIND_PREFECT_PORT", "high", "TRADEWIND_PREFECT_PORT"),
        ("TRADEWIND_DATABASE_URL", "mysql://me:hunter2@127.0.0.1/db", "expected postgresql://"),
        ("TRADEWIND_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:1/db", "the ledger can't be used"),
    ],
)
def test_a_wrong_setting_is_named_without_its_password(tmp_path, variable, value, cause):
    with Installation(tmp_path, **{variable: value}).entered() as tw:
        refusal = tw.refusal("status")
    assert cause in refusal
    assert "hunter2" not in refusal


def test_up_says_when_its_port_is_taken(offline):
    with socket.create_server(("127.0.0.1", offline.port)):
        assert f"port {offline.port} is in use" in offline.spawn("tradewind", "up", check=False).err


def test_a_table_shows_control_characters_as_text(offline, write, tmp_path):
    write("in/\x1b[31mred")
    offline.apply(
        {"in": {"type": "acquisition", "url": f"file://{tmp_path}/in"}}, {"D": {"hosts": {"in": 0}, "enabled": "no"}}
    )
    listing = offline.run("discover", "D", "--dry-run")
    assert "\\x1b[31mred" in listing
    assert "\x1b" not in listing
