"""A seeded campaign of faults against a running installation, and a verdict on each promise. Linux only."""

import argparse
import pickle
import sys
import time
from collections import Counter
from pathlib import Path

from deployments.client import api
from tests.chaos import aftermath
from tests.chaos.campaign import Campaign
from tests.chaos.promises import PROMISES, repeats
from tests.chaos.sabotage import SABOTAGES, run_sabotaged
from tests.chaos.stage import staged

SHOWN = 8  # breaches of each promise


def verdict(what: str, breaches: list[str]) -> bool:
    print(f"BROKEN {what}: {len(breaches):,} breaches" if breaches else f"held   {what}")
    for breach in breaches[:SHOWN]:
        print(f"         {breach[:600]}")
    return not breaches


def campaign(options) -> bool:
    with staged(on_postgres=options.postgres, keep=options.keep) as stage:
        started, run = time.monotonic(), Campaign(stage, options.seed)
        run.run(options.faults, options.files)
        calm = time.monotonic()
        stuck = aftermath.drain(stage, 180 + options.files / 100)
        drained = time.monotonic()
        stuck += aftermath.left_over(stage)
        evidence = aftermath.collect(stage, run.producers)
        flow_runs = api.call("POST", "/flow_runs/count").json()
    if options.keep:
        (options.keep / "evidence.pickle").write_bytes(pickle.dumps(evidence))
    endings = Counter(row["status"] for rows in evidence.transfers.values() for row in rows)
    print(f"Seed {options.seed}: {run.inflicted.total()} faults in {calm - started:.0f} s: {dict(run.inflicted)}")
    print(f"{run.amid_deliveries} were begun amid deliveries. The queues were empty {drained - calm:.0f} s after.")
    print(f"{run.producers.files:,} files; {len(evidence.arrivals):,} deliveries; {len([*repeats(evidence)])} repeats")
    print(f"Transfers: {dict(endings)}, in {flow_runs:,} flow runs")
    held = [verdict(promise.__doc__, list(promise(evidence))) for promise in PROMISES]
    return verdict("It recovers and tidies up by itself", stuck) and all(held)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=500, help="at least this many (500)")
    parser.add_argument("--files", type=int, default=100_000, help="at least this many (100,000)")
    parser.add_argument("--postgres", action="store_true", help="keep the ledger in PostgreSQL")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="save the evidence, logs and databases there")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break a copy of the product; succeeds if that is caught")
    options = parser.parse_args()
    if options.sabotage:
        arguments = [f"--{name}={getattr(options, name)}" for name in ("seed", "faults", "files")]
        arguments += ["--postgres"] * options.postgres + [f"--keep={options.keep}"] * bool(options.keep)
        sys.exit(not run_sabotaged(options.sabotage, arguments))
    sys.exit(not campaign(options))


main()
