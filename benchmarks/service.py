"""The running service against its targets for two cores: `python -m benchmarks.service`.

Each row has a new installation with default settings. Deliveries go to OpenSSH on loopback, unless it says otherwise.
"""

import argparse
import sys

from benchmarks import capacity, cycles, feeds, isolation, submissions
from benchmarks.product import running
from benchmarks.report import PATTERN_HELP, Table, is_chosen, positive
from benchmarks.samples import workplace
from benchmarks.sites import site_for

# What measures each row, and the method of the server that it is given.
ROWS = {
    "cycle-ftp": (cycles.by_ftp, "file"),
    "cycle-wide": (cycles.wide, "file"),
    "cycle-sftp": (cycles.by_sftp, "file"),
    "neighbours": (isolation.neighbours, "ftp"),
    "polls": (isolation.polls, "file"),
    "latency-warm": (submissions.latency_with_a_run, "sftp"),
    "latency-cold": (submissions.latency_with_no_run, "sftp"),
    "submit": (submissions.submit_commands, "sftp"),
    "icon": (feeds.icon_run, "sftp"),
    "aliases": (feeds.aliases, "sftp"),
    "destinations": (capacity.many_destinations, "sftp"),
    "queue": (capacity.long_queue, "sftp"),
    "repoll": (feeds.repoll, "http"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="ROW-PATTERN", help=f"{PATTERN_HELP}: {', '.join(ROWS)}")
    parser.add_argument("--scale", type=positive, default=1.0, help="multiplies the work, but not the targets (1)")
    options = parser.parse_args()
    if not (chosen := [name for name in ROWS if is_chosen(name, options.patterns)]):
        parser.error(f"no row matches; they are {', '.join(ROWS)}")
    table = Table("Row", "Work", "Measured", "Target", "Verdict")
    for name in chosen:
        measure, method = ROWS[name]
        with table.attempting(name), workplace() as place, site_for(method, place) as site, running() as product:
            for finding in measure(product, site, options.scale):
                table.add(name, *finding.cells())
    sys.exit(not table.complete)


if __name__ == "__main__":
    main()
