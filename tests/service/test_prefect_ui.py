"""An operator with nothing but the Prefect UI."""

import re

import yaml
from playwright.sync_api import expect

from deployments.client import api
from models.settings import settings
from tests.browser import browser  # noqa: F401
from tests.installation import eventually

PATIENCE = 60_000  # ms


class Operator:
    def __init__(self, page):
        self.page = page
        page.set_default_timeout(PATIENCE)
        page.goto(settings().api_url.removesuffix("/api"))
        page.get_by_role("textbox").fill(settings().api_auth)
        page.get_by_role("button", name="Login").click()
        page.wait_for_url("**/dashboard*")
        self.ui = page.url.partition("/dashboard")[0]

    def save_login(self, name, password):
        self.page.goto(f"{self.ui}/blocks/catalog/tradewind-login/create")
        self.page.get_by_role("textbox", name="Name").fill(name)
        self.page.locator("input[type=password]").first.fill(password)
        self.page.get_by_role("button", name="Save").click()
        self.page.wait_for_url("**/blocks/block/**")

    def fill_in(self, deployment, choices=(), **texts):
        id = api.call("GET", f"/deployments/name/{deployment.lower()}").json()["id"]
        self.page.goto(f"{self.ui}/deployments/deployment/{id}/run")
        for index, choice in enumerate(choices):
            self.page.get_by_role("tabpanel", name="Form").locator("[aria-haspopup=listbox]").nth(index).click()
            self.page.get_by_role("option", name=choice, exact=True).click()
        for field, text in texts.items():
            self.page.get_by_role("textbox", name=field).fill(text)

    def run(self, deployment, choices=(), **texts):
        """Ends on the page of the completed run."""
        self.fill_in(deployment, choices, **texts)
        with self.page.expect_response("**/create_flow_run") as created:
            self.page.get_by_role("button", name="Submit").click()
        id = created.value.json()["id"]
        eventually(lambda: api.call("GET", f"/flow_runs/{id}").json()["state_type"] == "COMPLETED", 60)
        return f"{self.ui}/runs/flow-run/{id}"


def test_a_feed_is_set_up_run_held_and_inspected_from_the_prefect_ui(tw, browser, site, write, name):  # noqa: F811
    write("in/<b>bold.grib2")
    origin, recipient, destination, login = site("in"), site("out"), name(), name("login")
    hosts = origin.host("acquisition", credentials=login) | recipient.host(credentials=login)
    catalogue = {"hosts": hosts, "destinations": {destination: {"hosts": dict.fromkeys(hosts, 1)}}}
    operator = Operator(page := browser.new_page())

    operator.save_login(login, "secret")
    operator.run("apply/tradewind", catalogue=yaml.safe_dump(catalogue))
    operator.run("control/tradewind", [destination, "hold"], operator="night shift")
    operator.run(f"discover/{destination}")
    eventually(lambda: tw.statuses(destination) == ["WAIT"])

    page.goto(operator.run("report/tradewind", [destination]))
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link", name=re.compile(f"report-{destination}", re.I)).first.click()
    for text in ("<b>bold.grib2", "night shift", recipient.name):
        expect(page.get_by_role("cell", name=text).first).to_be_visible(timeout=PATIENCE)

    assert not recipient.files()
    operator.run("control/tradewind", [destination, "release"])
    assert eventually(recipient.files) == {"<b>bold.grib2": b"data"}
