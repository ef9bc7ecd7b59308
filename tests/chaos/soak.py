"""A steady load with short retention, and a verdict on whether anything keeps growing. Linux only."""

import argparse
import sqlite3
import sys
import time
from contextlib import closing
from itertools import count
from statistics import mean

from tests.chaos.content import Version
from tests.chaos.producers import Producers
from tests.chaos.stage import RECIPIENTS, Stage, staged

BEAT, FILES = 2, 20  # each source gets this many files, this many seconds apart
NAMES = 2000  # the web source uses its names again, as feeds do
WEIGH_EVERY = 10  # seconds
GROWTH = 0.1  # from the middle third of the time to the last, at most
NOISE = {"slots": 2, "threads": 8, "descriptors": 16}  # lanes and runs come and go
RETENTION = {
    "TRADEWIND_HISTORY": "2m",
    "PREFECT_SERVER_EVENTS_RETENTION_PERIOD": "PT2M",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": "PT61M",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS": "30",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ORPHAN_CLEANUP_LOOP_SECONDS": "60",
}


def feed(producers: Producers, beat: int):
    producers.submit([producers.new(4000) for _ in range(FILES)], "--lifetime", "1m")
    for number in range(beat * FILES, (beat + 1) * FILES):
        turn, name = divmod(number, NAMES)
        producers.leave("WEB", Version(f"w{name:04}.dat", turn + 1, 4000 + turn))
        producers.leave("PULL", producers.new(4000))


def age_flow_runs(stage: Stage):
    """Prefect keeps a run for an hour at the least, so those that ended two minutes ago are made that much older."""
    with closing(sqlite3.connect(stage.tw.home / "prefect" / "prefect.db", timeout=60)) as db, db:
        lately = "end_time BETWEEN datetime('now', '-30 minutes') AND datetime('now', '-2 minutes')"
        db.execute(f"UPDATE flow_run SET end_time = datetime(end_time, '-1 hour') || '.000000' WHERE {lately}")


def weigh(stage: Stage) -> dict[str, float]:
    tw = stage.tw
    services = {role: tw.service(role) for role in ("server", "mover", "console")}
    figures = {
        "threads": sum(process.num_threads() for process in tw.processes()),
        "descriptors": sum(process.num_fds() for process in tw.processes()),
        "engines, MB": sum(engine.memory_info().rss for engine in tw.engines()) / 1e6,
    }
    figures |= {f"{role}, MB": process.memory_info().rss / 1e6 for role, process in services.items()}
    figures["slots"] = sum(used for name, used in tw.slots_in_use().items() if name.startswith("tag:destination"))
    for name, path in {"ledger": "ledger/ledger.db", "Prefect's database": "prefect/prefect.db"}.items():
        figures[f"{name}, MB"] = (tw.home / path).stat().st_size / 1e6
    figures["store, files"] = len(tw.stored())
    return figures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds, weights = parser.parse_args().minutes * 60, []
    with staged(steady=True, **RETENTION) as stage:
        producers, started = Producers(stage, seed=1), time.monotonic()
        for beat in count():
            if (elapsed := time.monotonic() - started) >= seconds:
                break
            feed(producers, beat)
            if elapsed >= len(weights) * WEIGH_EVERY:
                weights.append(weigh(stage))
                age_flow_runs(stage)
            time.sleep(max(started + (beat + 1) * BEAT - time.monotonic(), 0))
        failed = sum(len(stage.tw.transfers(name, "status=FAIL")) for name in RECIPIENTS)
        print(f"{beat * FILES * 3:,} files, {stage.witness.arrivals:,} deliveries, {failed} failures")
    print("| Mean of | First third | Second | Last | |\n|---|---|---|---|---|")
    third, growing = len(weights) // 3, []
    for name in weights[0]:
        first, second, last = (mean(each[name] for each in weights[n * third : (n + 1) * third]) for n in range(3))
        growing += [name] if last - second > max(GROWTH * second, NOISE.get(name, 0)) else []
        print(f"| {name} | {first:,.1f} | {second:,.1f} | {last:,.1f} | {'GROWS' if name in growing else 'level'} |")
    sys.exit(bool(growing or failed))


if __name__ == "__main__":
    main()
