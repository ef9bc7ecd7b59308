"""When the faults are over: collecting the evidence, and seeing that the installation has tidied up by itself."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

import httpx

from deployments.client import api
from tests.chaos.producers import Producers
from tests.chaos.promises import Evidence
from tests.chaos.stage import LIMITS, RECIPIENTS, SILENT, Stage
from tests.installation import eventually

HISTORIES = 20  # for each Destination
TIDYING = 150  # seconds: two turns of housekeeping


def drain(stage: Stage, timeout: float) -> list[str]:
    """Nobody flushes or requeues. One more discovery only saves waiting for the schedule."""
    eventually(stage.tw.prefect_answers, 120)
    for name in "PULL", "WEB":
        stage.command("discover", name)
    deadline = time.monotonic() + timeout
    while (left := list(_left_to_do(stage))) and time.monotonic() < deadline:
        time.sleep(1)
    return left


def _left_to_do(stage: Stage) -> Iterator[str]:
    for name in "PULL", "WEB", "PUSH", "ARCHIVE", "DROP":  # senders before their aliases
        if (waited := stage.command("wait", name, "--timeout", "1s")).code:
            yield waited.err.strip()
        elif queued := stage.tw.json("status", name)["queued"]:  # `wait` leaves out what isn't due yet
            yield f"{name} still has {queued} files"


def collect(stage: Stage, producers: Producers) -> Evidence:
    tw = stage.tw
    columns = "id,target,status,host,checksum,tries,error"
    transfers = {name: tw.transfers(name, "--limit", "0", "--columns", columns) for name in RECIPIENTS}
    done = [[row for row in rows if row["status"] == "DONE"] for rows in transfers.values()]
    sampled = [row for rows in done for row in rows[:: len(rows) // HISTORIES + 1]]
    texts = {"the export": tw.run("export"), "the transfers": json.dumps(transfers), "`up`": "".join(tw.said)}
    for name in RECIPIENTS:
        texts |= {f"{command} {name}": tw.run(command, name) for command in ("changes", "why", "status")}
    for kind in "logs", "artifacts", "flow_runs":
        texts[f"Prefect's {kind}"] = json.dumps(list(api.every(f"/{kind}/filter", {})))
    for part in "logs", "ledger", "prefect":
        files = (path for path in (tw.home / part).glob("*") if path.is_file())
        texts |= {f"{part}/{path.name}": path.read_bytes().decode("latin-1") for path in files}
    return Evidence(
        stage.witness.story,
        producers.owed,
        producers.embargoes,
        LIMITS,
        transfers,
        {row["id"]: tw.history(row) for row in sampled},
        Counter({name: _failures_told(stage, name) for name in RECIPIENTS}),
        stage.secrets,
        texts,
    )


def _failures_told(stage: Stage, name: str) -> int:
    events = [*stage.tw.events(name, "transfers.failed"), *stage.tw.events(name, "transfers.expired")]
    return sum(event["payload"]["count"] for event in events)


def left_over(stage: Stage) -> list[str]:
    """What is still amiss once housekeeping has had its chance. Its first turn is asked for, to save time."""
    for name in RECIPIENTS:
        stage.command("stop", name)
    stage.tw.start_run("housekeeping/tradewind")
    deadline = time.monotonic() + TIDYING
    while (amiss := list(_amiss(stage))) and time.monotonic() < deadline:
        time.sleep(1)
    return amiss


def _amiss(stage: Stage) -> Iterator[str]:
    tw = stage.tw
    if stage.witness.missed_events:
        yield "the witness fell behind, so its story has gaps"
    if slots := tw.slots_in_use():
        yield f"slots have leaked: {slots}"
    overdue = {"expected_start_time": {"before_": datetime.now(UTC).isoformat()}}
    unended = {"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "CANCELLING"]}}}
    runs = api.every("/flow_runs/filter", {"flow_runs": overdue | unended})
    mover = f":{tw.service('mover').pid}"  # whose runs for short schedules last an hour
    if runs := [
        r for r in runs if not (r["parameters"].get("keep_polling") and str(r["infrastructure_pid"]).endswith(mover))
    ]:
        yield f"runs are late, or zombies: {[(run['name'], run['state_name']) for run in runs]}"
    if stale := [str(path) for directory in stage.directories.values() for path in directory.glob(".*")]:
        yield f"temporary files remain: {stale}"
    for name in RECIPIENTS:
        if _failures_told(stage, name) < len(tw.transfers(name, "status=FAIL", "--limit", "0")):
            yield f"failures of {name} have not been told"
    if not tw.events(SILENT, "expectation.missed"):
        yield "a feed fell silent, and there was no alarm"
    if not api.call("POST", "/task_runs/count").json() or not tw.events("PUSH", "transfers.delivered"):
        yield "the Prefect server has not recorded our tasks or events"
    if httpx.post(f"http://127.0.0.1:{tw.port}/api/flow_runs/count", trust_env=False).status_code != 401:
        yield "the Prefect server answers without a password"
