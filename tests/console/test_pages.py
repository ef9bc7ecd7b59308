"""The console in Chromium. The tests share an installation, and each has Destinations of its own."""

import re
from dataclasses import asdict
from pathlib import Path

import pytest
from playwright.sync_api import expect

from models.catalogue.destinations import update_line
from models.cluster import slots
from models.db.ledger import writing
from models.queue import retrievals
from models.queue.deliveries import Demand
from rules.access import Role
from rules.limits import line_tag
from tasks.acquisition.discovery import Report
from tasks.engine.owner import Owner
from tasks.operations import accounts
from tasks.operations.actions import destination_named
from tests.browser import browser  # noqa: F401
from tests.console.serving import serving
from tests.installation import Installation
from tests.ledger import steps

PASSWORD = "a long password"
AWKWARD = ['<img src=x onerror="document.title=1">.dat', 'it\'s "quoted".dat', "=SUM(1+1).dat"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def tw(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("console")).entered() as tw, serving() as tw.console:
        for role in Role:
            accounts.add(role, role, PASSWORD)
        tw.file = tw.place / "source" / "one.dat"
        tw.file.parent.mkdir()
        tw.file.write_text("data")
        shared = {"max_connections": 3, "properties": {"ectrans.sharedConnectionLimit": True}}
        hosts = {
            "out": {"type": "dissemination", "url": f"file://{tw.place}", "directory": "in/$destination[name]/"},
            "off": {"type": "dissemination", "url": "file:///off", "enabled": False},
            "in": {"type": "acquisition", "url": f"file://{tw.file.parent}", "directory": "./", **shared},
        }
        tw.apply(hosts)
        yield tw


@pytest.fixture
def visit(tw, browser):  # noqa: F811
    """Opens a page as a user. A script's error or a breach of the content security policy fails the test."""
    pages, errors = [], []

    def visit(path, user="administrator", **options):
        pages.append(page := tw.console.page(browser, user, **options))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.clock.install()
        page.goto(path)
        return page

    yield visit
    for page in pages:
        page.context.close()
    assert errors == []


def add(tw, name, *targets, **spec):
    tw.apply({}, {name: {"hosts": {"out": 1}} | spec})
    if targets:
        steps.submit(tw.file, *targets, destination=name)


def type_across(page, first, second):
    page.keyboard.type(first)
    page.keyboard.press("Tab")
    page.keyboard.type(second)


def press(within, name):
    within.get_by_role("button", name=re.compile(rf"^\W*{name}$")).first.click()


def test_logging_in_by_keyboard_leads_to_the_page_that_was_asked_for_and_logging_out_ends_it(visit):
    page = visit("/hosts?q=out", user=None)
    type_across(page, "viewer", f"{PASSWORD}\n")
    expect(page.locator("#total")).to_have_text("1 Host")
    press(page, "Log out")
    page.wait_for_url("**/login")
    page.goto("/")
    assert page.url.endswith("/login")


def test_the_list_shows_each_destination_and_the_monitor_view_leaves_some_out(tw, visit):
    add(tw, "LIST_A", "a", "b", type="Time Critical")
    add(tw, "LIST_B", show_in_monitor=False)
    page = visit("/?q=list_")
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"Time Critical\s*active\s*2.*never", re.S), "LIST_B"])
    page.get_by_label("Monitor view").check()
    expect(page.locator("tbody th")).to_have_text(["LIST_A"])


def test_an_operator_holds_a_destination_and_a_viewer_is_refused(tw, visit):
    add(tw, "HELD")
    page = visit("/destinations/HELD/changes", "viewer")
    expect(page.get_by_role("button", name="Hold")).to_be_disabled()
    page.get_by_role("button", name="Hold").evaluate("button => { button.disabled = false; button.click() }")
    expect(page.locator("#toasts")).to_contain_text("needs the operator role")
    assert tw.json("status", "HELD")["status"] == "active"

    page = visit("/destinations/HELD/changes", "operator")
    press(page, "Hold")
    expect(page.locator("h1")).to_contain_text("held")
    expect(page.locator("article").first).to_contain_text(re.compile("Status changed.*operator", re.S))
    press(page, r"Why\?")
    expect(page.locator("#why")).to_contain_text("HELD is held")


def test_the_basket_outlives_paging_sorting_and_searching(tw, visit):
    add(tw, "BASKET", *(f"f{number:03}" for number in range(103)))
    page = visit("/destinations/BASKET")
    page.locator("#sort-target").click()
    page.locator("#page-Next").click()
    expect(page.locator("td.col-target")).to_have_text(["f100", "f101", "f102"])
    page.wait_for_load_state()
    page.locator("[data-id]").first.check()
    page.get_by_label("Search the queue").fill("f00*")
    press(page, "Search")
    expect(page.locator("#total")).to_have_text("10 transfers")
    page.wait_for_load_state()
    press(page, "Add all matching")
    expect(page.locator("#basket-count")).to_have_text("11 in the basket")
    page.get_by_label("Action", exact=True).select_option("prioritize")
    page.get_by_label("Value").fill("5")
    press(page, "Apply to basket")
    expect(page.locator("td.col-priority")).to_have_text(["5"] * 10)
    assert len(tw.transfers("BASKET", "priority=5")) == 11
    page.goto("/destinations/BASKET?q=colour=red")
    expect(page.locator("#rows")).to_contain_text("there is no search key colour")


