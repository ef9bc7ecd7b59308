"""The console against a large ledger: `python -m benchmarks.console [--keep DIRECTORY]`. It needs Chromium."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import sqlalchemy as sa

from benchmarks.ledger import fill
from models.db.ledger import reading
from models.queue.tables import transfers
from rules.access import Role
from tasks.operations import accounts
from tests.installation import Installation

DESTINATIONS, TRANSFERS = 1000, 1_000_000
BIG, DAY = 481_000, 20_000  # the other Destinations share the rest evenly

PAGES = """
/ /?sort=-queued /hosts /hosts/host-0 /hosts/host-0/edit /transfers/1000
/destinations/BIG /destinations/BIG?q=status%3DFAIL&sort=-finished /destinations/BIG?page=100
/destinations/BIG/activity /destinations/BIG/why /destinations/BIG/timeline /destinations/BIG/properties
/destinations/BIG/aliases /destinations/BIG/changes /destinations/BIG/edit
/destinations/DAY /destinations/DAY?q=*T_2M*&sort=-size /api/v1/destinations/DAY/timeline
/api/v1/destinations /metrics
"""
SCANS = "/destinations/BIG?q=*_000123_* /destinations/BIG?sort=-size /api/v1/destinations/BIG/timeline"

# From the keystroke to the frame that shows its result.
KEYSTROKE = """async text => {
    const box = document.getElementById("search"), started = performance.now();
    box.value = text;
    box.dispatchEvent(new Event("input"));
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""


def prepare(tw: Installation) -> None:
    names = ["BIG", "DAY", *(f"FEED_{number:03}" for number in range(DESTINATIONS - 2))]
    hosts = {f"host-{number}": {"type": "dissemination", "url": f"file:///out/{number}"} for number in range(500)}
    pairs = {name: {f"host-{n % 500}": 1, f"host-{(n + 1) % 500}": 2} for n, name in enumerate(names)}
    tw.apply(hosts, {name: {"hosts": its} for name, its in pairs.items()})
    fill("BIG", BIG)
    fill("DAY", DAY, days=0.5)
    for name in names[2:]:
        fill(name, (TRANSFERS - BIG - DAY) // len(names[2:]))
    accounts.add("benchmark", Role.ADMINISTRATOR, accounts.new_password())


def time_pages(client: httpx.Client, paths: str) -> None:
    for path in paths.split():
        walls, before = [], time.process_time()
        for _ in range(5):
            started = time.monotonic()
            client.get(path).raise_for_status()
            walls.append(time.monotonic() - started)
        cpu = (time.process_time() - before) / len(walls)
        print(f"{statistics.median(walls) * 1000:5.0f} ms  {cpu * 1000:5.0f} ms CPU  {path}", flush=True)


def main() -> None:
    from tests.browser import chromium
    from tests.console.serving import serving

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="keep the ledger there, and use it if filled")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Installation(options.keep or Path(scratch)).entered() as tw:
        tw.place.mkdir(exist_ok=True)
        if not accounts.listed():
            prepare(tw)
        with reading() as db:
            print(f"{db.scalar(sa.select(sa.func.count()).select_from(transfers)):,} transfers; medians of 5")
        with serving() as console, console.client("benchmark") as client:
            time_pages(client, PAGES)
            print(f"Those that read all {BIG:,} transfers of one Destination, or a day of them:")
            time_pages(client, SCANS)
            with chromium() as browser:
                page = console.page(browser, "benchmark")
                page.goto("/destinations/DAY/timeline")
                page.get_by_text(f"{DAY:,} of {DAY:,}").wait_for()
                for view in ("Chart", "Table"):
                    page.get_by_role("button", name=view, exact=True).click()
                    took = [page.evaluate(KEYSTROKE, "icon_global"[:length]) for length in range(1, 12)]
                    print(f"{view} of {DAY:,}: {statistics.median(took):.0f} ms a keystroke, at most {max(took):.0f}")


if __name__ == "__main__":
    main()
