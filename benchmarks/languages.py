"""How fast the Directory languages are evaluated: `python -m benchmarks.languages`."""

import timeit
from collections.abc import Callable
from functools import partial

from rules.entries import Entry
from rules.facts import HostFacts, TransferFacts
from rules.listing import Line, parse_listing
from rules.properties import HostProperties
from rules.templates import parse_template

NOW = 1_800_000_000.0
HOST = HostFacts(name="ec1", destination="EC1")
NAME = "icon_global_icosahedral_model-level_2027011500_{:06}_T.grib2.bz2"

LINES = {
    "Plain line": "/icon/$date/",
    "Regex, size and age": r"[filesize>0;fileage<6h]/icon/{.*_$date00_.*\.grib2\.bz2}",
    "Target with a date from the name": "[target=$date[datesource=$name[36..44]]/$name]/icon/",
    "JavaScript size expression": "[filesize=$size > 1K && $size < 1G]/icon/",
}
TEMPLATES = {
    "Directory": "/incoming/$destination[name]/",
    "Four tokens": "/$destination[name]/$date/$metadata[stream]/$dataTransfer[name]",
    "Selector of three lines": "($metadata[stream]==enfo) /e/\n($dataTransfer[name]=={.*bz2}) /z/\n/other/",
    "JavaScript": '$(js:year = new Date().getFullYear(); return "/" + year + "/$dataTransfer[name]")',
    "Python": '$(python:import time\nprint(time.strftime("/%Y/") + "$dataTransfer[name]"))',
}


def seconds_each(work: Callable[[], object], times: int) -> float:
    """The best of five rounds, so that other work on the machine counts for little."""
    return min(timeit.repeat(work, number=times, repeat=5)) / times


def judge_all(text: str, entries: list[Entry]) -> None:
    (line,) = parse_listing(text, HostProperties()).lines(HOST, NOW)
    assert isinstance(line, Line)
    for entry in entries:
        verdict = line.judge(entry, NOW)
    assert hasattr(verdict, "target"), verdict


def main() -> None:
    entries = [Entry(NAME.format(index), 2000 + index, NOW - 600) for index in range(100_000)]
    for label, text in LINES.items():
        rate = len(entries) / seconds_each(partial(judge_all, text, entries), 1)
        print(f"{label:34} {rate:12,.0f} entries/s")
    facts = TransferFacts(HOST, entries[0].name, NOW, metadata={"stream": "oper"})
    for label, text in TEMPLATES.items():
        template = parse_template(text)
        times = 200 if template.runs_script else 10_000
        # The clock moves between files, as it does in a lane.
        files = iter([facts._replace(now=NOW + index / 100) for index in range(5 * times)])
        seconds = seconds_each(partial(lambda resolve, files: resolve(next(files)), template.resolve, files), times)
        print(f"{label:34} {seconds * 1e6:12.1f} microseconds")


if __name__ == "__main__":
    main()
