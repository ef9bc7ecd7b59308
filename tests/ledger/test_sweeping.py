"""What was to be removed is removed after a crash, and nothing else ever is."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from models.cluster import runs
from models.queue import recovery
from models.storage import store
from rules.scheduling import Request
from tasks.dissemination import replication
from tasks.engine.owner import Owner
from tasks.operations import submission
from tests.ledger.conftest import OUT
from tests.ledger.steps import deliver

# Killed as it is about to remove its second copy.
KILLED = """
import os, re, sys
seen = []
def hook(event, arguments):
    if event == "os.remove" and re.search("[0-9a-f]{16}/[0-9a-f]{16}$", str(arguments[0])):
        if seen:
            os.kill(os.getpid(), 9)
        seen.append(arguments[0])
sys.addaudithook(hook)
from models.queue import retention
from tradewind.cli import main
main() if sys.argv[1:] else retention.purge()
"""


@pytest.mark.parametrize("command", ["", "clean D --yes", "delete destination D --yes", "submit D files"])
def test_copies_that_a_killed_process_was_removing_are_removed_later(offline, write, tmp_path, command):
    tw = offline
    tw.apply(OUT, {"D": {"hosts": {"out": 1}, "delete_on_success": True}})
    tw.run("submit", "D", *[write(f"files/{name}", name) for name in "abcd"])
    deliver(*[None] * 4)
    kept = set(tw.stored()) if command.startswith("submit") else set()
    unknown = write(tw.stored()[0].with_name("0" * 16), "from a time that the ledger has forgotten")
    killed = subprocess.run([sys.executable, "-c", KILLED, *command.split()], cwd=tmp_path, env=os.environ)
    assert killed.returncode == -signal.SIGKILL
    recovery.reclaim()
    replication.discard_here()
    assert set(tw.stored()) == kept | {unknown}


@pytest.mark.parametrize("its_run", ["ended", "died"])
def test_a_restored_ledger_destroys_no_copy_that_was_acknowledged_after_the_backup(offline, write, tmp_path, its_run):
    tw = offline
    tw.apply(OUT, {"D": {"hosts": {"out": 1}}})
    with (
        closing(sqlite3.connect(tw.home / "ledger" / "ledger.db")) as ledger,
        closing(sqlite3.connect(tmp_path / "backup.db")) as backup,
        pytest.MonkeyPatch.context() as patch,
    ):
        if its_run == "died":
            patch.setattr(Owner, "__exit__", lambda owner, *_: (owner._ended.set(), owner._lock.close()))
        sources = submission.find_sources([write("a", "acknowledged")], None)
        submission.submit("D", sources, Request(""), progress=lambda _: ledger.backup(backup))
        backup.backup(ledger)
    [run] = [run.name for run in (tw.home / "store").iterdir() if run.is_dir()]
    if its_run == "died":
        write(tw.home / "store" / store.new_key(run), "half")
    runs.lock_path(run).touch()
    assert len(recovery.reclaim()) == 1
    replication.discard_here()
    assert (tw.transfers("D"), [path.read_text() for path in tw.stored()]) == ([], ["acknowledged"])


def test_a_dead_run_s_directory_is_tidied_when_the_store_is_back(tw, tmp_path):
    with Owner("test") as owner:
        with store.Writer(owner.id) as writer:
            writer.finish()
        (tw.home / "store").rename(tmp_path / "unmounted")
    replication.discard_here()
    assert not (tw.home / "store").exists()
    (tmp_path / "unmounted").rename(tw.home / "store")
    replication.discard_here()
    assert [path.name for path in (tw.home / "store").iterdir()] == [".identity"]