def test_tries_and_delivered_are_only_in_the_custom_columns_which_are_saved(tw, visit):
    add(tw, "COLS", "a")
    page = visit("/destinations/COLS", "viewer")

    def choose(mode, *columns):
        page.locator("summary", has_text="Cols").click()
        for label in (mode, *columns):
            page.locator("#columns").get_by_label(label, exact=True).check()
        with page.expect_navigation():
            press(page.locator("#columns"), "Apply")
        return [text.strip() for text in page.locator("#rows th").all_text_contents()]

    custom = choose("Custom", "Tries", "Delivered")
    assert custom[1:3] == ["Target", "Delivered"]
    assert "Tries" in custom
    assert {"Tries", "Delivered"}.isdisjoint(choose("All"))
    assert choose("Small") == ["Target", "Status"]
    assert choose("Custom") == custom


def test_host_status_is_refreshed_while_visible_and_is_unavailable_when_that_fails(tw, visit):
    add(tw, "LIVE", hosts={"in": 0, "out": 1, "off": 2})
    page = visit("/destinations/LIVE")
    row, feed = page.locator("[data-host=in]"), destination_named("LIVE")
    expect(page.locator("[data-host=out]")).to_contain_text("selected · 0/2 retries used")
    expect(page.locator("[data-host=off] a")).to_have_css("text-decoration-line", "line-through")
    expect(row).not_to_contain_text("retrieving")
    press(row, "Limits of in")
    expect(row.locator("[popover]")).to_contain_text(re.compile("shared by all.*Upper bound for LIVE: 3", re.S))
    page.keyboard.press("Escape")
    press(row, "Discover now on in")
    expect(row).to_contain_text("requested")

    [host] = feed.sources.values()
    steps.discover("LIVE", "a")
    with Owner("test") as owner:
        with writing() as db:
            retrievals.claim(db, feed, host, owner.id, Demand(1), 100)
            slots.update(db, owner.id, [], [(line_tag("LIVE", "in"), feed.limits(host))])
            update_line(db, feed.id, host.id, discovery_run_id=owner.id)
        page.clock.fast_forward(4000)
        expect(row.get_by_text("1 retrieving")).to_have_attribute("title", re.compile("1 of its 3 slots"))
        expect(row.locator(".dot")).to_have_css("animation-name", "pulse")
        expect(row.get_by_label("Discovering")).to_be_visible()
        press(row, "Stop discovery on in")
        expect(page.locator("#toasts")).to_contain_text("told to stop")

        page.route("**/activity", lambda route: route.abort())
        page.clock.fast_forward(4000)
        expect(row.get_by_text("unavailable")).to_be_visible()
        expect(row.get_by_text("1 retrieving")).to_be_hidden()
        expect(row.locator(".dot")).to_have_css("animation-name", "none")
        page.unroute("**/activity")
        page.clock.fast_forward(4000)
        expect(row.get_by_text("1 retrieving")).to_be_visible()

    count_requests = "() => { window.asked = []; window.fetch = url => { asked.push(url); throw Error() } }"
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true}); 0")
    page.evaluate(count_requests)
    page.clock.run_for(9000)
    assert page.evaluate("asked") == []
    add(tw, "STILL")
    page.goto("/destinations/STILL")
    page.evaluate(count_requests)
    page.clock.run_for(9000)
    assert not [url for url in page.evaluate("asked") if url.endswith("/activity")]


def test_awkward_names_stay_text_and_a_transfer_shows_its_delivered_name(tw, visit):
    add(tw, "NAMES", *AWKWARD)
    steps.deliver("in/<b>renamed", None, destination="NAMES")
    page = visit("/destinations/NAMES?sort=id")
    expect(page.locator("td.col-target")).to_have_text(AWKWARD)
    page.get_by_role("link", name=AWKWARD[0]).click()
    expect(page.locator("dl")).to_contain_text(re.compile(r"Delivered name\s*in/<b>renamed\s*Verified\s*size"))
    expect(page.locator("#why")).to_contain_text(f"{AWKWARD[0]} (transfer")
    expect(page.locator("tbody .state").last).to_have_text("DONE")
    assert page.locator("main img, main b").count() == 0
    page.goto(f"/transfers/{tw.transfers('NAMES')[1]['id']}")
    expect(page.locator("dl")).not_to_contain_text("Delivered name")


