"""Whole commands against a large ledger: `python -m benchmarks.ledger [--transfers N] [--keep DIRECTORY]`.

`fill` serves other benchmarks too. With TRADEWIND_DATABASE_URL set, it is that database which gets filled.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from models.catalogue.destinations import update_destination
from models.catalogue.tables import destinations
from models.db.ledger import reading, writing
from models.queue.tables import files, history, transfers
from rules.statuses import FINISHED, Status
from rules.units import DAY
from tasks.engine.owner import Owner
from tasks.operations.actions import destination_named
from tests.installation import Installation
from tests.ledger.lane import Lane

MIX = {Status.DONE: 84, Status.FAIL: 10, Status.STOP: 1, Status.HOLD: 1, Status.RETR: 1, Status.WAIT: 3}
PARAMETERS = ["T_2M", "U_10M", "V_10M", "PMSL", "TOT_PREC", "RELHUM", "CLCT"]
STREAMS = ["oper", "enfo", "wave"]


def fill(destination: str, count: int, mix: Mapping[Status, int] = MIX, days: float = 10) -> None:
    """Add transfers that arrived evenly over some days, their statuses interleaved in the proportions of `mix`.

    The rows are made inside the database. Each has a line of history, and names a copy that the store lacks.
    """
    dest, now = destination_named(destination), time.time()
    with writing() as db:
        first = max(db.scalar(sa.select(sa.func.max(table.c.id))) or 0 for table in (files, transfers)) + 1
        numbers = sa.select(sa.literal(first, sa.BigInteger).label("n")).cte("numbers", recursive=True)
        numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < first + count - 1))
        n = numbers.c.n

        def add(table: sa.Table, source: Any, **columns: Any) -> None:
            values = [v if isinstance(v, sa.ColumnElement) else sa.literal(v) for v in columns.values()]
            db.execute(table.insert().from_select(list(columns), sa.select(*values).select_from(source)))

        def cycling(number: Any, choices: list[Any]) -> Any:
            return sa.case(dict(enumerate(choices)), value=number % len(choices))

        def digits(number: Any, width: int) -> Any:
            return sa.func.substr(sa.cast(10**width + number % 10**width, sa.Text), 2, type_=sa.Text)

        name = "/pub/icon/" + cycling(n // 1000, ["00", "06", "12", "18"]) + "/icon_global_icosahedral_single-level_"
        labels = [sa.literal({"stream": s, "time": t, "type": "fc"}, sa.JSON) for s in STREAMS for t in ("00", "12")]
        add(
            files,
            numbers,
            id=n,
            original=name + digits(n // 1000, 6) + "_" + digits(n, 3) + "_" + cycling(n, PARAMETERS) + ".grib2.bz2",
            size=1000 + n * 7919 % 5_000_000,
            arrived_at=now - (first + count - n) * (days * DAY / count),
            checksum="5e" * 27 + digits(n, 10),
            copy_key="filler/" + digits(n, 16),
            labels=cycling(n, labels),
        )
        new = sa.select(files).where(files.c.id >= first).subquery()
        bounds = [(sum(list(mix.values())[: place + 1]), status) for place, status in enumerate(mix)]
        status = sa.case(*((new.c.id % sum(mix.values()) < bound, status.value) for bound, status in bounds))
        finished, at = status.in_(FINISHED), new.c.arrived_at
        add(
            transfers,
            new,
            destination_id=dest.id,
            file_id=new.c.id,
            target=sa.func.substr(new.c.original, len("/pub/") + 1),
            status=status,
            priority=99,
            queued_at=at,
            scheduled_at=at,
            started_at=sa.case((finished, at + 1)),
            finished_at=sa.case((finished, at + 2)),
            purge_at=sa.case((finished, at + (days + 2) * DAY)),
            host_id=sa.case((finished, next(iter(dest.recipients)))),
            error=sa.case({"FAIL": "550 permission denied", "STOP": "cancelled by ops"}, value=status),
            standby=status == "HOLD",
            keeps_file=True,
            latest=True,
        )
        added = sa.select(transfers).where(transfers.c.file_id >= first).subquery()
        add(history, added, transfer_id=added.c.id, at=added.c.queued_at, status=added.c.status, note="submitted")
        size = sa.select(sa.func.sum(new.c.size)).scalar_subquery()
        grown = destinations.update().where(destinations.c.id == dest.id).values(stored=destinations.c.stored + size)
        db.execute(grown)
        update_destination(db, dest.id, last_transfer_at=now)
        if db.dialect.name == "postgresql":
            db.execute(sa.text("SELECT setval('datafile_id_seq', max(id)) FROM datafile; ANALYZE"))


def timed(*arguments: object, times: int = 3) -> str:
    """Print a command's best wall and CPU time, from its start to its exit."""
    walls, cpus = [], []
    for _ in range(times):
        started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run([sys.executable, "-m", "tradewind", *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        walls.append(time.monotonic() - started)
        cpus.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    print(f"{min(walls):5.2f} s  {min(cpus):5.2f} s CPU  {' '.join(map(str, arguments))}", flush=True)
    return done.stdout


def requeue_while_delivering(destination: str) -> None:
    waits: list[float] = []
    over = threading.Event()

    def deliver() -> None:
        with Owner("benchmark") as owner:
            lane = Lane(owner, destination)
            while not over.wait(0.005):  # the file is on the wire
                started = time.monotonic()
                addressed = lane.claim()
                claimed = time.monotonic()
                lane.deliver(*addressed)
                waits.append(max(claimed - started, time.monotonic() - claimed))

    thread = threading.Thread(target=deliver)
    thread.start()
    try:
        said = timed("requeue", destination, "status=FAIL", times=1).splitlines()[0]
    finally:
        over.set()
        thread.join()
    print(f"{said} Meanwhile a lane delivered {len(waits):,}, and its longest wait was {max(waits):.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transfers", type=int, default=1_000_000)
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="keep the ledger there, and use it if it is filled"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Installation(options.keep or Path(scratch)).entered() as tw:
        # An installed package has its bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        tw.place.mkdir(exist_ok=True)
        out = {"out": {"type": "dissemination", "url": f"file://{scratch}/out"}}
        tw.apply(out, {name: {"hosts": {"out": 1}} for name in ("BIG", "SMALL")})
        with reading() as db:
            empty = db.scalar(sa.select(transfers.c.id).limit(1)) is None
        if empty:
            started = time.monotonic()
            fill("BIG", options.transfers)
            print(f"Filled with {options.transfers:,} transfers in {time.monotonic() - started:.0f} s.")
        timed("status")
        timed("status", "BIG")
        timed("transfers", "BIG")
        timed("transfers", "BIG", "status=FAIL", "--sort", "-finished")
        timed("transfers", "BIG", "*_000123_*T_2M*")
        timed("transfers", "BIG", "*_000123_*t_2m*", "case=i", "--count")
        timed("transfers", "BIG", "delivered=*/12/*", "size>1MB", "--count")
        timed("timeline", "BIG", "_123_t_2m")
        timed("submit", "SMALL", tw.place / "catalogue.yaml", "--force")
        requeue_while_delivering("BIG")


if __name__ == "__main__":
    main()
