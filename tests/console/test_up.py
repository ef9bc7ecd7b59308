import httpx

from tasks.operations import accounts
from tests.console.test_api import log_in
from tests.installation import Installation


def test_up_is_ready_once_the_console_answers_and_keeps_the_first_password_out_of_its_logs(tmp_path):
    with Installation(tmp_path).entered() as tw:
        try:
            tw.up()
            file = accounts.first_password_file()
            with httpx.Client(base_url=f"http://127.0.0.1:{tw.console_port}", trust_env=False) as client:
                assert log_in(client, "admin", file.read_text()).status_code == 303
                tw.apply({"out": {"type": "dissemination", "url": "file:///out"}}, {"D": {"hosts": {"out": 1}}})
                assert f":{tw.port}/deployments/deployment/" in client.get("/destinations/D").text
        finally:
            tw.down()
    said = "".join(tw.said + [log.read_text() for log in (tw.home / "logs").iterdir()])
    assert str(file) in said
    assert file.read_text() not in said
