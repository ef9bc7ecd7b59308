import json

from deployments.client.credentials import LOGIN_TYPE, read_blocks
from tests.backups import rsa_key


def read_block(kind, name):
    return read_blocks([name], timeout=5)[name][kind]


def test_setting_credentials_changes_only_what_is_given(tw, name, write):
    block = name("block-")
    command = ("credentials", "set", block)

    def from_json(kind, *options, **fields):
        return (*command, "--kind", kind, "--from-json", write("fields.json", json.dumps(fields)), *options)

    def run(*arguments, **options):
        return tw.spawn("tradewind", *arguments, **options).out

    assert run(*command, "--private-key", write("key", rsa_key())) == f"Made the login block {block}: private_key.\n"
    said = run(*command, "--password-stdin", input="hunter2\n")
    assert said == f"Changed the login block {block}: password. It keeps its private_key.\n"
    assert read_block(LOGIN_TYPE, block) == {"password": "hunter2", "private_key": rsa_key(), "token": ""}
    run(*from_json("login", "--replace", token="t"))
    assert read_block(LOGIN_TYPE, block) == {"password": "", "private_key": "", "token": "t"}

    first = {"aws_access_key_id": "id", "aws_secret_access_key": "old", "aws_session_token": "session"}
    run(*from_json("aws", **first, aws_client_parameters={"endpoint_url": "http://127.0.0.1:9"}))
    run(
        *from_json("aws", aws_secret_access_key="new", aws_session_token=None, aws_client_parameters={"use_ssl": False})
    )
    saved = read_block("aws-credentials", block)
    assert [saved.get(field) for field in first] == ["id", "new", None]
    assert [saved["aws_client_parameters"][field] for field in ("endpoint_url", "use_ssl")] == [
        "http://127.0.0.1:9",
        False,
    ]