def test_the_timeline_shares_its_search_between_chart_table_and_csv(tw, visit):
    add(tw, "TIME", *AWKWARD, "x.GRIB")
    page = visit("/destinations/TIME/timeline")
    count, box = page.locator("#count"), page.get_by_label("Search transfers")
    expect(count).to_have_text("4 of 4 match")
    press(page, "Zoom in")
    expect(page.locator("#unzoom")).to_be_enabled()
    for text, matches in [(".grib", 1), ("*.dat", 0), ("wait", 4), (".DAT", 3)]:
        box.fill(text)
        expect(count).to_have_text(f"{matches} of 4 match")
    expect(page.locator("#unzoom")).to_be_disabled()
    press(page, "Table")
    expect(page.locator("td.col-target")).to_have_text(AWKWARD[::-1])
    with page.expect_download() as download:
        page.locator("#csv").click()
    lines = Path(download.value.path()).read_text().splitlines()
    assert len(lines) == 4
    assert ",'=SUM(1+1).dat," in lines[3]
    press(page, "Clear the search")
    expect(count).to_have_text("4 of 4 match")


def test_a_timeline_too_large_to_load_is_searched_by_the_server(tw, visit, monkeypatch):
    monkeypatch.setattr("tradewind.console.api.MOST_ON_TIMELINE", 2)
    add(tw, "LARGE", "oldest", "b", "c")
    page = visit("/destinations/LARGE/timeline")
    expect(page.locator("#count")).to_have_text("3 of 3 match; the latest 2 are shown")
    page.get_by_label("Search transfers").fill("oldest")
    expect(page.locator("#count")).to_have_text("1 of 3 match")


def test_a_host_shows_its_probes_its_last_discovery_and_a_preview(tw, visit):
    add(tw, "ACQ", hosts={"in": 0, "out": 1})
    feed = destination_named("ACQ")
    with writing() as db:
        update_line(db, feed.id, next(iter(feed.sources)), discovery_report=asdict(Report(1.0, skipped={"too old": 7})))
    page = visit("/hosts/in")
    expect(page.locator("main")).to_contain_text("7: too old")
    press(page, "Preview")
    expect(page.locator("#preview")).to_contain_text("one.dat")
    press(page, "Probe")
    expect(page.locator("#probes canvas")).to_be_visible()
    page.goto("/hosts/out")
    page.get_by_label("Target").fill("a.grib")
    press(page, "Preview")
    expect(page.locator("#preview")).to_contain_text("in/ACQ/a.grib")


def test_aliases_and_properties_have_their_tabs(tw, visit):
    options = {"aliases": {"END": "(=. .bz2)"}, "properties": {"scheduler.delay": "7m"}}
    tw.apply({}, {"START": {"aliases": {"MID": ""}}, "MID": options, "END": {"aliases": {"START": ""}}})
    page = visit("/destinations/MID/aliases")
    expect(page.get_by_label("Aliased From")).to_contain_text("START")
    expect(page.get_by_label("Aliases To")).to_contain_text("(=. .bz2)")
    expect(page.locator(".diagram path")).to_have_count(3)
    page.get_by_role("link", name="Properties").click()
    expect(page.get_by_role("row", name="scheduler.delay")).to_contain_text("7m")


def test_a_form_is_validated_keeps_other_peoples_edits_and_is_logged(tw, visit):
    add(tw, "EDIT", comment="first")
    page = visit("/destinations/EDIT/edit")
    page.locator("#field-properties").fill('scheduler.dlay = "1m"')
    press(page, "Save")
    expect(page.locator("[data-field=properties] .fault")).to_contain_text("scheduler.delay")
    page.locator("#field-properties").fill("scheduler.delay: 1m")
    page.locator("#field-comment").fill("mine")
    hosts = page.locator("[data-field=hosts]")
    press(hosts, "Add")
    type_across(page, "off", "2")
    add(tw, "EDIT", comment="theirs", max_connections=9)
    press(page, "Save")
    expect(page.locator("[data-field=comment] .fault")).to_contain_text("theirs")
    press(page, "Save")
    page.wait_for_url("**/destinations/EDIT")
    saved = {"comment": "mine", "max_connections": 9, "properties": {"scheduler.delay": "1m"}}
    assert tw.json("export")["destinations"]["EDIT"] == saved | {"hosts": {"out": 1, "off": 2}}

    page.goto("/destinations/EDIT/changes")
    expect(page.locator("article").first.get_by_role("tab")).to_have_text(["vs Previous"])
    created = page.locator("article", has_text="Created")
    created.get_by_role("tab", name="vs Current").click()
    expect(created.get_by_role("tabpanel")).to_contain_text("mine")


def test_on_a_phone_a_form_keeps_its_tips_and_named_guides_and_adds_a_host(tw, visit):
    page = visit("/new/destinations", viewport={"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    press(page, "About Limits")
    expect(page.get_by_text("two independent pools")).to_be_visible()
    press(page, "Tip: Max Connections")
    expect(page.locator("#tip-max_connections")).to_be_visible()
    for guide in ("Limits & Failover Guide", "Alias Routing Guide", "Properties Reference"):
        press(page, guide)
        expect(page.locator("dialog h2")).to_have_text(guide)
        page.keyboard.press("Escape")
    page.goto("/new/hosts")
    page.locator("#field-name").fill("new one")
    page.locator("#field-url").fill("file:///new")
    press(page, "Save")
    expect(page.locator("#toasts")).to_contain_text("add Host new one")
    assert tw.json("export")["hosts"]["new one"] == {"type": "dissemination", "url": "file:///new"}
