"""Ways to break a copy of the product on purpose, to show that the campaign notices."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.installation import PROJECT


class Sabotage(NamedTuple):
    breaks: int  # the promise
    file: str
    right: str
    wrong: str

    def source(self) -> str:
        whole = (PROJECT / self.file).read_text()
        assert whole.count(self.right) == 1, f"{self.file} no longer has one `{self.right}`"
        return whole.replace(self.right, self.wrong)


SABOTAGES = {
    "done-after-a-crash": Sabotage(
        1,
        "models/queue/recovery.py",
        "requeue(db, where, Status.INTR, reason, crashes=count)",
        "move(db, where, Status.DONE, reason)",
    ),
    "no-settling": Sabotage(2, "rules/verdicts.py", "finished = entry.atomic or", "finished = True or"),
    "unshared-limit": Sabotage(5, "rules/limits.py", "host.options.ectrans.shared_connection_limit", "False"),
}


def run_sabotaged(name: str, arguments: list[str]) -> bool:
    """Whether a campaign against that copy finds the promise broken."""
    sabotage = SABOTAGES[name]
    with tempfile.TemporaryDirectory(prefix="tradewind-sabotage-") as place:
        copy = Path(shutil.copytree(PROJECT, f"{place}/copy", ignore=shutil.ignore_patterns(".*")))
        (copy / sabotage.file).write_text(sabotage.source())
        command, variables = [sys.executable, "-m", "tests.chaos", *arguments], os.environ | {"PYTHONPATH": str(copy)}
        report = subprocess.run(command, cwd=copy, env=variables, stdout=subprocess.PIPE, text=True).stdout
    print(report)
    return f"BROKEN {sabotage.breaks}." in report
